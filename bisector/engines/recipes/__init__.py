"""Built-in ways to build and start a known engine.

A recipe is one module in this package with a `RECIPE` in it.
"""

import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bisector.capture import Capture
from bisector.engines.devices import ALLOW_SOFTWARE, ANY_GPU, DeviceNeed
from bisector.engines.knobs import ARGS, Cautious
from bisector.errors import BadInput
from bisector.execution.folders import read_inside
from bisector.plugins import installed
from bisector.spec import JobSpec, Server
from bisector.spec.parts import nearest

MAX_SOURCE = 4 << 20  # bytes; more than any build file or option table


@dataclass(frozen=True)
class Tree:
    """A candidate's files, to look at. Links are never followed, since a commit can point them anywhere."""

    root: Path
    candidate: str = ""  # its commit, version or value

    def read(self, path: str) -> str:
        """The file's text, or nothing if there is no such file."""
        return (read_inside(self.root, path, MAX_SOURCE) or b"").decode(errors="replace")

    def has(self, path: str) -> bool:
        """Whether there is a regular file at `path`."""
        return read_inside(self.root, path, 0) is not None


@dataclass(frozen=True)
class Launch:
    """One run. With a `server`, the job's prompts are sent to it before `repro`, if any, runs."""

    repro: str | None = None
    server: Server | None = None
    files: Mapping[str, str] = field(default_factory=dict)  # placed in the tree for this run
    review: Callable[[Capture], Capture] = lambda capture: capture  # may add replies, or refuse the run with exit 125
    device: DeviceNeed | None = None


class Recipe:
    """`install` comes first. The recipe's `setup` and `build` each run just before the job's own."""

    name: str
    backends: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()  # environment variables that change what is built
    python = False  # each candidate needs a Python environment
    cautious: tuple[Cautious, ...] = ()  # what a diagnosis turns off, the narrowest first
    traces = False  # `bisector.tracing` can see its tensors
    usage = ""  # how people start it, before their own arguments; it may hold {model}

    def check(self, spec: JobSpec) -> None:
        """Raise BadInput if the job lacks something that this recipe needs."""

    def prebuilt(self, spec: JobSpec) -> dict[str, Any]:
        """The spec fields that `prebuilt: true` stands for, which say where the engine's makers publish it."""
        return {}

    def pointer(self, version: str) -> str | None:
        """For a release that only points at a build: the URL of a text that names the build."""
        return None

    def gap(self, spec: JobSpec, version: str) -> str:
        """A sentence on why nothing of `prebuilt` is published for this version, where that is known."""
        return ""

    def gguf_models(self, spec: JobSpec) -> Collection[str]:
        """The names of the models that must be GGUF files. One in Hugging Face's own format is converted."""
        return ()

    def unneeded_submodules(self, spec: JobSpec) -> Sequence[str]:
        """Patterns, as in `sparse`, of the submodules that this job's build can do without."""
        return ()

    def build_inputs(self, spec: JobSpec) -> object:
        """What this recipe's build reads from the job besides the back end, as JSON. Builds are reused by it."""
        return None

    def install(self, spec: JobSpec, tree: Tree) -> list[str]:
        """Arguments for `uv pip install` in the clean tree. May raise Unbuildable."""
        return []

    def setup(self, spec: JobSpec, tree: Tree) -> str | None:
        """A script for the clean tree that may use the network. May raise Unbuildable."""
        return None

    def build(self, spec: JobSpec, tree: Tree) -> str | None:
        """The build script for the clean tree. May raise Unbuildable."""
        return None

    def help(self, spec: JobSpec) -> str | None:
        """A script for the built tree that prints the engine's flags and devices."""
        return None

    def command(self, spec: JobSpec, args: str) -> str:
        """How a person would start the engine with these arguments."""
        model = spec.models["main"]
        return f"{self.usage.format(model=shlex.quote(model.path or model.hf or model.ollama or ''))} {args}".strip()

    def launch(self, spec: JobSpec, tree: Tree, env: Mapping[str, str]) -> Launch:
        """One run in the built tree, whose scripts will see `env`."""
        return Launch(spec.repro, spec.server)


def find_recipe(spec: JobSpec) -> Recipe:
    """The job's recipe; without one, a recipe that adds nothing."""
    if spec.recipe is None:
        return Recipe()
    recipes: dict[str, Recipe] = installed("recipes")
    kind, backend = spec.recipe.kind, spec.recipe.backend
    if (recipe := recipes.get(kind)) is None:
        raise BadInput(f"recipe: {kind!r} is unknown; {nearest(kind, recipes)}")
    if backend and backend not in recipe.backends:
        hint = nearest(backend, recipe.backends) if recipe.backends else f"'{kind}' has none to choose from"
        raise BadInput(f"recipe.backend: {backend!r} is unknown; {hint}")
    return recipe


def submodule_patterns(spec: JobSpec) -> Sequence[str]:
    """The job's `sparse`, less the submodules that its recipe does not need."""
    unneeded = [f"!{pattern}" for pattern in find_recipe(spec).unneeded_submodules(spec)]
    return [*(spec.sparse or ["/*"]), *unneeded] if unneeded else spec.sparse


def arguments(spec: JobSpec, *, comments: bool = True) -> list[str]:
    """The words of the job's `recipe.args`, split as a shell would."""
    text = spec.recipe.args if spec.recipe else ""
    try:
        return shlex.split(text, comments)
    except ValueError as error:
        raise BadInput(f"recipe.args: {text!r} cannot be split into arguments ({str(error).lower()})") from None


def with_arguments(spec: JobSpec, script: str) -> str:
    """`script` with the job's `args` in the array `args`. The shell reads them, so they may name variables."""
    changed = f'[ -z "${{{ARGS}+set}}" ] || eval "args=(${ARGS})"'
    return f"args=(\n{spec.recipe.args if spec.recipe else ''}\n)\n{changed}\n{script}\n"


def starts_engine(spec: JobSpec) -> bool:
    """Whether the recipe starts the engine. Otherwise the job's own `server` or `repro` does."""
    scripts = [spec.repro, *spec.files.values()] if spec.repro else []
    return not spec.server and (bool(spec.prompts) or any("BISECT_PORT" in script for script in scripts))


def check_engine(spec: JobSpec, name: str, example_model: str) -> None:
    """What every recipe that runs a model asks of a job."""
    if not (spec.repo or spec.space.installs):
        raise BadInput(f"recipe: {name!r} needs 'repo' to build, or 'prebuilt: true'")
    given = arguments(spec)
    if not starts_engine(spec):
        if given:
            raise BadInput(f"recipe.args: your own script starts {name}, so put the arguments there")
    elif "main" not in spec.models:
        raise BadInput(
            f"models: recipe {name!r} needs a model named 'main', such as {{main: {example_model}}}; "
            "on the command line, give --model"
        )


def needs_gpu(spec: JobSpec) -> bool:
    return bool(spec.requires.gpus or spec.requires.vram_gb)


def has_engine_settings(spec: JobSpec) -> bool:
    return bool(find_recipe(spec).cautious) and starts_engine(spec)


def insists_on_its_device(spec: JobSpec, env: Mapping[str, str]) -> bool:
    """Changed arguments may choose the CPU on purpose, and a diagnosis takes the user's command as it runs here."""
    asked = needs_gpu(spec) or (spec.recipe and spec.recipe.backend)
    return ARGS not in env and bool(asked or not spec.diagnose)


def tensor_parallel(spec: JobSpec, flag: str) -> str:
    """The flag that splits the model over the job's GPUs, unless `args` shares them out in its own way."""
    chosen = any(re.match(r"--?([\w-]+parallel|[tpd]p\b)", word) for word in arguments(spec))
    return f"{flag} {spec.requires.gpus}" if (spec.requires.gpus or 0) > 1 and not chosen else ""


def device_need(spec: JobSpec, env: Mapping[str, str], backend: str = ANY_GPU, chosen: str = "") -> DeviceNeed | None:
    """`chosen` is a pattern of the arguments with which a job decides for itself what goes on the device."""
    if backend == "cpu" or (backend == ANY_GPU and not needs_gpu(spec)) or not insists_on_its_device(spec, env):
        return None
    own = not starts_engine(spec)
    may_idle = own or bool(chosen and any(re.match(chosen, word) for word in arguments(spec)))
    return DeviceNeed(find_recipe(spec).name, backend, "", may_idle, own, bool(env.get(ALLOW_SOFTWARE)))


def check_spec(spec: JobSpec) -> None:
    """Refuse, quickly and offline, a job that could never run."""
    if spec.prompts and not (spec.repro or any(prompt.judged for prompt in spec.prompts)):
        raise BadInput("prompts: no reply would be judged; add a prompt without 'warm_up' or 'drop_after'")
    find_recipe(spec).check(spec)
    if spec.diagnose and not (has_engine_settings(spec) or any(values[1:] for values in spec.matrix.values())):
        raise BadInput("diagnose: there is no setting to vary; give a 'matrix', or a 'recipe' that starts the engine")
