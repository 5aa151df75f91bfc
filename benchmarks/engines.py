"""The slow checks on real engines that need no GPU, with SmolLM2-135M-Instruct. They run in the sandbox.

usage: python benchmarks/engines.py FOLDER [vulkan] [cuda] [vllm-fault] [vllm-healthy] [replies]

FOLDER keeps what is downloaded, which comes to about 12 GB. With no name, every check runs. `vulkan` needs Debian's
apt. `replies` also records what vLLM and SGLang answer, for the stand-ins of the tests.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

MODELS = {"main": {"hf": "HuggingFaceTB/SmolLM2-135M-Instruct"}}
QUESTION = {"text": "What is the capital of France?", "temperature": 0, "max_tokens": 7}
ANSWER = "The capital of France is Paris."

# vLLM's wheels are built for CUDA. They take the CPU if their version says so, and then need these settings.
VLLM = {
    "package": "vllm",
    "recipe": {
        "kind": "vllm",
        "args": "--enforce-eager --dtype float32 --max-model-len 2048 --distributed-executor-backend uni "
        """--compilation-config '{"custom_ops":["none"]}'""",
    },
    "requirements": ["intel-extension-for-pytorch"],
    "setup": "cd $VIRTUAL_ENV/lib/*/site-packages\nsed -i 's/^Version: .*/&+cpu/' vllm-*.dist-info/METADATA\n",
    "env": {
        "VLLM_CPU_KVCACHE_SPACE": 1,
        "VLLM_CPU_OMP_THREADS_BIND": "all",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    },
    "models": MODELS,
}
VLLM_RANGE = {"good": "0.10.2", "bad": "0.11.0", "prompts": [QUESTION | {"max_tokens": 24}], "min_failure_rate": 0.9}
# The attention's output is left out of every layer.
VLLM_FAULT = """\
[ $BISECT_CANDIDATE != 0.11.0 ] || sed -i 's/self.o_proj(attn_output)/self.o_proj(0 * attn_output)/' \\
    vllm/model_executor/models/llama.py
"""


def job(folder, spec, **env):
    command = [sys.executable, "-m", "bisector", "run", "-", "--json", "--sandbox"]
    env = os.environ | {"BISECTOR_HOME": str(folder / "home"), "BISECTOR_JUDGE": "text"} | env
    done = subprocess.run(command, input=json.dumps(spec), env=env, stdout=subprocess.PIPE, text=True)
    document = json.loads(done.stdout)
    print(document["error"] or document["result"]["summary"], document["cost"], flush=True)
    return document["result"]


def vllm_fault(folder):
    result = job(folder, VLLM | VLLM_RANGE | {"setup": VLLM["setup"] + VLLM_FAULT})
    assert (result["outcome"], result["culprit"]["id"], result["dependencies"]) == ("found", "0.11.0", [])


def vllm_healthy(folder):
    result = job(folder, VLLM | VLLM_RANGE)
    assert (result["outcome"], result["culprit"]) == ("not_reproduced", None)


CHECKS = {"vllm-fault": vllm_fault, "vllm-healthy": vllm_healthy}

if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - CHECKS.keys():
        sys.exit(__doc__)
    (folder := Path(sys.argv[1]).resolve()).mkdir(exist_ok=True)
    for name in sys.argv[2:] or CHECKS:
        began = time.monotonic()
        CHECKS[name](folder)
        print(f"{name}: passed in {time.monotonic() - began:.0f} s", flush=True)
