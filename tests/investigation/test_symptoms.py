"""Whole jobs whose ends differ in several ways, and how they are shown."""

from rich.console import Console

from bisector.report import markdown
from bisector.report.terminal import report
from support.history import FAILS, PASSES, Repo, engine, planted
from support.jobs import bisect, notes

SAYS = "echo 'The moon pulls on the oceans, and the water gathers in two bulges.'"
OFFLOADS = "echo 'load_tensors: offloaded {}/33 layers to GPU' >&2; " + SAYS


def history(folder, bodies, **fields):
    repo = Repo(folder / "repo")
    shas = repo.line(map(engine, bodies))
    return {"repo": str(repo.path), "good": shas[0], "bad": shas[-1], "repro": "./engine", **fields}, shas


def in_a_terminal(document):
    console = Console(width=200)
    with console.capture() as printed:
        console.print(*report(document, document.result))
    return printed.get()


def test_two_different_crashes_each_get_their_commit_and_evidence(tmp_path):
    other = "echo 'KeyError: rope_scaling' >&2; exit 1"
    spec, shas = history(tmp_path, [PASSES] * 2 + [other] * 4 + [FAILS] * 2)
    document = bisect(spec)
    result = document.result
    placed = {one.culprit.id: one for one in result.symptoms if one.culprit}
    assert placed.keys() == {shas[2], shas[6]}
    for at, error in ((2, "rope_scaling"), (6, "shape mismatch")):
        symptom = placed[shas[at]]
        assert shas[at][:10] in result.summary
        assert error in symptom.text
        assert error in symptom.evidence.bad.text
        assert (symptom.evidence.good.candidate, symptom.evidence.bad.candidate) == (shas[at - 1], shas[at])
        assert any(check.kind == "rebuilt" and check.runs for check in symptom.verification)
    assert "among" not in result.summary
    assert all(
        f"From {shas[2][:10]}" in shown.replace("`", "") for shown in (markdown(document), in_a_terminal(document))
    )


def test_symptoms_that_begin_together_are_all_named_and_shown_side_by_side(tmp_path):
    spec, culprit = planted(tmp_path, OFFLOADS.format(33), "sleep 0.4; " + OFFLOADS.format(0), count=3, verify=False)
    document = bisect(spec | {"min_failure_rate": 0.5})
    result = document.result
    assert [(one.kind, one.culprit.id) for one in result.symptoms] == [("device", culprit), ("speed", culprit)]
    assert "no longer uses the GPU" in result.summary
    assert "slower" in result.summary
    assert "symptoms" in notes(document)
    assert "| Device | GPU | CPU |" in markdown(document)
    assert ["Device", "GPU", "CPU"] in [line.split() for line in in_a_terminal(document).splitlines()]


def test_a_script_that_printed_something_is_never_shown_as_silent(tmp_path):
    logs = """echo 'llama_model_loader: loaded 30 tensors' >&2; echo; : >"$BISECT_OUTPUT"; """
    spec, _ = planted(tmp_path, logs + SAYS + ' >"$BISECT_OUTPUT"', logs, count=2, at=1, verify=False)
    document = bisect(spec)
    assert "loaded 30 tensors" in document.result.evidence.bad.text
    assert "no output" not in markdown(document) + in_a_terminal(document)
