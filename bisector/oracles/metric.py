"""`metric`: a run is bad when the number that it prints is on the bad endpoint's side."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import median_low
from typing import Literal

from pydantic import Field

from bisector.capture import Capture
from bisector.oracles.base import BaseOracle, blame, fingerprint, printed, searchable, showing, unbuilt
from bisector.oracles.patterns import last_match
from bisector.oracles.records import End, Endpoints, Judgement, OracleKind, Span, Unusable, Wanted
from bisector.oracles.threshold import LOOKS, cut, differ, evened, rank_z
from bisector.output.failure import Failure, failure_of, was_run
from bisector.spec import Extension, OracleSpec
from bisector.spec.values import Pattern

_NUMBER = re.compile(
    r"[-+]?(?:(?:\d{1,3}(?:[,_' \u202f]\d{3})+(?!\d)|\d+)(?:[.,]\d+)?|\.\d+)(?:e[-+]?\d+)?"
    r"|[-+]?\b(?:nan|inf(?:inity)?)\b",
    re.IGNORECASE,
)
_SEPARATOR = re.compile(r"(?<!^0)[,_' \u202f](?=\d{3}(?!\d))")


@dataclass(frozen=True)
class Reading:
    value: float
    text: str
    span: Span


class Metric(BaseOracle):
    name = "metric"
    measures = drifts = True

    def __init__(self, pattern: str, good: Sequence[float], bad: Sequence[float], runs: int) -> None:
        self.pattern = pattern
        self.calibration = (runs, runs)
        self.sign = _direction(good, bad)
        self.nan_is_known = any(map(math.isnan, (*good, *bad)))
        self.nan = math.inf if _share_nan(bad) >= _share_nan(good) else -math.inf
        self.good, self.bad = ([self._badness(value) for value in values] for values in (good, bad))
        self.levels = [self.sign * median_low(values) for values in (self.good, self.bad)]
        self.key = fingerprint(self.name, pattern, good, bad)

    def _badness(self, value: float) -> float:
        """`value` on a scale where higher is worse. NaN is as bad, or as good, as the end that shows it."""
        return self.nan if math.isnan(value) else self.sign * value

    def decide(self, capture: Capture, failure: Failure | None) -> Judgement:
        reading = _read(self.pattern, capture)
        if reading is None and failure:
            return blame("untestable", capture, failure)
        if reading is None:
            return showing("untestable", "The pattern captures no number.", printed(capture))
        if math.isnan(reading.value) and not self.nan_is_known:
            return showing("untestable", "It measured NaN, which neither endpoint does.", reading.text, reading.span)
        value = evened(reading.value, _values(self.pattern, capture.yardsticks), *self.levels)
        bad = self._badness(value) > self.threshold
        measured = f"{reading.value:g}" + f", or {value:g} at the machine's first speed" * bool(capture.yardsticks)
        reason = f"It measured {measured}, on the {'bad' if bad else 'good'} ref's side ({self.typical})."
        score = value if math.isfinite(value) else None
        return showing("bad" if bad else "good", reason, reading.text, reading.span, score)

    @cached_property
    def threshold(self) -> float:
        return cut(self.good, self.bad)

    @property
    def typical(self) -> str:
        good, bad = self.levels
        return f"the good ref's median is {good:g} and the bad ref's {bad:g}"


class Options(Extension):
    pattern: Pattern | None = Field(None, description="metric: captures the number")
    better: Literal["higher", "lower"] | None = Field(
        None, description="metric: which way is an improvement, and so no bug; unset, the bad ref's side is the worse"
    )
    min_change: float = Field(
        0, ge=0, allow_inf_nan=False, description="metric: a change by less than this share, such as 0.05, is no bug"
    )


def learn(spec: OracleSpec, endpoints: Endpoints) -> Metric | Wanted | Unusable:
    if unusable := unbuilt(endpoints):
        return unusable
    options = Options.of(spec)
    pattern = options.pattern or ""
    for runs in LOOKS:
        good, bad = (_values(pattern, captures[:runs]) for captures in (endpoints.good, endpoints.bad))
        if unusable := _silent("bad", bad, endpoints, runs) or _silent("good", good, endpoints, runs):
            return unusable
        if min(len(endpoints.good), len(endpoints.bad)) < runs:
            more_good, more_bad = ((None,) * (runs - len(at_end)) for at_end in (endpoints.good, endpoints.bad))
            return Wanted(more_good, more_bad, in_turn=len(more_good) == len(more_bad))
        oracle = Metric(pattern, good, bad, runs)
        if min(len(good), len(bad)) >= LOOKS[0] and differ(oracle.good, oracle.bad):
            return _no_bug(options, oracle) or oracle
        if runs >= LOOKS[2] and len({*oracle.good, *oracle.bad}) == 1:
            break
    reason = (
        f"The metric cannot tell the two ends apart after {runs} runs of each: {oracle.typical}. "
        "Measure for longer in each run, use a quieter machine, or check the refs."
    )
    return Unusable("bad", "not_reproduced", reason)


def measurements(spec: OracleSpec, captures: Iterable[Capture]) -> list[float]:
    """The finite numbers that these runs give."""
    return list(filter(math.isfinite, _values(Options.of(spec).pattern or "", list(captures))))


def _no_bug(options: Options, oracle: Metric) -> Unusable | None:
    """The ends differ, but perhaps in a way that the job allows. A figure that turns into NaN is never allowed."""
    if oracle.nan_is_known:
        return None
    good, bad = (sum(values) / len(values) for values in (oracle.good, oracle.bad))
    if options.better == ("higher" if oracle.sign > 0 else "lower"):
        why = f"The figure has improved, as {options.better} is better"
    elif abs(bad - good) < options.min_change * abs(good):
        why = f"The figure has moved by less than `min_change`, which is {options.min_change:g}"
    else:
        return None
    return Unusable("bad", "not_reproduced", f"{why}: {oracle.typical}.")


def _silent(end: End, values: Sequence[float], endpoints: Endpoints, runs: int) -> Unusable | None:
    if values or len(endpoints.at(end)) < runs:
        return None
    if failure := failure_of(endpoints.at(end)[runs - 1]):
        reason = f"The {end} ref gives no number. {failure.sentence} To search for that, use the signature oracle."
    else:
        reason = f"The pattern captures no number at the {end} ref. Check it against that run's output."
    return Unusable(end, "untestable", reason)


def _values(pattern: str, captures: Sequence[Capture]) -> list[float]:
    return [reading.value for capture in captures if (reading := _read(pattern, capture))]


@lru_cache(maxsize=2 * LOOKS[-1])  # the endpoints' runs are read again at each planning step
def _read(pattern: str, capture: Capture) -> Reading | None:
    """The number in the last match, as earlier ones are usually warm-up or progress."""
    # The last number before a hang or a kill is not the result.
    if not was_run(capture) or capture.timed_out or capture.signal:
        return None
    for text in searchable(capture):
        if found := last_match(pattern, text):
            groups = [*(i for i, group in enumerate(found.groups(), 1) if group), 0]
            for start, end in map(found.span, groups):
                if number := _NUMBER.search(text[start:end][:200].replace("\u2212", "-")):
                    return Reading(float(_SEPARATOR.sub("", number[0]).replace(",", ".")), text, (start, end))
    return None


def _share_nan(values: Sequence[float]) -> float:
    return sum(map(math.isnan, values)) / len(values)


def _direction(good: Sequence[float], bad: Sequence[float]) -> int:
    """1 when higher is worse, and -1 when lower is."""
    good, bad = ([value for value in values if not math.isnan(value)] for values in (good, bad))
    if not (good and bad):
        return 1
    above, below = sum(b > max(good) for b in bad), sum(b < min(good) for b in bad)
    z = rank_z(good, bad)
    # A flaky bug moves a few runs a long way, and hardly shows in the ranks.
    return 1 if (z if abs(z) > 2 else above - below) >= 0 else -1


ORACLE = OracleKind(
    "metric", learn, Options, needs_option="a 'pattern' that captures a number", needs_good=True, figures=measurements
)
