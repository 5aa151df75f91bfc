"""The model, the prompts and the back end that a report names."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from bisector.drafts.commands import Command
from bisector.drafts.lines import Chunk
from bisector.engines.recipes.llama_cpp import LAYERS

MAX_PROMPTS = 5
MAX_REQUESTS = 50  # places at which JSON is tried
HUB_NAME = r"[A-Za-z0-9][\w.-]{0,95}/[A-Za-z0-9][\w.-]{0,95}\w"
NAMED_MODEL = re.compile(
    rf"(?:huggingface\.co/(?!docs/|spaces/|datasets/|blog/)|hf\.co/|from_pretrained\(\s*[\"']|LLM\(\s*[\"']"
    rf"|\b[Mm]odel(?:_id|_name)?[\"'*]*\s*[=:]\**\s*[\"'`]?)({HUB_NAME})(?![\w-]|/(?!blob|tree|resolve))"
)
MODEL_ALONE = re.compile(rf"\W*({HUB_NAME})(?![\w/-])")
HUB_FILE = re.compile(rf"(?:huggingface|hf)\.co/({HUB_NAME})/(?:blob|resolve)/[\w.-]+/([\w./-]+\.gguf)")
REQUESTED_MODEL = re.compile(r"""["']model["']: *["']([a-z][\w.-]*(?::[\w.-]+)?)["']""")
LIBRARY_TAG = re.compile(
    r"(?<![\w./:=-])(?!localhost)([a-z][a-z0-9.-]{2,40}:(?:\d+(?:\.\d+)?(?:x\d+)?[bm][\w.-]*?|latest))\.?(?![\w.-])"
)
SAID_PROMPT = re.compile(
    r"(?i)(?<![\w-])(?:prompt(?:ed|s)?|ask(?:ed|ing)?(?: it)?|question)(?: (?:is|was|with|like|such as))?\s*[:=]?\s*\[?"
    r"(?:\"([^\"\n]{2,500})\"|“([^”\n]{2,500})”|`([^`\n]{2,500})`)"
)
TYPED_PROMPT = re.compile(r"(?m)^>>> (?!/|Send a message)(.+)")
CHAT_MESSAGE = re.compile(r"""["']role["']:\s*["']user["'],\s*["']content["']:\s*(?:"([^"\\\n]+)"|'([^'\\\n]+)')""")
BACKENDS = {
    "cuda": r"cuda|cublas",
    "vulkan": r"vulkan",
    "hip": r"hip(?:blas)?|rocm",
    "metal": r"metal",
    "sycl": r"sycl",
    "cpu": r"cpu",
}


def find_model(
    chunks: Sequence[Chunk], command: Command | None, recipe: str | None
) -> tuple[dict[str, Any], str] | None:
    """A spec's model, and the words that name it."""
    values = command.values if command else {}
    if command and (given := values.get("hf") or values.get("model")) and not re.search(r"[$<%`]|\.\.\.|^$", given):
        if recipe == "ollama":
            return {"ollama": given}, command.words
        if "hf" in values:
            return _gguf(given, values.get("hf_file")), command.words
        is_on_hub = (
            recipe != "llama.cpp" and re.fullmatch(HUB_NAME, given) and not re.match(r"models?/|.*\.gguf$", given)
        )
        return {"hf" if is_on_hub else "path": given}, command.words
    for chunk in chunks:
        in_box = chunk.heading.lower() in ("model", "models")
        named = NAMED_MODEL.search(chunk.text) or (MODEL_ALONE.match(chunk.text) if in_box else None)
        if recipe == "ollama":
            if found := REQUESTED_MODEL.search(chunk.text) or LIBRARY_TAG.search(chunk.text):
                return {"ollama": found[1]}, found[0]
        elif found := HUB_FILE.search(chunk.text):
            return _gguf(found[1], found[2]), found[0]
        elif named and not named[1].endswith(".gguf"):
            return _gguf(named[1]) if named[1].lower().endswith("gguf") else {"hf": named[1]}, named[0]
    return None


def _gguf(given: str, file: str | None = None) -> dict[str, Any]:
    """From OWNER/NAME:QUANTISATION, with llama.cpp's own default. A job takes one file of a repository of many."""
    name, _, chosen = given.partition(":")
    either_case = re.sub("[a-z]", lambda letter: f"[{letter[0].upper()}{letter[0]}]", (chosen or "Q4_K_M").lower())
    return {"hf": name, "files": [file or (chosen if chosen.endswith(".gguf") else f"*{either_case}*.gguf")]}


def find_companions(command: Command | None) -> list[tuple[str, str, dict[str, Any]]]:
    """The other public models that llama.cpp would download: a name for each, the flag for its file, and the model."""
    values = command.values if command else {}
    draft, projector = values.get("draft", ""), HUB_FILE.search(values.get("mmproj", ""))
    found = [("draft", "-md", _gguf(draft))] if re.match(HUB_NAME, draft) else []
    return found + ([("mmproj", "--mmproj", _gguf(projector[1], projector[2]))] if projector else [])


def without_offloading(args: Sequence[str]) -> list[str]:
    """A build for the CPU ignores the layers for a GPU, and the recipe refuses them."""
    return [word for word, before in zip(args, ["", *args], strict=False) if not {word, before} & {*LAYERS}]


def find_prompts(chunks: Sequence[Chunk], command: Command | None, recipe: str | None) -> list[tuple[Any, str]]:
    """Each prompt and its words, from the most exact source that has any."""
    values, text = command.values if command else {}, "\n".join(chunk.text for chunk in chunks)
    options = {
        name: kind(values[name])
        for name, kind, form in (("max_tokens", int, r"[1-9]\d{0,6}"), ("temperature", float, r"\d(?:\.\d+)?"))
        if re.fullmatch(form, values.get(name, ""))
    }

    def prompt(words: str) -> Any:
        return {"text": words, **options} if options else words

    def matches(pattern: re.Pattern[str]) -> list[tuple[Any, str]]:
        return [(prompt(found[found.lastindex or 0]), found[0]) for found in pattern.finditer(text)]

    found = (
        ([(prompt(values["prompt"]), command.words)] if command and re.match(r"[^$]", values.get("prompt", "")) else [])
        or list(_requests(text.replace("\n> ", "\n")))  # a shell prompts with ">" inside a quotation
        or (matches(TYPED_PROMPT) if recipe == "ollama" else [])
        or matches(CHAT_MESSAGE)
        or matches(SAID_PROMPT)
    )
    return list({json.dumps(one): (one, words) for one, words in found}.values())[:MAX_PROMPTS]


def _requests(text: str) -> Iterator[tuple[Any, str]]:
    """The JSON bodies of requests, as `curl -d` sends them."""
    starts = [
        found.end() for found in re.finditer(r"(?m)(?:-d|--data[\w-]*|--json|json=|^)[ =$]{0,3}'?(?=\{\s*\")", text)
    ]
    for start in starts[:MAX_REQUESTS]:
        with suppress(ValueError, RecursionError):
            body, end = json.JSONDecoder().raw_decode(text, start)
            if isinstance(body.get("messages"), list) or isinstance(body.get("prompt"), str):
                yield {"request": {name: value for name, value in body.items() if name != "model"}}, text[start:end]


def find_backend(chunks: Sequence[Chunk]) -> tuple[str, str] | None:
    """llama.cpp's, from the most exact source that names one: the form, an image or build flag, the log, prose."""
    box = " ".join(chunk.text for chunk in chunks if "backend" in chunk.heading.lower())
    text, prose = (" ".join(c.text for c in chunks if code or c.language is None) for code in (True, False))
    places = [
        (box, r"\b(?:{})\b"),
        (text, r"(?:server|light|full|bin-\w+)-(?:{})\w*|(?:GGML|LLAMA)_(?:{})=(?:1|on)"),
        (text, r"ggml_(?:{})(?:_init)?: +found [1-9]|system_info:.*?\| (?!cpu)(?:{}) :"),
        (prose, r"\b(?:{})[ -](?:back ?end|build|only)|\b(?:with|on|using) (?:the )?(?:{})\b(?! \d)"),
    ]
    for where, form in places:
        found = {name: re.search(form.replace("{}", words), where, re.IGNORECASE) for name, words in BACKENDS.items()}
        named = [(name, match[0]) for name, match in found.items() if match]
        if where is box and len(named) > 1:
            named = [one for one in named if one[0] != "cpu"]  # ticked beside a GPU by those who offload in part
        if len(named) == 1:
            return named[0]
    return None
