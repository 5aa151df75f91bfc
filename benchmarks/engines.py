"""The slow checks on real engines that need no GPU, with SmolLM2-135M-Instruct. They run in the sandbox.

usage: python benchmarks/engines.py FOLDER [vulkan] [cuda] [vllm-fault] [vllm-healthy] [vllm-replies] [sglang-replies]

FOLDER keeps what is downloaded, which comes to about 12 GB. With no name, every check runs. `vulkan` needs Debian's
apt. The last two also record what the servers answer, for the stand-ins of the tests.
"""

import json
import os
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from bisector.builds import Builder, Job, Layout, Watch, pin_models
from bisector.capture import CaptureNeeds
from bisector.spec import parse_spec

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.record_replies import CALL, REPLIES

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
# SGLang has no build for the CPU on PyPI, so its imports of GPU kernels get stand-ins that are never called.
SERVERS = """\
uv venv --python "$PYTHON" venv && . venv/bin/activate
uv pip install --exclude-newer 2025-10-07 vllm==0.11.0 intel-extension-for-pytorch
uv pip install --exclude-newer 2025-10-07 --no-deps sglang==0.5.3 torchao==0.9.0
uv pip install --exclude-newer 2025-10-07 IPython orjson grpcio
cd venv/lib/*/site-packages
sed -i 's/^Version: .*/&+cpu/' vllm-*.dist-info/METADATA
sed -i 's/torch.uint64/torch.int64/' sglang/srt/mem_cache/memory_pool.py
sed -i 's/return self.forward_cuda(/return self.forward_native(/' vllm/model_executor/custom_op.py
mkdir sgl_kernel
for module in __init__ $(grep -rhoP --include=*.py 'from sgl_kernel\\.\\K\\w+' sglang | sort -u); do
    printf '%s\\n' >sgl_kernel/$module.py 'from unittest.mock import MagicMock' \\
        '__getattr__ = lambda name: getattr(object(), name) if name[:2] == "__" else MagicMock()'
done
"""
SGLANG = {
    "kind": "sglang",
    "args": "--device cpu --dtype float32 --attention-backend torch_native --sampling-backend pytorch "
    "--disable-overlap-schedule --max-total-tokens 2048 --context-length 2048 --tool-call-parser qwen25 "
    "--grammar-backend llguidance",
}
RECORDER = Path(__file__).resolve().parents[1] / "tests/support/record_replies.py"

# Debian's unstable has a current llama.cpp with Vulkan. It is unpacked apart, and runs on a loader of its own.
DEBIAN = """\
mkdir -p lists/partial cache/archives/partial empty && touch status
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian unstable main" >list
apt="apt-get -qy -o Dir::Etc::SourceList=$PWD/list -o Dir::Etc::SourceParts=$PWD/empty -o Dir::Cache=$PWD/cache"
apt="$apt -o Dir::State::Lists=$PWD/lists -o Dir::State::status=$PWD/status"
$apt update
$apt --download-only --no-install-recommends install llama.cpp-tools libggml0-backend-vulkan mesa-vulkan-drivers
for package in cache/archives/*.deb; do dpkg-deb -x $package root; done
cd root/usr/lib/x86_64-linux-gnu && ln -s ggml/backends0/*.so .
"""
IN_DEBIAN = """\
#!/bin/sh
export VK_DRIVER_FILES={root}/usr/share/vulkan/icd.d/lvp_icd.json GGML_VK_VISIBLE_DEVICES=0
export MESA_SHADER_CACHE_DIR=$BISECT_CACHE/shaders
lib={root}/usr/lib/x86_64-linux-gnu
exec $lib/ld-linux-x86-64.so.2 --library-path $lib:$lib/llama {root}/usr/bin/{name} "$@"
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


def vulkan(folder):
    """A build that finds only a software device is refused, and where that is allowed it agrees with the CPU."""
    if not (root := folder / "debian/root").exists():
        root.parent.mkdir(exist_ok=True)
        subprocess.run(["bash", "-ec", DEBIAN], cwd=root.parent, check=True)
    (programs := folder / "debian/bin").mkdir(exist_ok=True)
    for name in ("llama-completion", "llama-server"):
        (programs / name).write_text(IN_DEBIAN.format(root=root, name=name))
        (programs / name).chmod(0o755)
    shown = {"BISECTOR_SANDBOX_MOUNTS": str(root)}
    spec = {"recipe": {"kind": "llama.cpp", "backend": "vulkan", "args": "-t 1 --no-warmup -dev $BISECT_CANDIDATE"}}
    spec |= {"download": f"{folder}/debian/{{version}}.tar", "versions": ["none", "Vulkan0"], "good": "none"}
    spec |= {"models": MODELS, "prompts": [QUESTION | {"text": "Why is the sky blue?", "max_tokens": 16}]}
    spec |= {"oracle": "reference", "min_failure_rate": 0.9, "keep_server": True}
    spec |= {"timeout": 1800}  # the first run compiles its shaders, for minutes
    for version in spec["versions"]:
        subprocess.run(["tar", "-cf", f"{version}.tar", "bin"], cwd=programs.parent, check=True)
    refused = job(folder, spec, **shown)
    assert refused["outcome"] == "untestable"
    assert "llvmpipe, which only imitates a GPU" in refused["summary"]
    allowed = job(folder, spec | {"env": {"BISECT_SOFTWARE_GPU": 1}}, **shown)
    assert allowed["outcome"] == "not_reproduced"


def cuda(folder):
    """conda-forge's CUDA builds, on a machine with no driver."""
    spec = {"conda": "llama.cpp", "recipe": {"kind": "llama.cpp", "backend": "cuda"}, "good": "7700", "bad": "7880"}
    spec |= {"models": MODELS, "prompts": [QUESTION]}
    assert "no NVIDIA driver" in job(folder, spec)["summary"]
    assert "needs libcuda.so.1" in job(folder, spec | {"env": {"CONDA_OVERRIDE_CUDA": "13.0"}})["summary"]


def replies(name, recipe, folder):
    """Log-probabilities and tool calls, through the recipes. SGLang runs in vLLM's environment."""
    if not (folder / "venv").exists():
        subprocess.run(["bash", "-ec", SERVERS], cwd=folder, check=True, env=os.environ | {"PYTHON": sys.executable})
    os.environ["PATH"] = f"{folder}/venv/bin{os.pathsep}{os.environ['PATH']}"
    fields = {"program": recipe["kind"], "recipe": recipe, "models": MODELS, "repro": RECORDER.read_text()}
    fields |= {"prompts": [QUESTION, {"request": CALL}, {"request": CALL | {"stream": True}}]}
    spec = parse_spec(fields | {"env": VLLM["env"] | {"SGLANG_USE_CPU_ENGINE": 1}})
    asked = Job("check", spec, "local", True, True, False, pin_models(spec, True), CaptureNeeds(top_logprobs=5))
    with Builder(folder / "home", asked).build(Layout(name, name, Path.mkdir, python=False), Watch()) as build:
        capture = build.run(1, lambda: 1800, Watch())
    assert not capture.failed, capture.log
    answer, *calls = capture.replies
    assert answer.text == "".join(max(token.top, key=token.top.get) for token in answer.tokens) == ANSWER
    for reply in calls:
        assert [(one.name, json.loads(one.arguments)) for one in reply.tool_calls] == [("tides", {"port": "Dover"})]
    device = re.search(r"device(_config)?='?cpu'?", capture.server_log)[0]
    text = json.dumps({"device": device, "replies": json.loads(capture.stdout)}, indent=1)
    text = re.sub(r"/[\w./-]*/snapshots/\w+", "/model", text)  # no recording should show where it was made
    (REPLIES / f"{name}.json").write_text(text + "\n")


CHECKS = {
    "vulkan": vulkan,
    "cuda": cuda,
    "vllm-fault": vllm_fault,
    "vllm-healthy": vllm_healthy,
    "vllm-replies": partial(replies, "vllm-0.11.0", VLLM["recipe"]),
    "sglang-replies": partial(replies, "sglang-0.5.3", SGLANG),
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - CHECKS.keys():
        sys.exit(__doc__)
    (folder := Path(sys.argv[1]).resolve()).mkdir(exist_ok=True)
    for name in sys.argv[2:] or CHECKS:
        began = time.monotonic()
        CHECKS[name](folder)
        print(f"{name}: passed in {time.monotonic() - began:.0f} s", flush=True)
