"""The commits of a repository."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import PurePosixPath
from typing import Any

from bisector.digest import digest
from bisector.documents import Culprit, Ends
from bisector.errors import BadInput
from bisector.git import GitError, Mirror, history, patches, undoing
from bisector.planner import Graph
from bisector.spaces.base import Memory, Space, Survey, growing_steps
from bisector.spaces.kind import SearchContext, SpaceKind
from bisector.spaces.target import Target
from bisector.spec import JobSpec, SpecError
from bisector.spec.space import DEFAULT_SPACE

# Priors, against 1 for an ordinary commit. A wrong factor of 2**n costs only n more builds, and none is zero.
DOCS_ONLY = 0.03
MERGE = 0.25
IN_PATHS = 8.0
NAMED_IN_FAILURE = 4.0
DOCS = ("**/*.md", "**/*.rst", "**/*.adoc", "docs/**", "doc/**", ".github/**", "**/LICENSE*", "**/AUTHORS*")


@dataclass
class CommitSpace(Space):
    memory: Memory
    mirror: Callable[[], Mirror]  # a planning step that has its facts needs no git at all
    resolved: Ends
    place: Callable[[str], Target]
    max_commits: int
    first_parent: bool = False
    paths: Sequence[str] = ()
    spellings: Mapping[str, str] = field(default_factory=dict)  # what the user called each end

    noun = "commit"

    def ends(self) -> Ends:
        return self.resolved

    def target(self, candidate: str) -> Target:
        return self.place(candidate)

    def describe(self, candidates: Sequence[str]) -> list[Culprit]:
        return history.describe(self.mirror(), candidates)

    def detail(self, candidate: str) -> Culprit:
        diffstat, diff = history.changes(self.mirror(), candidate)
        return super().detail(candidate).model_copy(update={"diffstat": diffstat, "diff": diff})

    def undo(self, candidate: str, culprits: Sequence[str]) -> Target | None:
        target = self.target(candidate)
        if target.commit != candidate:  # a submodule's commit, which a patch to the checkout does not reach
            return None

        def find() -> str:
            commit = reduce(partial(undoing.undo, self.mirror()), culprits, candidate)
            return patches.diff(self.mirror(), candidate, commit)

        return replace(target, patch=self.memory.fact(f"undo/{candidate}/{digest(culprits)}", find))

    def rewrites(self, culprit: str, later: str) -> list[str]:
        return self.memory.fact(
            f"rewrites/{culprit}/{later}", lambda: undoing.rewrites(self.mirror(), culprit, later, self.first_parent)
        )

    def changing_only(self, ends: Ends, unread: Mapping[str, Collection[str]]) -> list[str]:
        def find() -> list[str]:
            mirror, span = self.mirror(), self.memory.fact(f"range/{key}", lambda: self._list(ends))
            read = {path for end, paths in unread.items() for path in {*history.list_files(mirror, end)} - {*paths}}
            idle = {path for paths in unread.values() for path in paths} - read
            commits = "".join(f"{sha}\n" for sha, weight in zip(span["ids"], span["prior"], strict=True) if weight)
            # Each commit is followed by what it changed: a line that starts with a colon, and a path, in turn.
            words = iter(mirror.git("diff-tree", "--stdin", "-r", "-m", "-z", input=commits).split("\0")[:-1])
            commit, matters = "", dict[str, bool]()
            for word in words:
                if word.startswith(":"):
                    matters[commit] |= next(words) not in idle
                else:
                    matters.setdefault(commit := word, False)
            return [commit for commit in matters if not matters[commit]]

        key = digest(ends.good, ends.bad)
        return self.memory.fact(f"changing only/{key}", find)

    def rungs(self, bad: str) -> list[str]:
        def choose() -> list[str]:
            line = history.first_parent_line(self.mirror(), bad, self.max_commits)
            return [line[step][0] for step in growing_steps(len(line), lambda step: _merit(line[step][1]))]

        return self.memory.fact(f"rungs/{bad}", choose)

    def survey(self, ends: Ends, named_files: Sequence[str]) -> Survey:
        key = digest(ends.good, ends.bad)

        def assemble() -> Survey:
            found = self.memory.fact(f"range/{key}", lambda: self._list(ends))
            ids, prior = found["ids"], found["prior"]
            if named_files:
                named = set(self.memory.fact(f"named/{key}/{digest(named_files)}", lambda: self._named(found, names)))
                prior = [
                    weight * (NAMED_IN_FAILURE if sha in named else 1) for sha, weight in zip(ids, prior, strict=True)
                ]
            nodes = {sha: node for node, sha in enumerate(ids)}
            old, bases = (tuple(nodes[sha] for sha in found[part]) for part in ("old", "bases"))
            graph = Graph(found["parents"], prior, old, nodes[found["new"]], bases, found["fix"])
            return Survey(graph, ids.__getitem__, nodes.get)

        names = sorted({PurePosixPath(file).name for file in named_files})
        return self.memory.cached(f"survey/{key}/{digest(named_files)}", assemble)

    def _list(self, ends: Ends) -> dict[str, Any]:
        mirror = self.mirror()
        old, new, bases, fix = self._orient(mirror, ends)
        rows = history.commits_between(mirror, old, new, self.first_parent, self.max_commits + 1)
        if len(rows) > self.max_commits:
            raise BadInput(f"good: the range holds more than {self.max_commits:,} commits; choose a later one")
        inside = {row[0] for row in rows}
        if inside & mirror.shallow():
            raise BadInput(f"repo: part of the range is not in {mirror.url}, {mirror.deepen_advice}")
        boundary = dict.fromkeys(parent for row in rows for parent in row[1:] if parent not in inside)
        if self.first_parent and not boundary.keys() & set(old):
            bases = list(boundary)  # good is on a side branch, so the line starts from where that forked
        outside = list(dict.fromkeys([*old, *boundary]))
        ids = outside + [row[0] for row in rows]
        nodes = {sha: node for node, sha in enumerate(ids)}
        return {
            "ids": ids,
            "parents": [[] for _ in outside] + [[nodes[parent] for parent in row[1:]] for row in rows],
            "prior": [0.0] * len(outside) + self._priors(mirror, old, new, rows),
            "bases": [base for base in bases if base in boundary and base not in old],
            "old": old,
            "new": new,
            "fix": fix,
        }

    def _orient(self, mirror: Mirror, ends: Ends) -> tuple[list[str], str, list[str], bool]:
        """The old ends, the new end, the merge bases to test, and whether this is the search for a fix."""
        forks = {good: history.merge_bases(mirror, good, ends.bad) for good in ends.good}
        for good, bases in forks.items():
            if not bases and mirror.shallow():
                raise BadInput(f"repo: the range is not in {mirror.url}, {mirror.deepen_advice}")
            if not bases:
                names = [self.spellings.get(sha, sha) for sha in (good, ends.bad)]
                raise BadInput(f"good: {names[0]!r} and bad: {names[1]!r} have no shared history")
        earlier = [good for good, bases in forks.items() if bases != [ends.bad]]
        if not earlier:
            nearest = min(ends.good, key=lambda good: int(mirror.git("rev-list", "--count", f"{ends.bad}..{good}")))
            return [ends.bad], nearest, [], True
        return earlier, ends.bad, sorted({base for good in earlier for base in forks[good]}), False

    def _priors(self, mirror: Mirror, old: list[str], new: str, rows: list[list[str]]) -> list[float]:
        def touching(pathspecs: Sequence[str]) -> set[str]:
            return history.touching(mirror, old, new, self.first_parent, pathspecs)

        code = touching([f":(exclude,glob){pattern}" for pattern in DOCS])
        try:
            likelier = touching(self.paths) if self.paths else set()
        except GitError as error:
            raise BadInput(f"paths: {list(self.paths)} are not paths in the repository ({error.cause})") from None
        return [
            IN_PATHS if sha in likelier else MERGE if len(parents) > 1 else 1.0 if sha in code else DOCS_ONLY
            for sha, *parents in rows
        ]

    def _named(self, found: dict[str, Any], names: list[str]) -> list[str]:
        # The failure gives paths as installed or as built, so only the last part is comparable.
        pathspecs = [":(glob)**/" + re.sub(r"[*?\[\\]", r"\\\g<0>", name) for name in names]
        return sorted(history.touching(self.mirror(), found["old"], found["new"], self.first_parent, pathspecs))


def end_commits(ends: Ends) -> list[dict[str, str]]:
    """For `Target.ends`."""
    return [{"candidate": sha, "commit": sha} for sha in (*ends.good[:1], ends.bad)]


def _merit(tags: list[str]) -> int:
    """A release is the likeliest commit to build and work, and any tag is likelier than none."""
    return max((2 if re.fullmatch(r"\D*\d+(\.\d+)*", tag) else 1 for tag in tags), default=0)


class Commits(SpaceKind):
    name, noun = DEFAULT_SPACE, CommitSpace.noun
    newest, newest_in_words = "HEAD", "the default branch"
    ends_are_commits = True

    def check(self, spec: JobSpec) -> None:
        if not spec.repo:
            raise SpecError.of("repo", "'repo' is missing: give a git URL or a local path")
        if spec.at:
            raise SpecError.of("at", f"at: {spec.at!r} needs 'repo', and 'package' or 'parameter' to search")

    def open(self, context: SearchContext) -> Space:
        spec, ends = context.spec, context.commits
        marks = end_commits(ends)
        return CommitSpace(
            context.memory,
            lambda: context.mirror,
            Ends(good=list(dict.fromkeys(ends.good)), bad=ends.bad),
            lambda sha: context.memory.cached(f"target/{sha}", lambda: context.set(Target(sha, sha, ends=marks))),
            context.settings.max_commits,
            spec.first_parent,
            spec.paths,
            dict(zip([*ends.good, ends.bad], [*spec.goods, spec.bad or self.newest], strict=True)),
        )


SPACE = Commits()
