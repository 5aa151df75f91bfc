"""Makes a spec that was written on this machine stand alone: whole paths, and the local scripts that it names."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from bisector.access import addresses_in, parse_address
from bisector.errors import BadInput
from bisector.git.command import GitError, git
from bisector.spec import JobSpec, parse_spec, read_file, space_of
from bisector.spec.freezes import is_path, read_environment
from bisector.spec.reading import read_text
from bisector.spec.values import MAX_SCRIPT, unix_text

SpecSource = JobSpec | Mapping[str, Any] | str | os.PathLike[str]
SCRIPT_SUFFIXES = {".py": "python3", ".sh": "bash", ".bash": "bash"}
SCRIPTS = ("setup", "build", "repro")


# Asked, with a field and a path on this machine, whether an untrusted spec may use that path.
Confirm = Callable[[str, str], bool]


def load_spec(source: SpecSource, *, trust: bool = False) -> JobSpec:
    """A spec from a mapping or a file, read as the command line reads it. `trust` lets an untrusted one name files."""
    if isinstance(source, JobSpec):
        if source.untrusted and not trust:
            confirm_paths(source.fields(), (), _nobody_to_ask)
        return source
    if isinstance(source, Mapping):
        fields, folder = deepcopy(dict(source)), Path()
    else:
        fields, folder = read_file(Path(source)), Path(source).parent
    anchor_paths(fields, folder)
    confirm = _nobody_to_ask if is_untrusted(fields) and not trust else None
    if confirm:
        confirm_paths(fields, (), confirm)
    bring_environments(fields)
    for script in SCRIPTS:
        bring_files(fields, script, folder, confirm)
    return complete(fields)


def _nobody_to_ask(field: str, path: str) -> bool:
    return False


def is_untrusted(fields: dict[str, Any]) -> bool:
    return bool(fields.get("untrusted")) and complete(fields).untrusted  # it may be the text "false"


def confirm_paths(fields: dict[str, Any], given: Collection[str], confirm: Confirm) -> None:
    """Refuse an untrusted spec that names a path on this machine, unless the user has `given` it or confirms it."""
    spec = complete(fields)
    paths = [(field, url) for field, url in addresses_in(spec) if field != "repo" or fields.get("repo")]
    paths = [(field, url) for field, url in paths if parse_address(field, url.removeprefix("git+")).scheme == "file"]
    for field, path in [*paths, *(("models", model.path) for model in spec.models.values() if model.path)]:
        if path not in given:
            _require(confirm, field, path)


def _require(confirm: Confirm, field: str, path: str) -> None:
    if not confirm(field, path):
        name = field.removeprefix("environments.").partition(".")[0]
        flag = "file" if name in SCRIPTS else name.removesuffix("s")
        raise BadInput(
            f"{field}: the spec is untrusted, and names {path!r} on this machine. "
            f"If its scripts may read that, give it with --{flag}; to trust the whole spec, remove 'untrusted'"
        )


def complete(fields: dict[str, Any]) -> JobSpec:
    if not fields:
        raise BadInput("give a spec file, or --good, --bad and --repro; see --help")
    if not fields.get("repo") and (space_of(fields).ends_are_commits or fields.get("at")):
        with suppress(GitError):
            fields = fields | {"repo": git(Path.cwd(), "rev-parse", "--show-toplevel").rstrip("\n")}
    return parse_spec(fields)


def anchor_paths(fields: dict[str, Any], folder: Path) -> None:
    def anchored(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [anchored(name, item) for item in value]
        text = os.fspath(value).strip() if isinstance(value, str | os.PathLike) else ""
        if re.search(r"^$|^-|://|\0", text) or parse_address(name, text).scheme != "file":
            return value
        path = Path(os.path.expanduser(text))
        fixed_part = re.sub(r"[^/]*\{.*", "", str(path))  # of a template for downloads
        # Where the file's folder has no such thing, people mean the folder that they are in.
        whole = os.path.abspath(folder / path if os.path.exists(folder / fixed_part) else path)
        return whole + "/" if name == "download" and text.endswith("/") else whole

    def anchor(holder: Any, *names: str) -> None:
        if isinstance(holder, dict):
            holder |= {name: anchored(name, holder[name]) for name in names if name in holder}

    anchor(fields, "repo", "index", "source", "download", "download_with")
    anchor(fields.get("source"), "repo", "download")
    for model in fields["models"].values() if isinstance(fields.get("models"), dict) else ():
        anchor(model, "path")
    anchor(fields.get("environments"), *_environment_paths(fields))
    if fields.get("revisions"):  # its ends may be two copies of the model
        anchor(
            fields, *(end for end in ("good", "bad") if re.search(r"^[.~]|\.(gguf|safetensors)$", str(fields.get(end))))
        )


def bring_environments(fields: dict[str, Any]) -> None:
    """As text, they reach a service's workers, and stay as they were when the job is run again."""
    for end in _environment_paths(fields):
        both = fields["environments"]
        fields["environments"] = both | {end: read_environment(f"environments.{end}", Path(both[end]))}


def _environment_paths(fields: dict[str, Any]) -> list[str]:
    both = fields["environments"] if isinstance(fields.get("environments"), dict) else {}
    return [end for end, given in both.items() if isinstance(given, str | os.PathLike) and is_path(os.fspath(given))]


def bring_files(fields: dict[str, Any], script: str, folder: Path, confirm: Confirm | None = None) -> None:
    """A one-line command may name a local script that no candidate has, such as `python repro.py`."""
    if not isinstance(fields.get(script), str):
        return
    command, files = fields[script].strip(), fields.get("files") or {}
    if "\n" in command or "\0" in command or not isinstance(files, dict):
        return
    words = [command]
    if not os.path.isfile(folder / command):
        with suppress(ValueError):
            words = shlex.split(command)
    alone = len(words) == 1
    for position, word in enumerate(words):
        path, name = folder / word, os.path.normpath(word)
        # A path that leads out of the folder means just that place, unless it is the whole script.
        if name in files or not os.path.isfile(path) or (name.startswith(("/", "..")) and not alone):
            continue
        text = _script_text(path, is_command=position == 0)
        if text is None or _belongs_to_candidates(path, word, fields):
            continue
        name = name_in_tree(Path(word))
        if confirm and files.get(name) != read_text(path, "the script"):  # else it was given with --file
            _require(confirm, script, os.path.abspath(path))
        fields["files"] = files = files | {name: text}
        runner = [] if text.startswith("#!") else [SCRIPT_SUFFIXES.get(path.suffix, "bash")]
        if alone:
            fields[script] = shlex.join([*runner, f"./{name}"])


def _script_text(path: Path, *, is_command: bool) -> str | None:
    if path.stat().st_size > MAX_SCRIPT or not (is_command or path.suffix in SCRIPT_SUFFIXES):
        return None
    try:
        text = unix_text(read_text(path, "the script"))
    except BadInput:
        return None  # a program, not a script
    if not text.strip():
        raise BadInput(f"{str(path)!r} is an empty script")
    return None if "\0" in text else text


def _belongs_to_candidates(path: Path, word: str, fields: dict[str, Any]) -> bool:
    """A file that the repository tracks, or that its build makes, must be each candidate's own."""
    repo = fields.get("repo")
    root = Path(repo if isinstance(repo, str) and os.path.isdir(repo) else ".").resolve()
    inside = path.resolve().is_relative_to(root)
    if _tracked(root, str(path.resolve()) if inside else word):
        return True
    if "/" in os.path.normpath(word) and not word.startswith(("/", "..")) and _tracked(path.parent, path.name):
        return True  # in a submodule, or in a checkout of one
    if inside and fields.get("build") and path.suffix not in SCRIPT_SUFFIXES:
        with suppress(GitError):  # exit 1: not ignored
            return bool(git(root, "check-ignore", "--", str(path.resolve())))
    return False


def _tracked(folder: Path, name: str) -> bool:
    try:
        return bool(git(folder, "log", "-1", "--format=%H", "--", f":(literal){name}"))
    except GitError:
        return False


def name_in_tree(path: Path) -> str:
    name = os.path.normpath(path)
    return path.name if name.startswith(("/", "..")) else name
