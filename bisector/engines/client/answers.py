"""Reads what a server answers, whole or streamed. Each server's form is told by its fields."""

import base64
import contextlib
import json
import math
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .apis import Json

MALFORMED = (ValueError, LookupError, TypeError, AttributeError)
IMPOSSIBLE = -9999.0  # OpenAI's log-probability for what JSON cannot hold: minus infinity, or not a number
FINISHES = {"eos": "stop", "eos_token": "stop", "word": "stop", "stop_sequence": "stop", "limit": "length"}
PROMPT_TOKENS = ("prompt_tokens", "tokens_evaluated", "prompt_eval_count")
COMPLETION_TOKENS = ("completion_tokens", "tokens_predicted", "eval_count", "generated_tokens")
PROMPT_TIMES = {"prompt_ms": 1e-3, "prompt_eval_duration": 1e-9}  # with the seconds in each one's unit
MAX_VECTORS, MAX_DIMENSIONS, MAX_NESTING = 16, 8192, 6


@dataclass
class Answer:
    """One reply, which grows as its pieces arrive."""

    text: str = ""
    reasoning: str = ""
    tokens: list[Json] = field(default_factory=list)  # each with the fields of `capture.Token`
    calls: dict[int, Json] = field(default_factory=dict)  # each with the fields of `capture.ToolCall`
    finish: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    embedding: list[float] | None = None
    seconds: float | None = None
    first_token_seconds: float | None = None

    def fields(self) -> Json:
        """Those of `capture.Reply`, but for the prompt."""
        return {name: value for name, value in vars(self).items() if name != "calls"} | {
            "tool_calls": list(self.calls.values())
        }

    def add_message(self, message: Json) -> None:
        self.text += message.get("content") or ""
        self.reasoning += message.get("reasoning_content") or message.get("reasoning") or message.get("thinking") or ""
        calls = message.get("tool_calls") or []
        for piece in calls if isinstance(calls, list) else [calls]:  # TGI used to stream a bare object
            # The pieces of a streamed call share an index; a whole call has none.
            call = self.calls.setdefault(piece.get("index", len(self.calls)), {"name": "", "arguments": ""})
            function = piece.get("function") or {}
            arguments = function.get("arguments")
            call["name"] = function.get("name") or call["name"]
            if arguments is not None:
                call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)

    def add_tokens(self, tokens: Iterable[Json]) -> None:
        with contextlib.suppress(*MALFORMED):  # the text is worth keeping without them
            self.tokens += list(tokens)

    def end(self, reason: str | None) -> None:
        if reason and reason != "none":
            self.finish = FINISHES.get(reason, reason)


def read(answers: dict[int, Answer], event: Any) -> None:
    """Add a whole reply, or one piece of a stream. There are several answers when a request sets `n`."""
    if vectors := _vectors(event):
        answers.update((index, Answer(embedding=vector)) for index, vector in enumerate(vectors))
        return _count(answers, event) if isinstance(event, dict) else None
    event = event[0] if isinstance(event, list) else event
    for choice in event.get("choices") or ():
        if choice.keys() & {"message", "delta", "text"}:
            _openai(answers.setdefault(choice.get("index") or 0, Answer()), choice)
    readers = [reader for telling_field, reader in READERS.items() if telling_field in event]
    if readers and "choices" not in event:
        readers[0](answers.setdefault(0, Answer()), event)
    _count(answers, event)


def _count(answers: dict[int, Answer], event: Json) -> None:
    """Take in the server's own counts and timings."""
    groups = (event.get(name) for name in ("timings", "details", "meta_info", "usage"))
    said = event | {name: value for group in groups if isinstance(group, dict) for name, value in group.items()}

    def first(*names: str) -> int | None:
        return next((said[name] for name in names if isinstance(said.get(name), int)), None)

    read, written = first(*PROMPT_TOKENS), first(*COMPLETION_TOKENS)
    for answer in answers.values():
        answer.prompt_tokens = answer.prompt_tokens if read is None else read
        if written is not None and len(answers) == 1:  # for several, the count is their sum
            answer.completion_tokens = written
        for name, unit in PROMPT_TIMES.items():
            if answer.first_token_seconds is None and isinstance(said.get(name), int | float):
                answer.first_token_seconds = said[name] * unit


def _vectors(event: Any, depth: int = 0) -> list[list[float]]:
    """The embeddings in a reply. JSON cannot hold NaN, which servers send as null."""
    if isinstance(event, dict):
        held = next((event[name] for name in ("embedding", "embeddings", "data") if name in event), None)
        if isinstance(held, str) and "embedding" in event:  # OpenAI's `encoding_format: base64`
            held = list(array("f", base64.b64decode(held)))
        return _vectors(held, depth + 1)
    if not isinstance(event, list) or not event or depth > MAX_NESTING:
        return []
    if all(isinstance(value, int | float | None) for value in event):
        return [[_finite(value) for value in event[:MAX_DIMENSIONS]]]
    return [vector for item in event[:MAX_VECTORS] for vector in _vectors(item, depth + 1)]


def _openai(answer: Answer, choice: Json) -> None:
    answer.add_message(choice.get("message") or choice.get("delta") or {"content": choice.get("text")})
    answer.add_tokens(_openai_tokens(choice.get("logprobs") or {}))
    answer.end(choice.get("finish_reason"))


def _openai_tokens(logprobs: Json) -> Iterator[Json]:
    if "content" in logprobs:
        yield from map(_chat_token, logprobs["content"])
    else:
        columns = (logprobs[name] for name in ("tokens", "token_logprobs", "top_logprobs"))
        yield from (_token(text, logprob, top.items()) for text, logprob, top in zip(*columns, strict=True))


def _llama_cpp(answer: Answer, event: Json) -> None:
    answer.text += event["content"]
    # Until December 2024, the last piece of a stream repeated the probabilities of all the others.
    if not (event.get("stop") and answer.tokens):
        answer.add_tokens(map(_llama_cpp_token, event.get("completion_probabilities") or ()))
    if event.get("stop"):
        answer.end(event.get("stop_type") or ("length" if event.get("stopped_limit") else "stop"))


def _llama_cpp_token(one: Json) -> Json:
    if "probs" not in one:
        return _chat_token(one)
    top = [(each["tok_str"], math.log(each["prob"])) for each in one["probs"] if each["prob"]]
    if len(top) < 2:  # some versions of 2024 give a list of zeros and ones when the temperature is 0
        raise ValueError("these are not the model's probabilities")
    return _token(one["content"], dict(top).get(one["content"]), top)


def _ollama(answer: Answer, event: Json) -> None:
    answer.add_message(event["message"] if "message" in event else event | {"content": event["response"]})
    answer.add_tokens(map(_chat_token, event.get("logprobs") or ()))
    reason = event.get("done_reason")
    answer.end("tool_calls" if answer.calls and reason == "stop" else reason)


def _tgi(answer: Answer, event: Json) -> None:
    details = event.get("details") or {}
    if "token" in event:
        answer.text += "" if event["token"].get("special") else event["token"]["text"]
        places = [(event["token"], event.get("top_tokens"))]
    else:
        answer.text += event["generated_text"]
        places = list(zip(details.get("tokens") or (), details.get("top_tokens") or (), strict=False))
    answer.add_tokens(
        _token(one["text"], one["logprob"], ((each["text"], each["logprob"]) for each in top))
        for one, top in places
        if top
    )
    answer.end(details.get("finish_reason"))


def _sglang(answer: Answer, event: Json) -> None:
    """Each piece of a stream holds the whole reply so far, unless the server was told to send only what is new."""
    facts = event["meta_info"]
    if event["text"].startswith(answer.text):
        answer.text, answer.tokens = "", []
    answer.text += event["text"]
    places = zip(facts.get("output_token_logprobs") or (), facts.get("output_top_logprobs") or (), strict=False)
    answer.add_tokens(_token(text, logprob, ((each[2], each[0]) for each in top)) for (logprob, _, text), top in places)
    reason = facts.get("finish_reason")
    answer.end(reason.get("type") if isinstance(reason, dict) else reason)


def _chat_token(one: Json) -> Json:
    return _token(one["token"], one["logprob"], ((each["token"], each["logprob"]) for each in one["top_logprobs"]))


def _token(text: str, logprob: float | None, top: Iterable[tuple[str, float | None]]) -> Json:
    """Tokens that hold part of a character read alike, and the likeliest of them stands for all."""
    likeliest_last = sorted((_finite(value), name) for name, value in top)
    return {"text": text, "logprob": _finite(logprob), "top": {name: value for value, name in likeliest_last}}


def _finite(logprob: float | None) -> float:
    return logprob if logprob is not None and math.isfinite(logprob) else IMPOSSIBLE


READERS = {"meta_info": _sglang, "generated_text": _tgi, "response": _ollama, "message": _ollama, "content": _llama_cpp}
