"""A published sentence encoder, which says how near two texts are in subject. It needs the `torch` extra."""

from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

from bisector.errors import Fault

# It places a sentence near its translations in 50 languages, which an answer in another language depends on.
MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
DOWNLOAD = "480 MB"
TOKENS = 128  # as many as it was trained on


def has_encoder() -> bool:
    return all(map(find_spec, ("torch", "transformers")))


def nearness(text: str, others: Sequence[str]) -> float:
    """The largest cosine between `text` and one of `others`. Raises Fault if the model cannot be loaded."""
    return max(float(encode(text) @ encode(other)) for other in others)


@lru_cache(maxsize=2048)
def encode(text: str) -> Any:
    tokeniser, model = _load()
    readable = text[: TOKENS * 12].encode(errors="replace").decode()
    states = model(**tokeniser(readable, truncation=True, max_length=TOKENS, return_tensors="pt")).last_hidden_state
    mean = states[0].mean(dim=0)
    return mean / mean.norm()


@cache
def _load() -> tuple[Any, Any]:
    try:
        from transformers import AutoModel, AutoTokenizer
        from transformers.utils import logging

        logging.disable_progress_bar()  # it would be drawn over the job's own
        model = AutoModel.from_pretrained(MODEL, revision=REVISION).requires_grad_(False)
        return AutoTokenizer.from_pretrained(MODEL, revision=REVISION), model
    except Exception as error:  # the hub's client passes on the errors of whichever HTTP library it uses
        raise Fault(f"{MODEL} cannot be loaded ({str(error).strip().partition(chr(10))[0][:200]})") from error
