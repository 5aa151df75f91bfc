"""What a detector is. It reads runs for some kinds of symptom, and knows nothing of other detectors or the search."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from bisector.capture import Capture, CaptureNeeds
from bisector.oracles.base import BaseOracle, blame
from bisector.oracles.records import Endpoints, Judgement, Note, Wanted
from bisector.output.failure import Failure


class Gravity(IntEnum):
    """The gravest first."""

    FAILURE = 1
    BROKEN_TEXT = 2
    LOST_STRUCTURE = 3
    BROKEN_CONTRACT = 4
    DEVICE = 5
    DISTANCE = 6
    SPEED = 7
    MEMORY = 8


class Symptom(BaseOracle):
    """An oracle for one kind of observation: a run is bad when it shows that kind."""

    kind: str  # the detector's name and, where it has several kinds, a slash and which
    words: str  # completes "It ...", as in "no longer uses the GPU"
    fewest_runs: int | None = 1  # of the bad end that must show it; None if the detector knows that none does
    # It can be told with no good run to compare with, so both ends may show it. Such kinds spoil a run outright, and
    # are often one bug, so they are searched for together.
    absolute = False
    needs: CaptureNeeds | None = CaptureNeeds()

    def decide(self, capture: Capture, failure: Failure | None) -> Judgement:
        return blame("untestable", capture, failure) if failure else self.observe(capture)

    def observe(self, capture: Capture) -> Judgement:
        """Read a run that did not fail."""
        raise NotImplementedError

    def describe(self, before: Sequence[Capture], after: Sequence[Capture]) -> str:
        """As `words`, for the change between these runs."""
        return self.words


@dataclass(frozen=True)
class Quantity:
    """A number that runs are measured by. Of those of one kind, the clearest stands for all."""

    kind: str
    name: str  # as in "the time to start"
    read: Callable[[Capture], float | None]
    unit: Callable[[float], str]  # writes a value for people
    worse: Callable[[float, float], str]  # completes "It ...", for a change from one value to the other
    least: float  # a change by a smaller share is no symptom,
    floor: float = 0.0  # and nor is one by a smaller amount
    sign: int = 1  # -1 where lower is worse
    drifts: bool = False
    oracle: str = ""  # the named oracle that finds it, if that is not its detector's name


@dataclass(frozen=True)
class Detector:
    name: str
    gravity: Gravity
    # What might set these ends apart; whether it does is for the comparison to say. A `Wanted` ends the list.
    learn: Callable[[Endpoints], Iterator[Symptom | Quantity | Note | Wanted]]
    # Rows for the table of the two ends, from the runs at one. It may load no model.
    show: Callable[[Sequence[Capture]], Mapping[str, str]] = lambda runs: {}
    implied_by: tuple[str, ...] = ()  # kinds, by how they begin, after which this detector would tell nothing new


def commonest(values: Iterable[str | None]) -> str:
    """For a cell of the table. Empty if there are no values."""
    return next((value for value, _ in Counter(filter(None, values)).most_common(1)), "")
