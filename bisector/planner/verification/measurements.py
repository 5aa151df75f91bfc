"""For an oracle that measures: what each node measures, and how far apart two of them are."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from statistics import fmean, median, stdev

from bisector.planner.scope import Scope
from bisector.planner.verification.records import Run

# A step with this much of the gap is no part of a slope. Three equal steps each pass.
PLAIN_SHARE = 0.3
STEADY = 0.75  # where fewer of the bad end's runs than this are bad, medians would hide the bug
BLURRED = 0.5  # noise of this much of the gap puts one run in six on the wrong side of the threshold
# The layout of code and data alone moves a timing by up to about this share (Mytkowicz et al., ASPLOS 2009).
WITHIN_SCATTER = 0.08
SAME_ROUND = 4  # runs this close in number were made in turn, even beside the other parents of a merge
# Besides noise, a cure may leave this much of the good level, and of the gap: builds of equal code differ a little.
LEFT_OF_THE_LEVEL, LEFT_OF_THE_GAP = 0.02, 0.1

Curve = dict[int, tuple[float, int]]


def values_of(runs: Sequence[Run]) -> list[float]:
    return [run.value for run in runs if run.value is not None]


def usual(values: Sequence[float]) -> float:
    """The middle of the half that lie closest together.

    A shared machine runs at two speeds, or has spikes. A median then jumps between them, and this keeps to one.
    """
    ordered, count = sorted(values), len(values) // 2 + 1
    halves = (ordered[start : start + count] for start in range(len(ordered) - count + 1))
    return median(min(halves, key=lambda half: half[-1] - half[0]))


def is_steady(at_bad: Sequence[Run]) -> bool:
    return fmean([run.verdict == "bad" for run in at_bad if run.value is not None] or [1]) >= STEADY


def curve_of(runs: Mapping[int, Sequence[Run]], bad: int) -> Curve:
    """Each node's typical value, and how many runs gave one."""
    typical = median if is_steady(runs.get(bad, ())) else fmean
    values = {node: values_of(own) for node, own in sorted(runs.items())}
    return {node: (typical(own), len(own)) for node, own in values.items() if own}


def noise_of(samples: Sequence[Sequence[float]]) -> float:
    """The standard deviation of one run. The median of small samples' deviations falls a sixth short of it."""
    return 1.2 * median([stdev(sample) for sample in samples if len(sample) > 2] or [0.0])


def in_turn(earlier: Sequence[Run], later: Sequence[Run]) -> list[tuple[Run, Run]]:
    """The rounds in which one worker measured both, so that the machine's speed was the same for the two."""
    numbers = {run.number for run in earlier}
    measured = [run for run in (*earlier, *later) if run.value is not None and run.purpose == "verify"]
    return [
        (one, other)
        for one, other in pairwise(sorted(measured, key=lambda run: run.number))
        if one.number in numbers and other.number not in numbers
        if one.worker == other.worker and other.number - one.number <= SAME_ROUND
    ]


def is_back_at_the_good_level(good: Sequence[float], tried: Sequence[float], bad: float, harmless: float) -> bool:
    """Whether `tried` is no further towards `bad` than `good` is, but for noise."""
    level = median(good)
    gap = abs(bad - level)
    noise = 3 * noise_of([good, tried]) * math.sqrt(1 / len(good) + 1 / len(tried))
    allowed = min(LEFT_OF_THE_LEVEL * abs(level) or math.inf, LEFT_OF_THE_GAP * gap)
    return math.copysign(1, bad - level) * (median(tried) - level) <= max(allowed, harmless) + noise


def are_blurred(runs: Mapping[int, Sequence[Run]], old: int, new: int) -> bool:
    """Whether noise hides how large a step is. Its runs then show only that it is large, as for a flaky bug."""
    samples = [values_of(runs.get(end, ())) for end in (old, new)]
    return all(samples) and noise_of(samples) > BLURRED * abs(median(samples[1]) - median(samples[0]))


def are_within_scatter(runs: Mapping[int, Sequence[Run]], good: int, bad: int, *, yardstick: bool) -> bool:
    """Whether the ends differ by no more than two builds of equal code can. Only a mean shows a flaky bug."""
    at_good, at_bad = (values_of(runs.get(end, ())) for end in (good, bad))
    typical = usual if yardstick or is_steady(runs.get(bad, ())) else fmean
    return bool(at_good and at_bad) and abs(typical(at_bad) - typical(at_good)) < WITHIN_SCATTER * abs(typical(at_good))


def share_of(curve: Curve, old: int, new: int, culprit: int, parents: Sequence[int]) -> float | None:
    """The culprit's step over the gap between the ends. A merge's step is taken from the parent nearest to it."""
    if not ({old, new, culprit} <= curve.keys() and (gap := curve[new][0] - curve[old][0])):
        return None
    return min(((curve[culprit][0] - curve[node][0]) / gap for node in parents if node in curve), default=None)


def crosses_gently(curve: Curve, runs: Mapping[int, Sequence[Run]], scope: Scope, new: int) -> int | None:
    """A node clearly past halfway that is so little above one clearly before it that no plain step lies between."""
    old = scope.old[0]
    if not ({old, new} <= curve.keys() and (gap := curve[new][0] - curve[old][0])):
        return None
    noise = max(max(values) - min(values) for values in (values_of(runs[end]) for end in (old, new))) / abs(gap)
    bounds = {}
    for node, (value, count) in curve.items():
        if count > 1:  # one run alone may be an outlier
            level, error = (value - curve[old][0]) / gap, noise / count**0.5
            bounds[node] = level - error, level + error
    for (early, before), (late, after) in product(bounds.items(), repeat=2):
        if before[1] < 0.5 < after[0] and after[1] - before[0] < PLAIN_SHARE and scope.contains(late, early):
            return late
    return None
