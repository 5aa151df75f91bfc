"""Two sets of Python packages. The candidates lead from one to the other, and each moves one more package."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from packaging.version import Version
from pydantic import AfterValidator, BeforeValidator, Field

from bisector.access import without_credentials
from bisector.builds import Layout, index_settings
from bisector.builds.python.freeze import BETWEEN, Freeze
from bisector.builds.python.index_client import Index
from bisector.builds.python.indexes import PYPI, local_path
from bisector.digest import digest
from bisector.documents import Culprit, Ends
from bisector.errors import BadInput
from bisector.planner import Graph
from bisector.planner.moves import plan_moves
from bisector.spaces.base import LinearParents, Space, Survey, announce
from bisector.spaces.kind import LayoutContext, SearchContext, SpaceKind
from bisector.spaces.target import Target
from bisector.spec import JobSpec, SpecError, freezes
from bisector.spec.freezes import url_in, version_in
from bisector.spec.parts import Part
from bisector.spec.source import SourceFields
from bisector.spec.values import Text

# No package's name has a space. The last move gives the bad end too, so that is to blame only if all else fails.
OLD, NEW, UNLIKELY = "old env", "new env", 1e-9
MAX_TEXT = 20_000_000  # characters; a lock file lists every wheel
LOOK_UPS_AT_ONCE, MAX_NAMED = 8, 4


class Mixtures(Space):
    """`good` and `bad` give each package's line of a freeze. `held` have moved in every candidate."""

    noun, role = "environment", "the change that breaks it"

    def __init__(
        self,
        context: SearchContext,
        good: Mapping[str, str],
        bad: Mapping[str, str],
        ends: tuple[str, str] = (OLD, NEW),
        held: Collection[str] = (),
    ) -> None:
        self.context, self.good, self.bad, self._ends, self._held = context, good, bad, ends, held
        self.changed = sorted(name for name in {*good, *bad} if good.get(name) != bad.get(name))
        self._key = digest(good, bad)

    def ends(self) -> Ends:
        return Ends(good=[self._ends[0]], bad=self._ends[1])

    def rungs(self, bad: str) -> list[str]:
        return [bad, self._ends[0]]

    def survey(self, ends: Ends, named_files: Sequence[str]) -> Survey:
        def make() -> Survey:
            line = [OLD, *self.moves, NEW]
            first, *later = line[line.index(ends.good[0]) : line.index(ends.bad) + 1]
            names = [first, *(name for name in later if name not in self._held)]
            prior = [0.0, *(UNLIKELY if name == NEW else 1.0 for name in names[1:])]
            graph = Graph(LinearParents(len(names)), prior, old=(0,), new=len(names) - 1)
            return Survey(graph, names.__getitem__, {name: node for node, name in enumerate(names)}.get)

        return self.context.memory.cached(f"survey/{self._key}/{ends}/{sorted(self._held)}", make)

    def target(self, candidate: str) -> Target:
        key = f"target/{self._key}/{candidate}/{sorted(self._held)}"
        return self.context.memory.cached(key, lambda: self._target(candidate, self._freeze(self._moved(candidate))))

    def undo(self, candidate: str, culprits: Sequence[str]) -> Target | None:
        """With whatever cannot do without them."""
        staying = {name for members, needed in self.moves.values() if not {*culprits} & {*needed} for name in members}
        return self._target(candidate, self._freeze(self._moved(candidate) & staying))

    def differences(self, one: Target, other: Target) -> frozenset[str]:
        first, second = one.artifact["sides"], other.artifact["sides"]
        return frozenset(name for name in first if first[name] != second[name])

    def describe(self, candidates: Sequence[str]) -> list[Culprit]:
        return [Culprit(id=name, title=self._title(name) if name in self.moves else name) for name in candidates]

    def holding(self, moves: Iterable[str], until: str) -> "Mixtures":
        """The candidates up to `until`, with these moves made in all of them, and those that they need."""
        held = {name for move in moves for name in self.moves[move][1]}
        return Mixtures(self.context, self.good, self.bad, (OLD, until), held)

    def between(self, move: str, candidate: str, pin: str) -> Target:
        """The environment of `move`, but with its chief at `pin`, and those that move with it at whatever fits."""
        members, whole = self.moves[move][0], self._moved(move)
        if pin in (self.good.get(move), self.bad.get(move)):
            return self._target(candidate, self._freeze(whole if pin == self.bad.get(move) else whole - {*members}))
        around = self._freeze(whole)
        pins = [line for line in around.pins if line not in {self.bad.get(name) for name in members}]
        loose = [pin, *(self._range(name) for name in members[1:] if name in self.good and name in self.bad)]
        return self._target(candidate, Freeze(pins, loose, {**around.sides, **dict.fromkeys(members, BETWEEN)}))

    @property
    def moves(self) -> dict[str, tuple[list[str], list[str]]]:
        """In their order, by the name of each one's chief: its packages, and all that must have moved by then."""
        memory, key = self.context.memory, f"moves/{self._key}"
        return memory.cached(key, lambda: {one[0][0]: (one[0], one[1]) for one in memory.fact(key, self._plan)})

    def _plan(self) -> list[tuple[list[str], list[str]]]:
        index = Index(self.context.spec, self.context.by)
        old, new = ({name: version_in(pin) for name, pin in end.items()} for end in (self.good, self.bad))
        with ThreadPoolExecutor(LOOK_UPS_AT_ONCE) as pool:
            needs = [
                dict(zip(self.changed, pool.map(index.needs, self.changed, map(end.get, self.changed)), strict=True))
                for end in (old, new)
            ]
        return plan_moves(old, new, *needs)

    def _moved(self, candidate: str) -> set[str]:
        if candidate in (OLD, NEW):  # which can be run before the index is asked anything
            return {*(self._held if candidate == OLD else self.changed)}
        line = list(self.moves)
        return {*self._held, *(name for move in line[: line.index(candidate) + 1] for name in self.moves[move][0])}

    def _freeze(self, moved: Collection[str]) -> Freeze:
        pins = ((self.bad if name in moved else self.good).get(name) for name in sorted({*self.good, *self.bad}))
        return Freeze([*filter(None, pins)], [], {name: "bad" if name in moved else "good" for name in self.changed})

    def _target(self, candidate: str, freeze: Freeze) -> Target:
        ends = [{"candidate": end, "artifact": asdict(self._freeze(self._moved(end)))} for end in self._ends]
        at = self.context.commits.bad or None
        return self.context.set(Target(candidate, at, space=SPACE.name, artifact=asdict(freeze), ends=ends))

    def _range(self, name: str) -> str:
        versions = sorted(Version(one) for end in (self.good, self.bad) if (one := version_in(end[name])))
        return f"{name}>={versions[0].public},<={versions[1].public}" if len(versions) == 2 else self.bad[name]

    def _title(self, move: str) -> str:
        def told(name: str) -> str:
            old, new = (_shown(end[name]) if name in end else None for end in (self.good, self.bad))
            return f"{name} {old} → {new}" if old and new else f"adding {name} {new}" if new else f"removing {name}"

        chief, *others = self.moves[move][0]
        named = others if len(others) <= MAX_NAMED else [*others[:2], f"{len(others) - 2} more"]
        return told(chief) + (f" (with {', '.join(named)}, which must match it)" if others else "")


def _shown(pin: str) -> str:
    return version_in(pin) or without_credentials(url_in(pin)).rpartition("@")[2].rpartition("/")[2][:20]


def _as_freeze(value: Any) -> Any:
    if not isinstance(value, str) or freezes.is_path(value):
        return value
    if len(value) > MAX_TEXT:
        raise ValueError(f"has {len(value):,} characters; the limit is {MAX_TEXT:,}")
    return freezes.as_freeze(value)


def _findable(value: str) -> str:
    if freezes.is_path(value) and not value.startswith("/"):
        raise ValueError("must be the text of a freeze or a lock file, or a full path on the worker")
    return value


Packages = Annotated[Text, BeforeValidator(_as_freeze), AfterValidator(_findable)]


class TwoEnvironments(Part):
    """Each is the text of a freeze or a lock file, or the path of one, or of a virtual environment."""

    good: Packages = Field(description="The Python packages with which it works")
    bad: Packages = Field(description="The Python packages with which it fails")


class Fields(SourceFields):
    environments: TwoEnvironments | None = Field(
        None, description="Search the Python packages that differ between two environments, not commits"
    )


class Environments(SpaceKind):
    name, noun, fields = "environments", Mixtures.noun, Fields
    installs, chronological = True, False

    def defaults(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"good": fields.get("good") or OLD, "bad": fields.get("bad") or NEW}

    def check(self, spec: JobSpec) -> None:
        super().check(spec)
        if len({*_given(spec).values()}) == 1:
            raise SpecError.of(self.name, "environments: the two have the same packages, so the cause lies elsewhere")

    def addresses(self, spec: JobSpec) -> Iterable[tuple[str, str]]:
        for field, given in _given(spec).items():
            places = [given] if freezes.is_path(given) else map(url_in, freezes.pins_of(given).values())
            yield from ((field, place) for place in places if place)
        if source := Fields.of(spec).source:
            yield "source.repo", source.repo

    def searched(self, fields: Mapping[str, Any]) -> str:
        return "Python packages"

    def open(self, context: SearchContext) -> Space:
        spec, memory = context.spec, context.memory
        texts = memory.fact("environments", lambda: [_read(context, *end) for end in _given(spec).items()])
        good, bad = memory.cached("environments", lambda: [*map(freezes.pins_of, texts)])
        if good == bad:
            raise BadInput("environments: the two have the same packages, so the cause lies elsewhere")
        if len(pythons := sorted({one for text in texts for one in freezes.PYTHON.findall(text)})) > 1:
            message = f"The two were made with Python {' and '.join(pythons)}, but all mixtures run on the same one."
            announce(memory, "pythons_differ", f"{message} UV_PYTHON in `env` chooses it.")
        ends = spec.goods[0], spec.bad or NEW
        space = Mixtures(context, good, bad, ends)
        line = [OLD, NEW] if ends == (OLD, NEW) else [OLD, *space.moves, NEW]
        if not ({*ends} <= {*line} and line.index(ends[0]) < line.index(ends[1])):
            raise BadInput("good: with 'environments', leave 'good' and 'bad' out")
        return space

    def lay_out(self, target: Target, context: LayoutContext) -> Layout:
        layout, freeze = super().lay_out(target, context), Freeze(**target.artifact)
        urls = (url_in(pin).removeprefix("git+") for pin in (*freeze.pins, *freeze.loose))
        local = (path for url in urls if (path := local_path(url.partition("@")[0])) and path.exists())
        return replace(layout, freeze=freeze, python=True, date=None, mounts=(*layout.mounts, *local))


def _given(spec: JobSpec) -> dict[str, str]:
    both = Fields.of(spec).environments
    return {"environments.good": both.good, "environments.bad": both.bad} if both else {}


def _read(context: SearchContext, field: str, given: str) -> str:
    text = freezes.read_environment(field, Path(given)) if freezes.is_path(given) else given
    # Its packages would otherwise be taken from whoever has their names on the public index.
    known = {*index_settings(context.spec).urls, PYPI}
    for url in () if context.spec.index else freezes.INDEX.findall(text):
        if url.rstrip("/") not in known:
            advice = "give that as `index`, or add it to the settings of pip or uv"
            raise BadInput(f"{field}: its packages come from {without_credentials(url)}; {advice}")
    return text


SPACE = Environments()
