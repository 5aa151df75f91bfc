"""Shortens a run's output for the store, keeping what an oracle would have judged it by."""

import contextlib
import hashlib
import os
import re
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import regex

from bisector.capture import Capture
from bisector.execution.logs import GAP, KEPT, Log, as_text
from bisector.output.logs import TIMING, LineKind, classify
from bisector.output.terminal import render
from bisector.spec import OracleSpec
from bisector.spec.values import Pattern

READ = 4 << 20  # bytes at each end of a stream that are looked through; what lies between is only searched for patterns
BLOCK = 1 << 20  # bytes of that in one search
RARE = 20  # lines of one form, such as "tensor 12 loaded" and "tensor 13 loaded", beyond which they are routine
MATCHES = 20  # kept of a pattern's first matches, and as many of its last
AROUND = 2000  # characters kept of a long line that is rare, and on each side of a match
PATTERN_SECONDS = 30.0
_LINE_AND_REPEATS = re.compile(r"(.*+\n)\1*+")
_WITHOUT_NUMBERS = str.maketrans("", "", "0123456789abcdef")

Span = tuple[int, int]


@dataclass(frozen=True)
class Shortened:
    text: str
    cut_bytes: int = 0
    cut_text: str = ""
    searched: bool = True  # False if a pattern was too slow to be looked for throughout


class SearchedLog(Log):
    """Keeps both ends of a stream, and from between them the lines that match one of the oracle's patterns."""

    def __init__(self, oracle: OracleSpec, kept: int = READ) -> None:
        super().__init__(kept)
        self._patterns = _patterns(oracle)
        self._block = bytearray()  # left out, and not yet searched
        self._first: list[str] = []
        self._last: deque[str] = deque(maxlen=MATCHES)
        self._seconds_left = PATTERN_SECONDS if self._patterns else 0.0

    @property
    def unread(self) -> int:
        return self.dropped if self._seconds_left <= 0 else 0

    def read_file(self, descriptor: int) -> None:
        if not self._patterns:
            return super().read_file(descriptor)
        with open(descriptor, "rb") as file:
            while data := file.read(BLOCK):
                self.write(data)
                if self.unread:  # it may be far too long to read through
                    skipped = max(0, os.fstat(descriptor).st_size - self._kept - file.tell())
                    file.seek(skipped, os.SEEK_CUR)
                    self.dropped += skipped
                    return self.write(file.read(self._kept))

    def _drop(self, data: bytearray) -> None:
        if self._seconds_left > 0:
            # Each search overlaps its neighbours, as a line or a match may lie across the cut.
            self._block += data if self.dropped else self._head[-AROUND:] + data
            if len(self._block) >= BLOCK:
                self._search(self._block)
                del self._block[:-AROUND]

    def _gap(self) -> str:
        if self._block and self._seconds_left > 0:
            self._search(self._block + self._tail[:AROUND])
            self._block.clear()
        return super()._gap() + "".join(f"{lines.rstrip()}\n" for lines in (*self._first, *self._last))

    def _search(self, data: bytearray) -> None:
        began, text = time.monotonic(), render(as_text(data))
        # The first and last lines are cut, and a neighbouring search has them whole.
        text = text[text.find("\n", 0, AROUND) + 1 :]
        text = text[: end + 1] if (end := text.rfind("\n", -AROUND)) >= 0 else text
        try:
            spans = sorted({span for pattern in self._patterns for span in _matches(pattern, text)})
        except (TimeoutError, MemoryError):
            spans, self._seconds_left = [], 0.0
        for start, end in spans:
            (self._first if len(self._first) < MATCHES else self._last).append(text[start:end])
        self._seconds_left -= time.monotonic() - began


def _patterns(oracle: OracleSpec) -> list[str]:
    fields = OracleSpec.model_fields
    options = [getattr(oracle, name) for name in oracle.model_fields_set if fields[name].annotation == Pattern | None]
    return list(filter(None, options))


def shorten(capture: Capture, oracle: OracleSpec) -> Capture:
    streams = (capture.stdout, capture.stderr, capture.server_log, capture.output or "")
    stdout, stderr, server_log, output = parts = [_shorten(text, _patterns(oracle)) for text in streams]
    return replace(
        capture,
        stdout=stdout.text,
        stderr=stderr.text,
        server_log=server_log.text,
        output=None if capture.output is None else output.text,
        cut_bytes=capture.cut_bytes + capture.unread_bytes + sum(part.cut_bytes for part in parts),
        cut_text=capture.cut_text or (stdout if capture.output is None else output).cut_text,
        unread_bytes=capture.unread_bytes + sum(part.cut_bytes for part in parts if not part.searched),
    )


def _shorten(text: str, patterns: Sequence[str]) -> Shortened:
    """Keeps both ends of the stream, both ends of what is not a log, rare lines, and the patterns' matches."""
    if len(text.encode()) <= 2 * KEPT:
        return Shortened(text)
    text = render(text)
    rare, said = _sort_lines(text)
    kept = [*_both_ends(text, [(0, len(text))]), *_both_ends(text, said), *_first(text, rare, KEPT // 2)]
    searched = False
    with contextlib.suppress(TimeoutError, MemoryError):
        kept += [span for pattern in patterns for span in _matches(pattern, text)]
        searched = True
    pieces, position, cut_bytes = [], 0, 0
    for start, end in sorted(kept):
        if start > position:
            gap = len(text[position:start].encode())
            pieces.append(("" if text[position - 1] == "\n" else "\n") + GAP.format(gap))
            cut_bytes += gap
        pieces.append(text[max(start, position) : end])
        position = max(position, end)
    whole = "".join(text[start:end] for start, end in said).encode()
    cut_text = hashlib.sha256(whole).hexdigest()[:16] if len(whole) > 2 * KEPT else ""
    return Shortened("".join(pieces), cut_bytes, cut_text, searched)


def _sort_lines(text: str) -> tuple[list[Span], list[Span]]:
    """Where the rare lines are, with text before logs, and where the lines are that are neither logs nor timings."""
    seen, is_said = Counter[str](), dict[str, bool]()
    firsts: list[tuple[str, Span]] = []
    said: list[Span] = []
    line_ends, end = re.finditer("\n", text + "\n"), 0
    # Lines of one form in a row are taken together, as a loop over a million lines would take seconds.
    for repeats in _LINE_AND_REPEATS.finditer(text.removesuffix("\n").translate(_WITHOUT_NUMBERS) + "\n"):
        form, count, start = repeats[1][:AROUND], len(repeats[0]) // len(repeats[1]), end
        seen[form] += count
        if seen[form] <= RARE:
            ends = [min(len(text), found.end()) for found in islice(line_ends, count)]
            firsts += [(form, (one, min(other, one + AROUND))) for one, other in pairwise([start, *ends])]
            end = ends[-1]
        else:
            end = min(len(text), next(islice(line_ends, count - 1, None)).end())
        if form not in is_said:
            line = text[start:end].partition("\n")[0]
            kind = classify(line.rstrip())
            is_said[form] = kind is LineKind.TEXT or (kind is LineKind.ASIDE and not TIMING.search(line))
        if is_said[form]:
            said.append((said.pop()[0] if said and said[-1][1] == start else start, end))
    firsts.sort(key=lambda first: not is_said[first[0]])
    return [span for form, span in firsts if seen[form] <= RARE], said


def _first(text: str, spans: Iterable[Span], room: int) -> Iterator[Span]:
    """The start of `spans`, up to `room` bytes."""
    for start, end in spans:
        if room <= 0:
            return
        part = text[start:end].encode()[:room]
        yield start, start + len(part.decode(errors="ignore"))
        room -= len(part)


def _both_ends(text: str, spans: Sequence[Span]) -> list[Span]:
    def mirrored(span: Span) -> Span:
        return len(text) - span[1], len(text) - span[0]

    last = map(mirrored, _first(text[::-1], map(mirrored, reversed(spans)), KEPT))
    return [_whole_lines(text, *span) for span in (*_first(text, spans, KEPT), *last)]


def _matches(pattern: str, text: str) -> list[Span]:
    spans = []
    for flags in (regex.MULTILINE, regex.MULTILINE | regex.REVERSE):
        found = islice(regex.finditer(pattern, text, flags, timeout=PATTERN_SECONDS), MATCHES)
        spans += [
            _whole_lines(text, match.start(), min(match.end(), match.start() + KEPT // MATCHES)) for match in found
        ]
    return spans


def _whole_lines(text: str, start: int, end: int) -> Span:
    """Half of a log line would be taken for text, so a span grows to its lines' ends, unless those are far."""
    before = text.rfind("\n", max(0, start - AROUND), start)
    after = text.find("\n", max(0, end - 1), end + AROUND)
    return before + 1 if before >= 0 else max(0, start - AROUND), after + 1 if after >= 0 else end + AROUND
