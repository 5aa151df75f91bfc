"""Reads what a server answers, whole or streamed, to us or to a script. Each server's form is told by its fields."""

import base64
import contextlib
import json
import math
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .apis import Json

MALFORMED = (ValueError, LookupError, TypeError, AttributeError)
IMPOSSIBLE = -9999.0  # OpenAI's log-probability for what JSON cannot hold: minus infinity, or not a number
FINISHES = dict.fromkeys(("eos", "eos_token", "word", "stop_sequence", "end_turn"), "stop")
FINISHES |= {"limit": "length", "max_tokens": "length", "max_output_tokens": "length", "tool_use": "tool_calls"}
PROMPT_TOKENS = ("prompt_tokens", "tokens_evaluated", "prompt_eval_count", "input_tokens")
COMPLETION_TOKENS = ("completion_tokens", "tokens_predicted", "eval_count", "generated_tokens", "output_tokens")
CALLS = ("function_call", "tool_use")  # the types that OpenAI's Responses API and Anthropic's give a tool call
LISTS = ("results", "outputs", "data", "text")  # where other servers put several answers
TEXTS = ("completion", "text", "output_text", "output", "answer")  # and where they put one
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
        self.add_content(message.get("content") or "")
        self.reasoning += message.get("reasoning_content") or message.get("reasoning") or message.get("thinking") or ""
        calls = message.get("tool_calls") or message.get("function_call") or []
        for piece in calls if isinstance(calls, list) else [calls]:  # TGI used to stream a bare object
            self.add_call(piece.get("function") or piece, piece.get("index"))

    def add_content(self, content: str | list[Json]) -> None:
        """Text, or a list of blocks or of a conversation's turns."""
        if isinstance(content, str):
            self.text += content
            return
        for block in content:
            if block.get("type") in CALLS:
                self.add_call(block)
            elif block.get("type") == "reasoning":
                self.reasoning += "".join(part["text"] for part in block.get("content") or block.get("summary") or ())
            elif block.get("role", "assistant") == "assistant":
                self.add_message({"content": block.get("text")} | block)

    def add_call(self, function: Json, index: int | None = None) -> None:
        """The pieces of a streamed call share an index; a whole call has none."""
        call = self.calls.setdefault(len(self.calls) if index is None else index, {"name": "", "arguments": ""})
        call["name"] = str(function.get("name") or call["name"])
        arguments = function.get("arguments", function.get("input"))
        if arguments is not None:
            call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)

    def add_tokens(self, tokens: Iterable[Json]) -> None:
        with contextlib.suppress(*MALFORMED):  # the text is worth keeping without them
            self.tokens += list(tokens)

    def end(self, reason: str | None) -> None:
        if isinstance(reason, str) and reason not in ("", "none"):
            self.finish = FINISHES.get(reason, reason)


def read(answers: dict[int, Answer], event: Any) -> None:
    """Add a whole reply, or one piece of a stream. There are several answers when a request sets `n`."""
    if vectors := _vectors(event):
        answers.update((index, Answer(embedding=vector)) for index, vector in enumerate(vectors))
        return _count(answers, event) if isinstance(event, dict) else None
    if isinstance(event, list):
        return _several(answers, event)
    if "level" in event or event.get("role") in ("user", "system", "tool"):  # a log record, or a part of the request
        return None
    if "choices" in event:
        for choice in event["choices"] or ():
            if choice.keys() & {"message", "delta", "text"}:
                _openai(answers.setdefault(choice.get("index") or 0, Answer()), choice)
    elif event.get("type") in CALLS and "name" in event:
        answers.setdefault(0, Answer()).add_call(event)
    elif str(event.get("type")).startswith(("response.", "message_", "content_block_")):
        _typed(answers.setdefault(0, Answer()), event)
    elif reader := next((reader for name, kind, reader in READERS if isinstance(event.get(name), kind)), None):
        reader(answers.setdefault(0, Answer()), event)
    elif listed := next((event[name] for name in LISTS if isinstance(event.get(name), list | dict)), None):
        _several(answers, listed if isinstance(listed, list) else [listed])
    _count(answers, event)


def _several(answers: dict[int, Answer], listed: list[Any]) -> None:
    for item in listed:
        own: dict[int, Answer] = {}
        read(own, {"text": item} if isinstance(item, str) else item)
        answers.update(enumerate(own.values(), len(answers)))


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
    answer.add_message(event)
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
    answer.add_message(event | {"content": event["response"]} if "response" in event else event["message"])
    answer.add_tokens(map(_chat_token, event.get("logprobs") or ()))
    reason = event.get("done_reason")
    answer.end("tool_calls" if answer.calls and reason == "stop" else reason)


def _tgi(answer: Answer, event: Json) -> None:
    details = event.get("details") or {}
    if isinstance(event.get("token"), dict):
        answer.text += "" if event["token"].get("special") else event["token"]["text"]
        places = [(event["token"], event.get("top_tokens"))]
    else:
        answer.add_content(event["generated_text"])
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


def _blocks(answer: Answer, event: Json) -> None:
    """A whole reply of OpenAI's Responses API, or of Anthropic's Messages API."""
    answer.add_content(event.get("output") or event.get("content") or [])
    answer.end(event.get("stop_reason") or (event.get("incomplete_details") or {}).get("reason"))


def _typed(answer: Answer, event: Json) -> None:
    """A piece of a stream of those two. Some repeat all that went before, so only what is new is taken."""
    kind, delta, index = event["type"], event.get("delta"), event.get("output_index", event.get("index"))
    opened = event.get("item") or event.get("content_block") or {}
    if kind in ("response.output_item.added", "content_block_start") and opened.get("type") in CALLS:
        answer.add_call({"name": opened["name"]}, index)
    elif kind == "response.function_call_arguments.delta":
        answer.add_call({"arguments": delta}, index)
    elif isinstance(delta, str):
        answer.add_message({"reasoning" if "reasoning" in kind else "content": delta})
    elif delta and "partial_json" in delta:
        answer.add_call({"arguments": delta["partial_json"]}, index)
    elif delta:
        answer.add_content([delta])
        answer.end(delta.get("stop_reason"))
    _count({0: answer}, event.get("response") or event.get("message") or {})


def _plain(answer: Answer, event: Json) -> None:
    answer.add_message(event | {"content": next(event[name] for name in TEXTS if isinstance(event.get(name), str))})
    answer.end(event.get("finish_reason") or event.get("stop_reason"))


def _chat_token(one: Json) -> Json:
    return _token(one["token"], one["logprob"], ((each["token"], each["logprob"]) for each in one["top_logprobs"]))


def _token(text: str, logprob: float | None, top: Iterable[tuple[str, float | None]]) -> Json:
    """Tokens that hold part of a character read alike, and the likeliest of them stands for all."""
    likeliest_last = sorted((_finite(value), name) for name, value in top)
    return {"text": str(text), "logprob": _finite(logprob), "top": {name: value for value, name in likeliest_last}}


def _finite(logprob: float | None) -> float:
    return logprob if logprob is not None and math.isfinite(logprob) else IMPOSSIBLE


# The field that tells each form, with its type. The first that fits is taken.
READERS: list[tuple[str, type, Callable[[Answer, Json], None]]] = [
    ("meta_info", dict, _sglang),
    ("token", dict, _tgi),
    ("generated_text", str, _tgi),
    ("generated_text", list, _tgi),
    ("response", str, _ollama),
    ("message", dict, _ollama),
    ("content", str, _llama_cpp),
    ("content", list, _blocks),
    ("tool_calls", list, Answer.add_message),
    ("output", list, _blocks),
    *((name, str, _plain) for name in TEXTS),
]
