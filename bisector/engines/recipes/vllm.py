"""`recipe: vllm`. A commit is installed over the kernels that vLLM's makers compiled for it."""

from collections.abc import Mapping
from typing import Any

from bisector.engines.knobs import Cautious, switches
from bisector.engines.recipes import Launch, Recipe, Tree, check_engine, starts_engine, tensor_parallel, with_arguments
from bisector.spec import JobSpec, Server

REPO = "https://github.com/vllm-project/vllm"
WHEELS = "https://wheels.vllm.ai"

# Left to itself, vLLM may take the kernels of another commit, and a bug in them would seem to be nowhere.
KERNELS = 'export VLLM_PRECOMPILED_WHEEL_COMMIT="${VLLM_PRECOMPILED_WHEEL_COMMIT:-$commit}"'
OLD_KERNELS = (
    'export VLLM_PRECOMPILED_WHEEL_LOCATION="${VLLM_PRECOMPILED_WHEEL_LOCATION:-'
    f'{WHEELS}/$commit/vllm-1.0.0.dev-cp38-abi3-manylinux1_x86_64.whl}}"'
)
INSTALL = """\
commit=$(git rev-parse HEAD)
if [ "${{VLLM_USE_PRECOMPILED:-1}}" = 0 ]; then
    unset VLLM_USE_PRECOMPILED  # older versions take any value for yes
else
    export VLLM_USE_PRECOMPILED=1
    {kernels}
fi
uv pip install ${{BISECT_DATE:+--exclude-newer "$BISECT_DATE"}} --editable .
"""
# `vllm serve` came in 0.5.2, and the module is going away.
START = """\
if command -v vllm >/dev/null; then program=(vllm serve); else
    program=(python3 -m vllm.entrypoints.openai.api_server --model)
fi
export VLLM_NO_USAGE_STATS=1
exec "${{program[@]}}" "$BISECT_MODEL_MAIN" --host 127.0.0.1 --port "$BISECT_PORT" {options} "${{args[@]}}\""""


class Vllm(Recipe):
    name = "vllm"
    python = True
    variables = ("VLLM_USE_PRECOMPILED", "VLLM_PRECOMPILED_WHEEL_COMMIT", "VLLM_TARGET_DEVICE", "MAX_JOBS")
    usage = "vllm serve {model}"
    cautious = (
        *switches("VLLM_USE_DEEP_GEMM", "0"),
        *switches("VLLM_DISABLE_COMPILE_CACHE", "1"),
        *map(Cautious, ("--no-async-scheduling", "--no-enable-prefix-caching", "--disable-custom-all-reduce")),
        Cautious("--enforce-eager"),
    )

    def help(self, spec: JobSpec) -> str:
        """`vllm serve --help` came to list only the groups of flags."""
        return "vllm serve --help=all 2>/dev/null || vllm serve --help; true"

    def check(self, spec: JobSpec) -> None:
        check_engine(spec, self.name, "{hf: Qwen/Qwen3-0.6B}")

    def prebuilt(self, spec: JobSpec) -> dict[str, Any]:
        return {"package": "vllm", "source": {"repo": REPO, "download": f"{WHEELS}/{{sha}}/vllm/"}}

    def setup(self, spec: JobSpec, tree: Tree) -> str | None:
        if spec.space.installs:
            return None
        return INSTALL.format(
            kernels=KERNELS if "VLLM_PRECOMPILED_WHEEL_COMMIT" in tree.read("setup.py") else OLD_KERNELS
        )

    def launch(self, spec: JobSpec, tree: Tree, env: Mapping[str, str]) -> Launch:
        if not starts_engine(spec):
            return Launch(spec.repro, spec.server)
        options = f"--served-model-name main {tensor_parallel(spec, '--tensor-parallel-size')}"
        return Launch(spec.repro, Server(start=with_arguments(spec, START.format(options=options))))


RECIPE = Vllm()
