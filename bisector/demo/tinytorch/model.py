"""The transformer."""

from typing import Any

import torch
from torch import Tensor, nn


class RMSNorm(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(config["hidden_size"])), config["rms_norm_eps"]

    def forward(self, x: Tensor) -> Tensor:
        squares = x * x
        return x / torch.sqrt(squares.mean(-1, keepdim=True) + self.eps) * self.weight


class Attention(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, heads, self.theta = config["hidden_size"], config["num_attention_heads"], config["rope_theta"]
        self.size, self.group = width // heads, heads // config["num_key_value_heads"]
        self.q_proj, self.o_proj = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k_proj, self.v_proj = (nn.Linear(width, width // self.group, bias=False) for _ in range(2))
        self.keys: list[Tensor] = []
        self.values: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        count, start = len(x), sum(one.shape[1] for one in self.keys)
        q, k, v = (one(x).view(count, -1, self.size).transpose(0, 1) for one in (self.q_proj, self.k_proj, self.v_proj))
        q = self.rotate(q, start)
        self.keys.append(self.rotate(k, start))
        self.values.append(v)
        k, v = (torch.cat(kept, 1).repeat_interleave(self.group, 0) for kept in (self.keys, self.values))
        seen = torch.ones(count, start + count, dtype=torch.bool).tril(start)
        mixed = (q @ k.mT / self.size**0.5).masked_fill(~seen, -torch.inf).softmax(-1) @ v
        output: Tensor = self.o_proj(mixed.transpose(0, 1).reshape(count, -1))
        return output

    def rotate(self, x: Tensor, start: int) -> Tensor:
        frequencies = self.theta ** (-torch.arange(0, self.size, 2) / self.size)
        angles, (a, b) = torch.outer(torch.arange(start, start + x.shape[1]), frequencies), x.chunk(2, -1)
        return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1)


class Mlp(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.gate_proj, self.up_proj = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate = self.gate_proj(x)
        output: Tensor = self.down_proj(gate * gate.sigmoid() * self.up_proj(x))
        return output


class Layer(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.input_layernorm, self.post_attention_layernorm = RMSNorm(config), RMSNorm(config)
        self.self_attn, self.mlp = Attention(config), Mlp(config)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x))
        output: Tensor = x + self.mlp(self.post_attention_layernorm(x))
        return output


class Model(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding.from_pretrained(torch.empty(config["vocab_size"], config["hidden_size"]))
        self.layers = nn.Sequential(*(Layer(config) for _ in range(config["num_hidden_layers"])))
        self.norm = RMSNorm(config)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.embed_tokens.weight @ self.norm(self.layers(self.embed_tokens(tokens)))[-1]
        return logits
