"""Shortens a run's output for the store, keeping what an oracle would have judged it by."""

import contextlib
import hashlib
import io
import os
import sys
import time
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress, groupby, islice

import regex

from bisector.capture import Capture
from bisector.execution.logs import GAP, KEPT, Log, as_text
from bisector.output.logs import TIMING, LineKind, classify
from bisector.output.terminal import render
from bisector.spec import OracleSpec
from bisector.spec.values import Pattern

READ = 4 << 20  # bytes at each end of a stream that are looked through; of what lies between, only finds are kept
BLOCK = 1 << 20  # bytes of that in one search
SIFTED = 32 << 20  # bytes of that in which an answer is looked for among logs
RARE = 20  # lines of one form, such as "tensor 12 loaded" and "tensor 13 loaded", beyond which they are routine
OPENING = 6  # characters of a form that tell which logger or message it is
MATCHES = 20  # kept of a pattern's first matches, and as many of its last
AROUND = 2000  # characters kept of a long line that is rare, and on each side of a match
PATTERN_SECONDS = 30.0
_WITHOUT_NUMBERS = str.maketrans("", "", "0123456789abcdef")

Span = tuple[int, int]


@dataclass(frozen=True)
class Shortened:
    text: str
    cut_bytes: int = 0
    cut_text: str = ""
    searched: bool = True  # False if a pattern was too slow to be looked for throughout


class SearchedLog(Log):
    """Keeps both ends of a stream, and from between them an answer among logs and the oracle's patterns' matches."""

    def __init__(self, oracle: OracleSpec, kept: int = READ) -> None:
        super().__init__(kept)
        self._patterns = _patterns(oracle)
        self._block = bytearray()  # left out, and not yet searched
        self._first: list[str] = []
        self._last: deque[str] = deque(maxlen=MATCHES)
        self._seconds_left = PATTERN_SECONDS if self._patterns else 0.0
        self._unsifted = bytearray()  # left out, from the start of a line
        self._said: str | None = ""  # the lines left out that are not logs; None once they are too many for an answer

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
        if self._said is not None and self.dropped < SIFTED:
            self._unsifted += data if self.dropped else self._head[len(self._ends()[0]) + 1 :] + data
            if len(self._unsifted) >= BLOCK:
                self._sift(self._unsifted.rfind(b"\n") + 1 or len(self._unsifted))
        if self._seconds_left > 0:
            # Each search overlaps its neighbours, as a line or a match may lie across the cut.
            self._block += data if self.dropped else self._head[-AROUND:] + data
            if len(self._block) >= BLOCK:
                self._search(self._block)
                del self._block[:-AROUND]

    def _ends(self) -> tuple[bytearray, bytearray]:
        """Cut at line breaks, if any are near, since half of a log line would be taken for text."""
        last = self._head.rfind(b"\n", -AROUND)
        return self._head[:last] if last >= 0 else self._head, self._tail[self._tail.find(b"\n", 0, AROUND) + 1 :]

    def _sift(self, size: int) -> None:
        text = render(as_text(self._unsifted[:size]))
        del self._unsifted[:size]
        said = f"{self._said}{''.join(text[start:end] for start, end in _sort_lines(text)[1])}"
        self._said = said if len(said) <= KEPT else None

    def _gap(self) -> str:
        if self._unsifted and self._said is not None:
            self._unsifted += self._tail[: len(self._tail) - len(self._ends()[1])]
            self._sift(self._unsifted.rfind(b"\n") + 1)
            self._unsifted.clear()
        if self._block and self._seconds_left > 0:
            self._search(self._block + self._tail[:AROUND])
            self._block.clear()
        said = self._said or ""
        matches = (f"{lines.rstrip()}\n" for lines in (*self._first, *self._last) if lines.strip() not in said)
        return super()._gap() + said + "".join(matches)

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


def _sort_lines(text: str) -> tuple[Iterator[Span], list[Span]]:
    """Where the rare lines are, with text before logs, and where the lines are that are neither logs nor timings."""
    # A loop of ours over a million lines would take seconds, and a list of them hundreds of megabytes.
    size, text = len(text), text.removesuffix("\n") + "\n"
    forms = list(map(sys.intern, io.StringIO(text.translate(_WITHOUT_NUMBERS))))
    seen, is_said = Counter(forms), _are_said(dict(zip(forms, io.StringIO(text), strict=True)))
    starts = array("I", accumulate(map(len, io.StringIO(text)), initial=0))
    starts[-1] = size
    said, line = [], 0
    for are_said, stretch in groupby(map(is_said.__getitem__, forms)):
        first, line = line, line + len(list(stretch))
        if are_said:
            said.append((starts[first], starts[line]))
    few = {form for form, count in seen.items() if count <= RARE}
    rare = sorted(compress(range(len(forms)), map(few.__contains__, forms)), key=lambda at: not is_said[forms[at]])
    return ((starts[at], min(starts[at + 1], starts[at] + AROUND)) for at in rare), said


def _are_said(examples: Mapping[str, str]) -> dict[str, bool]:
    """For each form. Where every line has a name or an id of its own, those that begin alike are judged by a few."""
    found: dict[str, bool] = {}
    earlier: dict[object, list[bool]] = defaultdict(list)
    for form, line in examples.items():
        alike = earlier[form[:OPENING], form.count(" ")]
        if len(alike) < RARE or (any(alike) and not all(alike)):
            kind = classify(line.rstrip())
            found[form] = kind is LineKind.TEXT or (kind is LineKind.ASIDE and not TIMING.search(line))
            alike += [found[form]] * (len(alike) < RARE)
        else:
            found[form] = alike[0]
    return found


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
