"""The releases of a Python package, in version order."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, Field

from bisector.builds import Layout
from bisector.builds.python.index_client import Index, Release
from bisector.documents import Culprit, Ends, Note
from bisector.engines.recipes import find_recipe
from bisector.errors import BadInput
from bisector.git import Mirror
from bisector.spaces.base import Memory, Origin, Space, Survey, announce, growing_steps
from bisector.spaces.kind import LayoutContext, SearchContext
from bisector.spaces.naming import SHA, in_order, sha_in
from bisector.spaces.order import ancestry, oldest_first, survey_of
from bisector.spaces.published import AskedRange, PublishedKind
from bisector.spaces.revisions import by_history, source_mirror
from bisector.spaces.target import Target
from bisector.spec import JobSpec
from bisector.spec.source import Source, VersionFields
from bisector.spec.values import Word


@dataclass
class ReleaseSpace(Space):
    memory: Memory
    index: Index
    package: str
    good: str | None
    bad: str | None
    place: Callable[[str], Target]
    versions: Sequence[str] = ()  # in place of the index's own list
    source: Source | None = None
    mirror: Callable[[], Mirror] | None = None  # of `source`
    dated: bool = False  # a release gets the dependencies of its own date

    noun, published, python = "release", True, True

    def ends(self) -> Ends:
        line = self._line()
        if not line:
            raise BadInput(
                f"package: {self.package!r} has only yanked releases and pre-releases; name 'good' and 'bad'"
            )
        good = [self._find("good", self.good)] if self.good else []
        bad = self._find("bad", self.bad) if self.bad else line[-1]
        if bad in good:
            raise BadInput(f"'good' and 'bad' are the same release of {self.package}: {bad}")
        for field, end in (*(("good", one) for one in good), ("bad", bad)):
            if end not in line:
                raise BadInput(
                    f"{field}: {end} is not in {'`versions`' if self.versions else 'the history of `source`'}"
                )
        return Ends(good=good, bad=bad)

    def target(self, candidate: str) -> Target:
        if not (target := self.place(candidate)).artifact:  # a pin in a checkout
            return target
        ends = self.memory.cached(f"ends/{self.package}/{self.good}/{self.bad}", self.ends)
        marks = [
            {"candidate": end, "artifact": self.place(end).artifact, "date": self._date(end)}
            for end in (*ends.good, ends.bad)
        ]
        return replace(target, ends=marks, date=self._date(candidate))

    def _date(self, candidate: str) -> str:
        return self._releases()[candidate]["date"] if self.dated else ""

    def describe(self, candidates: Sequence[str]) -> list[Culprit]:
        releases = self._releases()
        return [Culprit(id=one, title=f"{self.package} {one}", date=releases[one]["date"]) for one in candidates]

    def rungs(self, bad: str) -> list[str]:
        line = self._line()
        back = line[line.index(bad) :: -1]
        return [back[step] for step in growing_steps(len(back), first=2)]

    def survey(self, ends: Ends, named_files: Sequence[str]) -> Survey:
        key = f"survey/{self.package}/{ends.good[0]}/{ends.bad}"
        return self.memory.cached(key, lambda: survey_of(self._line(), ends, self._ancestry()[1]))

    def origin(self, candidate: str) -> Origin:
        repo = None if self.source else self.index.repository(self._releases()[candidate])
        return Origin(candidate, repo=repo, package=self.package)

    def is_pure(self, candidate: str) -> bool:
        """Whether it has a wheel with nothing compiled in it."""
        return self._releases()[candidate]["url"].endswith("-none-any.whl")

    def notes(self, culprit: str, before: str) -> list[Note]:
        if self.source:
            return []
        ends, line = self.ends(), self._line()
        fix = ends.good and line.index(ends.good[0]) > line.index(ends.bad)
        good, bad = (sha_in(one) or f"v{one}" for one in ((culprit, before) if fix else (before, culprit)))
        message = (
            f"To find the commit, search between the two releases' tags (check how the project spells them): "
            f"bisector run --repo {self.origin(culprit).repo or 'URL'} --good {good} --bad {bad} "
            "--recipe python --repro SCRIPT"
        )
        return [Note(code="search_the_tags", message=message)]

    def _releases(self) -> dict[str, Release]:
        """By candidate. A commit after the `+` makes a candidate of its own, and a variant such as `cpu` does not."""

        def candidates() -> dict[str, Release]:
            published = self.memory.fact(f"releases/{self.package}", lambda: self.index.releases(self.package))
            wanted = {_variant(end) for end in (self.good, self.bad, *self.versions) if end} - {""}
            found: dict[object, str] = {}
            for version in sorted(published, key=lambda one: (published[one]["yanked"], len(one))):
                if not wanted or _variant(version) in wanted or version in (self.good, self.bad):
                    found.setdefault(
                        (Version(version).public, _commit(version), _variant(version) * bool(wanted)), version
                    )
            return {
                version if wanted or _commit(version) else Version(version).public: published[version]
                for version in found.values()
            }

        return self.memory.cached(f"candidates/{self.package}/{self.good}/{self.bad}", candidates)

    def _line(self) -> list[str]:
        return self._ancestry()[0]

    def _ancestry(self) -> tuple[list[str], str | None]:
        def find() -> tuple[list[str], str | None]:
            line = self._in_order()
            good, bad = (end and self._find(field, end) for field, end in (("good", self.good), ("bad", self.bad)))
            if not (self.mirror and line and all(end in line for end in (good, bad) if end)):
                return line, None
            return ancestry(line, good, bad or line[-1], self.mirror, partial(announce, self.memory))

        return self.memory.fact(f"ancestry/{self.package}/{self.good}/{self.bad}", find)

    def _in_order(self) -> list[str]:
        def usable() -> list[str]:
            if self.versions:
                given = oldest_first(self.versions, partial(announce, self.memory))
                return list(dict.fromkeys(self._find("versions", version) for version in given))
            ends = [self._find(field, end) for field, end in (("good", self.good), ("bad", self.bad)) if end]
            early = any(Version(end).is_prerelease for end in ends)
            keys = {
                version: (Version(Version(version).public),)
                for version, release in self._releases().items()
                if version in ends or not (release["yanked"] or (Version(version).is_prerelease and not early))
            }
            return in_order(keys, ends, partial(self._untie, ends))

        return self.memory.fact(f"line/{self.package}/{self.good}/{self.bad}", usable)

    def _untie(self, ends: list[str], versions: list[str]) -> list[str] | None:
        if not any(map(_commit, versions)):  # two variants, since the ends are of two
            return sorted(versions, key=Version)
        if self.mirror:
            return by_history(self.mirror, {version: _commit(version) for version in versions}, ends)
        dates = {version: self._releases()[version]["date"] for version in versions}
        return sorted(versions, key=dates.__getitem__) if len({*dates.values()} - {""}) == len(versions) else None

    def _find(self, field: str, version: str) -> str:
        known = self._releases()
        if version in known:
            return version
        ordered = sorted(known, key=Version)
        try:
            wanted = Version(version)
        except InvalidVersion:
            example = f", such as {ordered[-1]}" if ordered else ""
            raise BadInput(f"{field}: {version!r} is not a version of {self.package}{example}") from None
        same = [one for one in ordered if Version(one) == wanted] or [
            one
            for one in ordered
            if Version(Version(one).public) == Version(wanted.public)
            and (_commit(one) or "").startswith((_commit(version) or "")[:7])
        ]
        if len(same) > 1:
            raise BadInput(f"{field}: {version!r} could be {same[0]} or {same[1]}; give the part after the +")
        if same:
            return same[0]
        below = sum(Version(one) < wanted for one in ordered)
        near = " and ".join(ordered[max(0, below - 1) : below + 1])
        raise BadInput(f"{field}: {self.package} has no release {version!r}" + f"; the nearest: {near}" * bool(near))


def _commit(version: str) -> str | None:
    return sha_in(version.partition("+")[2])


def _variant(version: str) -> str:
    """What follows the `+`, less the commit and the date that setuptools-scm puts there."""
    return re.sub(rf"{SHA}|\bd\d{{8}}\b", "", version.partition("+")[2].lower()).strip(".")


def _package_name(name: str) -> str:
    try:
        canonicalize_name(name, validate=True)
    except InvalidName:
        raise ValueError("is not a package name (put versions in 'good' and 'bad')") from None
    return name


class Fields(VersionFields):
    package: Annotated[Word, AfterValidator(_package_name)] | None = Field(
        None, description="Search the releases of this Python package, not commits"
    )


class Releases(PublishedKind):
    name, noun, fields = "package", ReleaseSpace.noun, Fields
    newest_in_words = "the newest release"

    def open_for(self, spec: JobSpec, context: SearchContext) -> Space:
        package, wanted, at = Fields.of(spec).package or "", AskedRange.of(spec), context.commits.bad or None
        mirror = partial(source_mirror, context, wanted.source.repo) if wanted.source else None

        def place(version: str) -> Target:
            return context.set(Target(version, at, space=self.name, artifact=f"{package}=={version}"))

        return ReleaseSpace(
            context.memory,
            Index(spec, context.by),
            package,
            wanted.good,
            wanted.bad,
            place,
            wanted.versions,
            wanted.source,
            mirror,
            # A checkout that is installed too is the same for every release, and so must be what it depends on.
            dated=not (spec.repo and spec.recipe and not find_recipe(spec).prebuilt(spec)),
        )

    def lay_out(self, target: Target, context: LayoutContext) -> Layout:
        return replace(super().lay_out(target, context), requirement=target.artifact)


SPACE = Releases()
