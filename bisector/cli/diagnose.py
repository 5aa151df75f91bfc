"""`bisector diagnose`: with no good version, find the setting that triggers a bug."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from itertools import takewhile
from typing import Annotated, Any

import typer

from bisector.cli.run import AsJson, Sandbox, run_job, spec_of
from bisector.cli.spec_options import command_of, with_fields
from bisector.errors import BadInput


@with_fields
def diagnose(
    context: typer.Context,
    fields: dict[str, Any],
    as_json: AsJson = False,
    sandbox: Sandbox = None,
    like: Annotated[str | None, typer.Option(metavar="ID", help="Diagnose the bad end of an earlier job.")] = None,
) -> None:
    """Find the setting that triggers a bug, and then the layer.

    Give a spec, or your own command after `--`: bisector diagnose -- llama-server -m model.gguf -ngl 99 -fa on
    """
    from bisector.cli.outcome import exit_code
    from bisector.cli.spec_input import merged
    from bisector.local_spec import complete

    if not ((command := command_of(context)) or fields or like):
        raise BadInput("give a spec, or your command after --, as in: bisector diagnose -- llama-server -m model.gguf")
    read = spec_of(like) if like else _fields_of(command, fields) if command else {}
    spec = complete(merged(read, fields) | {"diagnose": True})
    raise typer.Exit(exit_code(run_job(spec, sandbox=sandbox, as_json=as_json)))


def _fields_of(command: Sequence[str], given: dict[str, Any]) -> dict[str, Any]:
    from bisector.cli.spec_input import model_from
    from bisector.drafts.commands import read_command
    from bisector.plugins import installed

    env = dict(word.split("=", 1) for word in takewhile(re.compile(r"[A-Za-z_]\w*=").match, command[:-1]))
    command = command[len(env) :]
    if not (program := shutil.which(command[0])):
        raise BadInput(f"{command[0]!r} is not a program here; give its path, or put it on PATH")
    fields: dict[str, Any] = {"program": os.path.abspath(program), "env": env}
    if not (read := read_command(command)):
        if "matrix" not in given:
            raise BadInput(f"{command[0]!r} is no engine whose settings are known; say what to vary with --matrix")
        return fields | {"repro": f"cd {shlex.quote(os.getcwd())} && {shlex.join(command)}"}
    recipe, values, arguments = read
    # What the shell has exported is one of the user's settings too.
    env |= {
        one.names: os.environ[one.names] for one in installed("recipes")[recipe].cautious if one.names in os.environ
    } | env
    # Runs start in a folder of their own.
    args = [os.path.abspath(word) if "." in word and os.path.isfile(word) else word for word in arguments]
    fields["recipe"] = {"kind": recipe, "args": shlex.join(args)}
    if "hf" in values:
        raise BadInput("the engine would download its model in each run; give the file with -m")
    if model := values.get("model"):
        source = {"ollama": model} if recipe == "ollama" else model_from(model)
        fields["models"] = {
            "main": {key: os.path.abspath(one) if key == "path" else one for key, one in source.items()}
        }
    if "prompt" in values:
        sampling = {name: values[name] for name in ("max_tokens", "temperature") if name in values}
        fields["prompts"] = [{"text": values["prompt"], **sampling}]
    return fields
