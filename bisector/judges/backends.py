"""The two ways to run a language model, the judge's or a job's. Only the scorer's subprocess imports this."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bisector.errors import BadInput
from bisector.judges.default_model import DEFAULT_MODEL, DEFAULT_REVISION
from bisector.judges.scorer_memory import float32_bytes, free_memory, require_room, weight_bytes

# A passage is at most 900 bytes and its prompt 400, so only the rarest scripts come near this.
CONTEXT = 1024
MODEL_FILES = ["*.json", "*.safetensors", "merges.txt", "*.model"]
LENT = "lent"  # as a device: the visible GPU if the library was built for one, and otherwise the processor


class Backend(Protocol):
    def tokenise(self, text: str) -> tuple[list[int], list[int]]:
        """The tokens of `text`, and the character at which each ends. Special tokens are read as plain text."""
        ...

    def logits(self, tokens: list[int]) -> NDArray[np.float32]:
        """One row for each token: the scores of the token after it."""
        ...

    def encode(self, text: str, *, start: bool) -> list[int]:
        """Tokens as an engine makes them, special ones included. `start` adds any that must open a sequence."""
        ...

    def piece(self, token: int) -> str: ...

    def chat(self, prompt: str) -> list[int]:
        """The tokens that come before a reply to `prompt`, or none if the model has no chat template."""
        ...


class TorchBackend:
    def __init__(self, folder: Path, device: str, threads: int) -> None:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        self._tokeniser = AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
        if device == LENT and torch.cuda.is_available():
            require_room(weight_bytes(folder), torch.cuda.mem_get_info()[0], "GPU memory")
            self._model = AutoModelForCausalLM.from_pretrained(folder, dtype="auto").to("cuda").eval()
        else:
            require_room(float32_bytes(folder), free_memory(), "memory")
            self._model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
            self._model.to("cpu" if device == LENT else device)

    def tokenise(self, text: str) -> tuple[list[int], list[int]]:
        encoded = self._tokeniser(text, return_offsets_mapping=True)
        return encoded["input_ids"], [end for _, end in encoded["offset_mapping"]]

    def logits(self, tokens: list[int]) -> NDArray[np.float32]:
        import torch

        output = self._model(torch.tensor([tokens], device=self._model.device), use_cache=False)
        return np.asarray(output.logits[0].float().cpu())

    def encode(self, text: str, *, start: bool) -> list[int]:
        return list(self._tokeniser(text, add_special_tokens=start, split_special_tokens=False)["input_ids"])

    def piece(self, token: int) -> str:
        # Decoded after another token, because some tokenisers drop the space that opens a text.
        mark = self.encode("|", start=False)
        return str(self._tokeniser.decode([*mark, token], clean_up_tokenization_spaces=False)).partition("|")[2]

    def chat(self, prompt: str) -> list[int]:
        if not self._tokeniser.chat_template:
            return []
        messages = [{"role": "user", "content": prompt}]
        opening = self._tokeniser.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        return self.encode(opening, start=False)


class LlamaBackend:
    def __init__(self, file: Path, device: str, threads: int) -> None:
        import llama_cpp

        if device == LENT and not llama_cpp.llama_supports_gpu_offload():
            device = "cpu"
        if device == "cpu":  # on a GPU, llama.cpp itself refuses what it cannot allocate
            require_room(weight_bytes(file), free_memory(), "memory")
        elif not llama_cpp.llama_supports_gpu_offload():
            raise BadInput("BISECTOR_JUDGE_DEVICE names a GPU, but llama-cpp-python was built without GPU support")
        self._model = llama_cpp.Llama(
            str(file),
            n_ctx=CONTEXT,
            n_batch=256,
            n_threads=threads,
            n_threads_batch=threads,
            n_gpu_layers=0 if device == "cpu" else -1,
            op_offload=device != "cpu",
            logits_all=True,
            verbose=False,
        )

    def tokenise(self, text: str) -> tuple[list[int], list[int]]:
        content = text.encode()
        tokens = self._model.tokenize(content, add_bos=True, special=False)
        sizes = np.array([len(self._model.detokenize([token], prev_tokens=tokens[:1])) for token in tokens])
        # Count from the end, because some tokenisers put a space before the text.
        byte_ends = np.maximum(len(content) - sizes.sum() + sizes.cumsum(), 0)
        characters = np.append(0, np.cumsum(np.frombuffer(content, np.uint8) & 0xC0 != 0x80))
        return tokens, characters[byte_ends].tolist()

    def logits(self, tokens: list[int]) -> NDArray[np.float32]:
        self._model.reset()
        self._model.eval(tokens)
        return np.asarray(self._model.scores[: len(tokens)])

    def encode(self, text: str, *, start: bool) -> list[int]:
        return list(self._model.tokenize(text.encode(), add_bos=start, special=True))

    def piece(self, token: int) -> str:
        mark = self.encode("|", start=False)
        return str(self._model.detokenize([*mark, token], special=True), errors="replace").partition("|")[2]

    def chat(self, prompt: str) -> list[int]:
        from llama_cpp.llama_chat_format import Jinja2ChatFormatter

        if not (template := self._model.metadata.get("tokenizer.chat_template")):
            return []
        # The template is given no opening token, as `encode` adds one where the model wants it.
        render = Jinja2ChatFormatter(template, eos_token=self.piece(self._model.token_eos()), bos_token="")
        return self.encode(render(messages=[{"role": "user", "content": prompt}]).prompt, start=True)


def load_backend(name: str, device: str) -> Backend:
    """`name` is a .gguf file, a model's folder or its Hugging Face id."""
    threads = _thread_count()
    if name.endswith(".gguf"):
        if not Path(name).is_file():
            raise BadInput("there is no such file")
        return LlamaBackend(Path(name), device, threads)
    folder = _model_folder(name)
    if _uses_torch():
        return TorchBackend(folder, device, threads)
    from bisector.judges.gguf_conversion import converted

    return LlamaBackend(converted(folder), device, threads)


def _uses_torch() -> bool:
    wanted = os.environ.get("BISECTOR_JUDGE_BACKEND", "")
    if wanted not in ("", "torch", "llama"):
        raise BadInput(f"BISECTOR_JUDGE_BACKEND is {wanted!r}, and must be 'torch' or 'llama'")
    return wanted == "torch" if wanted else bool(find_spec("torch") and find_spec("transformers"))


def _model_folder(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    if Path(name).is_absolute():
        raise BadInput("there is no such folder")
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    # Asking the hub whether a cached model is current would cost every job a round trip, or a timeout when offline.
    needed = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
    revision = DEFAULT_REVISION if name == DEFAULT_MODEL else None
    cached = [try_to_load_from_cache(name, file, revision=revision) for file in needed]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    return Path(snapshot_download(name, revision=revision, allow_patterns=MODEL_FILES, ignore_patterns=["*/*"]))


def _thread_count() -> int:
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(asked):
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A small model gains little from more, and builds need the rest.
    return min(cores, 4)
