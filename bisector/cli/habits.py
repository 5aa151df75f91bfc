"""What people mean by `--good` and `--bad` when they give files, or give neither in the middle of a `git bisect`."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from bisector.errors import BadInput
from bisector.git.command import GitError, git
from bisector.spec import space_of
from bisector.spec.freezes import is_environment

MODEL_FILES = (".gguf", ".safetensors", ".onnx")
LISTS = (".txt", ".lock", ".toml", ".freeze")


def with_ends_as_meant(fields: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """Two models or two environments, if both flags name such things."""
    goods, bad = flags.get("good", []), flags.get("bad")
    is_open = space_of(fields | dict.fromkeys(("source", "revisions", "environments"))).ends_are_commits
    if not (len(goods) == 1 and bad and is_open):
        return fields
    ends = {"good": Path(goods[0]).expanduser(), "bad": Path(bad).expanduser()}
    kinds = {_kind(path) for path in ends.values()} - {None}
    if not (kinds or all(path.is_file() for path in ends.values())):
        return fields
    for flag, path in ends.items():
        if not path.exists():
            raise BadInput(f"--{flag}: {str(path)!r} does not exist")
    if len(kinds) > 1:
        raise BadInput("--good and --bad must be two models, or two environments, and not one of each")
    paths = {flag: os.path.abspath(path) for flag, path in ends.items()}
    if kinds == {"model"}:
        return {"revisions": "main", **fields, **paths}
    return {name: value for name, value in fields.items() if name not in ends} | {"environments": paths}


def _kind(path: Path) -> str | None:
    if path.suffix in MODEL_FILES or (path / "config.json").is_file():
        return "model"
    return "environment" if path.suffix in LISTS or is_environment(path) else None


def with_bisect_under_way(fields: dict[str, Any]) -> dict[str, Any]:
    """Git has checked out a commit between its ends, which is therefore no default for `bad`."""
    repo = fields.get("repo") or "."
    if not (fields and space_of(fields).ends_are_commits and isinstance(repo, str) and os.path.isdir(repo)):
        return fields
    with suppress(GitError, OSError):
        terms = Path(git(Path(repo), "rev-parse", "--path-format=absolute", "--git-path", "BISECT_TERMS").rstrip("\n"))
        new, old = terms.read_text().split()

        def marked(pattern: str) -> list[str]:
            return git(Path(repo), "for-each-ref", "--format=%(objectname)", f"refs/bisect/{pattern}").split()

        olds = marked(f"{old}-*")
        olds = git(Path(repo), "merge-base", "--independent", *olds).split() if olds else []
        ends: dict[str, Any] = {"good": olds[0] if len(olds) == 1 else olds, "bad": next(iter(marked(new)), None)}
        if taken := {end: refs for end, refs in ends.items() if refs and not fields.get(end)}:
            print(f"Taking {' and '.join(taken)} from the `git bisect` that is under way.", file=sys.stderr)
            return fields | taken
    return fields
