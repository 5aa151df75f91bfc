"""The SPEC argument and the flags that `run` and `submit` share."""

import functools
import inspect
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from bisector.errors import BadInput

One, Many, Switch = str | None, list[str] | None, bool | None
# For each flag, named after its field: its type, the name of its value, and its help.
FLAGS: dict[str, tuple[Any, str | None, str]] = {
    "repo": (One, "URL|PATH", "The repository. [default: the current one]"),
    "good": (Many, "REF", "Where it works; may be repeated. Leave it out to walk back. Or an environment or a model."),
    "bad": (One, "REF", "Where it fails, or another environment or model. [default: the default branch]"),
    "setup": (One, "SCRIPT", "Runs before the build; may use the network."),
    "build": (One, "SCRIPT", "Runs once per candidate, in a clean tree."),
    "repro": (One, "SCRIPT", "Runs once per run: a command, or a local script."),
    "file": (Many, "PATH", "A local file to place in each candidate's root."),
    "oracle": (One, "NAME", "auto, coherence, reference, signature, exit-code, same-output, or a YAML mapping."),
    "timeout": (One, "SECONDS", "For one run."),
    "build_timeout": (One, "SECONDS", "For one build."),
    "confidence": (One, "P", "[default: 0.99]"),
    "min_failure_rate": (One, "P", "Look for a failure as rare as this, such as 0.05, and no rarer."),
    "budget": (Many, "KIND=N", "runs=N, builds=N or seconds=N."),
    "env": (Many, "NAME=VALUE", "A variable for the scripts."),
    "paths": (Many, "PATH", "Commits that touch it are likelier."),
    "sparse": (Many, "PATTERN", "Check out only this."),
    "first_parent": (Switch, None, "Follow first parents only."),
    "first_seen": (One, "DATE", "When the bug was first reported."),
    "recipe": (One, "NAME", "llama.cpp, ollama, vllm, sglang, transformers, python, auto, or a YAML mapping."),
    "model": (Many, "[NAME=]PATH|ID", "A local model, or one on Hugging Face."),
    "prompt": (Many, "TEXT", "For the recipe or the server."),
    "patch": (Many, "FILE|REF", "Applied to every candidate that needs it."),
    "package": (One, "NAME", "Search this Python package's releases."),
    "prebuilt": (Switch, None, "Search the releases that the recipe knows, before building anything."),
    "download": (Many, "URL", "Search archives or programs; the URL holds {version} or {sha}."),
    "image": (One, "NAME", "Search this container image's tags."),
    "conda": (One, "NAME", "Search this conda-forge package's versions."),
    "versions": (Many, "A,B,C", "Search these versions, oldest first."),
    "source": (One, "URL|PATH", "The repository of those versions, or a YAML mapping that says how to build it."),
    "index": (One, "URL", "The package index."),
    "requirement": (Many, "REQUIREMENT", "Installed beside the package."),
    "parameter": (One, "NAME", "Search this integer variable."),
    "revisions": (One, "NAME", "Search the history of this model, which is `main` unless --model names it."),
    "at": (One, "REF", "The checkout, when the candidates are not commits."),
    "matrix": (Many, "NAME=A,B", "Find out which values trigger the bug."),
    "narrow": (Switch, None, "Find the hunks of the culprit that cause it."),
    "fix": (Many, "FILE|REF", "A proposed fix, to try on top of bad."),
    "set": (Many, "FIELD=YAML", "Any other field of the spec."),
}
SpecArgument = Annotated[
    Path | None, typer.Argument(metavar="[SPEC]", help="A YAML, JSON or TOML file, or - for standard input.")
]


class TakesACommand(TyperCommand):
    """What follows `--` is the user's own command, which `command_of` then gives."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


def command_of(context: typer.Context) -> list[str]:
    return list(context.meta.get("command", ()))


def with_fields(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command SPEC and the flags, which reach it as `fields`: what the user said, not yet validated."""
    keyword = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter("spec_file", keyword, default=None, annotation=SpecArgument)]
    for name, (kind, metavar, text) in FLAGS.items():
        option = typer.Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text)
        added.append(inspect.Parameter(name, keyword, default=None, annotation=Annotated[kind, option]))
    own = inspect.signature(command, eval_str=False).parameters.values()
    parameters = added + [one.replace(kind=keyword) for one in own if one.name not in ("fields", "spec")]
    if command_is_repro := all(one.name != "context" for one in own):  # else it reads what follows `--` itself
        parameters.append(inspect.Parameter("context", keyword, annotation=typer.Context))

    @functools.wraps(command)
    def wrapper(spec_file: Path | None, **arguments: Any) -> None:
        from bisector.cli.spec_input import gather

        flags = {name: value for name in FLAGS if (value := arguments.pop(name)) not in (None, [])}
        if command_is_repro and (words := command_of(arguments.pop("context"))):
            if "repro" in flags:
                raise BadInput("give the command after -- or with --repro, but not both")
            flags["repro"] = words[0] if len(words) == 1 else shlex.join(words)
        command(fields=gather(spec_file, flags, trust=arguments.get("sandbox") is False), **arguments)

    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def with_spec(command: Callable[..., None]) -> Callable[..., None]:
    """As `with_fields`, for a command that takes a validated `spec`."""

    @functools.wraps(command)
    def validating(fields: dict[str, Any], **arguments: Any) -> None:
        from bisector.cli.habits import with_bisect_under_way
        from bisector.local_spec import complete

        command(spec=complete(with_bisect_under_way(fields)), **arguments)

    return with_fields(validating)
