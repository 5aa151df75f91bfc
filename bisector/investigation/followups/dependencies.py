"""Each release gets the dependencies of its own date, so what began with it may have begun with one of those."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.utils import canonicalize_name

from bisector.documents import DependencyChange, Note
from bisector.errors import BadInput
from bisector.investigation.followups.base import Addition, FinishedSearch
from bisector.investigation.followups.packages import blame_a_dependency
from bisector.investigation.step import OutOfBudget, RunRequest
from bisector.report.wording import short
from bisector.spaces import Target
from bisector.spaces.dependencies import changed_dependencies, listing_target, python_pins

MAX_NAMED = 8  # dependencies in one note


def try_older_dependencies(finished: FinishedSearch) -> Addition:
    """Try the first version with the change among the dependencies of the version before it."""
    finding = finished.finding
    if not (finding.outcome in ("found", "range") and finding.parents and finding.last):
        return Addition()
    older, newer = map(finished.space.target, (finding.parents[0], finding.last))
    if not (older.date and newer.date and differing_dependencies(finished, older, newer)):
        return Addition()
    crossed, (before, version) = replace(newer, date=older.date), (short(one.candidate) for one in (older, newer))
    if not (changes := differing_dependencies(finished, crossed, newer)):
        return Addition()  # it pins them itself
    label = f"{version} with the dependencies of {before}"
    [outcome] = finished.test([(crossed, label)], f"Trying {label}")
    if outcome == "untestable":
        message = f"{label} cannot be tested, so the cause may be one of those that changed: {listed(changes)}."
        return Addition(notes=[Note(code="dependencies_untested", message=message)])
    if (outcome == "passes") == finding.fix:
        return Addition()
    said = (
        f"The cause is a dependency and not {version} itself, which {'fails' if finding.fix else 'works'} "
        f"with those of the date of {before}. These differ: {listed(changes)}."
    )
    summary = f" {said}{which_dependency(finished, crossed, newer)}"
    return Addition(summary=summary, dependencies=changes, notes=[Note(code="dependency_is_the_cause", message=said)])


def differing_dependencies(finished: FinishedSearch, older: Target, newer: Target) -> list[DependencyChange]:
    return changed_dependencies(*_listings(finished, older, newer), finished.space.origin(newer.candidate).package)


def which_dependency(finished: FinishedSearch, older: Target, newer: Target) -> str:
    """Sentences for the summary. The bad release stays, so that only its dependencies differ."""
    before, after = _listings(finished, older, newer)
    good, bad = map(python_pins, (after, before) if finished.finding.fix else (before, after))
    package = canonicalize_name(finished.space.origin(newer.candidate).package)
    good |= {name: pin for name, pin in bad.items() if name == package}
    finished.step.search = "dependencies"
    with suppress(OutOfBudget, BadInput):
        return blame_a_dependency(finished, good, bad) if good != bad else ""
    return ""


def _listings(finished: FinishedSearch, older: Target, newer: Target) -> tuple[str, str]:
    step, targets = finished.step, [listing_target(older), listing_target(newer)]
    requests = [RunRequest(one, f"the dependencies of {short(one.candidate)}", [None]) for one in targets]
    if waiting := [request for request in requests if not step.runs_of(request.target)]:
        step.search = "dependencies"
        step.order_once(waiting, "Comparing the dependencies of the two versions")
    before, after = (step.capture(step.runs_of(target)[0]).stdout for target in targets)
    return before, after


def listed(changes: Sequence[DependencyChange]) -> str:
    named = [f"{one.name} ({one.before or 'absent'} to {one.after or 'absent'})" for one in changes[:MAX_NAMED]]
    return ", ".join(named) + f", and {len(changes) - MAX_NAMED:,} more" * (len(changes) > MAX_NAMED)
