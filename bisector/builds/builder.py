"""Finds or makes the build of each of a job's candidates on this machine, and a slot to run it in.

Candidates that are built alike form a *family*, whose slots pass from one to the next. So a warm build is incremental,
as it is for those who use `git bisect`. A clean build is a family of its own, unless nothing is built at all.
"""

import contextlib
import fcntl
import itertools
import json
import secrets
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from bisector.builds.cache import MADE, in_use, make_room
from bisector.builds.finished import Build
from bisector.builds.job_environment import JobEnvironment
from bisector.builds.layout import Layout
from bisector.builds.making import make_build
from bisector.builds.reuse import Record, family_key
from bisector.builds.slot import Checkout, Slot
from bisector.builds.snapshot import Snapshot
from bisector.builds.toolchain import fingerprint
from bisector.capture import Capture
from bisector.digest import digest
from bisector.execution.context import Job, Watch
from bisector.execution.folders import our_disk, remove
from bisector.execution.locks import lock, try_lock


class Builder:
    """Safe to share between threads, and to open many times on one `home`.

    `clean` names a build that shares nothing compiled or generated with any other. Without `incremental`, a build
    starts from the checkout alone, though it may use ccache. `refuted_by` lists the jobs that found it to be broken.
    """

    def __init__(
        self, home: Path, job: Job, clean: str = "", refuted_by: Sequence[str] = (), *, incremental: bool = True
    ) -> None:
        self._environment = JobEnvironment(home.resolve(), job, clean)
        self._clean, self._refuted_by, self._incremental = clean, refuted_by, incremental
        self._toolchain = fingerprint(self._environment.ambient | job.spec.env)

    def has(self, layout: Layout) -> bool:
        """Whether a finished build is here already."""
        return any(self._finished(self._family(layout), layout))

    @contextlib.contextmanager
    def build(self, layout: Layout, watch: Watch, gpus: Sequence[str] = ()) -> Iterator[Build]:
        """The candidate's build, made now if need be. It keeps its slot while it is open, and is for one thread."""
        environment, asked = self._environment, time.time()
        with contextlib.ExitStack() as stack:
            with our_disk():
                environment.fetch_models(watch)
                stack.enter_context(in_use(environment.cache))
                stack.enter_context(in_use(environment.job_cache.parent))
                family = stack.enter_context(in_use(self._family(layout)))
                with lock(turn := family / f"{digest(layout.key, self._clean)}.lock", watch):
                    build = (
                        self._reopen(family, layout, watch, stack)
                        or self._failure_since(asked, turn, layout)
                        or self._make(family, layout, turn, watch, gpus, stack)
                    )
            stack.callback(build.close)
            yield build

    def _family(self, layout: Layout) -> Path:
        environment, populate = self._environment, layout.populate
        key: list[object] = [family_key(environment.job, layout, environment.recipe, self._toolchain)]
        if isinstance(populate, Checkout) and environment.may_share_slots(layout) and not self._refuted_by:
            key.append(populate.shape)
        else:
            # A release may be published again under its name, and only an installer would notice.
            key += [layout.key, self._clean, self._refuted_by, layout.requirement and environment.job.id]
        return environment.home / "builds" / digest(*key)

    def _finished(self, family: Path, layout: Layout) -> Iterator[tuple[Snapshot, Record]]:
        for folder in sorted((family / MADE).glob(f"{digest(layout.key, self._clean)}-*")):
            if (record := self._usable(snapshot := Snapshot(folder))) and (self._incremental or not record.incremental):
                yield snapshot, record

    def _usable(self, snapshot: Snapshot) -> Record | None:
        record = Record.read(snapshot.folder)
        return record if record and record.suits(self._environment.job, self._environment.ambient, snapshot) else None

    def _reopen(self, family: Path, layout: Layout, watch: Watch, stack: contextlib.ExitStack) -> Build | None:
        """Nothing if its slot is busy with another candidate. To wait for that could be to wait for our own GPU."""
        for snapshot, record in self._finished(family, layout):
            own, name = family / str(record.slot), snapshot.folder.name
            with lock(family / "slots.lock", watch):
                if _claim(own, name, stack):
                    path = own
                elif self._environment.builds_can_move(layout) or _pin(own, name, stack):
                    path = _claim_any(family, name, stack)
                else:
                    continue
                return Build(self._environment, layout, record, snapshot, Slot.open(path)).restored()
        return None

    def _failure_since(self, asked: float, turn: Path, layout: Layout) -> Build | None:
        """A failure is shared with those of its job who were waiting for it. Anyone who asks later tries again."""
        with contextlib.suppress(ValueError):
            job_id, ended, capture = json.loads(turn.read_bytes())
            if job_id == self._environment.job.id and ended > asked:
                return Build(self._environment, layout, Capture.from_json(capture))
        return None

    def _make(
        self, family: Path, layout: Layout, turn: Path, watch: Watch, gpus: Sequence[str], stack: contextlib.ExitStack
    ) -> Build:
        environment, started = self._environment, time.monotonic()
        snapshot = Snapshot(family / MADE / f"{digest(layout.key, self._clean)}-{secrets.token_hex(3)}")
        with lock(family / "slots.lock", watch):
            slot = Slot.open(_claim_any(family, snapshot.folder.name, stack))
        if self._clean:
            remove(environment.job_cache)  # what a failed try left there
        base = Snapshot(family / MADE / slot.build)
        warm = self._incremental and environment.builds_on_others(layout) and slot.build and self._usable(base)
        if not isinstance(layout.populate, Checkout):
            slot = slot.wipe()
        try:
            outcome = make_build(environment, layout, slot, snapshot, base if warm else None, watch, gpus)
            if warm and isinstance(outcome, Capture) and outcome.stage != "checkout" and not outcome.timed_out:
                watch.log("\nThe incremental build failed, so it is tried again from the checkout alone.\n")
                outcome = make_build(environment, layout, slot, snapshot, None, watch, gpus)
        except BaseException:
            remove(snapshot.folder)
            raise
        seconds = time.monotonic() - started
        if isinstance(outcome, Capture):
            remove(snapshot.folder)
            turn.write_text(json.dumps([environment.job.id, time.time(), outcome.to_json()]))
            return Build(environment, layout, outcome, fresh=True, seconds=seconds)
        make_room(environment.home, outcome.size, environment.settings)
        return Build(environment, layout, outcome, snapshot, slot, fresh=True, seconds=seconds)


def _claim_any(family: Path, build: str, stack: contextlib.ExitStack) -> Path:
    return next(path for number in itertools.count() if _claim(path := family / str(number), build, stack))


def _claim(slot: Path, build: str, stack: contextlib.ExitStack) -> bool:
    """Take a slot for `build` until `stack` closes, unless it is in use or is pinned to another."""
    with contextlib.ExitStack() as holding:
        if not holding.enter_context(try_lock(slot.with_suffix(".lock"))):
            return False
        with try_lock(pin := slot.with_suffix(".pin")) as unpinned:
            if unpinned:
                pin.write_text(build)
            elif pin.read_text() != build:
                return False
        stack.push(holding.pop_all())
        return True


def _pin(slot: Path, build: str, stack: contextlib.ExitStack) -> bool:
    """Keep `build` in the slot where it is now: the paths that were compiled into a copy of it still lead there."""
    pin = stack.enter_context(slot.with_suffix(".pin").open())
    if pin.read() != build:
        return False
    fcntl.flock(pin, fcntl.LOCK_SH)
    return True
