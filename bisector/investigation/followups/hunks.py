"""Which lines? The smallest set of the culprit's hunks that still shows the change."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from bisector.documents import Hunk, Note
from bisector.git import patches
from bisector.git.command import readable
from bisector.investigation.followups.base import Addition, FinishedSearch
from bisector.investigation.step import OutOfBudget
from bisector.note_codes import NoteCode
from bisector.report.wording import counted, short

CONTEXT = 1  # lines; less context gives smaller hunks
TESTS = 10  # about how many tests an answer rests on
MAX_SHOWN, MAX_HUNK = 50, 20_000


def narrow(finished: FinishedSearch) -> Addition:
    culprit, parent = finished.finding.culprit or "", finished.finding.parents[0]
    whole = finished.step.fact(
        f"hunks/{culprit}", lambda: patches.diff(finished.subject.mirror, parent, culprit, CONTEXT)
    )
    pieces = finished.step.cached(f"pieces/{culprit}", lambda: patches.split(whole))
    changed = "passes" if finished.finding.fix else "fails"

    def shows(subset: Sequence[int]) -> bool:
        target = replace(finished.space.target(parent), patch=patches.join(pieces[index] for index in subset))
        label = f"{len(subset)} of {counted(len(pieces), 'hunk')}"
        return finished.test([(target, label)], "Narrowing the culprit to its hunks", among=TESTS) == [changed]

    kept, notes = list(range(len(pieces))), []
    try:
        while smaller := shrink(kept, shows):
            kept = smaller
        if kept and not finished.finding.fix and not finished.step.exhausted():
            notes.append(_revert(finished, [piece for index, piece in enumerate(pieces) if index not in kept]))
    except OutOfBudget:
        notes.append(Note(code="follow_up_failed", message="Narrowing ran out of budget; fewer hunks may be enough."))
    if len(kept) > MAX_SHOWN:
        notes.append(Note(code="many_hunks", message=f"{len(kept)} hunks are left; the first {MAX_SHOWN} are shown."))
    shown = [pieces[index] for index in kept[:MAX_SHOWN]]
    hunks = [Hunk(path=readable(one.path), diff=readable(one.header + one.body)[:MAX_HUNK]) for one in shown]
    return Addition(hunks=hunks, notes=notes)


def shrink(items: list[int], shows: Callable[[Sequence[int]], bool]) -> list[int] | None:
    """One step of delta debugging: a part of `items`, or all but a part, that is enough. None if none is.

    A set that does not build shows nothing, so the cuts get finer until one keeps together what belongs together.
    """
    parts = 2
    while len(items) > 1:
        edges = [len(items) * index // parts for index in range(parts + 1)]
        chunks = [items[start:end] for start, end in pairwise(edges)]
        rests = [items[:start] + items[end:] for start, end in pairwise(edges)]
        # Neither half was enough, so no smaller chunk is likely to be: dropping one is the better try.
        for subset in chunks if parts == 2 else rests + chunks:
            if shows(subset):
                return subset
        if parts == len(items):
            break
        parts = min(len(items), parts * 2)
    return None


def _revert(finished: FinishedSearch, others: list[patches.Piece]) -> Note:
    culprit, parent, bad = finished.finding.culprit or "", finished.finding.parents[0], finished.space.ends().bad

    def undoing() -> str | None:
        mirror = finished.subject.mirror
        try:
            without = patches.derive(mirror, parent, patches.join(others)) if others else parent
            patches.derive(mirror, bad, patch := patches.diff(mirror, culprit, without))
        except patches.DoesNotApply:
            return None
        return patch

    patch = finished.step.fact("revert", undoing, derived=True)
    if patch is None:
        message = f"The narrowed hunks cannot be reverted on {short(bad)}: the code has changed."
        return Note(code="revert_untestable", message=message)
    target = replace(finished.space.target(bad), patch=patch)
    [verdict] = finished.test([(target, "hunks reverted")], "Reverting the hunks on bad", cure=True)
    effects: dict[str, tuple[NoteCode, str]] = {
        "passes": ("revert_cures", "cures it"),
        "fails": ("revert_does_not_cure", "does not cure it"),
        "untestable": ("revert_untestable", "cannot be tested"),
    }
    code, effect = effects[verdict]
    return Note(
        code=code, message=f"Reverting the narrowed hunks on {short(bad)} {effect} ({finished.grounds(target)})."
    )
