"""Real harmless changes: has several builds of llama-server answer the same prompts, and a scorer read the answers.

usage: python benchmarks/reference/llama_builds.py FOLDER MODEL.gguf ENVIRONMENT...

Each ENVIRONMENT comes from `micromamba create -p ENVIRONMENT -c conda-forge 'llama.cpp=BUILD=cpu*'`.
"""

import json
import socket
import subprocess
import sys
from pathlib import Path
from time import sleep

import httpx
from score import score
from setups import MODELS, TOKENS, TOP

from bisector.engines.client import answers
from bisector.oracles.detectors.distance import OWN_PROMPTS, OWN_SYSTEM


def ask(client, prompt, system=None):
    messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": prompt}]
    request = {"messages": messages, "max_tokens": TOKENS, "temperature": 0}
    found = {}
    reply = client.post("/v1/chat/completions", json=request | {"logprobs": True, "top_logprobs": TOP})
    answers.read(found, reply.raise_for_status().json())
    return {
        "prompt": prompt,
        **{name: getattr(found[0], name) for name in ("text", "tokens", "finish", "prompt_tokens")},
    }


def run(environment, model):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [environment / "bin/llama-server", "-m", model, "--port", str(port), "-t", "1", "-c", "1024"]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", transport=httpx.HTTPTransport(retries=8), timeout=600
        ) as client,
    ):
        try:
            while client.get("/health").status_code != 200:
                sleep(0.5)
            replies = [ask(client, prompt) for prompt in MODELS["smollm2-360m"].prompts]
            return {"replies": replies, "extra_replies": [ask(client, prompt, OWN_SYSTEM) for prompt in OWN_PROMPTS]}
        finally:
            server.kill()


if __name__ == "__main__":
    folder, model = Path(sys.argv[1], "llama.cpp"), str(Path(sys.argv[2]).absolute())
    folder.mkdir(parents=True, exist_ok=True)
    for environment in map(Path, sys.argv[3:]):
        if not (file := folder / f"build {environment.name}.json").exists():
            file.write_text(json.dumps({"runs": [{"sampled": False, **run(environment, model)}]}))
    score(folder, model, chat=True)
