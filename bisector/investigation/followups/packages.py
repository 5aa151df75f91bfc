"""From the change of a package that breaks it to the packages that it takes besides, its release, and its commit."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from packaging.utils import canonicalize_name

from bisector.access import parse_address
from bisector.builds.python.index_client import Index
from bisector.documents import Culprit, Ends, Note
from bisector.investigation.followups.base import Addition, FinishedSearch
from bisector.investigation.search import Finding
from bisector.report.wording import short
from bisector.spaces import Space, Target
from bisector.spaces.base import Origin
from bisector.spaces.commits import CommitSpace
from bisector.spaces.environments import NEW, OLD, Mixtures
from bisector.spaces.releases import ReleaseSpace
from bisector.spaces.revisions import commit_of, source_mirror
from bisector.spec.freezes import url_in, version_in
from bisector.spec.source import SourceFields

GIT_PIN = re.compile(r"git\+(.+)@([^@/#]+)(#.*)?")


def questions(finished: FinishedSearch) -> Iterator[tuple[str, str, Callable[[], Addition]]]:
    """The name of each one's budget, what it is called, and the function that answers it."""
    space, move = finished.space, finished.finding.culprit
    if isinstance(space, Mixtures) and move and move != NEW:
        yield "together", "The search for other packages that it takes", partial(_together, finished, space, move)
        yield "inner", f"The search among the releases of {move}", partial(_release, finished, space, move)
        yield "source", f"The search among the commits of {move}", partial(_commit, finished, space, move)


def blame_a_dependency(finished: FinishedSearch, good: dict[str, str], bad: dict[str, str]) -> str:
    """Sentences on the packages that make the difference between two freezes. Empty if none was shown to."""
    space = Mixtures(finished.subject, good, bad)
    finding = finished.search("dependencies", space)
    if (move := finding.culprit) in (None, NEW):
        return ""
    within, title = replace(finished, space=space, finding=finding), space.detail(move).title
    return f" Of its dependencies, {title} is {space.role}." + "".join(
        ask(within, space, move).summary for ask in (_together, _release)
    )


def _together(finished: FinishedSearch, space: Mixtures, move: str) -> Addition:
    """The search found the last move that the failure takes. With that one held, it finds the last but one."""
    needed = [move]
    while True:
        line = list(space.moves)
        held = {name for one in needed for name in space.moves[one][1]}
        if not (earlier := [name for name in line[: line.index(needed[-1])] if name not in held]):
            break
        rest = space.holding(needed, earlier[-1])
        [verdict] = finished.test([(rest.target(OLD), f"only {', '.join(needed)}")], "Trying the package by itself")
        if verdict == "fails":
            break
        if not (other := verdict == "passes" and finished.search(f"together/{needed[-1]}", rest).culprit):
            return Addition(summary=" It was not shown to be enough by itself: other changes may have a part in it.")
        needed.append(other)
    titles = " and ".join(one.title for one in space.describe(needed[1:]))
    return Addition(summary=f" It fails only together with {titles}." if titles else "")


def _releases(finished: FinishedSearch, space: Mixtures, move: str) -> ReleaseSpace | None:
    good, bad = (version_in(end[move]) if move in end else None for end in (space.good, space.bad))
    if not (good and bad):
        return None
    index = Index(finished.subject.spec, finished.subject.by)
    return ReleaseSpace(finished.step, index, move, good, bad, lambda one: space.between(move, one, f"{move}=={one}"))


def _release(finished: FinishedSearch, space: Mixtures, move: str) -> Addition:
    if not (releases := _releases(finished, space, move)):
        return Addition()
    finding = finished.search(f"releases/{move}", releases)
    if not finding.culprit:
        return _unresolved(move, releases, finding)
    said = f"The first {'good' if finding.fix else 'bad'} release of {move} is {finding.culprit}"
    notes = list(finding.notes)
    if others := space.moves[move][0][1:]:
        message = f"Each release was tried with the {', '.join(others)} that it asks for, so the fault may lie there."
        notes.append(Note(code="moves_together", message=message))
    return Addition(inner=_inside(releases, finding, move), summary=f" {said}.", checks=finding.checks, notes=notes)


def _commit(finished: FinishedSearch, space: Mixtures, move: str) -> Addition:
    """Between two releases, or between two pins of one repository. uv builds each commit as it would a pin."""
    old, new = (GIT_PIN.fullmatch(url_in(end.get(move, ""))) for end in (space.good, space.bad))
    if old and new and old[1] == new[1]:
        return _among_commits(finished, space, move, old[1], (old[2], new[2]), new[3] or "")
    releases = _releases(finished, space, move)
    if not (releases and (finding := finished.search(f"releases/{move}", releases)).culprit):  # settled by now
        return Addition()
    release = _inside(releases, finding, move)
    if not (repo := _repository(finished, space, releases, release.id)):
        return Addition(notes=releases.notes(release.id, finding.parents[0]))
    versions = (release.id, finding.parents[0]) if finding.fix else (finding.parents[0], release.id)
    addition = _among_commits(finished, space, move, repo, versions)
    release.inner = addition.inner and addition.inner.model_copy(update={"within": release.id})
    return addition.model_copy(update={"inner": release})


def _repository(finished: FinishedSearch, space: Mixtures, releases: ReleaseSpace, version: str) -> str | None:
    """The job's `source`, unless that is named for another package; else the release's own, if nothing is compiled."""
    if source := SourceFields.of(finished.step.spec).source:
        name = canonicalize_name(parse_address("source", source.repo).name.rpartition("/")[2])
        if name == releases.package or name not in space.changed:
            return source.repo
    key = f"repository/{releases.package}/{version}"
    return finished.step.fact(key, lambda: releases.origin(version).repo if releases.is_pure(version) else None)


def _among_commits(
    finished: FinishedSearch, space: Mixtures, move: str, repo: str, ends: tuple[str, str], fragment: str = ""
) -> Addition:
    mirror = partial(source_mirror, finished.subject, repo)
    shas = finished.step.fact(f"commits/{move}/{ends}", lambda: [commit_of(mirror(), Origin(end)) for end in ends])
    if not ((good := shas[0]) and (bad := shas[1])):
        message = f"No tag or commit of the repository of {move} could be matched with {ends[bool(good)]}."
        return Addition(notes=[Note(code="no_commit_for_version", message=message)])
    address = parse_address("source", repo)
    url = f"file://{address.path}" if address.scheme == "file" else repo

    def place(sha: str) -> Target:
        return space.between(move, sha, f"{move} @ git+{url}@{sha}{fragment}")

    commits = CommitSpace(finished.step, mirror, Ends(good=[good], bad=bad), place, finished.step.settings.max_commits)
    finding = finished.search(f"commits/{move}", commits)
    if not finding.culprit:
        return _unresolved(move, commits, finding)
    commit, role = _inside(commits, finding, move), "commit that fixed it" if finding.fix else "first bad commit"
    summary = f" The {role} is {short(commit.id)} ({commit.title})."
    return Addition(inner=commit, summary=summary, checks=finding.checks, notes=finding.notes)


def _inside(space: Space, finding: Finding, move: str) -> Culprit:
    return space.detail(finding.culprit or "").model_copy(update={"within": move})


def _unresolved(move: str, space: Space, finding: Finding) -> Addition:
    among = ", ".join(short(name) for name, _ in finding.suspects[:8])
    ending = f"ended at {among}" if finding.outcome == "range" else f"ended as {finding.outcome.replace('_', ' ')}"
    return Addition(
        notes=[Note(code="inner_unresolved", message=f"The search among the {space.noun}s of {move} {ending}.")]
    )
