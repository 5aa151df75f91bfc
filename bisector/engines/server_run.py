"""What the client reports of one run with a server, gathered into a capture."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from bisector.capture import Capture, Reply, Token, ToolCall
from bisector.digest import digest
from bisector.engines.demands import demands_of
from bisector.execution.logs import Log
from bisector.spec import Prompt

REPLY, TOKENS = TypeAdapter(Reply), TypeAdapter(tuple[Token, ...])
MAX_CHOICES = 16  # answers kept of a request that asks for several

Place = tuple[int, int, int, int]  # of a reply: its prompt, which copy of that, the turn, and the choice


class ServerRun:
    def __init__(self, own: Sequence[Prompt], extra: Sequence[Prompt] | None, kept: int) -> None:
        """`extra` is None if no oracle has asked for anything. `kept` is the bytes kept of each end of a reply."""
        self._prompts, self._own, self._asked, self._kept = [*own, *(extra or ())], len(own), extra is not None, kept
        self._replies: dict[Place, Reply] = {}
        self._cuts: dict[Place, tuple[int, str]] = {}  # bytes left out, and a digest of the reply
        self._error: str | None = None
        self._status: int | None = None
        self._finished: int | None = None
        self._start_seconds: float | None = None
        self._script_seconds: float | None = None

    def hear(self, event: Any) -> None:
        match event:
            case {"reply": dict(), "place": [int(), int(), int(), int()], "cut": [int(), str()]}:
                self._add_reply(event)
            case {"ready": float(seconds)}:
                self._start_seconds = seconds
            case {"script": float(seconds)}:
                self._script_seconds = seconds
            case {"finished": int(code)}:
                self._finished = code
            case {"error": str() | None as text, "status": int() | None as status}:
                self._error, self._status = text and self._clean(text), status

    def add_to(self, capture: Capture) -> Capture:
        replies = sorted(self._replies.items())
        extra = tuple(reply for (number, *_), reply in replies if number >= self._own)
        capture = replace(
            capture,
            replies=tuple(reply for (number, *_), reply in replies if number < self._own),
            extra_replies=extra if self._asked else None,
            server_error=self._error or capture.server_error,
            start_seconds=self._start_seconds,
            script_seconds=self._script_seconds,
        )
        if cut := sum(size for size, _ in self._cuts.values()):
            capture = replace(
                capture, unread_bytes=capture.unread_bytes + cut, cut_text=digest(sorted(self._cuts.items()))
            )
        if capture.timed_out and self._finished is not None:  # it was late only with an oracle's own prompts
            return replace(capture, timed_out=False, exit_code=self._finished, signal=None)
        if self._status is None or capture.timed_out:
            return capture
        # How the server died is how the run ended: 127 means that this commit has no such program.
        if self._status < 0:
            return replace(capture, exit_code=None, signal=-self._status)
        return replace(capture, exit_code=self._status or 1)

    def _add_reply(self, event: dict[str, Any]) -> None:
        number, copy, turn, choice = event["place"]
        if min(event["place"]) < 0 or choice >= MAX_CHOICES or copy >= self._prompts[number].repeat:
            return
        prompt = self._prompts[number]
        asked = prompt.turns[turn] if prompt.turns or turn else prompt.texts[-1]
        reply = REPLY.validate_python(event["reply"] | {"prompt": asked})
        with contextlib.suppress(ValueError):  # the text is worth keeping without them
            reply = replace(reply, tokens=TOKENS.validate_python(event["tokens"]))
        if number < self._own and event["cut"][0]:
            self._cuts[number, copy, turn, choice] = event["cut"]
        self._replies[number, copy, turn, choice] = replace(
            reply,
            demands=demands_of(prompt),
            text=self._clean(reply.text),
            reasoning=self._clean(reply.reasoning),
            tool_calls=tuple(ToolCall(self._clean(one.name), self._clean(one.arguments)) for one in reply.tool_calls),
        )

    def _clean(self, text: str) -> str:
        log = Log(self._kept)
        log.write(text.encode(errors="surrogatepass"))
        return str(log)
