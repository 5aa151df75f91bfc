"""Decides whether two samples of a noisy number differ, and where to cut between them."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import median, median_low

# Each test's two-sided error is 0.5%. Over both tests and all of the metric oracle's looks, two ends that do not
# differ pass about 3% of the time, and even then the search goes by fresh runs only.
Z = 2.8


# Runs at each end after which the two are compared. Few looks keep the chance of a false difference small, and the
# last finds a shift of one standard deviation nine times in ten.
LOOKS = (3, 6, 10, 16, 25, 40)
ROUNDS_COMPARED = 7  # a run is set against the yardstick of its own round and of those before, this many in all
NEAR = 3  # gaps between the ends


def evened(value: float, yardsticks: Sequence[float], good: float, bad: float) -> float:
    """What `value` would have been while the ends measured `good` and `bad`, as they did when the threshold was set.

    A shared machine may switch between speeds from run to run, so the yardsticks that are near the value count first.
    """
    if not (known := list(filter(math.isfinite, yardsticks))) or not math.isfinite(bad - good):
        return value
    near = [one for one in known if abs(scaled(value, one, good) - (good + bad) / 2) < NEAR * abs(bad - good)]
    return scaled(value, median(near or known), good)


def scaled(value: float, yardstick: float, level: float) -> float:
    """What `value` would have been had its yardstick measured `level`. A ratio means nothing at or across zero."""
    return value * level / yardstick if level * yardstick > 0 else value + level - yardstick


def overlap(good: Sequence[float], bad: Sequence[float]) -> bool:
    """Whether the good end's own spread would take it among the runs of the bad end, which is the higher."""
    return min(bad) - max(good) < max(good) - min(good)


def is_higher(good: Sequence[float], bad: Sequence[float]) -> bool:
    """Whether `bad` is steadily the higher, in these rounds. A busy machine's few extreme values do not make it so."""
    # Counting who wins each round still tells where the machine's speed wanders by more than the gap.
    lead = sum((b > g) - (b < g) for g, b in zip(good, bad, strict=True)) / math.sqrt(len(good))
    return (_far_apart(good, bad) and bad[0] > good[0]) or max(rank_z(good, bad), lead) >= Z


def differ(good: Sequence[float], bad: Sequence[float]) -> bool:
    return _far_apart(good, bad) or abs(rank_z(good, bad)) >= Z or _tail_differs(good, bad)


def _far_apart(good: Sequence[float], bad: Sequence[float]) -> bool:
    """For a gap so plain that three runs show it, which no test of ranks can."""
    gap = max(min(good) - max(bad), min(bad) - max(good))
    spread = max(0.0 if max(sample) == min(sample) else max(sample) - min(sample) for sample in (good, bad))
    return gap > 3 * spread


def rank_z(good: Sequence[float], bad: Sequence[float]) -> float:
    """The Mann-Whitney statistic, corrected for ties: positive when `bad` is higher. Outliers barely move it."""
    lead = sum((b > g) - (b < g) for g in good for b in bad) / 2
    total = len(good) + len(bad)
    ties = sum(count**3 - count for count in Counter([*good, *bad]).values())
    variance = len(good) * len(bad) * (total + 1 - ties / (total * (total - 1))) / 12
    return lead / math.sqrt(variance) if variance > 0 else 0.0


def _tail_differs(good: Sequence[float], bad: Sequence[float]) -> bool:
    """For a flaky bug, which leaves most runs alone: are the most extreme values all the bad end's?"""
    beyond = max(sum(b > max(good) for b in bad), sum(b < min(good) for b in bad))
    chance = math.comb(len(bad), beyond) / math.comb(len(good) + len(bad), beyond)
    return chance <= math.erfc(Z / math.sqrt(2)) / 2


def cut(good: Sequence[float], bad: Sequence[float]) -> float:
    """A threshold for samples in which `bad` is the higher."""
    values = sorted({*good, *bad})
    gaps = list(pairwise(values))

    def separation(threshold: float) -> float:
        return sum(b > threshold for b in bad) / len(bad) - sum(g > threshold for g in good) / len(good)

    best = max(separation(low) for low, _ in gaps)
    low, high = max((gap for gap in gaps if separation(gap[0]) >= best / 2), key=lambda gap: gap[1] - gap[0])
    # A flaky bug splits the bad end's runs in two, with a gap between them wider than the good end's noise.
    quartile = len(good) // 4
    if best < 1 and high - low > 3 * (sorted(good)[-1 - quartile] - sorted(good)[quartile]):
        return _between(low, high)
    # Halfway between the medians is the steadiest choice, unless the runs are clearly better split elsewhere.
    halfway = _between(median_low(good), median_low(bad))
    if separation(halfway) >= (best if best == 1 else 0.8 * best):
        return halfway
    return _between(*max(gaps, key=lambda gap: separation(gap[0])))


def _between(low: float, high: float) -> float:
    """Halfway, except that every finite value is on the same side of a threshold beside an infinite one."""
    if math.isinf(low) or math.isinf(high):
        return math.nextafter(high, low) if math.isinf(high) and low != high else low
    return low / 2 + high / 2
