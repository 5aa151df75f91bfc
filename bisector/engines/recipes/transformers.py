"""`recipe: transformers`. The library has no server in most versions, so the recipe brings a small one."""

import re
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from bisector.engines.knobs import ALWAYS, Cautious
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
from bisector.spec import JobSpec, Prompt, Server

REPO = "https://github.com/huggingface/transformers"
SERVER = ".bisector-transformers.py"


class Transformers(Recipe):
    name = "transformers"
    backends = ("cpu", "cuda", "mps", "xpu")
    python = traces = True
    cautious = (
        Cautious("attn_implementation", "eager", ALWAYS),
        Cautious("use_cache", "false", ALWAYS),
        Cautious("dtype torch_dtype", "float32", ALWAYS),
        Cautious("device", "cpu", ALWAYS),
    )

    def command(self, spec: JobSpec, args: str) -> str:
        return f"transformers, with {args or 'its defaults'}"

    def check(self, spec: JobSpec) -> None:
        check_engine(spec, self.name, "{hf: HuggingFaceTB/SmolLM2-135M-Instruct}")
        if odd := [word for word in arguments(spec) if not re.match(r"\w+=.|\$", word)]:
            raise BadInput(f"recipe.args: {odd[0]!r} is not an option such as dtype=float16 or use_cache=false")
        if starts_engine(spec) and (spec.concurrency > 1 or any(map(_streams, spec.prompts))):
            raise BadInput("recipe: 'transformers' answers one whole request at a time; give a 'server' of your own")

    def prebuilt(self, spec: JobSpec) -> dict[str, Any]:
        return {"package": "transformers", "source": {"repo": REPO, "recipe": spec.fields()["recipe"]}}

    def install(self, spec: JobSpec, tree: Tree) -> list[str]:
        return [*(["transformers"] if spec.space.installs else ["--editable", "."]), "torch", "jinja2"]

    def launch(self, spec: JobSpec, tree: Tree, env: Mapping[str, str]) -> Launch:
        if not starts_engine(spec):
            return Launch(spec.repro, spec.server)
        device = (spec.recipe and spec.recipe.backend) or ("cuda" if needs_gpu(spec) else "cpu")
        start = with_arguments(spec, f'exec python3 {SERVER} device={device} "${{args[@]}}"')
        chosen = any(word.startswith("device=") for word in arguments(spec))
        need = None if chosen else device_need(spec, env, {"mps": "metal", "xpu": "sycl"}.get(device, device))
        source = files("bisector.engines").joinpath("transformers_server.py").read_text()
        return Launch(spec.repro, Server(start=start), {SERVER: source}, device=need)


def _streams(prompt: Prompt) -> bool:
    return bool(prompt.drop_after or prompt.request.get("stream"))


RECIPE = Transformers()
