"""Finds the generated text in what a script printed."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from bisector.output.echoes import FIRST_TOKEN, separate
from bisector.output.envelopes import open_envelopes
from bisector.output.labels import Label, read_label, read_repr
from bisector.output.logs import BARE_RULE, TIMING, LineKind, classify, leading_log_lines, shape, split_trailing_log
from bisector.output.passage import Passage, passages_of
from bisector.output.terminal import render

END_OF_TEXT = "[end of text]"
# A model that says "Answer: 4" this often is in a loop, which must not be cut into so many healthy answers.
LOOP = 4
# llama.cpp prints a dot for each percent of the model that it loads. Dots after it starts to generate are the model's.
_LOADING_DOTS = re.compile(r"\.{3,101}(?: done)?")
_GENERATING = re.compile(r"generate|sampl|system_info|prompt")
_SUBTITLE = re.compile(r"^\[[\d:.]{8,12} --> [\d:.]{8,12}\] +", re.MULTILINE)  # whisper.cpp
_CHAT_TEMPLATE = re.compile(r"chat[ _]template(?: example)?:|example_format:")


@dataclass(frozen=True)
class Extracted:
    passages: tuple[Passage, ...]
    logs: tuple[str, ...] = ()  # the lines that were set aside

    @property
    def text(self) -> str:
        return "\n\n".join(passage.text for passage in self.passages if passage.text)


def extract(output: str, prompts: Sequence[str] = (), common_lines: Mapping[str, int] | None = None) -> Extracted:
    """`common_lines` are the shapes of further lines to set aside, each with how often a healthy run prints it."""
    replies, rest = open_envelopes(render(output))
    lines = list(_without_template(_SUBTITLE.sub("", rest).split("\n")))
    times = Counter(lines)
    # A common line that comes far more often than it should is a loop, and stays.
    usual = common_lines or {}
    common = {line for line in times if usual and times[line] <= 2 * usual.get(shape(FIRST_TOKEN.sub("", line)), 0)}
    reader, code = _Reader(times, common), _code_blocks(lines)
    for number, line in enumerate(lines):
        reader.read(line, number in code)
    reader.close()
    prompts = list(dict.fromkeys(prompts))
    found = [*(passage for reply in replies for passage in passages_of(reply)), *reader.passages]
    passages = [part for passage in found for part in separate(passage, prompts)]
    asides = [line for line in reader.logs if classify(line) is LineKind.ASIDE and not TIMING.search(line)]
    # A row of dashes with no text beside it is not a separator: the model is stuck on one character.
    if len(asides) == 1 and BARE_RULE.fullmatch(asides[0]) and not any(passage.text for passage in passages):
        passages = [Passage(asides[0])]
    return Extracted(tuple(passages), tuple(reader.logs))


def _without_template(lines: Sequence[str]) -> Iterator[str]:
    """Leave out the sample conversation that llama.cpp logs, which runs up to its next log line."""
    skipped: list[str] | None = None
    for line in lines:
        if skipped is not None and classify(line) is not LineKind.LOG:
            skipped.append(line)
            continue
        yield line
        skipped = [] if _CHAT_TEMPLATE.search(line, 0, 200) and classify(line) is LineKind.LOG else None
    yield from skipped or ()


def _code_blocks(lines: Sequence[str]) -> set[int]:
    """The numbers of the lines inside closed Markdown fences, where an answer may hold anything."""
    inside: set[int] = set()
    opened = None
    for number, line in enumerate(lines):
        if line.strip() == "```" and opened is not None:
            inside.update(range(opened, number))
            opened = None
        elif line.lstrip().startswith("```"):
            opened = number
    return inside


@dataclass
class _Reader:
    """Sorts lines into logs and passages. A passage ends at a label, an end marker, or a block of logs."""

    times: Counter[str]  # how often each line occurs
    common: set[str]
    passages: list[Passage] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # of the open passage
    pending: list[str] = field(default_factory=list)  # blanks and asides: text only if more text follows
    prompt: str | None = None
    label: Label | None = None  # what announced the open passage
    last_log: str = ""  # the previous line, if it was a log
    logs_in_a_row: int = 0

    def read(self, line: str, is_code: bool) -> None:
        after_log, self.last_log = self.last_log, ""
        is_loading = after_log and _LOADING_DOTS.fullmatch(line) and not _GENERATING.search(after_log)
        if not line.strip():
            self.pending.append(line)
        elif is_code:
            self._add_text(line)
        elif answers := read_repr(line):
            self.close()
            self.passages += answers
        elif (label := read_label(line)) and (label.quoted or not self.lines or self.times[line] < LOOP):
            self._open(label, line)
        elif (kind := classify(line)) is LineKind.LOG or is_loading:
            self._add_log(line)
        elif (kind is LineKind.ASIDE and END_OF_TEXT not in line) or line in self.common:
            self.pending.append(line)
        else:
            self._add_text(line)

    def close(self) -> None:
        blanks = list(takewhile(lambda line: not line.strip(), self.pending))
        start = 0 if self.label else leading_log_lines(self.lines)
        self.logs += filter(str.strip, self.lines[:start])
        if self.lines or self.label:
            self.passages.append(Passage("\n".join(self.lines[start:] + blanks), self.prompt))
            self.prompt = None
        self.logs += filter(str.strip, self.pending)
        self.lines, self.pending, self.label = [], [], None

    def _open(self, label: Label, line: str) -> None:
        # Until an answer's label follows, a prompt stays text: the model may have carried on from its last word.
        if self.label and self.label.asking and not label.asking:
            self.prompt = "\n".join([self.label.value, *self.lines[1:]]).strip()
            self.lines, self.label = [], None
        self.close()
        self.label = label
        if label.asking or label.value:
            self._add_text(line if label.asking else label.value)

    def _add_log(self, line: str) -> None:
        self.logs.append(line)
        self.last_log = line
        self.logs_in_a_row += 1
        # One log line may fall in the middle of an answer; more mean that the answer is over.
        if self.logs_in_a_row == 2 and self.lines:
            self.close()

    def _add_text(self, line: str) -> None:
        line, log = split_trailing_log(line)
        if self.lines:
            self.lines += [held for held in self.pending if held not in self.common]
        self.logs += [held for held in self.pending if held.strip() and (not self.lines or held in self.common)]
        self.pending, self.logs_in_a_row = [], 0
        ended = line.rstrip().endswith(END_OF_TEXT)
        self.lines.append(line.rstrip().removesuffix(END_OF_TEXT) if ended else line)
        if ended:
            self.close()
        if log:
            self._add_log(log)
