"""Finds servers' JSON replies, whole or streamed, among whatever else a script printed."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from bisector.capture import Reply
from bisector.engines.client.answers import MALFORMED, Answer, read

_DECODER = json.JSONDecoder(strict=False)
# A document starts a line, or follows "data:", another short label, or curl's progress meter.
_OPENING = re.compile(r"^(?:[^\n{\[`]{0,80}?[:>] ?|[-\d.:kMG \t]{0,90})(?=\{\s*\"|\[\s*\{)|^```", re.MULTILINE)
_NEXT = re.compile(r"[ \t]*(?=\{\")")
_STREAM_MARK = re.compile(r"^(?:data: ?\[DONE\]|event: ?[\w.]+|: ?(?:ping|keep-alive).*)$", re.MULTILINE)
# A failed parse costs up to the whole output's length, so only so many are tried.
_FAILURES_TRIED = 30

# What only a reply or a log record has. Other JSON may be the model's own answer, and is left alone.
_RECORD_KEYS = {"choices", "usage", "timings", "done", "level", "timestamp", "status", "object", "error"}
_METADATA_KEYS = {"id", "model", "choices", "usage", "timings", "done", "stop", "level", "details", "error"}
_ASKING_KEYS = ("prompt", "input", "inputs", "question")


@lru_cache(maxsize=32)  # the endpoints' runs are read again at each planning step
def open_envelopes(output: str) -> tuple[tuple[Reply, ...], str]:
    """The replies in `output`, read just as those to a job's prompts are, and the rest of `output`."""
    opened: list[tuple[Any, dict[int, Answer]]] = []  # each reply's prompt, if it repeats that, and its answers
    stream: dict[int, Answer] | None = None
    rest: list[str] = []
    position, stream_id = 0, None
    for start, end, document in _documents(output):
        head = document if isinstance(document, dict) else {}
        if _is_chunk(head, output[start : start + 5] == "data:", stream is not None):
            is_new = "[DONE]" in output[position:start] or (head.get("id") != stream_id and _opens_reply(head))
            if stream is None or is_new:
                opened.append((None, stream := {}))
            _read(stream, document)
            stream, stream_id = None if _closes_reply(head) else stream, head.get("id")
        else:
            whole: dict[int, Answer] = {}
            _read(whole, document)
            is_an_answer = _is_an_answer(head, whole)
            if not is_an_answer or "embedding" in output[start : start + 200]:
                opened.append((head.get("prompt"), whole))
            if is_an_answer:
                continue
            stream = None
        rest.append(output[position:start])
        position = end
    replies = tuple(
        Reply.from_json(answer.fields() | {"prompt": prompt if isinstance(prompt, str) else ""})
        for prompt, answers in opened
        for answer in answers.values()
    )
    return replies, _STREAM_MARK.sub("", "\n".join([*rest, output[position:]])) if rest else output


def _read(answers: dict[int, Answer], document: Any) -> None:
    """JSON that only looks like a reply adds no answer."""
    known = set(answers)
    try:
        read(answers, document)
    except (*MALFORMED, RecursionError):
        for index in answers.keys() - known:
            del answers[index]


def _documents(output: str) -> Iterator[tuple[int, int, Any]]:
    position, failures, fenced = 0, 0, False
    while failures < _FAILURES_TRIED and (opening := _OPENING.search(output, position)):
        position = opening.end() + 1
        fenced ^= opening[0] == "```"
        found = None if fenced or opening[0] == "```" else opening
        while found:
            try:
                document, position = _DECODER.raw_decode(output, found.end())
            except (ValueError, RecursionError):
                failures += 1
                break
            yield found.start(), position, document
            found = _NEXT.match(output, position)


def _is_an_answer(head: dict[str, Any], answers: dict[int, Answer]) -> bool:
    """Whether the model wrote this JSON: it has no field of a reply, or has a sentence in a field that replies lack."""
    taken = {text for answer in answers.values() if not answer.embedding for text in (answer.text, answer.reasoning)}
    others = (value for key, value in head.items() if isinstance(value, str) and key not in _ASKING_KEYS)
    says_more = not _METADATA_KEYS & head.keys() and any(len(value) >= 40 and value not in taken for value in others)
    return says_more or not (taken or _RECORD_KEYS & head.keys())


def _is_chunk(head: dict[str, Any], event: bool, streaming: bool) -> bool:
    if event or head.get("done") is False or head.get("stop") is False or isinstance(head.get("token"), dict):
        return True
    return "delta" in _first_choice(head) or (streaming and (head.get("done") is True or head.get("stop") is True))


def _first_choice(head: dict[str, Any]) -> dict[str, Any]:
    choices = head.get("choices")
    return choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}


def _opens_reply(head: dict[str, Any]) -> bool:
    """Some servers give each chunk an id of its own, so a new id alone does not begin a new reply."""
    delta = _first_choice(head).get("delta")
    return isinstance(delta, dict) and bool(delta.get("role")) and not delta.get("content")


def _closes_reply(head: dict[str, Any]) -> bool:
    is_last = head.get("type") in ("message_stop", "response.completed", "response.incomplete")
    return is_last or head.get("done") is True or head.get("stop") is True or bool(head.get("generated_text"))
