"""`bisector demo`."""

from typing import Annotated

import typer


def demo(
    slots: Annotated[int, typer.Option("--jobs", "-j", min=1, help="Probes to run at once.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print the job document instead of the report.")] = False,
    fluent: Annotated[bool, typer.Option("--fluent", help="Find a bug that leaves the text fluent.")] = False,
    operator: Annotated[bool, typer.Option("--operator", help="Go on from the commit to the operator.")] = False,
) -> None:
    """Plant a bug in a small inference engine, then find it from a real model's text."""
    import json
    import tempfile
    from importlib.util import find_spec
    from pathlib import Path

    from bisector.cli.run import run_job
    from bisector.demo import MODEL, demo_spec, download_model, fluent_spec, make_repository, operator_spec
    from bisector.errors import BadInput

    def say(text: str) -> None:
        typer.echo(text, err=as_json)

    if operator and fluent:
        raise BadInput("--fluent and --operator are two demos; choose one")
    if operator and not (find_spec("torch") and find_spec("safetensors")):
        raise BadInput(
            "--operator runs an engine in torch; install that with `scripts/setup torch`, or the extra `torch`"
        )
    say(f"Model: {MODEL} (270 MB, downloaded once)")
    model = download_model()

    # The folder stays, so that the user can read the culprit and try other jobs on it.
    folder = Path(tempfile.mkdtemp(prefix="bisector-demo-"))
    engine, library = ("tinytorch", "torch") if operator else ("tinyllm", "NumPy")
    planted = make_repository(folder / engine, fluent=fluent, engine=engine)
    spec = (operator_spec if operator else fluent_spec if fluent else demo_spec)(folder / engine, model)
    (folder / "job.json").write_text(json.dumps(spec.fields(), indent=2) + "\n", encoding="utf-8")
    say(f"Engine: {spec.repo}, written in {library}, with a history made for this demo")
    say(f"A numerical bug is planted in one commit between {spec.good} and {spec.bad}. The search is not told which:")
    method = "compares their answers with the good build's" if fluent else "judges only the text"
    say(f"it runs the model at the commits that it picks, and {method}.\n")

    result = run_job(spec, slots=slots, as_json=as_json).result
    found = result.culprit.id if result and result.culprit else None
    if found == planted:
        say(f"\nCorrect: the bug was planted in {planted[:10]}.")
    else:
        say(f"\nMissed: the bug was planted in {planted[:10]}, and the search named {(found or 'no commit')[:10]}.")
    placed = not operator or bool(result and result.divergence and result.divergence.operator == "RMSNorm")
    if operator:
        say(f"{'Correct' if placed else 'Missed'}: it makes the squares in RMSNorm overflow.")
    say(f"To run this job yourself: bisector run {folder / 'job.json'}")
    if not (fluent or operator):
        say("Two more demos: --fluent finds a bug that leaves the text fluent, and --operator goes on to the layer.")
    if found != planted or not placed:
        raise typer.Exit(1 if result else 3)
