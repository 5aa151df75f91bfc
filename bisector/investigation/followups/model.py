"""Which file of a model's revision, and which lines? The fewest of its changes that still show the bug."""

from collections.abc import Sequence

from bisector.artifacts.model_changes import REST, TEMPLATE
from bisector.documents import Hunk
from bisector.investigation.followups.base import Addition, FinishedSearch
from bisector.investigation.followups.hunks import MAX_SHOWN, TESTS, shrink
from bisector.report.wording import counted
from bisector.spaces.model_revisions import ModelRevisions

MAX_NAMED = 4


def narrow_the_model(finished: FinishedSearch, space: ModelRevisions) -> Addition:
    culprit = finished.finding.culprit or ""
    changes, changed = space.changes(culprit), "passes" if finished.finding.fix else "fails"

    def shows(subset: Sequence[int]) -> bool:
        target = space.with_only(culprit, (changes[index] for index in subset))
        label = f"only {changes[subset[0]].place}" if len(subset) == 1 else f"{len(subset)} of the changes"
        return finished.test([(target, label)], "Narrowing the model's change", among=TESTS) == [changed]

    indices = list(range(len(changes)))
    while smaller := shrink(indices, shows):
        indices = smaller
    if not (kept := [changes[index] for index in indices]):
        return Addition()
    places = " and ".join(one.place for one in kept) if len(kept) <= MAX_NAMED else counted(len(kept), "place")
    summary = f" The change that matters is in {places}."
    if REST in (one.part for one in kept) and TEMPLATE in (one.part for one in changes):
        summary += " The chat template alone does not show it."
    return Addition(summary=summary, hunks=[Hunk(path=", ".join(one.files), diff=one.diff) for one in kept[:MAX_SHOWN]])
