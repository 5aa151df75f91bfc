"""Compares two runs' output, leaving out logs, timings and the names of builds."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import zip_longest

from bisector.capture import Capture
from bisector.oracles.base import printed
from bisector.oracles.records import Span
from bisector.output.banners import without_banners
from bisector.output.extract import extract
from bisector.output.logs import NUMBER, TIMING, LineKind, classify, shape, unstamped

_TOKEN = re.compile(rf"(?P<number>{NUMBER})|[^\W\d]+|\S")
_NUMBERS = re.compile(rf" *{NUMBER} *")
_MEASURED = re.compile(r"\d\.\d|\de-\d|\b(?:nan|inf)\b", re.IGNORECASE)
# Numbers that tell of the run or the build, not of what was computed.
_CIRCUMSTANCE = re.compile(
    r"(?<![a-z])(?:seed|pid|port|build|version|commit|threads)(?![a-z])|\d\.\d+\.\d", re.IGNORECASE
)


@dataclass(frozen=True)
class Output:
    text: str  # what was generated
    figures: dict[str, list[str]]  # the other lines, such as "logit = 4.25", by their words


def read_output(capture: Capture, prompts: Sequence[str]) -> Output:
    if capture.output is None and capture.replies:
        return Output(printed(capture), {})
    return _read(printed(capture), tuple(prompts), capture.candidate)


@lru_cache(maxsize=32)  # the endpoints' runs are read again at each planning step
def _read(output: str, prompts: tuple[str, ...], candidate: str) -> Output:
    found = extract(output, prompts)
    figures = defaultdict(list)
    for line in found.logs:
        # Beside generated text, an engine's log is only a log.
        if not (TIMING.search(line) or _CIRCUMSTANCE.search(line) or (found.text and classify(line) is LineKind.LOG)):
            figures[shape(_NUMBERS.sub(" ", without_banners(unstamped(line), candidate)))].append(unstamped(line))
    blank = partial(without_banners, candidate=candidate)
    return Output(blank(found.text), {label: list(map(blank, lines)) for label, lines in figures.items()})


def worth_comparing(good: Sequence[Output], bad: Output, tolerance: float) -> list[str]:
    """The figures that both ends print and the good one repeats. Settings, which are whole numbers, come last."""
    first = good[0]
    shared = [label for label in first.figures if label in bad.figures or not (first.text or bad.figures)]
    measured = [label for label in shared if _MEASURED.search(" ".join(first.figures[label]))]
    steady = [
        label
        for label in measured or shared
        if not any(difference(compared(first, [label]), compared(again, [label]), tolerance) for again in good[1:])
    ]
    telling = [label for label in steady if difference(compared(first, [label]), compared(bad, [label]), tolerance)]
    if first.text:
        return [] if difference(first.text, bad.text, tolerance) else [label for label in telling if label in measured]
    # With nothing else to go by, unsteady figures are kept, so that the user is told of them.
    return telling or steady or measured or shared or list(first.figures)


def compared(output: Output, labels: Collection[str], volatile: Collection[str] = ()) -> str:
    """The text and the chosen figures, without the lines whose shapes are `volatile`."""
    lines = [line for line in output.text.split("\n") if not volatile or shape(line) not in volatile]
    return "\n".join(lines + [line for label in labels for line in output.figures.get(label, ())]).strip()


def volatile_lines(repeats: Sequence[Output]) -> set[str]:
    """The shapes of lines such as "request 41 saved to /tmp/x8k2", which vary among lines that do not."""
    rows = list(zip(*(output.text.split("\n") for output in repeats), strict=False))
    varying = [row for row in rows if len(set(row)) > 1]
    if not any(row[0].strip() for row in rows if len(set(row)) == 1):
        return set()
    return {
        shape(row[0])
        for row in varying
        if len(set(map(shape, row))) == 1 and re.search(r"[A-Za-z]{3}", shape(row[0])) and not _MEASURED.search(row[0])
    }


def difference(expected: str, actual: str, tolerance: float) -> tuple[Span, Span] | None:
    """Where two texts first part, in each. Numbers within `tolerance` are equal, and so is padding around them."""
    if expected == actual:
        return None
    end_of_expected, end_of_actual, after_number = 0, 0, False
    for one, other in zip_longest(_TOKEN.finditer(expected), _TOKEN.finditer(actual)):
        if not (one and other and _agree(one, other, tolerance)):
            break
        spaced_alike = expected[end_of_expected : one.start()] == actual[end_of_actual : other.start()]
        if not (spaced_alike or after_number or one["number"]):
            break
        end_of_expected, end_of_actual, after_number = one.end(), other.end(), bool(one["number"])
    else:
        return None
    return (end_of_expected, len(expected)), (end_of_actual, len(actual))


def _agree(one: re.Match[str], other: re.Match[str], tolerance: float) -> bool:
    if one[0] == other[0] or not (tolerance and one["number"] and other["number"]):
        return one[0] == other[0]
    # The slack lets 4.26 and 4.25 be within 0.01, which in binary they are not.
    return abs(float(one[0]) - float(other[0])) <= tolerance * (1 + 1e-9)
