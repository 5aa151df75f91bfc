"""A run probe: build its targets, run them in turn, once for each seed, and record every run as it ends."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from sqlalchemy.orm import Session

from bisector import builds
from bisector.builds.variables import run_scripts
from bisector.capture import CANNOT_RUN, Capture
from bisector.digest import digest
from bisector.errors import BisectorError, Interrupted
from bisector.git import Mirrors
from bisector.investigation.kept_server import KEEPS_SERVER, TRIAL
from bisector.investigation.shortcuts import unread_fact
from bisector.investigation.step import MAIN, YARDSTICK, build_family, served_by, submitter_of, targets_of
from bisector.investigation.subject import PREPARED, Prepared
from bisector.investigation.translation import label_of
from bisector.oracles import oracle_kind
from bisector.runtime.heartbeat import Heartbeat
from bisector.runtime.host import Host
from bisector.spaces import LayoutContext, Target, space_kind
from bisector.spec import parse_spec
from bisector.store import jobs, journal, leases
from bisector.store.costs import SOURCE_BUILDS, add_serving
from bisector.store.leases import Lease
from bisector.store.tables import Build, Job, Probe
from bisector.tracing.session import TraceSession

VERIFIED = (MAIN, "inner", "source", SOURCE_BUILDS, "symptoms")  # the searches that rebuild what they name


def run_probe(worker: Host, lease: Lease, heartbeat: Heartbeat) -> None:
    with leases.fenced(worker.db, lease) as (session, job, probe):
        if job.started_at is None or job.status != "running":
            job.status, job.started_at = "running", job.started_at or worker.db.clock(session)
            job.version += 1
        prepared: Prepared = journal.known_fact(session, job.id, PREPARED)
        raised = journal.fact(session, job.id, "capture needs")  # by an oracle, in the middle of the job
    heartbeat.timeout, heartbeat.deadline = probe.timeout, time.monotonic() + probe.allowance
    try:
        _RunProbe(worker, lease, heartbeat, job, probe, prepared, raised and raised.value).work()
    except Interrupted:
        if not heartbeat.out_of_time:
            raise
        with leases.fenced(worker.db, lease) as (session, job, probe):
            if served_by(probe.search) == MAIN or not probe.seeds:
                _finish(session, probe)
            else:  # a follow-up counts only the time of what it finished, and would ask for this again
                probe.state, probe.error = "failed", "its budget of time ran out"
                jobs.request_plan(session, job.id)


class _RunProbe:
    def __init__(
        self, worker: Host, lease: Lease, heartbeat: Heartbeat, job: Job, probe: Probe, prepared: Prepared, raised: Any
    ) -> None:
        self.worker, self.lease, self.heartbeat = worker, lease, heartbeat
        self.job, self.probe, self.prepared, self.raised = job, probe, prepared, raised
        self.spec, self.targets = parse_spec(job.spec), targets_of(probe)
        self.watch = builds.Watch(heartbeat.stop, heartbeat.log, heartbeat.stage)
        self.ahead = [Target(**fields) for fields in probe.target.get("ahead", ())]
        self.tracer = TraceSession()

    def work(self) -> None:
        with ExitStack() as stack, self.tracer:
            opened = []
            for target in self.targets if self.probe.seeds else ():
                with self.worker.devices(self.job, "build", self.watch.stop) as gpus:
                    ends = self._supplies_of_ends(target, gpus)
                    opened.append(build := self._open(target, stack, self.watch, gpus))
                    build.hide_stand_ins(ends)
                self._record_build(target, build)
                if build.failure:
                    self.ahead = []
                    self._record_run(target, build.failure, [])
                    return
            if opened and not self.ahead:
                self._run(opened)
                return
            if opened:
                self._run_while_building(opened, gpus)
        with leases.fenced(self.worker.db, self.lease) as (session, _, held):
            _finish(session, held)

    def _run_while_building(self, opened: list[builds.Build], gpus: Sequence[str]) -> None:
        """The build under way when the runs end goes on, unless the next plan has no use for it and cancels us."""
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self._build_ahead, gpus)
            try:
                self._run(opened)
            except BaseException:
                self.watch.stop.set()
                raise
            self.watch.stage("build")

    def _build_ahead(self, gpus: Sequence[str]) -> None:
        for target in self.ahead:
            # Whatever goes wrong will do so again, and be dealt with, if the build is ever asked for.
            with suppress(BisectorError, OSError), ExitStack() as stack:
                with leases.fenced(self.worker.db, self.lease) as (_, _, held):
                    if not held.seeds:
                        return
                    held.build_key = target.build_key
                if not (build := self._open(target, stack, builds.Watch(self.watch.stop), gpus)).failure:
                    self._record_build(target, build)

    def _open(self, target: Target, stack: ExitStack, watch: builds.Watch, gpus: Sequence[str]) -> builds.Build:
        worker, by, kind = self.worker, submitter_of(self.job), space_kind(target.space)
        spec, home = kind.spec_for(target, self.spec), worker.settings.home
        trust = "local" if by.local else f"{'admin' if by.admin else 'user'}:{by.name}"
        trust += f":{self.job.id}" * by.untrusted  # or a stranger's script could read and poison the user's caches
        needs = oracle_kind(spec.oracle).needs
        if self.raised:
            needs = replace(needs, **self.raised | {"extra_prompts": tuple(self.raised["extra_prompts"])})
        job = builds.Job(
            self.job.id, spec, trust, by.admin, worker.sandbox, by.local, self.prepared["revisions"], needs
        )
        context = LayoutContext(
            spec, by, worker.settings, Mirrors(home, by, watch.stop), self.prepared["patches"], watch
        )
        layout, refuted_by = (
            kind.lay_out(target, context),
            self.probe.target.get("refuted", {}).get(target.build_key, ()),
        )
        clean = "" if self._may_be_warm(target) else target.build_key
        clean = f"{self.job.id} {target.build_key}" if target.rebuild else clean
        # The oracle learns from the ends before anything is verified, so neither goes on from another's build.
        is_end = any(target.build_key == end.build_key for end in target.at_the_ends())
        builder = builds.Builder(home, job, clean, refuted_by, incremental=not is_end)
        return stack.enter_context(builder.build(layout, watch, gpus))

    def _may_be_warm(self, target: Target) -> bool:
        """Only where verification will follow, or where a search has run this very build already."""
        if target.rebuild or not self.spec.verify:
            return False
        if served_by(self.probe.search) in VERIFIED:
            return True
        with self.worker.db.read() as session:
            made = journal.builds(session, self.job.id)
        return any(one.build_key == target.build_key and served_by(one.search) in VERIFIED for one in made)

    def _supplies_of_ends(self, target: Target, gpus: Sequence[str]) -> list[builds.Supplies]:
        """The engine's programs, as the ends have them. Scripts that set no search path find no checkout's by name."""
        scripts = "\n".join(run_scripts(self.spec, lambda path: None))
        if not (self.spec.space.installs or target.space == "source" or "PATH" in scripts):
            return []
        supplies: list[builds.Supplies | None] = []
        for end in target.at_the_ends():
            with self.worker.db.read() as session:
                known = journal.fact(session, self.job.id, key := f"supplies/{digest(end.tree_key, end.artifact)}")
            if known or end.build_key == target.build_key:
                supplies.append(known.value if known else None)
                continue
            with ExitStack() as stack:
                self._record_build(end, build := self._open(end, stack, self.watch, gpus))
            supplies.append(build.supplies)
            with leases.fenced(self.worker.db, self.lease) as (session, job, _):
                journal.add_facts(session, job.id, {key: (build.supplies, False)})
        return list(filter(None, supplies))

    def _run(self, opened: list[builds.Build]) -> None:
        seeds, count = self.probe.seeds, len(opened)
        # Verification and follow-ups start a server afresh for each run, since they need independent runs.
        together = (
            self.probe.search == MAIN
            and count == 1
            and self._shares_server(self.targets[0])
            and not (self.raised or {}).get("fresh_start")
        )
        while seeds:
            turn = -len(seeds) % count  # counted from the end, so that another worker can take over
            with self.worker.devices(self.job, "run", self.watch.stop) as gpus:
                offered = seeds if together else seeds[:1]
                captures = opened[turn].runs(offered, lambda: self.heartbeat.timeout, self.watch, gpus, self.tracer)
            self._record_unread(self.targets[turn], opened[turn])
            for capture in captures:
                seeds = seeds[1:]
                # After a hang or a skip, any round after this one may be waste; the planner can ask again.
                if capture.timed_out or capture.exit_code in CANNOT_RUN:
                    seeds = seeds[: len(seeds) % count]
                self._record_run(self.targets[turn], capture, seeds)
                if not seeds:
                    return

    def _shares_server(self, target: Target) -> bool:
        if self.spec.keep_server or TRIAL in target.run_env:
            return True
        if self.spec.repro or any(target.candidate == end["candidate"] for end in target.ends):
            return False
        with self.worker.db.read() as session:
            keeps = journal.fact(session, self.job.id, KEEPS_SERVER)
        return bool(keeps and keeps.value and target.ends)

    def _record_build(self, target: Target, build: builds.Build) -> None:
        made = Build(job_id=self.job.id, build_key=target.build_key, worker=self.worker.name)
        made.family, made.search, made.candidate = build_family(self.job), self.probe.search, target.candidate
        made.fresh, made.seconds, made.notes = build.fresh, build.seconds, list(build.notes)
        with leases.fenced(self.worker.db, self.lease) as (session, job, _):
            journal.add_build(session, job, made)

    def _record_unread(self, target: Target, build: builds.Build) -> None:
        if self.probe.search == MAIN and target.candidate in (*self.prepared["good"], self.prepared["bad"]):
            with self.worker.db.read() as session:
                known = journal.fact(session, self.job.id, unread_fact(target))
            if not known:
                unread = build.unread_files()
                with leases.fenced(self.worker.db, self.lease) as (session, job, _):
                    journal.add_facts(session, job.id, {unread_fact(target): (unread, False)})

    def _record_run(self, target: Target, capture: Capture, left: list[int]) -> None:
        asked = self.raised and self.raised["top_logprobs"]
        capture = replace(capture, extra_replies=capture.extra_replies or ()) if asked else capture
        capture = replace(capture, candidate=target.candidate)
        columns = {"candidate": target.candidate, "target_key": journal.stored_key(target.key, target.rebuild)}
        columns |= {"worker": self.worker.name, "hardware": self.worker.hardware(self.job)}
        is_alone = [one for one in self.targets if YARDSTICK not in one.run_env] == [target]
        columns |= {} if is_alone else {"label": label_of(target)}
        with leases.fenced(self.worker.db, self.lease) as (session, job, held):
            journal.add_run(session, job, held, capture, **columns)
            add_serving(session, job.id, capture)
            held.seeds, held.faults, held.error = left, 0, None
            if not left and self.ahead:
                jobs.request_plan(session, job.id)
            elif not left:
                _finish(session, held)


def _finish(session: Session, probe: Probe) -> None:
    session.delete(probe)
    jobs.request_plan(session, probe.job_id)
