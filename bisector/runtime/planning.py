"""A planning step: go as far as the runs so far allow, then write down what was decided."""

from contextlib import suppress
from functools import partial

from bisector.investigation.audience import share
from bisector.investigation.job import investigate
from bisector.investigation.statements import overruled_end
from bisector.investigation.step import Pending, PlanningStep, StepCache
from bisector.runtime.heartbeat import Heartbeat
from bisector.runtime.host import Host
from bisector.spec import parse_spec
from bisector.store import jobs, journal, leases
from bisector.store.leases import Lease

KEPT_CACHES = 16
_caches: dict[tuple[str, int], StepCache] = {}


def plan_job(worker: Host, lease: Lease, heartbeat: Heartbeat) -> None:
    db = worker.db
    with db.read() as session:
        job = jobs.get(session, lease.job_id)
    # Taken out while in use and put back only after the commit, so it never holds what the database does not.
    key = (job.id, job.epoch)
    cache = _caches.pop(key, None) or StepCache(parse_spec(job.spec))
    step = PlanningStep(db, worker.settings, job, cache, worker.slots_for(job), heartbeat.stop)
    step.scoring_gpus = partial(worker.scoring_gpus, job, heartbeat.stop)
    share(step)
    finished = False
    with suppress(Pending):
        step.result = overruled_end(step)
        if not step.result:
            investigate(step)
        finished = True
    step.cancel_wrong_guesses()

    with leases.fenced(db, lease) as (session, job, probe):
        journal.add_facts(session, job.id, step.new_facts)
        journal.set_verdicts(session, job.id, step.new_verdicts)
        job.result = step.result.model_dump(mode="json") if step.result else None
        job.progress = step.progress.model_dump(mode="json")
        job.version += 1
        if finished:
            jobs.end(db, session, job, "finished")
            return
        journal.replace_probes(session, job.id, step.cancelled, step.new_probes, step.timeout)
        probe.state, probe.faults, probe.error = "queued" if probe.again else "idle", 0, None
        if probe.again:
            session.info["queued_work"] = True
    _caches[key] = cache
    for oldest in list(_caches)[:-KEPT_CACHES]:
        _caches.pop(oldest, None)
