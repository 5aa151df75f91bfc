"""`recipe: ollama`. Each run starts the server with a store of its own, and creates the job's model in it."""

import os
import re
from collections.abc import Mapping
from typing import Any

from bisector.engines.devices import ANY_GPU
from bisector.engines.host import is_arm, is_mac
from bisector.engines.knobs import ALWAYS, Cautious, switches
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
from bisector.errors import BadInput
from bisector.gpus import driver_cuda_version
from bisector.spec import JobSpec, Server

REPO = "https://github.com/ollama/ollama"
# From 0.30 a build is for the CPU, or a Mac's GPU, unless it is told otherwise.
LLAMA_BACKENDS = {
    "cuda": r"cuda_v$(nvcc --version | sed -n 's/.*release \([0-9]*\).*/\1/p')",
    "hip": "rocm_v7_2",
    "vulkan": "vulkan",
}
# Its build then clones llama.cpp too, and only `setup` has a network.
FETCH = """\
go mod download
cmake -B build -DOLLAMA_LLAMA_BACKENDS="{backends}" $CMAKE_ARGS
cmake --build build --target ollama-llama-cpp-source"""
JOBS = '-j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}"'
CONTEXT = 4096  # tokens at least; ollama's default has changed, and now depends on the GPU's memory

# Runs share the store's large files, so that a model is copied once for a job, but not its list of models.
START = """\
export OLLAMA_HOST=127.0.0.1:$BISECT_PORT OLLAMA_MODELS=$HOME/.ollama-models OLLAMA_NOPRUNE=1 OLLAMA_NO_CLOUD=1
export OLLAMA_NUM_PARALLEL=${{OLLAMA_NUM_PARALLEL:-{concurrency}}}
pulled=$OLLAMA_MODELS/manifests/registry.ollama.ai/library/pulled
mkdir -p "$pulled" "$BISECT_CACHE/ollama-blobs" && ln -s "$BISECT_CACHE/ollama-blobs" "$OLLAMA_MODELS/blobs"
source=$BISECT_MODEL_MAIN
if [ -n "$BISECT_MODEL_MAIN_MANIFEST" ]; then
    # Copied, since ollama sets the date of each file that it uses.
    for digest in $(grep -o '"digest": *"sha256:[0-9a-f]*' "$BISECT_MODEL_MAIN_MANIFEST" | cut -d: -f3); do
        blob=$OLLAMA_MODELS/blobs/sha256-$digest
        [ -e "$blob" ] || {{ cp "${{BISECT_MODEL_MAIN%/*}}/sha256-$digest" "$blob.$BISECT_PORT" && mv "$_" "$blob"; }}
    done
    cp "$BISECT_MODEL_MAIN_MANIFEST" "$pulled/latest" && source=pulled
fi
{{
    echo "FROM $source"
    for setting in "${{args[@]}}"; do echo "PARAMETER ${{setting/=/ }}"; done
    [[ " ${{args[*]}}" = *" num_ctx="* || -z "{context}" ]] || echo "PARAMETER num_ctx {context}"
}} > "$HOME/.ollama-modelfile"
{program} serve &
server=$!
until {program} list &>/dev/null; do
    kill -0 $server 2>/dev/null || {{ wait $server; exit; }}
    sleep 0.05
done
said=$({program} create main -f "$HOME/.ollama-modelfile" 2>&1) || {{
    echo "ollama recipe: the model could not be created: Error:${{said##*Error:}}"
    exit 1
}}
wait $server"""


class Ollama(Recipe):
    name, usage = "ollama", "ollama serve  # and for {model}, the parameters"
    backends = ("cuda", "hip", "metal", "vulkan")
    variables = ("CMAKE_ARGS",)
    cautious = (
        *switches("OLLAMA_FLASH_ATTENTION OLLAMA_NEW_ENGINE", "0"),
        *switches("OLLAMA_KV_CACHE_TYPE", "f16"),
        *switches("GGML_CUDA_DISABLE_GRAPHS GGML_CUDA_DISABLE_FUSION", "1"),
        Cautious("num_batch", "32", ALWAYS),
        Cautious("num_gpu", "0", ALWAYS, counts_layers=True),
    )

    def command(self, spec: JobSpec, args: str) -> str:
        return super().command(spec, args) if args else "ollama serve"

    def check(self, spec: JobSpec) -> None:
        check_engine(spec, self.name, "{ollama: 'smollm2:135m'}")
        if odd := [word for word in arguments(spec) if not re.match(r"\w+=.|\$", word)]:
            raise BadInput(
                f"recipe.args: {odd[0]!r} is not a model parameter such as num_ctx=8192; settings go in 'env'"
            )

    def prebuilt(self, spec: JobSpec) -> dict[str, Any]:
        system = "darwin" if is_mac() else f"linux-{'arm64' if is_arm() else 'amd64'}"
        asset = f"{REPO}/releases/download/{{version}}/ollama-{system}"
        fields = {"download": [f"{asset}.tar.zst", f"{asset}.tgz", asset]}
        if _backend(spec) == "hip":  # without it, newer versions run on Vulkan
            fields["download_with"] = [f"{asset}-rocm.tar.zst", f"{asset}-rocm.tgz"]
        return fields | {"source": {"repo": REPO, "recipe": spec.fields()["recipe"]}}

    def build_inputs(self, spec: JobSpec) -> object:
        return [_backend(spec), needs_gpu(spec)]

    def gguf_models(self, spec: JobSpec) -> list[str]:
        return ["main"] if starts_engine(spec) else []

    def setup(self, spec: JobSpec, tree: Tree) -> str | None:
        if spec.space.installs:
            return None
        if not tree.has("LLAMA_CPP_VERSION") or not tree.has("cmake/local.cmake"):
            return "go mod download"
        backend = "cuda" if _backend(spec) == ANY_GPU and needs_gpu(spec) and not is_mac() else _backend(spec)
        return FETCH.format(backends=LLAMA_BACKENDS.get(backend, ""))

    def build(self, spec: JobSpec, tree: Tree) -> str | None:
        """The engine inside ollama was built by `go generate`, then by Make, and then by CMake."""
        if spec.space.installs:
            return None
        if tree.has("CMakeLists.txt"):
            engine = f"cmake -B build $CMAKE_ARGS\ncmake --build build {JOBS}"
        else:
            engine = f"make {JOBS}" if tree.has("Makefile") else "go generate ./..."
        return f"{engine}\ngo build -o ollama ."

    def launch(self, spec: JobSpec, tree: Tree, env: Mapping[str, str]) -> Launch:
        device = device_need(spec, env, _backend(spec), "num_gpu=")
        if not starts_engine(spec):
            return Launch(spec.repro, spec.server, device=device)
        program = "ollama" if spec.space.installs else "./ollama"
        context = context_size(spec, env, CONTEXT) or ""
        start = START.format(program=program, concurrency=spec.concurrency, context=context)
        server = Server(start=with_arguments(spec, start), api="ollama", model="main")
        return Launch(spec.repro, server, device=device)


def _backend(spec: JobSpec) -> str:
    """Unless the job names one, ollama takes whichever GPU it finds. Only AMD's need a download of their own."""
    if spec.recipe and spec.recipe.backend:
        return spec.recipe.backend
    return "hip" if needs_gpu(spec) and os.path.exists("/dev/kfd") and not driver_cuda_version() else ANY_GPU


RECIPE = Ollama()
