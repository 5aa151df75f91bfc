"""The layer and the operator at which a bad run's numbers leave a good run's."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from huggingface_hub import snapshot_download

from bisector.judges.gguf_conversion import converted
from bisector.report import markdown
from bisector.runtime.local import run
from bisector.tracing.sites import summarise, suspects
from support.builder import sandbox_starts
from support.history import Repo, planted
from support.jobs import bisect, notes
from support.needs import require

MODEL = """import torch
class Gate(torch.nn.Module):
    def forward(self, x):
        return x.tanh() * (FAULT if self.layer == 2 else 1)
class Block(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.mix, self.gate = torch.nn.Linear(8, 8), Gate()
        self.gate.layer = layer
    def forward(self, hidden):
        return hidden + self.gate(self.mix(hidden)) * NOISE
torch.manual_seed(1)
print("logit = %.3f" % torch.nn.Sequential(*map(Block, range(4)))(torch.ones(2, 8)).abs().sum().item())
"""


def lines(*rows):
    return "".join(
        f"{step}\toutput of {name}\t{name}\tMUL\tCPU\t{error}\t{nan}\t1\n" for step, name, error, nan in rows
    )


def test_a_fault_of_one_operator_in_every_layer_is_placed_where_it_first_matters():
    errors = {"blk.0.a": 0.01, "blk.0.b": 0.05, "blk.1.a": 0.2, "blk.1.b": 0.0, "blk.12.a": 0.3}
    worst, _ = suspects(summarise(lines(*((0, name, error, 0) for name, error in errors.items())) + "spoilt\n"))
    assert (worst.first.layer, worst.pattern) == (1, "output of blk.*.a")


def test_an_operator_that_errs_in_two_places_of_a_layer_is_grafted_in_both():
    _, both = suspects(summarise(lines((0, "blk.3.b", 0.2, 0), (0, "blk.4.a", 0.3, 0), (0, "blk.4.c", 0.01, 0))))
    assert (both.first.name, both.pattern) == ("blk.3.b", "output of blk.*.b|output of blk.*.a")


def test_a_value_that_is_not_finite_comes_first_and_rounding_never():
    rows = [(0, "blk.0.a", 9, 0), (0, "blk.1.b", 0, 0), (3, "blk.1.b", 0, 1), (0, "blk.1.c", 1e-6, 0)]
    first, second = suspects(summarise(lines(*rows)))
    assert (first.first.name, first.first.step, second.first.name) == ("blk.1.b", 3, "blk.0.a")
    assert suspects(summarise(lines(rows[-1]))) == []


def test_a_torch_module_is_named_under_noise(tmp_path):
    require(find_spec("torch"), "torch")
    repo = Repo(tmp_path / "repo")
    shas = repo.line(
        [{"model.py": MODEL.replace("FAULT", f).replace("NOISE", n)} for f, n in (("1", "1"), ("-2", "1.001"))]
    )
    spec = {
        "repo": str(repo.path),
        "good": shas[0],
        "bad": shas[1],
        "repro": f"{sys.executable} model.py",
        "verify": False,
    }
    job = bisect(spec | {"oracle": {"kind": "same-output", "tolerance": 0.1}, "trace": True, "confidence": 0.5})
    found = job.result.divergence
    assert (found.layer, found.name, found.operator, found.layers) == (2, "2.gate", "Gate", [2])
    assert (round(found.error), [hunk.path for hunk in found.hunks]) == (3, ["model.py"])
    assert "layer 2, Gate, at 2.gate" in markdown(job)


def test_a_program_with_no_tensors_gets_a_note(tmp_path):
    job = bisect(planted(tmp_path, count=2, at=1, trace=True)[0])
    assert job.result.divergence is None
    assert "no tensor of the good run was recorded" in notes(job)["no_divergence"]


def test_llama_cpp_is_diagnosed_down_to_its_attention_in_the_sandbox():
    require(shutil.which("llama-server"), "llama.cpp")
    require(sandbox_starts(), "a working bubblewrap")
    folder = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"], ignore_patterns=["*/*"]
    )
    spec = {
        "program": shutil.which("llama-server"),
        "recipe": {"kind": "llama.cpp", "args": "--rope-freq-scale 0.05 -t 1"},
        "models": {"main": {"path": str(converted(Path(folder)))}},
        "prompts": [{"text": "What is the capital of France?", "temperature": 0, "max_tokens": 7}],
        "oracle": {"kind": "match", "good": "is Paris"},
    }
    result = run(spec, sandbox=True).result
    assert result.triggers == {"--rope-freq-scale": ["0.05"]}
    assert result.divergence.name.endswith("attn_output.weight")
    assert "ROPE" in result.divergence.operator
