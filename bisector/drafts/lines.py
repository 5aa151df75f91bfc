"""Cut a report into sentences and lines of code, each with the heading that it stands under."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

FENCE = re.compile(r"\s*(`{3,}|~{3,})\s*([\w+-]*)[^`]*")
HEADING = re.compile(r"#{1,6}\s+(.*)|\*\*([^*]{1,80})\*\*:?")
# A form's tick boxes and quotations of other people say nothing of this reporter's bug.
NOT_THEIR_WORDS = re.compile(r"[-*] \[[ xX]\]|>(?!>)")
SENTENCE_END = re.compile(r"(?<=[.!?。])(?<!\.\.)(?<!\bvs\.)(?<!\b[Vv]er\.)(?<!e\.g\.)(?<!i\.e\.)\s+")
# Colour codes, controls, and marks that make text read otherwise than it runs.
HIDDEN = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ufeff\ud800-\udfff]"
)
WRAPPED = 60  # characters; a longer line with no full stop was probably wrapped, and goes on in the next


@dataclass(frozen=True)
class Chunk:
    """A fenced block, or one line of prose."""

    text: str
    heading: str
    language: str | None = None  # None for prose, and empty for a block that names no language


@dataclass(frozen=True)
class Line:
    """A sentence, or a line of code."""

    text: str
    heading: str
    lead_in: str  # the sentence that introduces its list or block, such as "After the downgrade:"
    is_code: bool


def clean(text: str) -> str:
    text = HIDDEN.sub("", "\n".join(text.replace("\xa0", " ").splitlines()))
    return re.sub(r"<!--.*?(?:-->|\Z)", "", text, flags=re.DOTALL)


def chunks(text: str) -> Iterator[Chunk]:
    heading, lines = "", iter(re.sub(r"\n(?:[ \t]*\n){3,}", "\n\n\n", text).replace("\\\n", " ").split("\n"))
    for line in lines:
        line = line.strip()
        if opening := FENCE.fullmatch(line):
            block = []
            for inner in lines:
                block.append(inner.rstrip().removesuffix(opening[1]))
                if inner.rstrip().endswith(opening[1]):
                    break
            yield Chunk("\n".join(block), heading, opening[2].lower())
        elif not NOT_THEIR_WORDS.match(line):
            if title := HEADING.fullmatch(line):
                line = heading = title[1] or title[2] or ""
            yield Chunk(line, heading)


def lines_of(text: str) -> Iterator[Line]:
    lead_in, heading = "", ""
    for chunk in _unwrapped(chunks(text)):
        is_code = chunk.language is not None
        if chunk.heading != heading:
            lead_in, heading = "", chunk.heading
        for part in chunk.text.split("\n") if is_code else SENTENCE_END.split(chunk.text):
            if not (part := " ".join(part.split())):
                continue
            if not is_code and re.match(r"[^\W\d]+,? [^\W\d]+ [^\W\d]", part):
                lead_in = ""  # ordinary prose ends a list
            yield Line(part, heading, lead_in, is_code)
            if part.rstrip("*").endswith(":"):
                lead_in = part
        if is_code:
            lead_in = ""


def _unwrapped(found: Iterator[Chunk]) -> list[Chunk]:
    paragraphs: list[list[Chunk]] = []
    for chunk in found:
        last = paragraphs[-1][-1] if paragraphs else None
        wrapped = last and last.language is None and last.text != last.heading and len(last.text) > WRAPPED
        if wrapped and chunk.language is None and re.match(r"[a-z\d`]|\*\*\d", chunk.text) and ":" not in chunk.text:
            paragraphs[-1].append(chunk)
        else:
            paragraphs.append([chunk])
    return [Chunk(" ".join(one.text for one in group), group[0].heading, group[0].language) for group in paragraphs]
