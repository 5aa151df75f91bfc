"""Plants faults in llama.cpp and in torch, under harmless noise, and counts how many a trace puts in the right place.

    python benchmarks/tracing.py [llama.cpp] [torch] [--models NAME...]
    python benchmarks/tracing.py overflow --vulkan FOLDER/debian/bin/llama-completion  (see engines.py)

llama.cpp needs `llama-completion` on PATH. Its good run has no flash attention and its bad run has. torch's good run is
in float32 and its bad run in bfloat16. A suspect is confirmed when grafting it alone gives back the text of a run with
no fault, which watching it does not. A fault that leaves the text alone is no bug, and is not counted.
"""

import argparse
import contextlib
import os
import random
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from huggingface_hub import snapshot_download

from bisector.judges.gguf_conversion import converted
from bisector.tracing.session import TraceSession, variables
from bisector.tracing.sites import Site, suspects

MODELS = {
    "135M": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt2": "openai-community/gpt2",
    "360M": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
PROMPT, TOKENS = "Once upon a time, in a small village near the sea, there lived", 10
WEIGHTS = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down", "attn_norm", "ffn_norm")


def trace(good, bad, healthy):
    """The site that is confirmed, if any. `good` and `bad` take variables, and give the text."""

    def traced(session, run, mode, sites):
        with tempfile.TemporaryDirectory() as slot:
            env = variables(mode, sites)
            text = run(env | session.prepare(Path(slot), Path(slot), env))
            return text, session.collect(Path(slot), env)

    with TraceSession() as session:
        traced(session, good, "record", "*")
        sites = [Site(**one) for one in traced(session, bad, "graft", "*")[1]["sites"]]
        for suspect in suspects(sites):
            traced(session, good, "record", suspect.pattern)
            watched, grafted = (traced(session, bad, mode, suspect.pattern)[0] for mode in ("watch", "graft"))
            if grafted in healthy and watched not in healthy:
                return suspect.first
    return None


def run(model, flags, env, program="llama-completion"):
    command = [program, "-m", model, "-p", PROMPT, *f"-n {TOKENS} --temp 0 -t 1 -c 256 -no-cnv".split(), *flags]
    return subprocess.run(command, env=os.environ | env, capture_output=True).stdout


def overflow_on_vulkan(program, folder, rng):
    """Powers of two that cancel leave the model's sums as they were, but one product no longer fits in 16 bits."""
    from gguf import GGUFReader

    sound, layer = converted(folder), 11  # whose activations are the largest
    on_cpu, on_vulkan = (["-dev", device, "-ngl", "99", "--no-warmup"] for device in ("none", "Vulkan0"))
    with tempfile.TemporaryDirectory() as scratch:
        scaled = shutil.copy(sound, scratch)
        tensors = {tensor.name: tensor.data for tensor in GGUFReader(scaled, "r+").tensors}
        for kind, factor in (("ffn_up", 64), ("ffn_down", 1 / 64)):
            tensors[f"blk.{layer}.{kind}.weight"].view(np.float16).reshape(-1, 17)[:, 0] *= factor  # each block's scale
        good, bad = (partial(run, scaled, flags, program=program) for flags in (on_cpu, on_vulkan))
        healthy = {good({}), run(sound, on_vulkan, {}, program)}
        yield "overflow in ffn_down", {f"output of blk.{layer}.ffn_down.weight"}, good, bad, healthy


def llama_faults(folder, rng):
    """Each is its name, the right places, and the good run, the bad run and the texts of runs with no fault."""
    from gguf import GGUFReader

    sound = converted(folder)
    good, noise = partial(run, sound, ["-fa", "off"]), ["-fa", "on"]
    healthy = {good({}), run(sound, noise, {})}
    with tempfile.TemporaryDirectory() as scratch:
        spoilt = shutil.copy(sound, scratch)
        tensors = {tensor.name: tensor.data for tensor in GGUFReader(spoilt, "r+").tensors}
        layers = sum(name.endswith("attn_q.weight") for name in tensors)
        for kind in WEIGHTS:  # as a kernel that reads the wrong rows would
            data = tensors[name := f"blk.{rng.randrange(layers)}.{kind}.weight"]
            kept = data.copy()
            data[:] = np.roll(kept, 1, axis=0)
            yield f"rows of {name} shifted", {f"output of {name}"}, good, partial(run, spoilt, noise), healthy
            data[:] = kept
    attention = {f"input of blk.{layer}.attn_output.weight" for layer in range(layers)}
    norms = {f"output of {name}" for name in tensors if "norm" in name}
    for flags, places in (
        ("-ctk q4_0", attention),
        ("-ctv q4_0", attention),
        ("--rope-freq-base 300", attention),
        ("--rope-freq-scale 0.3", attention),
        ("--override-kv llama.attention.layer_norm_rms_epsilon=float:0.05", norms),
    ):
        yield flags, places, good, partial(run, sound, noise + flags.split()), healthy


def torch_faults(folder, rng):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from bisector.tracing.torch_hooks import Tracer

    sound, noisy = (AutoModelForCausalLM.from_pretrained(folder, dtype=one) for one in (torch.float32, torch.bfloat16))
    tokens, call = AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt"), torch.nn.Module.__call__

    def run(model, env):
        with contextlib.ExitStack() as stack:
            if env:
                stack.enter_context(mock.patch.dict(os.environ, env))
                tracer = Tracer()
                traced = lambda module, *args, **kwargs: tracer.call(module, call, args, kwargs)  # noqa: E731
                stack.enter_context(mock.patch.object(torch.nn.Module, "__call__", traced))
                stack.callback(os.close, tracer.recording)
            return str(model.generate(**tokens, max_new_tokens=TOKENS, do_sample=False, pad_token_id=0).tolist())

    def lost_half(output):
        return torch.cat([output[..., : output.shape[-1] // 2], 0 * output[..., output.shape[-1] // 2 :]], dim=-1)

    healthy = {run(sound, {}), run(noisy, {})}
    leaves = {name: one for name, one in noisy.named_modules() if name.count(".") > 2 and not [*one.children()]}
    leaves = {name: one for name, one in leaves.items() if not isinstance(one, torch.nn.Dropout)}
    spoils = {"scaled by 3": lambda x: 3 * x, "shifted": lambda x: x.roll(1, -1), "half lost": lost_half}
    spoils["overflows"] = lambda x: (x * 1e5).half().to(x.dtype) / 1e5
    for words, spoil in [*spoils.items()] * 3:
        module = leaves[name := rng.choice(sorted(leaves))]
        with mock.patch.object(module, "forward", lambda x, run=module.forward, spoil=spoil: spoil(run(x))):
            yield f"{name} {words}", {f"output of {name}"}, partial(run, sound), partial(run, noisy), healthy
    attentions = {name: one for name, one in noisy.named_modules() if hasattr(one, "scaling") and name.count(".") > 2}
    for name in rng.sample(sorted(attentions), min(2, len(attentions))):
        with mock.patch.object(attentions[name], "scaling", 2.0):
            places = {f"input of {name}.o_proj", f"input of {name}.c_proj"}
            yield f"{name} unscaled", places, partial(run, sound), partial(run, noisy), healthy


def main():
    engines = {"llama.cpp": llama_faults, "torch": torch_faults}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engines", nargs="*", default=engines)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--vulkan", help="a llama-completion with the Vulkan back end")
    args = parser.parse_args()
    engines = engines | {"overflow": partial(overflow_on_vulkan, args.vulkan)}
    for engine in args.engines:
        for model in args.models:
            if (engine, model) == ("llama.cpp", "gpt2") or (engine == "overflow" and model != "135M"):
                continue  # our converter does not take GPT-2
            patterns = {"allow_patterns": ["*.json", "*.safetensors", "*.txt"], "ignore_patterns": ["*/*"]}
            folder, found = Path(snapshot_download(MODELS[model], **patterns)), []
            for name, places, good, bad, healthy in engines[engine](folder, random.Random(model)):
                if bad({}) not in healthy:
                    site = trace(good, bad, healthy)
                    found.append("nothing" if site is None else "right" if site.site in places else "wrong")
                    print(
                        f"  {name}: {found[-1]}",
                        *([site.site, site.operator, site.backend, site.largest] if site else []),
                        flush=True,
                    )
            counts = " | ".join(str(found.count(word)) for word in ("right", "nothing", "wrong"))
            print(f"| {engine} | {model} | {len(found)} | {counts} |", flush=True)


if __name__ == "__main__":
    main()
