"""A run's replies with their fields: those that Bisector asked for, or those that a script printed as JSON."""

from contextlib import suppress
from functools import lru_cache

from pydantic import TypeAdapter

from bisector.capture import Capture, Reply
from bisector.engines.client import answers
from bisector.oracles.base import printed
from bisector.output.envelopes import documents_in

_REPLY = TypeAdapter(Reply)


def replies_of(capture: Capture) -> tuple[Reply, ...]:
    return capture.replies or read_replies(printed(capture))


@lru_cache(maxsize=64)  # the endpoints' runs are read again at each planning step
def read_replies(output: str, prompt: str = "") -> tuple[Reply, ...]:
    """Read just as a server's replies are in a job."""
    found = []
    for documents in documents_in(output):
        reply: dict[int, answers.Answer] = {}
        with suppress(*answers.MALFORMED, RecursionError):
            for document in documents:
                answers.read(reply, document)
            found += [_REPLY.validate_python(one.fields() | {"prompt": prompt}) for one in reply.values()]
    return tuple(found)
