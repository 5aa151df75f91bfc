"""Asks Hugging Face which commit and which files a job's model stands for."""

import fnmatch
import re
from pathlib import Path

from bisector.documents import Culprit
from bisector.errors import BadInput, Fault
from bisector.spec import Model

SHARD = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)")
# Other frameworks' copies of the same weights, left out when no `files` are chosen and there are safetensors.
DUPLICATES = ("*.bin", "*.h5", "*.msgpack", "*.ot", "*.onnx*", "*.tflite", "*.pth", "onnx/*", "coreml/*", "runs/*")
HUB_SECONDS = 30


def cache_folder(model: Model) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).resolve() / f"models--{str(model.hf).replace('/', '--')}"


def listing(
    name: str, model: Model, revision: str | None, admin: bool, untrusted: bool = False
) -> tuple[str, list[str]]:
    """The commit that `revision` names, and the chosen files in it."""
    sha, files = _ask(name, model, revision, admin, untrusted=untrusted)
    return sha, list(files)


def contents(name: str, model: Model, revision: str, admin: bool) -> dict[str, tuple[str, int]]:
    """For each chosen file: the id of its content, and its size."""
    return _ask(name, model, revision, admin, contents=True)[1]


def commits(model: Model, revision: str, admin: bool) -> list[Culprit]:
    """Those that lead to a revision which `listing` has found, oldest first."""
    from huggingface_hub import HfApi

    api = HfApi(token=None if admin else False)
    try:
        found = api.list_repo_commits(str(model.hf), revision=revision)
    except Exception as error:  # as in `_ask`
        raise Fault(f"could not ask Hugging Face for the history of {model.hf}: {_cause(error)}") from None
    return [
        Culprit(
            id=one.commit_id,
            title=one.title[:500],
            author=", ".join(one.authors)[:200],
            date=one.created_at.isoformat(),
            url=f"{api.endpoint}/{model.hf}/commit/{one.commit_id}",
        )
        for one in reversed(found)
    ]


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _ask(
    name: str, model: Model, revision: str | None, admin: bool, *, contents: bool = False, untrusted: bool = False
) -> tuple[str, dict[str, tuple[str, int]]]:
    from huggingface_hub import HfApi, errors

    field = f"models.{name}"
    try:
        # The operator's token may open private models, which are not for every user to read.
        api = HfApi(token=None if admin else False)
        info = api.model_info(str(model.hf), revision=revision, timeout=HUB_SECONDS, files_metadata=contents)
    except errors.RevisionNotFoundError:
        raise BadInput(f"{field}.revision: {revision!r} is not a revision of {model.hf}") from None
    except Exception as error:  # the hub's client raises its HTTP library's errors, and has changed library twice
        unknown = isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError)
        if admin and not (unknown or contents) and (cached := _cached_listing(model, revision)):
            return cached[0], dict.fromkeys(_choose(field, model, cached[1]), ("", 0))
        if unknown or getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
            raise BadInput(f"{field}.hf: {model.hf!r} is not a model on Hugging Face, or it is private") from None
        raise Fault(f"could not ask Hugging Face about {model.hf}: {_cause(error)}") from None
    if info.private and untrusted:  # its scripts could send the weights away
        raise BadInput(f"{field}.hf: {model.hf!r} is private, and the spec is untrusted; give a copy with --model")
    if info.gated and not admin:
        raise BadInput(f"{field}.hf: {model.hf!r} is gated, so only an administrator may use it")
    files = {file.rfilename: (file.blob_id or "", file.size or 0) for file in info.siblings or ()}
    return str(info.sha), {chosen: files[chosen] for chosen in _choose(field, model, list(files))}


def _cached_listing(model: Model, revision: str | None) -> tuple[str, list[str]] | None:
    """With no network, what was downloaded before will do."""
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(str(model.hf), revision=revision, allow_patterns=[], local_files_only=True))
    except FileNotFoundError:
        return None
    return folder.name, [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]


def _choose(field: str, model: Model, names: list[str]) -> list[str]:
    if not model.files:
        if len(quants := sorted({SHARD.sub("", name) for name in names if name.endswith(".gguf")})) > 1:
            raise BadInput(f"{field}.files is missing: {model.hf} has {len(quants)} GGUF files, such as {quants[0]!r}")
        skipped = DUPLICATES if any(name.endswith(".safetensors") for name in names) else ()
        return sorted(name for name in names if not any(fnmatch.fnmatchcase(name, skip) for skip in skipped))
    chosen = set()
    for pattern in model.files:
        matches = [name for name in names if fnmatch.fnmatchcase(name, pattern) or SHARD.sub("", name) == pattern]
        if not matches:
            raise BadInput(f"{field}.files: {pattern!r} matches no file in {model.hf}")
        chosen |= {SHARD.sub("", name) for name in matches}
    return sorted(name for name in names if SHARD.sub("", name) in chosen)  # one shard brings the others
