"""What `decide` is given, and what it answers."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from bisector.planner.records import Conclusion, Next, Reason

# Why runs are made. `further` is the search for a later culprit, with the earlier ones undone.
Purpose = Literal["search", "verify", "control", "further"]
RunVerdict = Literal["good", "bad", "skipped", "unbuilt"]
Undone = tuple[int, ...]  # the culprits whose changes are taken out, oldest first


class Build(NamedTuple):
    node: int
    undone: Undone = ()
    rebuild: int = 0  # 0 is the ordinary build. Each other number is one more, from a fresh tree and an empty cache.


class Run(NamedTuple):
    number: int
    build: Build
    verdict: RunVerdict
    purpose: Purpose = "search"
    seconds: float = 0.0
    worker: str = ""
    value: float | None = None  # what it measured, where the oracle is a threshold on a number
    calibrates: bool = False  # it helped to set that threshold, so its verdict is no evidence


@dataclass(frozen=True)
class Batch:
    """After `pause` seconds, one worker runs each of `builds` in turn, `rounds` times over."""

    builds: tuple[Build, ...]
    rounds: int
    purpose: Purpose
    pause: float = 0.0


@dataclass(frozen=True)
class Log:
    """Everything that has been run, oldest first, and what else the decisions rest on."""

    runs: Sequence[Run]
    running: Sequence[Batch] = ()
    verify: bool = True
    outage_seconds: float = 120.0  # how long to wait for a machine on which a known good build fails
    resumed_after: int = 0  # failed builds and waits up to this run are forgiven, as a person asked to go on
    out_of_budget: Collection[Purpose] = ()
    # The parts of the last of these changes, such as its files, that can be taken out of the node.
    undoable: Callable[[int, Undone], frozenset[str]] = lambda node, undone: frozenset()
    rewrites: Callable[[int], Iterable[int]] = lambda culprit: ()  # nodes that may take it back, likeliest first
    ready_made: bool = False  # candidates are downloaded, or share one build, so one more of them costs little
    yardstick: bool = False  # each value is corrected for the machine's speed, by a run of the good end beside it
    harmless: float = 0.0  # a measurement may differ by this much between builds that are both right
    failure: Callable[[Run], str | None] = lambda run: None  # how a bad run failed; equal for failures of one kind


@dataclass(frozen=True)
class Orders:
    batches: tuple[Batch, ...]  # none, when those under way must end first
    cancel: tuple[int, ...] = ()  # indices into `Log.running`
    progress: Next | None = None  # while the search for the first culprit is under way
    likely: int | None = None  # the provisional answer


@dataclass(frozen=True)
class Drifted:
    """The machine's speed has changed, so further runs need a yardstick. Those up to `sound_until` stand."""

    sound_until: int
    before: float  # what the good ref measured
    after: float


@dataclass(frozen=True)
class Attempt:
    """One attempt to refute `culprit`. It holds runs, not counts, so that it can tell only of what was run."""

    kind: Literal["rebuilt", "undone", "lasts"]
    culprit: int
    passed: bool
    runs: Mapping[int, Sequence[Run]]  # by node
    undone: Undone  # earlier culprits, which were taken out throughout
    marked: tuple[int, ...] = ()  # the nodes for which a person's word was taken instead
    untested: int = 0  # `lasts`: the most nodes in a row that could still hide a stretch in which it was healed


@dataclass(frozen=True)
class Step:
    """A node at which a measurement moves towards that of the new end."""

    node: int
    before: float
    after: float
    share: float  # of the gap between the ends


@dataclass(frozen=True)
class Answer:
    conclusion: Conclusion
    checks: tuple[Attempt, ...] = ()
    further: tuple[int, ...] = ()
    share: float | None = None  # of the gap between the ends' measurements
    healed: int | None = None  # a node before the culprit that shows a change which did not last
    curve: dict[int, tuple[float, int]] = field(default_factory=dict)  # each node's typical value, and its runs
    steps: tuple[Step, ...] = ()  # oldest first; the culprit's is the largest
    own_threshold: bool = False  # the culprit's step does not cross the oracle's threshold


class RunsNeeded(Exception):
    """Ends a decision that needs more runs. It lets the checks be written as straight-line code."""

    def __init__(self, orders: Orders) -> None:
        self.orders = orders


class Stopped(Exception):
    """A check cannot be finished."""

    def __init__(self, reason: Reason, node: int | None = None) -> None:
        self.reason, self.node = reason, node
