"""`recipe: sglang`. Its kernels are packages of their own, so a commit needs no compiling."""

import re
from collections.abc import Mapping
from typing import Any

from bisector.engines.knobs import Cautious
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
from bisector.errors import Unbuildable
from bisector.spec import JobSpec, Server

REPO = "https://github.com/sgl-project/sglang"
# Older versions take no seed with a request, so the server gets the run's.
START = """\
exec python3 -m sglang.launch_server --model-path "$BISECT_MODEL_MAIN" --host 127.0.0.1 --port "$BISECT_PORT" \\
    --served-model-name main --random-seed "$((BISECT_SEED % 2**31))" {options} "${{args[@]}}\""""


class SGLang(Recipe):
    name = "sglang"
    python = True
    usage = "python -m sglang.launch_server --model-path {model}"
    cautious = (
        *map(Cautious, ("--disable-overlap-schedule", "--disable-radix-cache", "--disable-cuda-graph")),
        Cautious("--chunked-prefill-size", "-1"),
        Cautious("--sampling-backend", "pytorch"),
        Cautious("--attention-backend", "torch_native"),
    )

    def help(self, spec: JobSpec) -> str:
        return "python3 -m sglang.launch_server --help; true"

    def check(self, spec: JobSpec) -> None:
        check_engine(spec, self.name, "{hf: Qwen/Qwen3-0.6B}")

    def prebuilt(self, spec: JobSpec) -> dict[str, Any]:
        return {"package": "sglang", "source": {"repo": REPO, "recipe": spec.fields()["recipe"]}}

    def install(self, spec: JobSpec, tree: Tree) -> list[str]:
        """The server's dependencies were the extra `srt` until they became the package's own. uv only warns of that."""
        if spec.space.installs:
            return ["sglang[srt]"]
        if not (project := tree.read("python/pyproject.toml")):
            raise Unbuildable("this commit has no python/pyproject.toml, so it is not SGLang")
        return ["--editable", "./python[srt]" if re.search(r"(?m)^srt\s*=", project) else "./python"]

    def launch(self, spec: JobSpec, tree: Tree, env: Mapping[str, str]) -> Launch:
        if not starts_engine(spec):
            return Launch(spec.repro, spec.server)
        options = tensor_parallel(spec, "--tp-size")
        return Launch(
            spec.repro, Server(start=with_arguments(spec, START.format(options=options))), device=device_need(spec, env)
        )


RECIPE = SGLang()
