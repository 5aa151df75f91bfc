"""Make a spec from a file and flags."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bisector.cli.dialogue import choose, has_terminal
from bisector.cli.habits import with_ends_as_meant
from bisector.errors import BadInput
from bisector.local_spec import (
    SCRIPTS,
    anchor_paths,
    bring_environments,
    bring_files,
    confirm_paths,
    is_untrusted,
    name_in_tree,
)
from bisector.spec import read_fields, read_file
from bisector.spec.reading import read_text

PLURALS = {"prompt": "prompts", "requirement": "requirements"}


def gather(spec_file: Path | None, flags: dict[str, Any], *, trust: bool = False) -> dict[str, Any]:
    """Flags override the file. A path in the file is relative to the file, and one in a flag to here.

    Without `trust`, an untrusted file gets only the paths that a flag gives or the user confirms.
    """
    fields: dict[str, Any] = {}
    if spec_file:
        fields = read_fields(sys.stdin.buffer.read()) if str(spec_file) == "-" else read_file(spec_file)
        anchor_paths(fields, spec_file.parent)
    given: dict[str, Any] = {}
    for flag, value in flags.items():
        given |= _field(flag, value)
    anchor_paths(given, Path())
    if isinstance(given.get("source"), str) and isinstance(fields.get("source"), dict):
        given["source"] = {"repo": given["source"]}  # and keep the file's way to build it
    fields = merged(fields, given)
    fields = with_ends_as_meant(fields, flags)
    wary = spec_file is not None and not trust and is_untrusted(fields)
    if wary:
        confirm_paths(
            fields, {*_texts(given), *map(os.path.abspath, _texts([flags.get("good"), flags.get("bad")]))}, _confirm
        )
    bring_environments(fields)
    for script in SCRIPTS:
        if spec_file and script not in flags:
            bring_files(fields, script, spec_file.parent, _confirm if wary else None)
        else:
            bring_files(fields, script, Path())
    return fields


def merged(fields: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A given mapping, such as `env`, adds to the one that is there."""
    mappings = (name for name in given if isinstance(given[name], dict) and isinstance(fields.get(name), dict))
    return fields | given | {name: fields[name] | given[name] for name in mappings if name not in ("oracle", "recipe")}


def _confirm(field: str, path: str) -> bool:
    question = f"This spec is untrusted, and its `{field}` names {path!r}. May its scripts read that?"
    return has_terminal() and choose(question, "yes", "no") == "yes"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from (value, value.rpartition("@")[2].strip())  # a requirement may be `NAME @ URL`
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _field(flag: str, value: Any) -> dict[str, Any]:
    match flag:
        case "good":
            return {flag: value[0] if len(value) == 1 else value}
        case "env" | "budget":
            return {flag: _pairs(flag, value)}
        case "matrix":
            return {flag: {name: values.split(",") for name, values in _pairs(flag, value).items()}}
        case "oracle" | "recipe" if ":" in value:
            return {flag: read_fields(value, "yaml", name=f"--{flag}")}
        case "source" if re.search(r"^\s*\{|:\s", value):  # unlike a URL
            return {flag: read_fields(value, "yaml", name="--source")}
        case "versions":
            return {flag: ",".join(value)}
        case "set":
            lines = [f"{name}: {text}" for name, text in _pairs(flag, value).items()]
            return read_fields("\n".join(lines), "yaml", name="--set")
        case "file":
            return {"files": {name_in_tree(Path(path)): read_text(Path(path), "--file") for path in value}}
        case "model":
            named = dict(item.split("=", 1) if "=" in item else ("main", item) for item in value)
            return {"models": {name: model_from(source) for name, source in named.items()}}
        case "patch":
            return {"patches": [read_text(Path(one), "--patch") if os.path.isfile(one) else one for one in value]}
        case "fix":
            return {
                "fixes": [
                    {"patch": read_text(Path(one), "--fix")} if os.path.isfile(one) else {"ref": one} for one in value
                ]
            }
    return {PLURALS.get(flag, flag): value}


def _pairs(flag: str, items: list[str]) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise BadInput(f"--{flag}: {item!r} must look like NAME=VALUE")
    return dict(item.split("=", 1) for item in items)


def model_from(source: str) -> dict[str, str]:
    # A mistyped file name should be reported as a missing file, not as an unknown repository.
    is_file = source.endswith((".gguf", ".safetensors")) and os.path.isdir(os.path.dirname(source) or ".")
    return {"path" if is_file or os.path.exists(source) or source.startswith(("/", ".", "~")) else "hf": source}
