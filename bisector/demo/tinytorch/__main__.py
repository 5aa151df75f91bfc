"""Answer one question greedily: python -m tinytorch MODEL QUESTION"""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer

from .model import Model

TOKENS = 24

folder, question = Path(sys.argv[1]), sys.argv[2]
config, tokenizer = (
    json.loads((folder / "config.json").read_text()),
    Tokenizer.from_file(str(folder / "tokenizer.json")),
)
with torch.device("meta"):
    model = Model(config)
weights = load_file(folder / "model.safetensors")
model.load_state_dict({name.removeprefix("model."): one.float() for name, one in weights.items()}, assign=True)

tokens = tokenizer.encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n").ids
answer: list[int] = []
with torch.no_grad():
    while len(answer) < TOKENS and config["eos_token_id"] not in answer:
        tokens = [int(model(torch.tensor(tokens)).argmax())]
        answer += tokens
print(tokenizer.decode(answer))
