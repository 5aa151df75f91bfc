"""Takes generated text and tool calls out of JSON replies, whole or streamed, from OpenAI-style and other servers."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeGuard

from bisector.output.passage import Passage

_DECODER = json.JSONDecoder(strict=False)
# A document starts a line, or follows "data:", another short label, or curl's progress meter.
_OPENING = re.compile(r"^(?:[^\n{\[`]{0,80}?[:>] ?|[-\d.:kMG \t]{0,90})(?=\{\s*\"|\[\s*\{)|^```", re.MULTILINE)
_NEXT = re.compile(r"[ \t]*(?=\{\")")
_STREAM_MARK = re.compile(r"^(?:data: ?\[DONE\]|event: ?[\w.]+|: ?(?:ping|keep-alive).*)$", re.MULTILINE)
# A failed parse costs up to the whole output's length, so only so many are tried.
_FAILURES_TRIED = 30

_TEXT_KEYS = ("generated_text", "content", "response", "completion", "text", "output_text", "output", "answer")
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")
_NESTING_KEYS = ("choices", "message", "delta", "results", "outputs", "output", "content", "generated_text", "data")
# What only a reply or a log record has. Other JSON may be the model's own answer, and is left alone.
_RECORD_KEYS = {"choices", "usage", "timings", "done", "level", "timestamp", "status", "object", "error"}

_METADATA_KEYS = {"id", "model", "choices", "usage", "timings", "done", "stop", "level", "details", "error"}
_ASKING_KEYS = ("prompt", "input", "inputs", "question")


class _Piece(NamedTuple):
    channel: tuple[object, ...]  # pieces of a stream that share it belong to one passage
    text: str
    tool: str | None = None  # a stream names the tool in a call's first piece, and this is empty in the others
    is_reasoning: bool = False


def open_envelopes(output: str) -> tuple[list[Passage], str]:
    """The answers inside the JSON replies in `output`, and the rest of `output`."""
    passages: list[Passage] = []
    stream: dict[tuple[object, ...], list[_Piece]] = {}
    rest: list[str] = []
    position, stream_id, finish = 0, None, None

    def close_stream() -> None:
        passages.extend(_assemble(stream.values(), None, finish))
        stream.clear()

    for start, end, document in _documents(output):
        head = document if isinstance(document, dict) else {}
        chunk = _is_chunk(head, output[start : start + 5] == "data:", bool(stream))
        pieces = list(_pieces(_streamed_part(head) if chunk else document))
        if not chunk and _is_an_answer(head, pieces):
            continue
        rest.append(output[position:start])
        position = end
        if not chunk or "[DONE]" in rest[-1] or (head.get("id") != stream_id and _opens_reply(head)):
            close_stream()
        stream_id, finish = head.get("id"), _finish(head) or (finish if stream else None)
        if not chunk:
            prompt = head.get("prompt")
            passages += _assemble(([piece] for piece in pieces), prompt if isinstance(prompt, str) else None, finish)
            continue
        for piece in pieces:
            stream.setdefault(piece.channel, []).append(piece)
        if head.get("done") is True or head.get("stop") is True or ("token" in head and head.get("generated_text")):
            close_stream()
    close_stream()
    return (passages, _STREAM_MARK.sub("", "\n".join([*rest, output[position:]]))) if rest else ([], output)


def documents_in(output: str) -> Iterator[list[Any]]:
    """The JSON in `output`, by reply: a whole one, or the pieces of a stream."""
    stream: list[Any] = []
    for start, _, document in _documents(output):
        head = document if isinstance(document, dict) else {}
        chunk = _is_chunk(head, output[start : start + 5] == "data:", bool(stream))
        if stream and (not chunk or (head.get("id") != stream[-1].get("id") and _opens_reply(head))):
            yield stream
            stream = []
        if chunk:
            stream.append(head)
        elif not _is_an_answer(head, list(_pieces(document))) or "embedding" in output[start : start + 200]:
            yield [document]
    if stream:
        yield stream


def _assemble(channels: Iterable[list[_Piece]], prompt: str | None, finish: str | None) -> list[Passage]:
    """The passages of one reply. A reply that calls a tool has no need of text."""
    passages = []
    for pieces in channels:
        tool = next((piece.tool for piece in pieces if piece.tool), pieces[0].tool)
        passages.append(Passage("".join(piece.text for piece in pieces), prompt, tool, pieces[0].is_reasoning, finish))
    calls_a_tool = any(passage.tool is not None for passage in passages)
    return [passage for passage in passages if not calls_a_tool or passage.tool is not None or passage.text.strip()]


def _finish(head: dict[str, Any]) -> str | None:
    said = _first_choice(head).get("finish_reason") or head.get("done_reason") or head.get("stop_reason")
    return {"max_tokens": "length"}.get(said, said) if isinstance(said, str) else None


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


def _is_an_answer(head: dict[str, Any], pieces: list[_Piece]) -> bool:
    """Whether the model wrote this JSON: it has no field of a reply, or has a sentence in a field that replies lack."""
    taken = {piece.text for piece in pieces}
    others = (value for key, value in head.items() if isinstance(value, str) and key not in _ASKING_KEYS)
    says_more = not _METADATA_KEYS & head.keys() and any(len(value) >= 40 and value not in taken for value in others)
    return says_more or not (pieces or _RECORD_KEYS & head.keys())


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


def _streamed_part(head: dict[str, Any]) -> Any:
    """A chunk without the copy of the whole text that some streams end with."""
    if isinstance(token := head.get("token"), dict):
        return {} if token.get("special") else token
    kind, item = str(head.get("type")), head.get("item") or head.get("content_block")
    delta, index = head.get("delta"), head.get("output_index", head.get("index"))
    if kind in ("response.output_item.added", "content_block_start") and _is_call(item):
        return {"tool_calls": [{"index": index, "name": item["name"]}]}
    if kind == "response.function_call_arguments.delta" or (isinstance(delta, dict) and "partial_json" in delta):
        return {
            "tool_calls": [{"index": index, "arguments": delta["partial_json"] if isinstance(delta, dict) else delta}]
        }
    if kind.startswith("response."):
        return {"reasoning" if "reasoning" in kind else "text": delta}
    return head


def _pieces(value: Any, choice: object = 0, depth: int = 0) -> Iterator[_Piece]:
    if depth > 8:
        return
    if isinstance(value, list):
        for item in value:
            yield from _pieces(item, choice, depth + 1)
    if not isinstance(value, dict) or value.get("role") in ("user", "system", "tool") or "level" in value:
        return
    if "delta" in value or "finish_reason" in value:
        choice = str(value.get("index", 0))
    if thought := next((value[key] for key in _THOUGHT_KEYS if isinstance(value.get(key), str)), None):
        yield _Piece((choice, "reasoning"), thought, is_reasoning=True)
    text = next((value[key] for key in _TEXT_KEYS if isinstance(value.get(key), str)), None)
    if text or (text is not None and not thought):
        yield _Piece((choice, "text"), text)
    elif isinstance(texts := value.get("text"), list):  # vLLM's /generate
        yield from (_Piece((choice, "text"), item) for item in texts if isinstance(item, str))
    else:
        for key in _NESTING_KEYS:
            yield from _pieces(value.get(key), choice, depth + 1)
    calls = [value] if _is_call(value) else value.get("tool_calls") or [value.get("function_call")]
    for place, call in enumerate(calls if isinstance(calls, list) else ()):
        if isinstance(call, dict):
            yield _call_piece(call, (choice, "call", str(call.get("index", place))))


def _is_call(value: Any) -> TypeGuard[dict[str, Any]]:
    """Whether this is a tool call as OpenAI's Responses API or Anthropic's Messages API lists one among the content."""
    return isinstance(value, dict) and value.get("type") in ("function_call", "tool_use") and "name" in value


def _call_piece(call: dict[str, Any], channel: tuple[object, ...]) -> _Piece:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    name, arguments = str(function.get("name") or ""), function.get("arguments", function.get("input"))
    if isinstance(arguments, str | None):
        return _Piece(channel, arguments or "", name)
    # Arguments that come as an object are whole, so no later piece continues them.
    return _Piece((object(),), json.dumps(arguments, ensure_ascii=False), name)
