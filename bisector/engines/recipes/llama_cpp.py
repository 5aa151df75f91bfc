"""`recipe: llama.cpp`. `llama_cpp_build.py` builds a commit, and the client's `llama_cpp.py` runs any version."""

import itertools
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from bisector.capture import Capture
from bisector.engines.client.llama_cpp import ENGINE_TEMPLATE, PLAIN_COMPLETION
from bisector.engines.devices import not_counted
from bisector.engines.host import is_arm, is_mac
from bisector.engines.prompts import context_size
from bisector.engines.recipes import (
    Launch,
    Recipe,
    Tree,
    arguments,
    check_engine,
    device_need,
    needs_gpu,
    starts_engine,
    with_arguments,
)
from bisector.engines.recipes import llama_cpp_releases as releases
from bisector.engines.recipes.llama_cpp_build import CLI, GPU_BACKENDS, SERVER, Program, build_script
from bisector.engines.recipes.llama_cpp_settings import CAUTIOUS
from bisector.engines.servers import Driver
from bisector.errors import BadInput
from bisector.plugins import installed
from bisector.spec import JobSpec

FLAG_SOURCES = ("common/arg.cpp", "common/common.cpp", "examples/common.cpp")
INTERACTIVE = {"-i", "--interactive", "-if", "--interactive-first", "-ins", "--instruct", "-cnv", "--conversation"}
LAYERS = ("-ngl", "--gpu-layers", "--n-gpu-layers")
ALL_LAYERS = 999
SMALLEST_CONTEXT = 1024

CHOOSES_DEVICE = "(-ngl|--(n-)?gpu-layers|-dev|--device|-ot|--override-tensor)$"
UNLOADABLE = re.compile(r"\b(lib(?:llama|ggml)[\w-]*\.so): cannot open shared object")

# Folders come first and names second, or a newer llama.cpp that the worker has would be taken for an old candidate.
FIND_ON_PATH = """\
#!/bin/sh
IFS=:
for folder in $PATH; do
    for name in {names}; do [ -f "$folder/$name" ] && exec "$folder/$name" "$@"; done
    for name in {others}; do [ -f "$folder/$name" ] && exit 127; done
done
exit 127
"""


class LlamaCpp(Recipe):
    name = "llama.cpp"
    backends = ("cpu", *GPU_BACKENDS)
    variables = ("CMAKE_ARGS", "LLAMA_BUILD_WITH")
    cautious, traces, usage = CAUTIOUS, True, "llama-server -m {model}"

    def check(self, spec: JobSpec) -> None:
        if getattr(spec, "package", None):
            raise BadInput("recipe: 'llama.cpp' runs llama.cpp's own programs, so it cannot go with 'package'")
        check_engine(spec, self.name, "{path: model.gguf}")
        if waiting := INTERACTIVE.intersection(arguments(spec)):
            raise BadInput(f"recipe.args: {min(waiting)!r} would wait for input for ever; remove it")
        if _backend(spec) == "cpu" and _offloads(spec):
            raise BadInput("recipe.backend: 'cpu' would ignore the GPU layers in 'args'; choose a GPU back end")

    def prebuilt(self, spec: JobSpec) -> dict[str, Any]:
        places = releases.places(spec, _backend(spec), serves=_serves(spec))
        return places | {"source": {"repo": releases.REPO, "recipe": spec.fields()["recipe"]}}

    def pointer(self, version: str) -> str | None:
        return releases.pointer(version)

    def gap(self, spec: JobSpec, version: str) -> str:
        return releases.gap(spec, _backend(spec), version)

    def gguf_models(self, spec: JobSpec) -> list[str]:
        return list(spec.models) if starts_engine(spec) else []  # a job's own script may do its own converting

    def unneeded_submodules(self, spec: JobSpec) -> list[str]:
        """Kompute was a back end that only the job's own settings can turn on."""
        return [] if "KOMPUTE" in repr((spec.env, spec.matrix, spec.build)) else ["kompute"]

    def build_inputs(self, spec: JobSpec) -> object:
        return [_backend(spec), _serves(spec), bool(spec.build)]

    def build(self, spec: JobSpec, tree: Tree) -> str | None:
        if spec.space.installs:
            return None
        return build_script(tree, SERVER if _serves(spec) else CLI, _backend(spec))

    def help(self, spec: JobSpec) -> str:
        return f"{_program(spec)} --help; {_program(spec)} --list-devices 2>/dev/null; true"

    def launch(self, spec: JobSpec, tree: Tree, env: Mapping[str, str]) -> Launch:
        backend = _backend(spec)
        files = _links(CLI, SERVER) | _links(SERVER, CLI) if spec.space.installs else {}
        if device := device_need(spec, env, backend, CHOOSES_DEVICE):
            # An image may hold only the server.
            listing = f"{_program(spec)} --list-devices || {{ [ $? = 127 ] && .llama/server --list-devices; }}"
            device = replace(device, listing=listing)
        if not starts_engine(spec):
            return Launch(spec.repro, spec.server, files, partial(_skip_broken_zip, spec, tree), device)
        sources = "".join(map(tree.read, FLAG_SOURCES))
        settings = {
            "serves": _serves(spec),
            "context": context_size(spec, env, SMALLEST_CONTEXT),
            # Older versions offload nothing unless asked, and a Mac's downloads everything.
            "layers": ALL_LAYERS if backend != "cpu" else 0 if is_mac() else None,
            "known": [flag for flag in PLAIN_COMPLETION if f'"{flag}"' in sources],  # --help may leave some out
        }
        script = with_arguments(spec, r'printf "%s\0" args "${args[@]}"')

        def review(capture: Capture) -> Capture:
            capture = _skip_broken_zip(spec, tree, capture)
            return capture if capture.failed or spec.repro else replace(capture, stdout="")  # the reply holds it

        driver = Driver(start=script, api="llama.cpp", driver="llama_cpp", settings=settings)
        return Launch(spec.repro, driver, files, review, device)


def _program(spec: JobSpec) -> str:
    return f".llama/{(SERVER if _serves(spec) else CLI).name}"


def _links(program: Program, other: Program) -> dict[str, str]:
    """What a build links as .llama/NAME, for a version that came built."""
    script = FIND_ON_PATH.format(names=" ".join(program.targets), others=" ".join(other.targets))
    return {f".llama/{program.name}": script}


def _offloads(spec: JobSpec) -> bool:
    return any(flag in LAYERS and value != "0" for flag, value in itertools.pairwise(arguments(spec)))


def _backend(spec: JobSpec) -> str:
    on_a_gpu = needs_gpu(spec) or _offloads(spec) or (is_mac() and is_arm())
    return (spec.recipe and spec.recipe.backend) or (("metal" if is_mac() else "cuda") if on_a_gpu else "cpu")


def _serves(spec: JobSpec) -> bool:
    """The command-line program completes one text. It counts no tokens, and gives no log-probabilities."""
    if spec.server or spec.repro or not spec.prompts:
        return bool(spec.server) or starts_engine(spec)
    first, *others = spec.prompts
    more_than_a_text = others or first.repeat > 1 or first.pad_to_tokens or first.turns or first.request
    wants_a_server = spec.keep_server or installed("oracles")[spec.oracle.kind].wants_server
    # Only log-probabilities show a fault that reads well, but a user's own program is the one to diagnose.
    wants_a_server |= spec.diagnose and os.path.basename(getattr(spec, "program", None) or "") not in CLI.targets
    return bool(more_than_a_text or wants_a_server or ENGINE_TEMPLATE.intersection(arguments(spec)))


def _skip_broken_zip(spec: JobSpec, tree: Tree, capture: Capture) -> Capture:
    """It would be blamed for whatever the job is about."""
    known = getattr(spec, "prebuilt", False) and (releases.build_number(tree.candidate) or 0) in releases.BROKEN_ZIPS
    if known and (missing := UNLOADABLE.search(capture.log)):
        return not_counted(capture, f"this archive was published without {missing[1]}")
    return capture


RECIPE = LlamaCpp()
