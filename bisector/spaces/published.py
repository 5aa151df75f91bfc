"""What the spaces of published versions share: a line of names, some of which turn out to have nothing to run."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NotRequired, TypedDict

from bisector.artifacts.fetcher import Fetcher
from bisector.builds import Watch
from bisector.documents import Culprit, Ends, Note
from bisector.engines.recipes import find_recipe
from bisector.errors import BadInput
from bisector.git import Mirror
from bisector.note_codes import NoteCode
from bisector.spaces.base import CandidatesChanged, Origin, Space, Survey, announce, growing_steps
from bisector.spaces.kind import LayoutContext, SearchContext, SpaceKind
from bisector.spaces.naming import BUILD_NUMBER, PIECE, Family, in_order, position, spelled
from bisector.spaces.order import ancestry, listed, oldest_first, survey_of
from bisector.spaces.revisions import by_history, commit_of, nearest_note, source_mirror
from bisector.spaces.target import Target
from bisector.spec import JobSpec, SpecError
from bisector.spec.source import Source, SourceFields, VersionFields

MAX_STAND_INS = 30  # tried for an end that has nothing published; after that, the job itself is likelier to be wrong
LOOK_UPS_AT_ONCE = 8
USUAL_NAMES = ("v1.0.0", "b1")  # the families that are tried when neither end is given


class Line(TypedDict):
    names: list[str]  # oldest first
    good: str | None
    bad: str
    base: NotRequired[str | None]  # where the branch of `good` forked, if `bad` does not come from it
    notes: list[tuple[NoteCode, str]]


@dataclass(frozen=True)
class AskedRange:
    """What a job says of the versions to search."""

    good: str | None
    bad: str | None
    versions: Sequence[str] = ()
    source: Source | None = None

    @classmethod
    def of(cls, spec: JobSpec) -> "AskedRange":
        fields = VersionFields.of(spec)
        return cls(next(iter(spec.goods), None), spec.bad, fields.versions, fields.source)

    @property
    def ends(self) -> list[str]:
        return [end for end in (self.good, self.bad) if end]


class PublishedSpace(Space):
    """Whether a version exists is asked only when the search comes to it, since a range may hold thousands."""

    noun, published = "version", True
    kind: ClassVar[str]  # the space that lays its targets out
    lack: ClassVar[str]  # ends a sentence about a version that has nothing to run

    def __init__(self, context: SearchContext, wanted: AskedRange, subject: str) -> None:
        """`subject` names the listing in messages, and keeps this space's facts apart from another's."""
        self.context, self.memory, self.wanted, self.subject = context, context.memory, wanted, subject
        self.source = wanted.source
        self.fetcher = Fetcher(context.settings.home, context.by, Watch(context.mirrors.stop or Watch().stop))
        self._notes: list[tuple[NoteCode, str]] = []
        self.gap: Callable[[str], str] = lambda version: ""  # says why a version has nothing, if that is known
        self._shown = ""  # the family of tags that `listing` took, if it took one

    @abstractmethod
    def listing(self) -> list[str]:
        """Oldest first. It is not asked for if the job lists its `versions`."""

    @abstractmethod
    def look_up(self, version: str) -> Any:
        """The `Target.artifact` of a version, or None if nothing is published for it."""

    def ends(self) -> Ends:
        for code, message in self._line["notes"]:
            announce(self.memory, code, message)
        return Ends(good=list(filter(None, [self._line["good"]])), bad=self._line["bad"])

    def target(self, candidate: str) -> Target:
        artifact = self.artifact(candidate)
        if artifact is None and candidate not in self._passed_over:
            self._passed_over.update(self._missing_near(candidate))
            raise CandidatesChanged
        ends = [
            {"candidate": end, "artifact": self.artifact(end), "date": self._date(end)}
            for end in filter(None, (self._line["good"], self._line["bad"]))
        ]
        at, date = self.context.commits.bad or None, self._date(candidate)
        return self.context.set(Target(candidate, at, space=self.kind, artifact=artifact, date=date, ends=ends))

    def _date(self, version: str) -> str:
        """A wheel gets the dependencies of its commit's time."""

        def find() -> str:
            sha = commit_of(mirror := self.mirror(), Origin(version))
            return mirror.git("log", "-1", "--format=%cI", sha, "--").strip() if sha else ""

        return self.memory.fact(f"date/{self.subject}/{version}", find) if self.python and self.source else ""

    def describe(self, candidates: Sequence[str]) -> list[Culprit]:
        return [Culprit(id=one, title=one) for one in candidates]

    def rungs(self, bad: str) -> list[str]:
        names = self._names()
        back = names[names.index(bad) :: -1]
        return [back[step] for step in growing_steps(len(back), first=2)]

    def survey(self, ends: Ends, named_files: Sequence[str]) -> Survey:
        key = f"survey/{self.subject}/{ends.good[0]}/{ends.bad}/{len(self._passed_over)}"
        return self.memory.cached(key, lambda: survey_of(self._names(), ends, self._line.get("base")))

    def notes(self, culprit: str, before: str) -> list[Note]:
        names = self._line["names"]
        if before not in names or not (skipped := names[names.index(before) + 1 : names.index(culprit)]):
            return self._unlisted(culprit, before)
        shown = ", ".join(skipped) if len(skipped) <= 4 else f"{len(skipped):,} from {skipped[0]} to {skipped[-1]}"
        message = f"Between {before} and {culprit}, each {self.noun} that {self.lack} was passed over: {shown}."
        return [Note(code="passed_over", message=f"{message} {self.gap(skipped[len(skipped) // 2])}".strip())]

    def _unlisted(self, culprit: str, before: str) -> list[Note]:
        """A registry does not list the builds of which it has no image."""
        first, last = (BUILD_NUMBER.fullmatch(name) for name in (before, culprit))
        if not (first and last and int(last[2]) - int(first[2]) > 1):
            return []
        why = self.gap(str((int(first[2]) + int(last[2])) // 2))
        return [Note(code="passed_over", message=f"Nothing is published between {before} and {culprit}. {why}")] * bool(
            why
        )

    def artifact(self, version: str) -> Any:
        return self.memory.fact(f"artifact/{self.subject}/{version}", lambda: self.look_up(version))

    def mirror(self) -> Mirror:
        assert self.source, "the spec's checks require one wherever this is called"
        return source_mirror(self.context, self.source.repo)

    def note(self, code: NoteCode, message: str) -> None:
        """For `listing`."""
        self._notes.append((code, message))

    def family(self, tags: Sequence[str], *, aliases: bool = False) -> list[str]:
        """Those of `tags` that are of the same family as the ends, oldest first."""
        ends = [spelled(end, tags) or end for end in self.wanted.ends]
        numbered = [end for end in ends if PIECE.search(end)]  # unlike `latest`
        usual = [family for name in USUAL_NAMES if (family := Family.of([name], aliases=aliases))]
        likeliest = next((family for family in usual if family.members(tags, ())), usual[0])
        if not (family := Family.of(numbered, aliases=aliases) if numbered else likeliest):
            both = " and ".join(map(repr, numbered))
            raise BadInput(f"good: {both} are not named alike, so list the candidates between them as `versions`")
        members = family.members(tags, numbered)
        if not (line := in_order(members, numbered, lambda tied: self.untie({one: family.sha(one) for one in tied}))):
            examples = f"; among them are {', '.join(sorted(tags)[-3:])}" if tags else ""
            raise BadInput(f"good: none of {self.subject} looks like {family.shown}{examples}")
        self._shown = family.shown
        return line + [end for end in ends if end in tags and end not in numbered]

    def untie(self, shas: dict[str, str | None]) -> list[str] | None:
        return by_history(self.mirror, shas, self.wanted.ends) if self.source else None

    def advice(self, version: str) -> str:
        """Added to the refusal of an end for which nothing is published."""
        return ""

    @property
    def _passed_over(self) -> set[str]:
        """A process that has lost this finds it again from the facts."""
        return self.memory.cached(f"passed over/{self.subject}", set[str])

    def _missing_near(self, missing: str) -> list[str]:
        """A miss looks as far again as all those before it, so that a long gap takes few plans."""

        def look_around() -> list[str]:
            names, reach = self._names(), len(self._passed_over) // 2
            at = names.index(missing)
            near = [name for name in names[max(0, at - reach) : at + reach + 1] if name != missing]
            with ThreadPoolExecutor(LOOK_UPS_AT_ONCE) as pool:
                return [name for name, found in zip(near, pool.map(self.look_up, near), strict=True) if found is None]

        return [missing, *self.memory.fact(f"missing near/{self.subject}/{missing}", look_around)]

    def _names(self) -> list[str]:
        return [name for name in self._line["names"] if name not in self._passed_over]

    @cached_property
    def _line(self) -> Line:
        return self.memory.fact(f"line/{self.subject}", self._find_line)

    def _find_line(self) -> Line:
        names = oldest_first(self.wanted.versions, self.note) or self.listing()
        good, bad, subject = self.wanted.good, self.wanted.bad, "`versions`" if self.wanted.versions else self.subject
        good_at = position("good", good, names, subject) if good else None
        bad_at = position("bad", bad, names, subject) if bad else len(names) - 1
        fix = good_at is not None and good_at > bad_at
        if good_at == bad_at:
            raise BadInput(f"'good' and 'bad' are the same {self.noun}: {names[int(bad_at)]}")
        good = self._stand_in("good", good, names, good_at, newer=fix) if good_at is not None else None
        bad = self._stand_in("bad", bad, names, bad_at, newer=bool(bad) and not fix)
        base = None
        if self.source:
            names, base = ancestry(names, good, bad, self.mirror, self.note)
            base = base if base and self.artifact(base) is not None else None
        first, last = sorted((names.index(good) if good else 0, names.index(bad)))
        if good and not self.wanted.bad and names.index(bad) <= names.index(good):
            raise BadInput(f"good: every {self.noun} after {good} {self.lack}")
        names = names[first : last + 1]
        if self._shown:
            message = f"The candidates are the {len(names):,} tags like {self._shown}, in order: {listed(names)}."
            self.note("tags_taken", message)
        return Line(names=names, good=good, bad=bad, base=base, notes=self._notes)

    def _stand_in(self, field: str, wanted: str | None, names: list[str], at: float, *, newer: bool) -> str:
        """The end itself if it is published, or else the nearest that is, on the side away from the other end."""
        outward = names[math.ceil(at) :] if newer else names[: math.floor(at) + 1][::-1]
        why = f". {gap.rstrip('.')}" if (gap := self.gap(wanted or "")) else ""
        if not outward:
            raise BadInput(
                f"{field}: {wanted!r} is beyond {self.subject}, which go from {names[0]} to {names[-1]}{why}"
            )
        found = next((name for name in outward[:MAX_STAND_INS] if self.artifact(name) is not None), None)
        if found is None:
            beside = f"{'newer' if newer else 'older'} {self.noun} near it"
            raise BadInput(f"{field}: {outward[0]} {self.lack}, like every {beside}{why or self.advice(outward[0])}")
        if wanted and (at % 1 or found != outward[0]):
            lack = f"is not among {self.subject}" if at % 1 else self.lack
            self.note("nearest_version", f"{nearest_note(field, wanted, lack, found)} {gap}".strip())
        return found


class PublishedKind(SpaceKind):
    noun = PublishedSpace.noun
    installs = True

    def open(self, context: SearchContext) -> Space:
        return self.open_for(context.spec, context)

    @abstractmethod
    def open_for(self, spec: JobSpec, context: SearchContext) -> Space:
        """`spec` is the job's, perhaps with fields that a recipe has filled in."""

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        if source := SourceFields.of(spec).source:
            try:
                find_recipe(spec.model_copy(update={"recipe": source.recipe}))
            except BadInput as error:
                raise SpecError.of("source", f"source.{error}") from None

    def addresses(self, spec: JobSpec) -> Iterable[tuple[str, str]]:
        if source := SourceFields.of(spec).source:
            yield "source.repo", source.repo
            yield from (("source.download", url) for url in source.download)


def fetcher_for(context: LayoutContext) -> Fetcher:
    return Fetcher(context.settings.home, context.by, context.watch)
