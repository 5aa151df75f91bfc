"""What a watch believes about its branch, and how the result of a check changes that. No I/O."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel

from bisector.documents import PASSING, Result

# A check passes once it has shown that the tip fails less often than this, which takes nine clean runs. A repro that
# fails now and then for no reason stays far below it.
USUAL_MIN_FAILURE_RATE = 0.3

Event = Literal["broken", "fixed"]
CheckVerdict = Literal["good", "bad", "unknown"]


class WatchState(BaseModel, frozen=True):
    last_good: str | None = None
    checked: str | None = None  # the tip that was last tested to the end, and so need not be tested again
    failing: bool = False
    culprit: str | None = None
    further: list[str] = []  # the other culprits that have been reported
    earlier: list[str] = []  # culprits since it last passed that are no longer named
    before_culprit: list[str] = []
    failure_rate: float | None = None  # how often the known bug shows
    # The last good version failed too, or cannot be tested any more, so the next check starts as the first one did.
    start_over: bool = False
    unanswered: str | None = None  # why the latest check gave no verdict on its tip
    # The first version that passed, or the last that a person accepted. Small slowdowns add up from there.
    baseline: str | None = None
    figures: dict[str, float] = {}  # as they were when a tip was last known to be no worse than that
    accepted: bool = False  # so no search may begin before the baseline
    from_baseline: bool = False  # the figures have crept, so checks compare with it and not with the last good one

    def good(self, given: Sequence[str]) -> list[str]:
        """Where the next check's search starts. `given` is the spec's own `good`; with none, it walks back."""
        if self.baseline and (self.from_baseline or (self.start_over and self.accepted)):
            return [self.baseline]
        if self.start_over:
            return list(given)
        return self.before_culprit or ([self.last_good] if self.last_good else list(given))

    def passed(self, tip: str) -> "WatchState":
        figures = {} if self.from_baseline else self.figures  # the machine has changed, and not the code
        return WatchState(
            last_good=tip, checked=tip, baseline=self.baseline or tip, figures=figures, accepted=self.accepted
        )

    def after_an_edit(self) -> "WatchState":
        """The tip must be tested again, and the old figures may be of other work."""
        kept = self.baseline if self.accepted else None
        fresh = {"checked": None, "unanswered": None, "start_over": False, "from_baseline": False}
        return self.model_copy(update=fresh | {"baseline": kept, "figures": {}})

    def measured(self, figures: Mapping[str, float], *, crept: bool) -> "WatchState":
        """After a check that passed."""
        if crept and self.baseline != self.last_good:
            return self.model_copy(update={"from_baseline": True, "checked": None})
        return self.model_copy(update={"figures": dict(figures) | self.figures})

    @property
    def blamed(self) -> list[str]:
        """Every culprit since it last passed."""
        return [*self.earlier, *filter(None, [self.culprit]), *self.further]

    def min_failure_rate(self, given: float | None) -> float:
        """While a rare bug is known, a few clean runs must not pass for its fix."""
        return min(given or USUAL_MIN_FAILURE_RATE, max(0.02, (self.failure_rate or 1) / 3))


class Change(NamedTuple):
    state: WatchState
    verdict: CheckVerdict
    event: Event | None = None


def after_check(state: WatchState, tip: str, result: Result | None) -> Change:
    """`result` is None if the job failed or was cancelled. The tip is then tested again at the next interval."""
    if result is None:
        return Change(state.model_copy(update={"unanswered": "its job failed or was cancelled"}), "unknown")
    if result.outcome in PASSING:
        return Change(state.passed(tip), "good", "fixed" if state.failing else None)
    settled = state.model_copy(update={"checked": tip, "start_over": False, "unanswered": None})
    if creeps(result) or (result.outcome in ("found", "range") and result.change == "regression"):
        return _blame(
            settled.model_copy(update={"last_good": state.baseline}) if state.from_baseline else settled, result
        )
    if state.from_baseline and not state.failing:  # the tip has passed, and the baseline is of no more use
        return Change(WatchState().passed(state.last_good or tip), "unknown")
    unanswered = {"unanswered": result.summary or result.outcome}
    if result.outcome != "inconclusive" and can_start_over(state):
        return Change(state.model_copy(update={"start_over": True, **unanswered}), "unknown")
    if result.outcome in ("inconclusive", "untestable"):
        return Change(settled.model_copy(update=unanswered), "unknown")
    blameless = settled.model_copy(update={"failing": True, "culprit": None, "further": []})
    return Change(blameless, "bad", None if state.failing else "broken")


def creeps(result: Result) -> bool:
    """The tip is worse, though by no one change."""
    return any(note.code == "creep" for note in result.notes)


def _blame(state: WatchState, result: Result) -> Change:
    """Only what this check names is named. An earlier culprit may have been fixed while another break hid that."""
    culprit, further = result.culprit.id if result.culprit else None, [one.id for one in result.further]
    is_news = not state.failing or not {culprit, *further} <= {state.culprit, *state.further}
    # With several culprits the one that is named first need not be the oldest, so the range stays as it was.
    start = state.before_culprit if further or creeps(result) else result.narrowed.good if result.narrowed else []
    known: dict[str, object] = {
        "culprit": culprit,
        "further": further,
        "before_culprit": start,
        "failure_rate": result.failure_rate.after,
    }
    known["earlier"] = [one for one in state.blamed if one not in (culprit, *further)]
    return Change(state.model_copy(update={"failing": True, **known}), "bad", "broken" if is_news else None)


def can_start_over(state: WatchState) -> bool:
    """Whether the check began from a version that the watch chose, which may have been wrongly taken for good."""
    return not state.start_over and bool(state.last_good or state.before_culprit)
