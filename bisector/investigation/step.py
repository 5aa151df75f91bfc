"""What one planning step knows of a job, and what it decides.

A step runs the whole investigation from the top, as straight-line code. What was looked up or concluded before
comes back from the database, and the first thing that needs more runs raises `Pending` to end the step.
"""

import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeVar, cast

from pydantic import BaseModel

from bisector.access import Submitter
from bisector.capture import Capture
from bisector.digest import digest
from bisector.documents import Progress, Result
from bisector.engines.knobs import SETTING
from bisector.errors import Fault
from bisector.investigation.set_aside import SET_ASIDE, SetAside
from bisector.oracles.threshold import ROUNDS_COMPARED
from bisector.planner.verification.records import Purpose
from bisector.settings import Settings
from bisector.spaces import Target
from bisector.spec import JobSpec
from bisector.store import jobs, journal
from bisector.store.database import Database
from bisector.store.journal import Observation
from bisector.store.tables import Job, Probe

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

MAIN = "main"
UNTIMED_RUN = 1800.0  # seconds, until the good endpoint has shown how long a run takes
# Each of these has a budget of builds and runs beside that of the search it serves, so that none crowds out the search.
EXTRA_PURPOSES: tuple[Purpose, ...] = ("verify", "control", "further")
FEWEST_BUILDS_TO_VERIFY = 40
YARDSTICK = "BISECT_YARDSTICK"  # set on the good end where it is run only to show how fast the machine is
YARDSTICKS = "yardsticks"  # a fact: the keys of such targets


class Pending(Exception):
    """More runs are needed, and have been ordered."""


class OutOfBudget(Exception):
    """More runs are needed, and the budget allows none."""


@dataclass(frozen=True)
class RunRequest:
    target: Target
    label: str
    seeds: Sequence[int | None]  # one for each run; None is a fresh one
    beside: Sequence[Target] = ()  # each round runs these and then `target`, on one worker
    ahead: Sequence[Target] = ()  # to be built, likeliest first, while the runs take place
    pause: float = 0.0  # seconds before it may start
    exact: bool = False  # run this very build, even if it has been refuted


@dataclass
class StepCache:
    """What this process keeps between steps, so that a step costs what is new. Losing it loses nothing."""

    spec: JobSpec
    runs: list[Observation] = field(default_factory=list)
    by_target: dict[str, list[Observation]] = field(default_factory=lambda: defaultdict(list))
    facts: dict[str, Any] = field(default_factory=dict)
    objects: dict[str, Any] = field(default_factory=dict)


def fresh_seed(followed_by: int = 0) -> int:
    """Positive and under 2**31, which every engine takes as a seed and none as "choose one"."""
    return 1 + secrets.randbelow(2**31 - 1 - followed_by)


def submitter_of(job: Job) -> Submitter:
    return Submitter(job.owner, job.admin, job.local, job.spec.get("untrusted", False))


def build_family(job: Job) -> str:
    shaping = ("repo", "setup", "build", "recipe", "env", "patches", "sparse", "requirements", "index")
    return digest(job.owner, job.local, [job.spec.get(name) for name in shaping])


def targets_of(probe: Probe) -> list[Target]:
    """In the order in which each round runs them."""
    own = {name: value for name, value in probe.target.items() if name not in ("beside", "ahead", "refuted")}
    return [Target(**fields) for fields in (*probe.target.get("beside", ()), own)]


def purpose_of(search: str) -> Purpose:
    """From the `search` of a probe or a run, such as `verify` or `inner/verify`."""
    return next((purpose for purpose in EXTRA_PURPOSES if search.rpartition("/")[2] == purpose), "search")


def served_by(search: str) -> str:
    """The main search or the follow-up on whose behalf a probe or a run was made."""
    return search if purpose_of(search) == "search" else search.rpartition("/")[0] or MAIN


class PlanningStep:
    def __init__(
        self, db: Database, settings: Settings, job: Job, cache: StepCache, slots: int, stop: threading.Event
    ) -> None:
        self.db, self.settings, self.job, self.slots, self.stop = db, settings, job, slots, stop
        self.spec, self.runs, self._cache = cache.spec, cache.runs, cache
        with db.read() as session:
            # Probes first: one that ends in between is then seen twice rather than not at all.
            probes = journal.run_probes(session, job.id)
            self._probes = [probe for probe in probes if probe.seeds]
            self._building_ahead = [probe for probe in probes if not probe.seeds]
            for run in journal.observations(session, job.id, after=len(self.runs)):
                self.runs.append(run)
                cache.by_target[run.target_key].append(run)
            self.builds = journal.builds(session, job.id)
            self._now = db.clock(session)
            self._elapsed = jobs.elapsed(job, self._now)

        self.search = MAIN  # which search is spending its budget
        self.timeout = self.spec.timeout or UNTIMED_RUN
        self.progress = Progress.model_validate(job.progress)
        self.result: Result | None = None
        self.new_facts: dict[str, tuple[Any, bool]] = {}
        self.new_verdicts: dict[int, dict[str, Any]] = {}
        self.new_probes: list[Probe] = []
        self.cancelled: set[int] = set()
        self.scoring_gpus: Callable[[], AbstractContextManager[Sequence[str]]] = lambda: nullcontext(())
        self.set_aside = SetAside.model_validate(self.fact(SET_ASIDE, dict))
        self.settled_until = 0  # the last run that a settled finding rests on
        # Continuing a job raises its budget, so this is the number of runs that it had when that last happened.
        self.resumed_after = self.fact(f"resumed/{digest(self.spec.budget.model_dump())}", lambda: len(self.runs))

    # Remembering

    def fact(self, key: str, find: Callable[[], T], *, derived: bool = False) -> T:
        facts = self._cache.facts
        if key not in facts:
            with self.db.read() as session:
                stored = journal.fact(session, self.job.id, key)
            facts[key] = stored.value if stored else find()
            if not stored:
                self.new_facts[key] = (facts[key], derived)
        return cast(T, facts[key])

    def keep(self, key: str, value: object, *, derived: bool = False) -> None:
        """Revise a fact."""
        self._cache.facts[key], self.new_facts[key] = value, (value, derived)

    def put_aside(self, set_aside: SetAside) -> None:
        self.set_aside = set_aside
        self.keep(SET_ASIDE, set_aside.model_dump())

    def recall(self, key: str) -> Any:
        """A fact, or None if nothing has needed it."""
        if key in self._cache.facts:
            return self._cache.facts[key]
        with self.db.read() as session:
            stored = journal.fact(session, self.job.id, key)
        return stored.value if stored else None

    def cached(self, key: str, make: Callable[[], T]) -> T:
        if key not in self._cache.objects:
            self._cache.objects[key] = make()
        return cast(T, self._cache.objects[key])

    def settled(self, key: str, model: type[M], conclude: Callable[[], M]) -> M:
        """A conclusion that later runs do not reopen. Once it is reached, the probes in flight no longer matter."""

        def find() -> dict[str, Any]:
            conclusion = conclude()
            self.cancel(self._probes)
            return conclusion.model_dump(mode="json")

        return model.model_validate(self.fact(f"settled/{key}", find, derived=True))

    def runs_of(self, target: Target) -> list[Observation]:
        """Those that count: none from an outage or a broken build, or from before the machine's speed changed."""
        hidden = self.set_aside.hidden
        return [run for run in self._cache.by_target.get(target.key, ()) if run.number not in hidden]

    def capture(self, run: Observation, *, keep: bool = False) -> Capture:
        def load() -> Capture:
            with self.db.read() as session:
                capture = journal.capture(session, self.job.id, run.number)
            return replace(capture, yardsticks=self._yardsticks_of(run, capture.seed))

        return self.cached(f"capture/{run.number}", load) if keep else load()

    def _yardsticks_of(self, run: Observation, seed: int) -> list[Capture]:
        """The rounds of a probe with a yardstick are known by their seeds, which follow one another."""
        keys = self.fact(YARDSTICKS, list[str])
        made = (one for key in keys for one in self._cache.by_target.get(key, ()) if run.target_key not in keys)
        earlier = [one for one in made if one.worker == run.worker and one.number < run.number]
        latest = (self.capture(one, keep=True) for one in earlier[-ROUNDS_COMPARED * max(self.slots, 4) :])
        return [one for one in latest if 0 <= seed - one.seed < ROUNDS_COMPARED]

    def earlier_builds(self) -> list[tuple[str, str, float]]:
        def load() -> list[tuple[str, str, float]]:
            with self.db.read() as session:
                return journal.earlier_builds(session, self.job.id, build_family(self.job))

        return self.cached("earlier builds", load)

    # Spending

    @contextmanager
    def spending_on(self, purpose: Purpose) -> Iterator[None]:
        search = self.search
        if purpose != "search":
            self.search = purpose if search == MAIN else f"{search}/{purpose}"
        try:
            yield
        finally:
            self.search = search

    def in_flight(self) -> list[tuple[Probe, Target]]:
        for probe in self._probes:
            if probe.state == "failed":
                raise Fault(probe.error)
        return [(probe, targets_of(probe)[-1]) for probe in self._probes]

    def runs_left(self) -> int:
        return self.spec.budget.runs - sum(run.search == self.search for run in self.runs)

    def builds_left(self) -> int:
        """Not counting those under way."""
        made = sum(build.fresh for build in self.builds if build.search == self.search)
        coming = {probe.build_key for probe in (*self._probes, *self.new_probes)} - self._built()
        least = 0 if purpose_of(self.search) in ("search", "further") else FEWEST_BUILDS_TO_VERIFY
        return max(0, max(self.spec.budget.builds, least) - made - len(coming))

    def seconds_left(self) -> float:
        if (search := served_by(self.search)) == MAIN:
            return self.spec.budget.seconds - self._elapsed
        spent = sum(run.seconds for run in self.runs if served_by(run.search) == search)
        spent += sum(one.seconds for one in self.builds if served_by(one.search) == search)
        return self.spec.budget.seconds - spent

    def exhausted(self) -> bool:
        return self.runs_left() <= 0 or self.seconds_left() <= 0

    def cancel(self, probes: Collection[Probe]) -> None:
        self.cancelled |= {probe.id for probe in probes}
        self._probes = [probe for probe in self._probes if probe.id not in self.cancelled]

    def cancel_wrong_guesses(self) -> None:
        """A probe that has made its runs may still hold its slot, to finish a build that it began ahead."""
        wanted = {target.build_key for probe in (*self._probes, *self.new_probes) for target in targets_of(probe)}
        self.cancel([probe for probe in self._building_ahead if probe.build_key not in wanted])

    def order(self, orders: Sequence[RunRequest], doing: str) -> NoReturn:
        """Queue as much of `orders` as the budget allows, and end the step."""
        if self.exhausted():
            raise OutOfBudget
        runs = self.runs_left() - sum(len(probe.seeds) for probe, _ in self.in_flight())
        for order in map(self._on_a_sound_build, orders):
            key = order.target.build_key
            paid_for = key in self._built() or any(probe.build_key == key for probe in self._probes + self.new_probes)
            if runs > 0 and order.seeds and (paid_for or self.builds_left()):
                self.new_probes.append(self._probe(order, runs))
                runs -= len(order.seeds)
        if not (self._probes or self.new_probes):
            raise OutOfBudget
        self.progress.doing = doing
        raise Pending

    def order_once(self, orders: Sequence[RunRequest], doing: str) -> NoReturn:
        """As `order`, for a caller that asks for the same runs at every step until they are in."""
        busy = {target.key for _, target in self.in_flight()}
        self.order([order for order in orders if order.target.key not in busy], doing)

    def _built(self) -> set[str]:
        return {build.build_key for build in self.builds}

    def _on_a_sound_build(self, order: RunRequest) -> RunRequest:
        rebuild = 0 if order.exact else self.set_aside.rebuilds.get(order.target.key, 0)
        return replace(order, target=replace(order.target, rebuild=rebuild)) if rebuild else order

    def _refuted_by(self, target: Target) -> list[str]:
        """The other jobs that found this build to be broken. Any worker may still have it."""

        def load() -> dict[str, list[str]]:
            with self.db.read() as session:
                return journal.refuted_builds(session, self.job.id)

        return sorted(job for job, keys in self.cached("refuted builds", load).items() if target.build_key in keys)

    def _probe(self, order: RunRequest, most: int) -> Probe:
        targets = (*order.beside, order.target, *order.ahead)
        refuted = {one.build_key: by for one in targets if (by := self._refuted_by(one))}
        others = {"beside": [one.to_json() for one in order.beside], "ahead": [one.to_json() for one in order.ahead]}
        return Probe(
            job_id=self.job.id,
            kind="run",
            search=self.search,
            label=order.target.run_env.get(SETTING, order.label),
            target=order.target.to_json() | others | {"refuted": refuted},
            build_key=order.target.build_key,
            seeds=[fresh_seed() if seed is None else seed for seed in order.seeds[:most]],
            timeout=self.timeout,
            allowance=self.seconds_left(),
            not_before=self._now + order.pause if order.pause else 0.0,
        )
