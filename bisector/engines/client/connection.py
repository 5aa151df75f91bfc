"""HTTP requests to the server under test."""

import contextlib
import http.client
import json
import os
import time
from collections.abc import Iterator
from itertools import chain
from typing import Any

from .answers import MALFORMED, Answer, read
from .apis import Json

MAX_BODY = 64 << 20  # bytes; with log-probabilities, a reply takes some 2 kB for each token
EVENT_STREAM = (b"data:", b"event:", b"error:", b"id:", b"retry:", b":")


class ServerError(Exception):
    def __init__(self, message: str, http_status: int | None = None) -> None:
        super().__init__(message)
        self.http_status = http_status  # None if the server gave no answer


def fetch(path: str, request: Json | None = None, seconds: float | None = None) -> str:
    with _response(path, request, seconds) as response:
        return response.read(MAX_BODY).decode(errors="replace")


def generate(path: str, request: Json, drop_after: int | None = None) -> list[Answer]:
    """The server's answers. With `drop_after`, the connection is closed once that many pieces have arrived."""
    answers: dict[int, Answer] = {}
    piece, began, first_token, growing = "", time.monotonic(), None, 0
    with _response(path, request) as response:
        for count, piece in enumerate(_pieces(response), 1):
            try:
                event = _parsed(piece)
                if isinstance(event, dict) and event.get("error"):
                    raise ServerError(f"the reply from {path} holds an error: {_error_message(piece)}", 200)
                read(answers, event)
            except MALFORMED:
                answers.clear()
                break
            if count == drop_after:
                return []
            if any(answer.text or answer.reasoning or answer.calls for answer in answers.values()):
                first_token, growing = first_token or time.monotonic() - began, growing + 1
    if not answers:
        raise ServerError(f"the reply from {path} holds no text: {_error_message(piece)}", 200)
    for answer in answers.values():
        answer.seconds = time.monotonic() - began
        if growing > 1:  # it was streamed
            answer.first_token_seconds = first_token
    return [answers[index] for index in sorted(answers)]


@contextlib.contextmanager
def _response(path: str, request: Json | None, seconds: float | None = None) -> Iterator[http.client.HTTPResponse]:
    connection = http.client.HTTPConnection("localhost", int(os.environ["BISECT_PORT"]), timeout=seconds)
    try:
        if request is None:
            connection.request("GET", path)
        else:
            connection.request("POST", path, json.dumps(request).encode(), {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            if response.status >= 400:
                message = _error_message(response.read(MAX_BODY).decode(errors="replace"))
                raise ServerError(f"HTTP {response.status} from {path}: {message}", response.status)
            yield response
    except (OSError, http.client.HTTPException):
        raise ServerError(f"the server dropped the request to {path}") from None
    finally:
        connection.close()


def _pieces(response: http.client.HTTPResponse) -> Iterator[str]:
    """The JSON texts in a body, as they arrive: server-sent events, one on each line, or a single one."""
    lines = filter(bytes.strip, iter(lambda: response.readline(MAX_BODY), b""))
    first = next(lines, b"")
    if first.startswith(EVENT_STREAM):
        for line in chain([first], lines):
            kind, _, data = line.decode(errors="replace").partition(":")
            if kind == "error":  # llama.cpp's own addition to the format
                yield f'{{"error": {data}}}'
            elif kind == "data" and data.strip() not in ("[DONE]", ""):
                yield data
    elif first.startswith(b"{") and first.rstrip().endswith(b"}"):
        yield from (line.decode(errors="replace") for line in chain([first], lines))
    else:
        yield (first + response.read(MAX_BODY)).decode(errors="replace")


def _parsed(text: str) -> Any:
    return json.loads(text, strict=False)  # a broken engine may leave control characters in its text


def _error_message(body: str) -> str:
    """The message in an error reply, without the ids around it that differ each time."""
    with contextlib.suppress(*MALFORMED):
        error = _parsed(body)
        error = error.get("error") or error
        body = error if isinstance(error, str) else str(error.get("message") or error["detail"])
    return body.strip()[:1000]
