"""`recipe: vllm`. A commit is installed over the kernels that vLLM's makers compiled for it."""

import re
from collections.abc import Mapping
from typing import Any

from bisector.engines.host import has_cuda_12
from bisector.engines.knobs import Cautious, switches
from bisector.engines.recipes import (
    Launch,
    Recipe,
    Tree,
    check_engine,
    device_need,
    starts_engine,
    tensor_parallel,
    with_arguments,
)
from bisector.spec import JobSpec, Server

REPO = "https://github.com/vllm-project/vllm"
WHEELS = "https://wheels.vllm.ai"

# Left to itself, vLLM may take the kernels of another commit, and a bug in them would seem to be nowhere.
KERNELS = 'export VLLM_PRECOMPILED_WHEEL_COMMIT="${VLLM_PRECOMPILED_WHEEL_COMMIT:-$commit}"'
OLD_WHEEL = f'"${{VLLM_PRECOMPILED_WHEEL_LOCATION:-{WHEELS}/$commit/vllm-1.0.0.dev-cp38-abi3-manylinux1_x86_64.whl}}"'
OLD_KERNELS = f"export VLLM_PRECOMPILED_WHEEL_LOCATION={OLD_WHEEL}"
# Until December 2024 the variable only left the compiling out, and the kernels had to be put there first.
OLDEST_KERNELS = f"""\
UV_SKIP_WHEEL_FILENAME_CHECK=1 uv pip install --no-deps --target ~/kernels {OLD_WHEEL}
    (cd ~/kernels && find vllm -name '*.so' -o -path '*/vllm_flash_attn/*.py' | tar -cf - -T -) | tar -xf -"""
INSTALL = """\
commit=$(git rev-parse HEAD)
if [ "${{VLLM_USE_PRECOMPILED:-1}}" = 0 ]; then
    unset VLLM_USE_PRECOMPILED  # older versions take any value for yes
else
    export VLLM_USE_PRECOMPILED=1 {variant}
    {kernels}
fi
uv pip install ${{BISECT_DATE:+--exclude-newer "$BISECT_DATE"}} {options} --editable .
[ -z "$VLLM_USE_PRECOMPILED" ] || compgen -G 'vllm/_C*.so' >/dev/null || {{
    echo "vllm recipe: error: no kernels were installed; set VLLM_USE_PRECOMPILED to 0 to compile them" >&2
    exit 1
}}
"""
# From 0.20 the usual wheels are for CUDA 13, which a driver of the CUDA 12 series cannot run.
CUDA_12, CUDA_13_FROM = "cu129", (0, 20)
TORCH_FOR_CUDA_12 = f"--extra-index-url=https://download.pytorch.org/whl/{CUDA_12}"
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
        variants = [f"{CUDA_12}/", ""] if has_cuda_12(spec) else [""]
        wheels = [f"{WHEELS}/{{sha}}/{variant}vllm/" for variant in variants]
        return {"package": "vllm", "source": {"repo": REPO, "download": wheels}}

    def build_inputs(self, spec: JobSpec) -> object:
        return has_cuda_12(spec)

    def install(self, spec: JobSpec, tree: Tree) -> list[str]:
        if not (spec.space.installs and has_cuda_12(spec)):
            return []
        if not (release := re.fullmatch(r"v?((\d+)\.(\d+)[\w.]*)", tree.candidate)):  # the wheel of a commit
            return [TORCH_FOR_CUDA_12, "vllm"]
        if (int(release[2]), int(release[3])) < CUDA_13_FROM:
            return []
        return [TORCH_FOR_CUDA_12, f"--extra-index-url={WHEELS}/{release[1]}/{CUDA_12}", "vllm"]

    def setup(self, spec: JobSpec, tree: Tree) -> str | None:
        if spec.space.installs:
            return None
        setup, old_driver = tree.read("setup.py"), has_cuda_12(spec)
        known = {"VLLM_PRECOMPILED_WHEEL_COMMIT": KERNELS, "VLLM_PRECOMPILED_WHEEL_LOCATION": OLD_KERNELS}
        return INSTALL.format(
            kernels=next((script for variable, script in known.items() if variable in setup), OLDEST_KERNELS),
            variant=f"VLLM_PRECOMPILED_WHEEL_VARIANT=${{VLLM_PRECOMPILED_WHEEL_VARIANT:-{CUDA_12}}}" * old_driver,
            options=f"--torch-backend={CUDA_12}" * (old_driver and "cu130" in setup),
        )

    def launch(self, spec: JobSpec, tree: Tree, env: Mapping[str, str]) -> Launch:
        if not starts_engine(spec):
            return Launch(spec.repro, spec.server)
        options = f"--served-model-name main {tensor_parallel(spec, '--tensor-parallel-size')}"
        return Launch(
            spec.repro, Server(start=with_arguments(spec, START.format(options=options))), device=device_need(spec, env)
        )


RECIPE = Vllm()
