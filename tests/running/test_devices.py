"""A run that was to use a GPU counts only with evidence that it did.

The lines for llama.cpp's Vulkan back end on a software device are those of real runs. The others follow the sources.
"""

from pathlib import Path

import pytest

from bisector.capture import Capture
from bisector.engines.knobs import ARGS
from bisector.engines.recipes import Tree, find_recipe
from bisector.oracles import failure_of
from bisector.spec import parse_spec
from support.builder import layout

NONE = "Available devices:\n  (none)\n"
SOFTWARE = "Available devices:\n  Vulkan0: llvmpipe (LLVM 22.1.8, 256 bits) (24102 MiB, 22047 MiB free)\n"
CARD = "Available devices:\n  Vulkan0: AMD Radeon RX 6800 (RADV NAVI21) (16368 MiB, 16300 MiB free)\n"
ON_CPU = "load_tensors: offloaded 31/31 layers to GPU\nload_tensors:   CPU_Mapped model buffer size =   136.40 MiB"
ON_VULKAN = f"{ON_CPU}\nload_tensors:      Vulkan0 model buffer size =   136.40 MiB"
NO_DRIVER = "llama-cli: error while loading shared libraries: libcuda.so.1: cannot open shared object file"
OLLAMA = 'time=2026-01-05T10:00:00Z level=INFO source=types.go:42 msg="inference compute" id=0 library={}'
VLLM = "INFO 10-04 12:00:00 [core.py:77] Initializing a V1 LLM engine with config: " + "x=1, " * 99 + "device_config={}"


def refusal(recipe, listed="", log="", env=None, **capture):
    job = {"repo": "r", "models": {"main": {"path": "m"}}, "prompts": ["Hi"], "requires": {"gpus": 1}}
    spec = parse_spec(job | {"recipe": dict(zip(("kind", "backend", "args"), recipe.split(" ", 2), strict=False))})
    need = find_recipe(spec).launch(spec, Tree(Path("/absent")), env or {}).device
    checked = need.check(Capture(server_log=log, **capture), listed) if need else Capture()
    return failure_of(checked).sentence if checked.exit_code == 125 else None


@pytest.mark.parametrize(
    ("recipe", "listed", "log", "reason"),
    [
        ("llama.cpp vulkan", SOFTWARE, "", "is llvmpipe, which only imitates a GPU"),
        ("llama.cpp vulkan", "", "ggml_vulkan: Warning: Device type is CPU. This is probably not", "only imitates"),
        ("llama.cpp vulkan", NONE, "", "llama.cpp found no vulkan device, so the run fell back to the CPU."),
        ("llama.cpp vulkan", "", "ggml_vulkan: Error: No devices found.", "found no vulkan device"),
        ("llama.cpp vulkan", CARD, ON_CPU, "left its vulkan device idle"),
        ("llama.cpp vulkan", "", "", "nothing shows that llama.cpp used a vulkan device"),
        ("llama.cpp cuda", CARD, ON_VULKAN, "used another device than a cuda device"),
        ("llama.cpp cuda", NO_DRIVER, "", "needs libcuda.so.1, so this machine lacks the GPU's driver"),
        ("llama.cpp metal", "Available devices:\n  BLAS: Accelerate (0 MiB, 0 MiB free)", "", "found no metal"),
        ("ollama", "", OLLAMA.format("cpu"), "ollama found no GPU"),
        ("ollama hip", "", OLLAMA.format("Vulkan"), "used another device than a hip device"),
        ("vllm", "", VLLM.format("cpu"), "nothing shows that vllm used a GPU"),
        ("sglang", "", "server_args=ServerArgs(device='cpu', tp_size=1)", "sglang found no GPU"),
        ("transformers", "", "[INFO] The model is on device=cpu", "transformers found no cuda device"),
    ],
)
def test_a_run_without_its_device_is_not_counted_and_says_why(recipe, listed, log, reason):
    said = refusal(recipe, listed, log)
    assert said.startswith("Not counted: ")
    assert reason in said


@pytest.mark.parametrize(
    ("recipe", "listed", "log"),
    [
        ("llama.cpp vulkan", CARD, ""),
        ("llama.cpp vulkan", CARD, ON_VULKAN),
        ("llama.cpp vulkan -ngl $LAYERS", CARD, ON_CPU),
        ("llama.cpp vulkan", "", "ggml_vulkan: 0 = AMD Radeon RX 6800 (RADV NAVI21) (radv) | uma: 0 | fp16: 1"),
        ("llama.cpp metal", "Available devices:\n  Metal: Apple M2 (10922 MiB, 10922 MiB free)", ""),
        ("llama.cpp metal", "Available devices:\n  MTL0: Apple M2 (10922 MiB, 10922 MiB free)", ""),
        ("llama.cpp hip", "", "ggml_cuda_init: found 1 ROCm devices:"),
        ("ollama", "", OLLAMA.format("CUDA")),
        ("ollama hip", "", OLLAMA.format("ROCm")),
        ("vllm", "", VLLM.format("cuda")),
        ("ollama hip", "", f"{NO_DRIVER}\n{OLLAMA.format('ROCm')}"),
        ("sglang", "", "server_args=ServerArgs(device='cuda', tp_size=1)"),
        ("transformers", "", "[INFO] The model is on device=cuda:0"),
    ],
)
def test_a_run_with_its_device_counts(recipe, listed, log):
    assert refusal(recipe, listed, log) is None


def test_the_driver_is_evidence_too_and_an_early_crash_needs_none():
    assert refusal("vllm", gpu_memory=1 << 30) is None
    assert refusal("vllm", exit_code=1) is None
    assert "found no vulkan device" in refusal("llama.cpp vulkan", NONE, exit_code=1)


def test_a_job_may_allow_a_software_device_and_a_diagnosis_may_choose_the_cpu():
    allowed = {"BISECT_SOFTWARE_GPU": "1"}
    assert refusal("llama.cpp vulkan", SOFTWARE, ON_VULKAN, allowed) is None
    assert "found no vulkan device" in refusal("llama.cpp vulkan", NONE, ON_CPU, allowed)
    assert refusal("llama.cpp vulkan", NONE, ON_CPU, {ARGS: "-dev none"}) is None


@pytest.mark.parametrize(("listed", "code"), [(CARD, 0), (SOFTWARE, 125)], ids=["card", "software"])
def test_the_engine_is_asked_for_its_devices_when_the_jobs_own_script_hides_its_log(plain, tmp_path, listed, code):
    program = f"#!/bin/sh\n[ $1 = --list-devices ] && echo >>{tmp_path}/asked && echo '{listed}' || echo Paris"
    job = {"repo": None, "conda": "llama.cpp", "recipe": {"kind": "llama.cpp", "backend": "vulkan"}}
    job |= {"repro": ".llama/cli -p Hi 2>/dev/null", "env": {"PATH": "bin:/usr/bin:/bin"}}
    captures = plain.runs(2, layout({"bin/llama-cli": program}, python=False), **job)
    assert [(one.exit_code, one.stdout) for one in captures] == [(code, "Paris\n")] * 2
    assert (tmp_path / "asked").read_text() == "\n"


def test_the_model_is_not_run_when_the_list_of_devices_settles_it(plain, tmp_path):
    (model := tmp_path / "model.gguf").touch()
    program = f"#!/bin/sh\necho $1 >>{tmp_path}/asked; echo '{NONE}'"
    job = {"repo": None, "repro": None, "conda": "llama.cpp", "recipe": {"kind": "llama.cpp", "backend": "cuda"}}
    job |= {"prompts": ["Hi"], "models": {"main": {"path": str(model)}}, "env": {"PATH": "bin:/usr/bin:/bin"}}
    capture = plain.run(layout({"bin/llama-cli": program}, python=False), **job)
    assert failure_of(capture).sentence.startswith("Not counted: llama.cpp found no cuda device")
    assert (tmp_path / "asked").read_text() == "--list-devices\n"
