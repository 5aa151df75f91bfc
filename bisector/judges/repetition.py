"""Finds exact repetition: one token over and over, a phrase in a loop, a sentence said again and again.

Healthy text repeats too, in rules, tables, rows of zeros and refrains. What sets a fault apart is that the model
never gets out: the run reaches the end of the text, or is far longer than any layout needs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from bisector.judges.assessment import Suspicion, quote, strength
from bisector.judges.plain import without_end_marker
from bisector.judges.words import Codes, code_points, distance_to_previous, stretch_hashes

# A run shows as a steady distance between equal stretches. Short stretches find short runs; long ones find a
# paragraph that loops although it repeats words inside itself.
STRETCHES = (8, 64)
SHORTEST_RUN = 16
# Bounds the work in Python on a text that is all small runs, such as a large table.
RUNS_EXAMINED = 24
# A run still counts as reaching the end when this little follows it: an end marker, or part of a token.
END_SLACK = 16
# Doubling is looked for in pieces up to this long, and is a fault when it covers this share of a line of text.
LONGEST_PIECE, LINE, DOUBLED_SHARE = 16, 64, 0.62

_WORDS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|[\p{Thai}\p{Khmer}\p{Lao}]{1,5}|[\p{L}\p{M}]+")
_LAYOUT = regex.compile(r"[-=_*#~%+|:.·•/\\^ \t\n\u2010-\u2015\u2500-\u259f]+")
_DATA = regex.compile(
    r"(?:[-+\d\s.,;&|\\\[\](){}\"'_:]|0x|None|null|[Tt]rue|[Ff]alse|nan|NaN|</\w+>|[xXAF]|\b\w(?=[,|'\"]|\ \|))+"
)
_SENTENCE_END = regex.compile(r"[.!?。！？।؟\n]")
_OPEN_LAYOUT = regex.compile(r"(?:^|\n)[ \t]*(?:#|%|//|/\*|[|+:\u2500-\u257f][-=+|: \u2500-\u257f]*)? ?\Z")


class Repeat(NamedTuple):
    start: int
    end: int
    period: int


def find_repetition(text: str, *, final: bool) -> Iterator[Suspicion]:
    """`final` says that `text` is the end of the output, and not a block from its middle."""
    content_end = len(without_end_marker(text))
    for run in _runs(code_points(text)):
        length = run.end - run.start
        unit = text[run.start : run.start + run.period]
        kind, needed = _tolerance(text, run, unit, content_end - run.end if final else None)
        # In "because the the", the run takes in the last letter of "because" by chance.
        within_word = run.start > 0 and text[run.start - 1 : run.start + 1].isalpha()
        start = run.start + within_word * max(unit.find(" "), 0)
        times = (run.end - start) // run.period
        reason = f"{quote(text[start : start + run.period])} is repeated {times} times in a row."
        yield Suspicion(kind, strength(length, needed), start, run.end, reason)


def doubled_stretches(codes: Codes) -> NDArray[np.bool_]:
    """Marks each character in a piece that comes exactly twice in a row, as in "the the" or "ededly"."""
    edges = np.zeros(len(codes) + 1, np.int64)
    # Beyond ASCII, all but the block of punctuation and symbols from U+2000 to U+2FFF will do as letters.
    letters = np.append(0, np.cumsum(((codes | 32) - ord("a") < 26) | ((codes >= 0xC0) & (codes >> 12 != 2))))
    # Neighbouring table cells, arguments and closing tags are often alike.
    borders = np.append(0, np.cumsum((codes == ord("|")) | (codes == ord(",")) | (codes == ord("<"))))
    same = np.zeros((LONGEST_PIECE, len(codes) + 2), np.int8)
    for period in range(1, min(LONGEST_PIECE + 1, len(codes))):
        same[period - 1, 1 : len(codes) - period + 1] = codes[period:] == codes[:-period]
    rows, places = np.nonzero(np.diff(same))
    periods, starts, ends = rows[::2] + 1, places[::2], places[1::2]
    twice = (ends - starts >= periods) & (ends - starts < 2 * periods) & (letters[ends] > letters[starts])
    twice &= borders[ends] == borders[starts]
    # Doubled letters are ordinary spelling; doubled Han characters are doubled words.
    twice &= (periods > 1) | (codes[starts] >= 0x3000)
    # A long run of one character divides into two equal halves, but is no doubled piece.
    changes = np.append(0, np.cumsum(codes[1:] != codes[:-1]))
    twice &= (periods == 1) | (changes[ends] > changes[starts])
    np.add.at(edges, starts[twice], 1)
    np.add.at(edges, (ends + periods)[twice], -1)
    return np.cumsum(edges[:-1]) > 0


def find_doubling(text: str) -> Iterator[Suspicion]:
    if len(text) < LINE // 2:
        return
    width = min(LINE, len(text))
    totals = np.append(0, np.cumsum(doubled_stretches(code_points(text))))
    shares = (totals[width:] - totals[:-width]) / width
    crowded = np.flatnonzero(shares >= min(shares.max(), DOUBLED_SHARE))
    start, end = int(np.searchsorted(totals, totals[crowded[0]], "right")) - 1, int(crowded[-1]) + width
    reason = f"Words or their pieces are doubled: {quote(text[start : start + 61], 60)}."
    yield Suspicion("doubled", strength(float(shares.max()), DOUBLED_SHARE), start, end, reason)


def _runs(codes: Codes) -> list[Repeat]:
    runs: set[Repeat] = set()
    for width in STRETCHES:
        distance = distance_to_previous(stretch_hashes(codes, width))
        starts = np.flatnonzero(np.diff(distance, prepend=-1))
        periods = distance[starts]
        ends = np.append(starts[1:], len(distance))[: len(starts)] + width - 1
        lengths = ends - starts + periods
        found = np.flatnonzero((periods > 0) & (lengths >= 2 * periods) & (lengths >= SHORTEST_RUN))
        longest = found[np.argsort(lengths[found], kind="stable")[-RUNS_EXAMINED:]]
        for i in (*longest, *found[-1:]):
            runs.add(Repeat(int(starts[i] - periods[i]), int(ends[i]), int(periods[i])))
    return sorted(runs, key=lambda run: (run.start, run.period))


def _tolerance(text: str, run: Repeat, unit: str, left: int | None) -> tuple[str, float]:
    """The family of a run, and the length from which it is a fault. `left` characters of output follow it."""
    before = text[max(0, run.start - 200) : run.start]
    stuck = left is not None and left <= min(END_SLACK, (run.end - run.start) // 4)
    # A run that is all of the output, or one character that is most of it, is no part of a layout.
    most = run.period == 1 and unit not in "-=_*0─ " and 2 * (run.end - run.start) > len(text)
    alone = most or (stuck and len(before.strip()) < 8)
    words = len(_WORDS.findall(unit + unit)) - len(_WORDS.findall(unit))
    kind = "repeated_token" if words <= 1 and run.period <= 24 else "loop"

    if unit.isspace():
        # Tables are padded with spaces, but nothing healthy ends on a page of blank lines.
        return kind, (400 if not stuck else 100 if unit == " " and not alone else 30) * run.period
    if not alone and (needed := _tolerance_in_layout(unit, before, cut_short=stuck and (left or 0) <= 1)):
        return kind, needed
    if kind == "repeated_token":
        return kind, max(20, 7 * run.period) if stuck else max(28, 10 * run.period)
    if words >= 4 and _SENTENCE_END.search(unit):
        # Healthy small models say a sentence two or three times, and songs have refrains.
        return "repeated_sentence", (3.8 if stuck else 5.5) * run.period
    # Unlike a sentence, a clause that never ends is not said three times by a healthy model.
    return kind, max(48, (4.5 if words < 4 else 3) * run.period) if stuck else max(80, 6 * run.period)


def _tolerance_in_layout(unit: str, before: str, *, cut_short: bool) -> int | None:
    """The same for a run that may be a rule, a row of zeros or a placeholder; None for one that cannot be."""
    if _LAYOUT.fullmatch(unit):
        if not cut_short:
            return max(260, 20 * len(unit))
        # Output may be cut inside a rule, which starts a line and is at most a screen wide.
        return max(150, 20 * len(unit)) if "|" in unit or _OPEN_LAYOUT.search(before) else max(28, 10 * len(unit))
    if _DATA.fullmatch(unit) and not cut_short:
        return max(200, 50 * len(unit))
    return max(72, 24 * len(unit)) if _DATA.fullmatch(unit) and _inside_data(before) else None


def _inside_data(before: str) -> bool:
    """Whether a run begins within a number, a bracketed list or a table."""
    line = before.rpartition("\n")[2]
    return before.count("[") > before.count("]") or "|" in line or bool(regex.search(r"\d[.,]\d*\Z|[{(]\s*\Z", line))
