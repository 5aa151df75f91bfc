"""Carries a fix back over the commits that came before it, so that a break which it overlapped can be found."""

from collections import defaultdict
from collections.abc import Sequence

from bisector.access import Submitter
from bisector.api.watches.state import WatchState
from bisector.git import GitError, Mirror, Mirrors, patches, undoing
from bisector.settings import Settings
from bisector.spec import JobSpec
from bisector.spec.values import MAX_SCRIPT

MOST_PATCHES = 20


def with_mends(spec: JobSpec, by: Submitter, settings: Settings, state: WatchState, tip: str) -> JobSpec:
    """The spec for the next check. Only commits can be patched."""
    if not (state.blamed and spec.space.ends_are_commits):
        return spec
    mirror = Mirrors(settings.home, by).open(spec.repo or "")
    try:
        found = _mends(mirror, state.blamed, tip, spec.first_parent)
    except GitError:  # a forced push has taken a culprit away
        return spec
    return spec.model_copy(update={"patches": [*spec.patches, *found]})


def _mends(mirror: Mirror, culprits: Sequence[str], tip: str, first_parent: bool) -> list[str]:
    """For a check's `patches`: what later commits did to the lines of these culprits.

    If that fixed a culprit, it now passes, and the search goes on to whatever still breaks the tip. If it only
    reworded it, the culprit fails as before.
    """
    found: list[str] = []
    for culprit in culprits:
        for later in undoing.rewrites(mirror, culprit, tip, first_parent)[:1]:
            whole = patches.diff(mirror, f"{later}^", later)
            by_file = defaultdict(list)
            for piece in patches.split(whole):
                by_file[piece.path].append(piece)
            # A version number or a change log may keep the whole from applying.
            parts = [whole] if _changes(mirror, culprit, whole) else map(patches.join, by_file.values())
            found += [part for part in parts if len(part) < MAX_SCRIPT and _changes(mirror, culprit, part)]
    # The tip must be tested as it is, even if a culprit has been brought back since.
    return [patch for patch in dict.fromkeys(found) if not _changes(mirror, tip, patch)][:MOST_PATCHES]


def _changes(mirror: Mirror, commit: str, patch: str) -> bool:
    try:
        return bool(patch and patches.diff(mirror, commit, patches.derive(mirror, commit, patch)))
    except patches.DoesNotApply:
        return False
