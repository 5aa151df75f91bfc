"""The boxes of the new-job form: where each belongs in a spec, and how its text stands for the value."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from bisector.errors import BadInput
from bisector.plugins import installed
from bisector.spec import JobSpec, RecipeSpec
from bisector.spec.parts import Part

HUB_FILE = re.compile(
    r"(?:https?://(?:huggingface|hf)\.co/)?(?P<hf>[\w.-]+/[\w.-]+)"
    r"(?:/(?:blob|resolve|tree)/(?P<revision>[^/?]+))?(?:/(?P<file>[^?]+))?/?(?:\?.*)?"
)
ORACLES = {
    "": "it goes wrong as the bad version does",
    "coherence": "the generated text is broken",
    "reference": "it strays from what the good version generates",
    "signature": "it fails with the bad version's error",
    "exit-code": "it exits with an error, or hangs",
    "speed": "it is slower than the good version",
    "memory": "it needs more memory",
    "device": "it no longer uses the GPU",
    "same-output": "its output differs at all from the good version's",
}
LABELS = {
    "repo": "Repository",
    "good": "Good",
    "bad": "Bad",
    "package": "Python package",
    "image": "Container image",
    "conda": "conda-forge package",
    "download": "Download addresses",
    "versions": "Only these versions",
    "source": "Their source code",
    "good_environment": "Packages that work",
    "bad_environment": "Packages that fail",
    "recipe": "Recipe",
    "backend": "Back end",
    "args": "Engine arguments",
    "model": "Model",
    "prompts": "Prompts",
    "setup": "Setup script",
    "build": "Build script",
    "repro": "Repro script",
    "oracle": "A run is bad when",
    "timeout": "Time limit for a run, in seconds",
    "env": "Variables",
    "gpus": "GPUs",
}


def _plain(value: Any) -> str | None:
    return str(value) if isinstance(value, str | float | int) and value is not False else None


@dataclass(frozen=True)
class Box:
    path: tuple[str, ...]
    read: Callable[[str], Any] = str
    show: Callable[[Any], str | None] = _plain  # None for a value that the box cannot hold
    choices: dict[str, str] | None = None

    @property
    def description(self) -> str:
        """The schema's own, where it has one for just this value."""
        models: dict[tuple[str, ...], type[Part]] = {(): JobSpec.with_plugins(), ("recipe",): RecipeSpec}
        field = models.get(self.path[:-1], Part).model_fields.get(self.path[-1])
        return (field and field.description) or ""


@cache
def boxes() -> dict[str, Box]:
    """By name, in the form's order."""
    recipes = installed("recipes")
    backends = {backend: backend for recipe in recipes.values() for backend in recipe.backends}
    oracles = {name: words for name, words in ORACLES.items() if not name or name in installed("oracles")}
    return {
        "repo": Box(("repo",)),
        "good": Box(("good",), _refs, _as_refs),
        **{name: Box((name,)) for name in ("bad", "prebuilt", "package", "image", "conda")},
        "download": Box(("download",), _lines, _as_lines),
        "versions": Box(("versions",), _words, _as_words),
        "source": Box(("source", "repo")),
        **{f"{end}_environment": Box(("environments", end)) for end in ("good", "bad")},
        "recipe": Box(("recipe", "kind"), choices={"": "None: use my scripts"} | {name: name for name in recipes}),
        "backend": Box(("recipe", "backend"), choices={"": "The recipe's default"} | backends),
        "args": Box(("recipe", "args")),
        "model": Box(("models", "main"), _model, _as_model),
        "revisions": Box(("revisions",), lambda tick: "main", lambda name: "true" if name == "main" else None),
        "prompts": Box(("prompts",), _lines, _as_prompts),
        **{name: Box((name,)) for name in ("setup", "build", "repro")},
        "oracle": Box(("oracle", "kind"), choices=oracles),
        "timeout": Box(("timeout",)),
        "env": Box(("env",), _variables, _as_variables),
        "gpus": Box(("requires", "gpus")),
        **{name: Box((name,)) for name in ("diagnose", "narrow", "public")},
    }


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


def _as_lines(value: Any) -> str | None:
    items = value if isinstance(value, list) else [value]
    text = "\n".join(map(str, items))
    return text if _lines(text) == items and "\r" not in text else None


def _refs(text: str) -> str | list[str]:
    refs = _lines(text.replace(",", "\n"))
    return refs[0] if len(refs) == 1 else refs


def _as_refs(value: Any) -> str | None:
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return text if _refs(text) == value else None


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _as_words(value: Any) -> str | None:
    text = " ".join(map(str, value))
    return text if _words(text) == value else None


def _as_prompts(value: Any) -> str | None:
    prompts = value if isinstance(value, list) else [value]
    return _as_lines([one["text"] if isinstance(one, dict) and one.keys() == {"text"} else one for one in prompts])


def _model(text: str) -> dict[str, Any]:
    """A path on the worker, or a model on Hugging Face by its id or its address, with or without a file."""
    hub = HUB_FILE.fullmatch(text := text.strip())
    if text.startswith(("/", "~", ".")) or (text.endswith(".gguf") and not (hub and hub["file"])):
        return {"path": text}
    if not hub:
        return {"hf": text}
    model = {"hf": hub["hf"], "revision": hub["revision"], "files": hub["file"] and [hub["file"]]}
    return {name: value for name, value in model.items() if value}


def _as_model(model: Any) -> str | None:
    if not isinstance(model, dict):
        return None
    revision = ["tree", model["revision"]] if "revision" in model else []
    text = "/".join([model.get("path") or model.get("hf", ""), *revision, *model.get("files", [])])
    return text if _model(text) == model else None


def _variables(text: str) -> dict[str, str]:
    variables = {}
    for number, line in enumerate(_lines(text), 1):
        if not (parts := re.fullmatch(r"(?:export\s+)?([^=\s]+)=(['\"]?)(.*)\2", line)):
            raise BadInput(f"env: line {number} must look like NAME=value")
        if parts[1] in variables:
            raise BadInput(f"env: {parts[1]!r} is given twice")
        variables[parts[1]] = parts[3]
    return variables


def _as_variables(env: Any) -> str | None:
    text = _as_lines([f"{name}={value}" for name, value in env.items()])
    return text if text and _variables(text) == env else None
