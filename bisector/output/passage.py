"""One generated answer, or one part of a reply that a server keeps apart."""

from collections.abc import Iterator
from dataclasses import dataclass

from bisector.capture import Reply


@dataclass(frozen=True)
class Passage:
    text: str
    prompt: str | None = None
    tool: str | None = None  # for a tool call, the tool's name; `text` is then its arguments
    is_reasoning: bool = False
    finish: str | None = None  # why it ended, if the server said: "length" means that the token limit cut it
    end_token: str = ""  # the end-of-text token that was printed after it, and is not in `text`
    padding: int = 0  # how many such tokens, and padding ones, there were in a row; they are not in `text` either
    is_joined: bool = False  # it was printed straight after its prompt, and its first letter joins the prompt's last


def passages_of(reply: Reply) -> Iterator[Passage]:
    prompt = reply.prompt or None
    if reply.reasoning:
        yield Passage(reply.reasoning, prompt, is_reasoning=True, finish=reply.finish)
    if reply.text.strip() or not (reply.tool_calls or reply.embedding):
        yield Passage(reply.text, prompt, finish=reply.finish)
    for call in reply.tool_calls:
        yield Passage(call.arguments, prompt, call.name, finish=reply.finish)
