"""Which runs count. Those from an outage of the machine or from a broken build are set aside.

Nothing is remembered between steps: later runs can clear a run that was set aside, as well as condemn one.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from functools import lru_cache
from itertools import groupby

from bisector.planner import rates
from bisector.planner.compare import CLEAR, Comparison
from bisector.planner.gaps import FEWEST_TRIES
from bisector.planner.records import Tally
from bisector.planner.verification.records import Build, Run, Undone

# Failures in a row are an outage when the builds' other runs make them this unlikely.
# A flaky bug's job has dozens of streaks, so unless control runs failed too, a streak must be far less likely still.
OUTAGE, OUTAGE_WITHOUT_CONTROLS = math.log(1e3), math.log(1e5)
SHORTEST_OUTAGE, FAILED_CONTROLS = 3, 3
# Two builds of one candidate that differ this much are run side by side until it is clear whether they do.
SUSPICIOUS = math.log(4)
MOST_COMPARED = 60
# A build is blamed only if it still differs this many times after its replacement exists. If not, it was the machine.
RERUNS_TO_BLAME = 2


def tally_of(runs: Iterable[Run]) -> Tally:
    verdicts = [run.verdict for run in runs if not run.calibrates]
    if set(verdicts) == {"unbuilt"}:
        return Tally(skipped=len(verdicts), unbuildable=True)
    return Tally(verdicts.count("good"), verdicts.count("bad"), verdicts.count("skipped"))


class Records:
    """How often each build has passed, and how often it has not."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.passes = Counter(run.build for run in runs if run.verdict == "good")
        self.failures = Counter(run.build for run in runs if run.verdict in ("bad", "skipped"))

    def surprise(self, streak: Sequence[Run]) -> float:
        """Minus the log of the chance of these failures, which the records include, going by the other runs.

        Only a build that has been seen to pass can surprise: any other may simply hold the bug.
        """
        return sum(
            _log_chance(self.passes[build], self.failures[build] - count)
            - _log_chance(self.passes[build], self.failures[build])
            for build, count in Counter(run.build for run in streak).items()
            if self.passes[build]
        )


class Evidence:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.outages = _outages(runs)
        self.set_aside = {run.number for outage in self.outages for run in outage}
        self.by_build: dict[Build, list[Run]] = defaultdict(list)
        for run in runs:
            if run.number not in self.set_aside:
                self.by_build[run.build].append(run)
        # For each candidate, its builds that have given a verdict and stand, oldest first.
        self.working: dict[tuple[int, Undone], list[Build]] = defaultdict(list)
        for build, own in sorted(self.by_build.items()):
            if any(run.verdict in ("good", "bad") for run in own):
                self.working[build[:2]].append(build)
        self.refuted: list[Build] = []
        self.distrusted: set[Build] = set()  # those, and the builds that share their origin
        self.disputed: list[tuple[Build, Build]] = []
        for build in sorted(self.by_build):
            if (working := self.working[build[:2]]) and build < working[-1]:
                self._compare(build, working[-1])
        # Ordinary builds grow from one tree and one cache, so whatever spoilt one of them may be in them all.
        if any(not build.rebuild for build in self.refuted):
            for build in [build for working in self.working.values() for build in working if not build.rebuild]:
                self._distrust(build)

    def with_runs(self, runs: Sequence[Run]) -> "Evidence":
        """The same runs with other verdicts. What is set aside stays as it is."""
        other = copy(self)
        other.by_build = defaultdict(list)
        for run in runs:
            other.by_build[run.build].append(run)
        return other

    def runs(self, undone: Undone) -> dict[int, list[Run]]:
        """By node."""
        by_node: dict[int, list[Run]] = defaultdict(list)
        for build, own in self.by_build.items():
            if build.undone == undone and own and build not in self.distrusted:
                by_node[build.node] += own
        return by_node

    def build(self, node: int, undone: Undone) -> Build:
        """The build that more runs should use. Once one was broken, the cache that builds share is in doubt."""
        working = self.working[node, undone]
        return working[-1] if working else Build(node, undone, int(bool(self.refuted)))

    def _compare(self, older: Build, latest: Build) -> None:
        """The latest build is believed. If that is the broken one, its node is soon a suspect and is built again."""
        old_runs, new_runs = self.by_build[older], self.by_build[latest]
        old, new = tally_of(old_runs), tally_of(new_runs)
        evidence = _difference(old, new)
        reruns = sum(run.number > new_runs[0].number for run in old_runs)
        never_ran = not old.runs and old.skipped >= FEWEST_TRIES and not (old.unbuildable or new.skipped)
        if never_ran or (evidence >= CLEAR and reruns >= RERUNS_TO_BLAME):
            self.refuted.append(older)
            self._distrust(older)
        elif evidence >= SUSPICIOUS and reruns < MOST_COMPARED:
            self.disputed.append((older, latest))

    def _distrust(self, build: Build) -> None:
        self.distrusted.add(build)
        self.set_aside.update(run.number for run in self.by_build[build])
        self.working[build[:2]] = [other for other in self.working[build[:2]] if other != build]


def _outages(runs: Sequence[Run]) -> list[list[Run]]:
    ran = sorted((run for run in runs if run.verdict != "unbuilt"), key=lambda run: run.worker)
    groups = groupby(ran, lambda run: (run.worker, run.verdict == "good"))
    streaks = [streak for (_, passed), group in groups if not passed and len(streak := list(group)) >= SHORTEST_OUTAGE]
    if not streaks:
        return []
    outages, records = [], Records(ran)
    # Each is judged first without the streaks after it, or two outages would make each other look ordinary.
    for streak in streaks:
        records.failures.subtract(run.build for run in streak)
    for streak in streaks:
        records.failures.update(run.build for run in streak)
        if records.surprise(streak) >= _bar(streak, ran):
            outages.append(streak)
            records.failures.subtract(run.build for run in streak)
    return [outage for outage in outages if _still_surprises(records, outage, ran)]


def _still_surprises(records: Records, outage: list[Run], runs: Sequence[Run]) -> bool:
    """Whether it stands out from the ordinary streaks after it too. `records` leave out every outage."""
    builds = [run.build for run in outage]
    records.failures.update(builds)
    surprise = records.surprise(outage)
    records.failures.subtract(builds)
    return surprise >= _bar(outage, runs)


def _bar(streak: list[Run], runs: Sequence[Run]) -> float:
    if len(controls := [run for run in streak if run.purpose == "control"]) < FAILED_CONTROLS:
        return OUTAGE_WITHOUT_CONTROLS
    # Controls that failed unlike the bug, and then passed again, cannot be a flaky bug's bad luck.
    is_over = any(run.number > streak[-1].number and run.worker == streak[-1].worker for run in runs)
    return SUSPICIOUS if is_over and all(run.verdict == "skipped" for run in controls) else OUTAGE


@lru_cache(maxsize=4096)
def _log_chance(passes: int, failures: int) -> float:
    likelihood, peak = rates.likelihood(rates.counts_of(Tally(passes, failures))[0])
    return math.log(likelihood @ rates.SAME) + float(peak)


@lru_cache(maxsize=4096)
def _difference(one: Tally, other: Tally) -> float:
    """The evidence that two rates differ, in either direction."""
    return max(Comparison(one, other).evidence(), Comparison(other, one).evidence())
