"""`recipe: ollama`. Each run starts the server with a store of its own, and creates the job's model in it."""

import re
from collections.abc import Mapping
from typing import Any

from bisector.capture import Capture
from bisector.engines.knobs import ALWAYS, Cautious, switches
from bisector.engines.prompts import context_size
from bisector.engines.recipes import (
    Launch,
    Recipe,
    Tree,
    arguments,
    check_engine,
    fell_back,
    insists_on_its_device,
    needs_gpu,
    starts_engine,
    with_arguments,
)
from bisector.errors import BadInput
from bisector.spec import JobSpec, Server

REPO = "https://github.com/ollama/ollama"
NO_GPU = re.compile(r'no compatible GPUs were discovered|msg="inference compute".* library=cpu')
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
        asset = f"{REPO}/releases/download/{{version}}/ollama-linux-amd64"
        source = {"repo": REPO, "recipe": spec.fields()["recipe"]}
        return {"download": [f"{asset}.tar.zst", f"{asset}.tgz", asset], "source": source}

    def gguf_models(self, spec: JobSpec) -> list[str]:
        return ["main"] if starts_engine(spec) else []

    def setup(self, spec: JobSpec, tree: Tree) -> str | None:
        return None if spec.space.installs else "go mod download"

    def build(self, spec: JobSpec, tree: Tree) -> str | None:
        """The engine inside ollama was built by `go generate`, then by Make, and then by CMake."""
        if spec.space.installs:
            return None
        jobs = '-j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}"'
        if tree.has("CMakeLists.txt"):
            engine = f"cmake -B build $CMAKE_ARGS\ncmake --build build {jobs}"
        else:
            engine = f"make {jobs}" if tree.has("Makefile") else "go generate ./..."
        return f"{engine}\ngo build -o ollama ."

    def launch(self, spec: JobSpec, tree: Tree, env: Mapping[str, str]) -> Launch:
        def review(capture: Capture) -> Capture:
            on_cpu = needs_gpu(spec) and insists_on_its_device(spec, env) and NO_GPU.search(capture.log)
            return fell_back(capture, "ollama recipe: error: found no GPU") if on_cpu else capture

        if not starts_engine(spec):
            return Launch(spec.repro, spec.server, review=review)
        program = "ollama" if spec.space.installs else "./ollama"
        context = context_size(spec, env, CONTEXT) or ""
        start = START.format(program=program, concurrency=spec.concurrency, context=context)
        server = Server(start=with_arguments(spec, start), api="ollama", model="main")
        return Launch(spec.repro, server, review=review)


RECIPE = Ollama()
