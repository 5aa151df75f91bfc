"""From the first bad version to the commit: list the commits since the last good version, and search among them."""

from dataclasses import replace
from functools import partial

from bisector.documents import CommitsBetween, Ends, Note
from bisector.errors import BadInput
from bisector.git import history
from bisector.investigation.followups.base import Addition, FinishedSearch
from bisector.investigation.followups.dependencies import (
    differing_dependencies,
    listed,
    try_older_dependencies,
    which_dependency,
)
from bisector.investigation.search import Finding
from bisector.report.wording import counted, percent, short
from bisector.spaces import Space
from bisector.spaces.download import CommitDownloads
from bisector.spaces.published import AskedRange
from bisector.spaces.revisions import commit_of, source_mirror
from bisector.spaces.source import source_commits
from bisector.store.costs import SOURCE_BUILDS

MAX_LISTED = 250  # commits, as on GitHub's page of a comparison


def has_source(finished: FinishedSearch) -> bool:
    """Whether the search has come down to two versions, which may have been built from commits."""
    finding = finished.finding
    return finding.outcome in ("found", "range") and bool(finding.parents and finding.last) and finished.space.published


def list_commits(finished: FinishedSearch) -> Addition:
    older, newer = _versions(finished)
    origins = [finished.space.origin(version) for version in (older, newer)]
    source = finished.space.source
    if not (repo := source.repo if source else origins[1].repo):
        message = f"Name the repository as `source` to see the commits between {older} and {newer}."
        return Addition(notes=[Note(code="no_source", message=message)] if finished.step.spec.space.downloads else [])
    mirror = source_mirror(finished.subject, repo)
    before, after = (commit_of(mirror, origin) for origin in origins)
    if not (before and after):
        message = (
            f"No tag or commit of the repository could be matched with {newer if before else older}, "
            "so the commits between the two versions are not known."
        )
        return Addition(notes=[Note(code="no_commit_for_version", message=message)])
    total = int(mirror.git("rev-list", "--count", f"{before}..{after}", "--"))
    shas = [row[0] for row in history.commits_between(mirror, [before], after, False, MAX_LISTED)]
    url = history.comparison_url(mirror, before, after)
    between = CommitsBetween(
        repo=repo, before=before, after=after, url=url, total=total, commits=history.describe(mirror, shas)
    )
    if not total or (source and (source.can_build or source.download)):
        return Addition(between=between)
    message = (
        f"{counted(total, 'commit')} went into {short(newer)} after {short(older)}. "
        "To search them, give `source` a `build` script or a `recipe`."
    )
    return Addition(between=between, notes=[Note(code="commits_between", message=message)])


def search_commits(finished: FinishedSearch, between: CommitsBetween) -> Addition:
    """Builds that are published for single commits narrow the range first, and builds from source go on from there."""
    source, (older, newer) = finished.space.source, _versions(finished)
    if not between.total:
        return _not_the_source(finished, f"{short(newer)} was built from no commit that {short(older)} lacks")
    if not source:
        return Addition()
    mirror = partial(source_mirror, finished.subject, source.repo)
    before, after, notes = between.before, between.after, []
    if finished.finding.fix:  # the older version may be on a release branch, and a fix is sought among descendants
        before = next(iter(history.merge_bases(mirror(), before, after)), before)
    if source.download:
        ends = _ends(finished, before, after)
        wanted = AskedRange(ends.good[0], ends.bad, source=source)
        space: Space = CommitDownloads(finished.subject, wanted, source.download, "the commits between the versions")
        try:
            finding = finished.search("downloads", space)
        except BadInput as error:
            notes.append(
                Note(code="inner_unresolved", message=f"The builds of single commits were of no use: {error}.")
            )
        else:
            if (blamed := try_older_dependencies(replace(finished, space=space, finding=finding))).dependencies:
                return blamed
            if finding.outcome in ("found", "range") and finding.last:
                before, after = finding.parents[0], finding.last
            if finding.culprit and len(history.commits_between(mirror(), [before], after, False, 2)) == 1:
                return _found(finished, source_commits(finished.subject, source, ends, python=False), finding)
            if not source.can_build:
                return _unresolved(finished, finding, "The published build")
    if not source.can_build:
        return Addition(notes=notes)
    space = source_commits(finished.subject, source, _ends(finished, before, after), python=finished.space.python)
    finished.step.search = SOURCE_BUILDS
    finding = finished.search("builds", space)
    if finding.culprit:
        addition = _found(finished, space, finding)
    elif finding.outcome == "untestable":
        runs = finished.step.runs_of(space.target(finding.witness or after))
        cause = finished.grader.obstacle(runs[-1]) if runs else "It gave no verdict"
        message = f"The commits were not searched, as {short(finding.witness or after)} cannot be tested. {cause}."
        addition = Addition(notes=[Note(code="source_untestable", message=message)])
    else:
        addition = _unresolved(finished, finding, "The build from source")
    return addition.model_copy(update={"notes": notes + addition.notes})


def _versions(finished: FinishedSearch) -> tuple[str, str]:
    return finished.finding.parents[0], finished.finding.last or ""


def _ends(finished: FinishedSearch, before: str, after: str) -> Ends:
    return Ends(good=[after], bad=before) if finished.finding.fix else Ends(good=[before], bad=after)


def _found(finished: FinishedSearch, space: Space, finding: Finding) -> Addition:
    (older, newer), commit = map(short, _versions(finished)), space.detail(finding.culprit or "")
    role = "fixed it" if finding.fix else "is the first bad one"
    message = (
        f"Of the commits between {older} and {newer}, {short(commit.id)} ({commit.title}) {role}, "
        f"with {percent(finding.confidence)} confidence."
    )
    notes = [Note(code="commit_found", message=message), *finding.notes]
    return Addition(inner=commit.model_copy(update={"within": newer}), checks=finding.checks, notes=notes)


def _unresolved(finished: FinishedSearch, finding: Finding, build: str) -> Addition:
    older, newer = map(short, _versions(finished))
    good, bad = (newer, older) if finished.finding.fix else (older, newer)
    mismatches = {
        "not_reproduced": f"{build} of {bad} works, though {bad} itself fails",
        "already_bad": f"{build} of {good} fails, though {good} itself works",
        "reversed": f"{build} of {good} fails and that of {bad} works, which is the reverse of the versions",
    }
    if finding.reason == "base_is_bad":
        message = f"It already fails at {short(finding.witness or '')}, so the branch of {good} carries a fix."
    elif finding.outcome in mismatches:
        return _not_the_source(finished, mismatches[finding.outcome])
    elif finding.outcome in ("found", "range") and finding.last:
        message = (
            f"The change comes after commit {short(finding.parents[0])} and no later than {short(finding.last)}. "
            "The commits between those could not be tested."
        )
    else:
        message = f"The search among the commits between {older} and {newer} was {finding.outcome}."
    return Addition(notes=[Note(code="inner_unresolved", message=message)])


def _not_the_source(finished: FinishedSearch, sign: str) -> Addition:
    older, newer = _versions(finished)
    targets = finished.space.target(older), finished.space.target(newer)
    changes = differing_dependencies(finished, *targets)
    detail = (
        f"These differ between {short(older)} and {short(newer)}: {listed(changes)}."
        if changes
        else "No dependency was seen to differ, so compare how the two were compiled and packaged."
    )
    message = f"{sign}. So the packaging or a dependency is the cause, and no commit is named. {detail}"
    summary = which_dependency(finished, *targets) if finished.space.python else ""
    return Addition(summary=summary, dependencies=changes, notes=[Note(code="source_differs", message=message)])
