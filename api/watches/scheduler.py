"""Starts the checks that are due, and takes in those that have ended. Any number of API processes may do both."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sqlalchemy import Select, exists, select
from sqlalchemy.orm import Session

from bisector.api import submission
from bisector.api.auth import Principal
from bisector.api.watches import manage
from bisector.api.watches.figures import METRIC, figures_of, has_crept
from bisector.api.watches.mends import with_mends
from bisector.api.watches.newest import current_ends
from bisector.api.watches.state import Event, WatchState, after_check, can_start_over, creeps
from bisector.documents import ACTIVE, Ends, Note, Result
from bisector.errors import BisectorError
from bisector.oracles import oracle_kind
from bisector.report.wording import short
from bisector.settings import Settings
from bisector.spec import JobSpec, parse_spec
from bisector.store import journal
from bisector.store.clock import Now
from bisector.store.database import Database
from bisector.store.secrets import scrub
from bisector.store.tables import Job, Run, Token
from bisector.store.watches import Check, Watch

log = logging.getLogger(__name__)

# A look-up may have to clone a repository. If its process dies meanwhile, another tries after this many seconds.
LOOK_UP_SECONDS = 600
LOOK_UPS_AT_ONCE = 4
REPORTING = ("callback", "issue")  # a check's job has neither, since only a change is reported
REVOKED = "its owner's token was revoked"
MEASURED_RUNS = 12  # the latest of a tip


class Scheduler:
    def __init__(self, db: Database, settings: Settings, principal: Callable[[str], Principal | None]) -> None:
        self._db, self._settings, self._principal = db, settings, principal

    def start_due(self) -> None:
        with self._db.read() as session:
            due = session.scalars(_due().with_only_columns(Watch.id).limit(8 * LOOK_UPS_AT_ONCE)).all()
        with ThreadPoolExecutor(LOOK_UPS_AT_ONCE) as threads:
            list(threads.map(self._look, due))

    def take_in_ended(self) -> None:
        ended = select(Check.watch_id).join(Job).where(Check.verdict == "pending", Job.status.not_in(ACTIVE))
        revoked = select(Watch.id).join(Token, Token.name == Watch.owner)
        revoked = revoked.where(Watch.due.is_not(None), Token.revoked_at.is_not(None))
        with self._db.read() as session:
            to_stop, to_settle = session.scalars(revoked).all(), session.scalars(ended).all()
        for watch_id in (*to_stop, *to_settle):
            with self._db.write() as session:
                if (watch := session.get(Watch, watch_id, with_for_update=True)) and watch_id in to_stop:
                    manage.stop(self._db, session, watch, REVOKED)
                elif watch:
                    self._settle(session, watch)

    def _look(self, watch_id: str) -> None:
        """The look-up is slow, so it runs between two transactions. The first keeps others from repeating it."""
        db = self._db
        with db.write() as session:
            if (watch := session.scalar(_due().where(Watch.id == watch_id).with_for_update())) is None:
                return None
            forced, watch.forced = watch.forced, False
            watch.due = held_until = db.clock(session) + LOOK_UP_SECONDS
        by, spec, error, asked = self._principal(watch.owner), None, None, (watch.spec, watch.owner)
        try:
            if by:  # the owner's rights and the service's rules may have changed since the watch was made
                checked = submission.check(watch.spec, by)
                ends = current_ends(checked, by.submitter, self._settings)
                spec = with_mends(checked, by.submitter, self._settings, WatchState(**watch.state), ends.bad)
        except (BisectorError, OSError) as problem:
            error = str(problem)
        with db.write() as session:
            watch = session.get(Watch, watch_id, with_for_update=True)
            if watch is None or watch.due is None or watch.paused or (watch.spec, watch.owner) != asked:
                return None  # whoever changed it has set its next look
            watch.looked_at = db.clock(session)
            if by is None:
                return manage.stop(db, session, watch, REVOKED)
            if watch.due == held_until:  # else someone asked for another look meanwhile
                watch.due = db.clock(session) + watch.every
            try:
                if spec and not session.scalar(select(Watch.id).where(Watch.id == watch_id, _has_pending_check())):
                    self._start(session, watch, spec, ends, by, forced=forced)
            except BisectorError as problem:
                error = str(problem)
            watch.error = scrub(error)

    def _start(self, session: Session, watch: Watch, spec: JobSpec, ends: Ends, by: Principal, *, forced: bool) -> None:
        state, tip = WatchState(**watch.state), ends.bad
        has_answer = (tip == state.last_good or state.culprit is not None) and not state.unanswered
        if tip == state.checked and (has_answer or not forced):
            return
        good = [one for one in state.good(ends.good) if one != tip] or [one for one in ends.good if one != tip]
        fields: dict[str, Any] = {name: value for name, value in spec.fields().items() if name not in REPORTING}
        if not good and oracle_kind(spec.oracle).needs_good:  # with nothing to compare it with, it must at least run
            fields["oracle"] = "exit-code"
        fields |= {"good": good[0] if len(good) == 1 else good or None, "bad": tip}
        fields["min_failure_rate"] = state.min_failure_rate(spec.min_failure_rate)
        job = submission.queue(self._db, session, parse_spec(fields), by)
        session.add(Check(watch_id=watch.id, job_id=job.id, candidate=tip, created_at=job.created_at))
        log.info("watch %s checks %s", watch.id, short(tip), extra={"job": job.id})

    def _settle(self, session: Session, watch: Watch) -> None:
        check = session.scalar(select(Check).filter_by(watch_id=watch.id, verdict="pending"))
        job = session.get_one(Job, check.job_id, with_for_update=True) if check else None
        if check is None or job is None or job.status in ACTIVE:
            return  # another process has done it, or a person has continued the job
        before, result = WatchState(**watch.state), Result(**job.result) if job.result else None
        state, check.verdict, event = after_check(before, check.candidate, result)
        if result is None and job.refused and can_start_over(before):  # a forced push has removed the last good one
            state = state.model_copy(update={"start_over": True})
        if result:
            state = _measure(session, watch, check, state)
        watch.state = state.model_dump()
        if watch.due is not None:
            watch.error = job.error if result is None else None
            if (state.start_over and not before.start_over) or (state.from_baseline and not before.from_baseline):
                watch.due = self._db.clock(session)
        if result and event:
            self._report(session, watch, check, job, result, _note(watch, before, check, event, result))
            check.event = event

    def _report(self, session: Session, watch: Watch, check: Check, job: Job, result: Result, note: Note) -> None:
        """The job that found the change is the report, and is delivered as any job's is."""
        job.result = result.model_copy(update={"notes": [note, *result.notes]}).model_dump(mode="json")
        job.version += 1
        if callback := watch.spec.get("callback"):
            job.spec, job.callback_due = job.spec | {"callback": callback}, self._db.clock(session)
        check.unreported = watch.issue_repo is not None


def _measure(session: Session, watch: Watch, check: Check, state: WatchState) -> WatchState:
    oracle = parse_spec(watch.spec).oracle
    own = select(Run.number).filter_by(job_id=check.job_id, candidate=check.candidate, search="main")
    numbers = session.scalars(own.order_by(Run.number.desc()).limit(MEASURED_RUNS)).all()
    figures = figures_of([journal.capture(session, check.job_id, number) for number in numbers], oracle)
    check.figures, check.value = figures, figures.get(METRIC)
    if check.verdict != "good":
        return state
    if oracle.kind == "metric" and check.value is None:
        check.verdict = "unknown"
        return WatchState(checked=check.candidate, unanswered="the metric's pattern finds no number in the output")
    return state.measured(figures, crept=has_crept(state.figures, figures, oracle))


def _note(watch: Watch, before: WatchState, check: Check, event: Event, result: Result) -> Note:
    tip = short(check.candidate)
    if event == "fixed":
        bug = f"the failure that began at {short(before.culprit)}" if before.culprit else "the failure"
        return Note(code="watch_fixed", message=f"Watch {watch.id}: {bug} is gone at {tip}.")
    if not before.failing and (creeps(result) or before.from_baseline):
        since = f" than {short(before.baseline)}" if before.from_baseline and before.baseline else ""
        return Note(code="watch_broken", message=f"Watch {watch.id}: little by little, {tip} has become worse{since}.")
    passed = f" It last passed at {short(before.last_good)}." if before.last_good else ""
    if before.failing:
        return Note(
            code="watch_broken",
            message=f"Watch {watch.id}: the repro still fails at {tip}, with another cause.{passed}",
        )
    return Note(code="watch_broken", message=f"Watch {watch.id}: the repro fails at {tip}.{passed}")


def _has_pending_check() -> Any:
    return exists().where(Check.watch_id == Watch.id, Check.verdict == "pending")


def _due() -> Select[Watch]:
    return select(Watch).where(Watch.due <= Now(), ~Watch.paused, ~_has_pending_check()).order_by(Watch.due)
