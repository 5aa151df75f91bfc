"""Reads the timings that a program prints: durations such as "eval time = 41.5 ms", and rates such as "96 tok/s"."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from bisector.output.logs import LOOKED_AT, LineKind, classify, shape, unstamped
from bisector.output.terminal import render

READ = 20_000  # characters: timings come at the end of the output
_SECONDS = {"ms": 1e-3, "us": 1e-6, "µs": 1e-6}
_NUMBER = r"(?<![\w.])(?P<number>\d{1,12}(?:\.\d{1,12})?)"
_RATE = r"(?:tok(?:en)?s?|t|it|req(?:uest)?s?)(?:/| per |_per_)s(?:ec(?:ond)?)?|tps"
_FORMS = (
    re.compile(rf"{_NUMBER} ?(?:(?P<rate>{_RATE})|(?P<unit>[muµ]?s|sec(?:ond)?s?))\b"),
    re.compile(rf"(?<![a-z])(?:(?P<rate>{_RATE})|(?P<unit>ms|seconds))[)\]\"']? *[=:] *{_NUMBER}"),
    re.compile(rf"\| *(?P<rate>(?:pp|tg)\d+) *\| *{_NUMBER} ±"),  # llama-bench
)
_TIMES_WORK = re.compile(r"time\b|took|elapsed|latency|duration|ttft|tpot|eval|decod|prefill|load|\bin $|^\W*$")
# Settings have units too, and choosing a token takes too small a part of the time to matter.
_NO_MEASURE = re.compile(r"time.?out|interval|limit|keep.?alive|retry|wait|\beta\b|sampl|uptime|remaining")


class Timing(NamedTuple):
    label: str
    value: float  # in seconds, or for each second
    is_rate: bool


def printed_timings(output: str) -> Iterator[Timing]:
    for line in render(output[-READ:]).split("\n"):
        message = unstamped(line[:LOOKED_AT]).lower()
        found = [one for form in _FORMS for one in form.finditer(message)]
        if not found or _NO_MEASURE.search(message):
            continue
        if classify(line) is LineKind.TEXT and not re.search(r'\||": ?\d', line):  # an answer may mention a time
            continue
        for one in found:
            rate, unit, before = one["rate"], one.groupdict().get("unit"), message[: one.start()]
            if rate or _TIMES_WORK.search(before):
                label = shape(re.split(r"\d", before)[0]).strip(" =:(|")
                value = float(one["number"]) * _SECONDS.get(unit or "", 1.0)
                yield Timing(f"{label} ({rate or unit})".strip(), value, bool(rate))
