"""Models: pinned to one revision for a job, downloaded once outside the sandbox, and shown to scripts read-only."""

import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisector.digest import digest
from bisector.engines import hub, ollama_store
from bisector.engines.hub import SHARD
from bisector.engines.recipes import find_recipe
from bisector.errors import BadInput, Fault
from bisector.execution.context import Job, Watch
from bisector.execution.locks import lock
from bisector.execution.logs import LiveLog, Log
from bisector.execution.processes import Command, execute
from bisector.execution.settings import RunSettings
from bisector.spec import JobSpec, Model

WEIGHTS = (".gguf", ".safetensors", ".bin", ".onnx")
DOWNLOAD = """
import json, sys, huggingface_hub
repo, revision, names = json.loads(sys.argv[1])
for name in names:
    print(f"Downloading {repo}/{name}", flush=True)
    huggingface_hub.hf_hub_download(repo, name, revision=revision)
"""
CONVERT = """
import json, pathlib, sys
from bisector.errors import BadInput
from bisector.judges.gguf_conversion import convert
try:
    convert(*map(pathlib.Path, json.loads(sys.argv[1])), quantise=False)
except BadInput as error:
    sys.exit(str(error))
"""


@dataclass(frozen=True)
class LocalModel:
    variable: str
    path: Path
    mounts: Sequence[Path]


def variable_for(name: str) -> str:
    return "BISECT_MODEL_" + re.sub(r"\W", "_", name, flags=re.ASCII).upper()


def pin_models(spec: JobSpec, admin: bool) -> dict[str, str]:
    """The commit of each Hugging Face model. The worker's own models are checked, and have no revision."""
    revisions, fixed = {}, _fixed(spec)
    for name, model in spec.models.items():
        if (
            name not in fixed and model.hf and spec.untrusted
        ):  # the searched one, asked for only to refuse a private one
            hub.listing(name, model, model.revision, admin, untrusted=True)
    for name, model in fixed.items():
        if model.hf:
            revisions[name], _ = hub.listing(name, model, model.revision, admin, spec.untrusted)
        else:
            _on_worker(name, model, admin, RunSettings.load())
    return revisions


def fetch_models(job: Job, settings: RunSettings, home: Path, watch: Watch) -> list[LocalModel]:
    converted, models = find_recipe(job.spec).gguf_models(job.spec), []
    for name, model in _fixed(job.spec).items():
        found = [_download(name, model, job, home, watch)] if model.hf else _on_worker(name, model, job.admin, settings)
        models += [as_gguf(name, found[0], home, watch), *found[1:]] if name in converted else found
    return models


def _fixed(spec: JobSpec) -> dict[str, Model]:
    """All but the one that is searched, which each candidate brings along."""
    return {name: model for name, model in spec.models.items() if name != spec.space.searched_model(spec)}


def _on_worker(name: str, model: Model, admin: bool, settings: RunSettings) -> list[LocalModel]:
    def allowed(path: Path) -> bool:
        return admin or any(map(Path(os.path.realpath(path)).is_relative_to, settings.model_dirs))

    if model.path:
        return [_local(name, model.path, allowed)]
    if not (stores := list(filter(allowed, ollama_store.stores()))):
        raise BadInput(f"models.{name}.ollama: ollama's store is not under a folder listed in BISECTOR_MODEL_DIRS")
    stored = ollama_store.find(f"models.{name}.ollama", str(model.ollama), stores)
    manifest = LocalModel(f"{variable_for(name)}_MANIFEST", stored.manifest, [stored.manifest])
    return [LocalModel(variable_for(name), stored.weights, stored.files), manifest]


def _local(name: str, given: str, allowed: Callable[[Path], bool]) -> LocalModel:
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if not allowed(path):
        raise BadInput(f"models.{name}.path: {given!r} is not under a folder listed in BISECTOR_MODEL_DIRS")
    if not path.exists():
        raise BadInput(f"models.{name}.path: {given!r} does not exist on the worker")
    if path.is_dir():
        # A snapshot in Hugging Face's cache is a folder of links.
        path = path.resolve()
        mounts = [path, *(_target(link) for link in path.rglob("*") if link.is_symlink() and link.exists())]
    else:
        path = path.parent.resolve() / path.name
        mounts = [other for other in path.parent.iterdir() if SHARD.sub("", other.name) == SHARD.sub("", path.name)]
    return LocalModel(variable_for(name), path, list(filter(allowed, mounts)))


def _download(name: str, model: Model, job: Job, home: Path, watch: Watch) -> LocalModel:
    revision = job.revisions.get(name) or hub.listing(name, model, model.revision, job.admin)[0]
    return model_in(name, *download(name, model, revision, job.admin, home, watch))


def download(
    name: str, model: Model, revision: str, admin: bool, home: Path, watch: Watch, only: Sequence[str] = ()
) -> tuple[Path, list[str]]:
    """The folder of one commit, and its files. The hub's cache keeps each content once, whichever commits have it."""
    # Remembering the list of files lets later builds start without asking the hub.
    listing = home / "models" / digest(model.hf, revision, model.files, admin)
    listing.parent.mkdir(parents=True, exist_ok=True)
    with lock(listing, watch):
        names = json.loads(listing.read_bytes() or "null") or hub.listing(name, model, revision, admin)[1]
        folder = hub.cache_folder(model) / "snapshots" / revision
        if missing := [file for file in only or names if not (folder / file).exists()]:
            env = {
                "HF_HUB_CACHE": str(hub.cache_folder(model).parent),
                "TQDM_POSITION": "-1",
            }  # bars without a terminal
            if failure := _run_python(DOWNLOAD, json.dumps([model.hf, revision, missing]), env, watch):
                raise Fault(f"could not download the model {model.hf}: {failure}")
        listing.write_text(json.dumps(names))
    return folder, list(only or names)


def model_in(name: str, folder: Path, names: Sequence[str]) -> LocalModel:
    """Engines take a GGUF file by its own path, or by its first shard's, and other models by their folder."""
    weights = [file for file in names if file.endswith(WEIGHTS)]
    single = len({SHARD.sub("", file) for file in weights}) == 1 and (len(names) == 1 or weights[0].endswith(".gguf"))
    path = folder / min(weights) if single else folder
    return LocalModel(variable_for(name), path, [folder, *(_target(folder / file) for file in names)])


def _target(path: Path) -> Path:
    """Where a link points first. Mounting that in a sandbox follows any further links."""
    return Path(os.path.normpath(path.parent / path.readlink())) if path.is_symlink() else path


def as_gguf(name: str, model: LocalModel, home: Path, watch: Watch) -> LocalModel:
    """Converted once, by us and not by each candidate, so that all of them load the same file."""
    advice = "convert it with llama.cpp's convert_hf_to_gguf.py, or name a GGUF file"
    if model.path.suffix in (".safetensors", ".pth"):
        raise BadInput(f"models.{name}: {model.path.name} is not GGUF, and cannot be converted alone; name its folder")
    if not model.path.is_dir():
        return model
    files = sorted(model.path.glob("*.gguf"))
    if len({SHARD.sub("", file.name) for file in files}) == 1:
        return replace(model, path=files[0])
    if files:
        raise BadInput(f"models.{name}: its folder holds several GGUF files; name one, such as {files[0].name}")
    state = [(str(file), file.stat().st_mtime_ns) for file in sorted(model.path.iterdir()) if file.exists()]
    target = home / "models" / f"{digest(state)}-f16.gguf"
    target.parent.mkdir(parents=True, exist_ok=True)
    with lock(target.with_suffix(".lock"), watch):
        paths = json.dumps([str(model.path), str(target)])
        if not target.exists() and (failure := _run_python(CONVERT, paths, {}, watch)):
            if failure.startswith(("OSError", "MemoryError")):
                raise Fault(f"could not convert the model {name!r} to GGUF: {failure}")
            raise BadInput(f"models.{name} is not GGUF, and cannot be converted: {failure}; {advice}")
    return LocalModel(model.variable, target, [target])


def _run_python(code: str, argument: str, env: dict[str, str], watch: Watch) -> str | None:
    """Why it failed, if it did. A process of its own is the only way to stop a download at once."""
    watch.stage("setup" if code == CONVERT else "download")
    log, live = Log(kept=2000), LiveLog(watch.log)

    def write(data: bytes) -> None:
        log.write(data)
        live.write(data)

    command = Command([sys.executable, "-c", code, argument], Path("/"), {**os.environ, **env})
    if execute(command, [write, write], lambda: float("inf"), watch).exit_code == 0:
        return None
    errors = [line for line in str(log).splitlines() if re.match(r"[\w.]*(Error|Exception)\b", line)]
    return errors[-1] if errors else str(log).strip()[-300:] or "it was killed"
