"""What a check is given, and what it finds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from bisector.output.passage import Passage


@dataclass(frozen=True)
class Loss:
    """Something that the good build's answers keep and a candidate's answer does not."""

    kind: str
    reason: str
    text: str  # the candidate's passage
    span: tuple[int, int] | None
    place: int  # of that passage in its run


class Flaw(NamedTuple):
    """What a check finds in one passage. It is a loss unless the good build has a flaw of the same kind and detail."""

    kind: str
    reason: str
    span: tuple[int, int] | None = None
    detail: str = ""


@dataclass(frozen=True)
class Context:
    """What a passage is checked against."""

    good: tuple[tuple[Passage, ...], ...]  # for each good run, its passages for the same prompt
    reply: tuple[Passage, ...]  # the passages of its own run for that prompt, itself among them

    @cached_property
    def texts(self) -> list[str]:
        """What the good build wrote, apart from tool calls."""
        return [one.text for reply in self.good for one in reply if one.tool is None and one.text.strip()]

    @cached_property
    def known(self) -> str:
        """The prompt and all that the good build answered."""
        return "\n".join([self.reply[0].prompt or "", *(one.text for reply in self.good for one in reply)])

    def may_be_cut(self, passage: Passage) -> bool:
        """Whether the token limit may be why `passage` is unfinished. It is not, if the good build got further."""
        if passage.finish:
            return passage.finish == "length"
        return _length(self.reply) > min(map(_length, self.good))


def _length(reply: tuple[Passage, ...]) -> int:
    return sum(len(passage.text) for passage in reply)


FlawFinder = Callable[[Passage, Context], Iterator[Flaw]]
