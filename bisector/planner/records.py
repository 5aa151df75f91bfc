"""What goes into the planner and what comes out."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

Outcome = Literal["found", "range", "not_reproduced", "already_bad", "reversed", "untestable", "inconclusive"]
Reason = Literal["", "base_is_bad", "budget", "no_single_change", "creep", "scatter", "noise", "machine", "rebuild"]
Stage = Literal["ends", "halving", "weighing"]
TrialOutcome = Literal["passes", "fails", "untestable"]
Suspects = tuple[tuple[int, float], ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """The candidates and their ancestry. Nodes are indices, parents before children, first parent first.

    `prior` is positive for the candidates (`old..new`, with `new`) and need not sum to one. It is zero for nodes
    outside the range, which list no parents and can be probed but never blamed: the `old` refs, and parents of
    candidates that lie outside the range. `bases` are the merge bases of those `old` refs that are not ancestors
    of `new`. `old` is where it works and `new` where it fails, or the other way round when `fix` is set.

    Keep one Graph for a whole search: what is derived from it is cached for as long as it lives.
    """

    parents: Sequence[Sequence[int]]
    prior: Sequence[float]
    old: tuple[int, ...]
    new: int
    bases: tuple[int, ...] = ()
    fix: bool = False


@dataclass(frozen=True)
class Tally:
    """The runs of one node. `bad` counts failures, even when looking for a fix. Only `unbuildable` is final."""

    good: int = 0
    bad: int = 0
    skipped: int = 0
    unbuildable: bool = False

    @property
    def runs(self) -> int:
        """The runs that gave a verdict."""
        return self.good + self.bad

    def __add__(self, other: Tally) -> Tally:
        return Tally(self.good + other.good, self.bad + other.bad, self.skipped + other.skipped)

    def __sub__(self, other: Tally) -> Tally:
        return Tally(max(0, self.good - other.good), max(0, self.bad - other.bad))


@dataclass(frozen=True)
class Costs:
    """Mean seconds for a build and for a run."""

    build: float
    run: float
    start: float = 0.0  # paid once for a batch of runs, where they share a server


@dataclass(frozen=True)
class Probe:
    """Build `node` if need be, then run it `runs` times."""

    node: int
    runs: int


@dataclass(frozen=True)
class State:
    """All that is known. `slots` is how many probes may be in flight; `exhausted` asks for a conclusion now."""

    tallies: Mapping[int, Tally]
    built: Container[int]
    in_flight: Sequence[Probe]
    costs: Costs
    slots: int = 1
    confidence: float = 0.99
    exhausted: bool = False
    builds_left: int | None = None
    min_failure_rate: float | None = None  # a bad ref that fails less often than this does not show the bug
    seconds_run: float = 0.0  # what all runs so far have taken


@dataclass(frozen=True)
class Next:
    """What to start, and which probes (indices into `in_flight`) no longer matter."""

    probes: tuple[Probe, ...]
    cancel: tuple[int, ...]
    suspects: Suspects
    remaining: int
    seconds_left: float
    posterior: Floats = field(repr=False, compare=False)
    stage: Stage = "weighing"
    likely: int | None = None  # the culprit, as far as a few runs can tell


@dataclass(frozen=True)
class Conclusion:
    """The answer.

    `before` and `after` pool the runs on each side of the change, or those of the old and new endpoints when there
    is none. `node` is the untestable endpoint, or the merge base that is already bad. `fails_before` says that the
    passing side fails too. `boundary` is the first tested node that holds the change, and then the tested parents
    of the suspects.
    """

    outcome: Outcome
    reason: Reason = ""
    culprit: int | None = None
    confidence: float = 0.0
    suspects: Suspects = ()
    before: Tally = Tally()
    after: Tally = Tally()
    node: int | None = None
    fails_before: bool = False
    posterior: Floats = field(default_factory=lambda: np.zeros(0), repr=False, compare=False)
    boundary: tuple[int, ...] = ()
    sides: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())  # the nodes that `before` and `after` pool


@dataclass(frozen=True)
class GoodAncestor:
    """Walking back reached an older candidate that fails less than the bad ref."""

    good: int


@dataclass(frozen=True)
class Need:
    """Runs that a stage asks for, most useful first. `repeat` allows several batches of each at once."""

    probes: list[Probe]
    repeat: bool = True
