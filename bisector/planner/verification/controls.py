"""Control runs: a known good build is run again, to tell a change in the machine from a change in the code."""

import math
from itertools import takewhile
from statistics import fmean, median

from bisector.planner.gaps import FEWEST_TRIES
from bisector.planner.verification.evidence import Evidence, Records
from bisector.planner.verification.measurements import values_of
from bisector.planner.verification.records import Batch, Drifted, Log, Stopped

# Failures in a row call for a control when they are this many, or this unlikely.
LONG_STREAK, SURPRISING = 8, math.log(30)
# The machine is blamed only for failures this unlikely, however long the wait has been.
MACHINE_AT_FAULT = math.log(100)
# A flaky bug fails a control or two, so the first few follow at once. Then each pause is an eighth of the wait so far.
PROMPT_CONTROLS = 3
SHORTEST_PAUSE, LONGEST_PAUSE = 0.25, 60.0

RUNS_BETWEEN_MEASUREMENTS = 6  # of the good ref
# The threshold lies midway between the ends, so a shift of a quarter of their gap uses up half of the margin.
TOLERATED_SHIFT = 0.25
HARMLESS_SHIFT = 0.45  # verdicts stand if they were given before the shift had reached the threshold
NOISE_IN_DEVIATIONS = 3  # median absolute deviations: about two standard ones
SHIFTED_RUNS = 3


def check_for_outage(log: Log, evidence: Evidence, *, concluding: bool) -> Batch | None:
    """A control run, if the latest runs have all failed and that is odd, or if an answer is about to rest on them."""
    ran = [run for run in log.runs if run.verdict != "unbuilt"]
    streak = list(takewhile(lambda run: run.verdict != "good", reversed(ran)))
    if not streak:
        return None
    sound = [run for run in ran[: -len(streak)] if run.number not in evidence.set_aside]
    surprise = Records([*sound, *streak]).surprise(streak)
    skips = sum(run.verdict == "skipped" for run in streak)
    if not (concluding or len(streak) >= LONG_STREAK or skips >= FEWEST_TRIES or surprise >= SURPRISING):
        return None
    earlier = Records(sound)
    known_good = [build for build, passes in earlier.passes.items() if passes > earlier.failures[build]]
    if not known_good:
        return None
    control = max(known_good, key=lambda build: (earlier.passes[build] + 1) / (earlier.failures[build] + 1))
    tries = [run for run in streak if run.purpose == "control" and run.number > log.resumed_after]
    waited = 0.0
    for count, run in enumerate(reversed(tries)):
        waited += _pause(count, waited) + run.seconds
    if tries and waited >= log.outage_seconds and surprise >= MACHINE_AT_FAULT:
        raise Stopped("machine", control.node)
    pause = min(_pause(len(tries), waited), max(0.0, log.outage_seconds - waited))
    return Batch((control,), 1, "control", pause)


def _pause(tries: int, waited: float) -> float:
    return 0.0 if tries < PROMPT_CONTROLS else min(max(waited / 8, SHORTEST_PAUSE), LONGEST_PAUSE)


def check_for_drift(log: Log, evidence: Evidence, good: int, bad: int, *, concluding: bool) -> Batch | Drifted | None:
    """For an oracle that measures: does the good ref still measure what it did when the threshold was set?"""
    calibration = [run for run in log.runs if run.calibrates]
    usual, broken = (values_of([run for run in calibration if run.build.node == end]) for end in (good, bad))
    if log.yardstick or not (usual and broken):
        return None
    level = median(usual)
    gap = max(abs(median(broken) - level), abs(fmean(broken) - fmean(usual)))
    margin = max(TOLERATED_SHIFT * gap, NOISE_IN_DEVIATIONS * median(abs(value - level) for value in usual))
    low, high = min(*usual, level - margin), max(*usual, level + margin)

    control = evidence.build(good, ())
    since = [run for run in log.runs if run.number > calibration[-1].number]
    controls = [run for run in since if run.build == control and run.value is not None]
    latest = values_of(controls[-SHIFTED_RUNS:])
    seems_bad = all(run.verdict == "bad" for run in controls[-SHIFTED_RUNS:])
    if len(latest) == SHIFTED_RUNS and (min(latest) > high or max(latest) < low or seems_bad):
        harmless = max(margin, HARMLESS_SHIFT * gap)
        sound = (run.number for run in controls if run.value is not None and abs(run.value - level) <= harmless)
        return Drifted(max(sound, default=0), level, median(latest))
    unchecked = sum(1 for _ in takewhile(lambda run: run.build != control, reversed(since)))
    shifted = bool(latest) and not low <= latest[-1] <= high and since[-1].value is not None
    due = unchecked >= (1 if concluding else RUNS_BETWEEN_MEASUREMENTS)
    return Batch((control,), 1, "control") if shifted or due else None
