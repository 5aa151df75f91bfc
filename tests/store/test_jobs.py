from concurrent.futures import ThreadPoolExecutor

import pytest

from bisector.access import Submitter
from bisector.errors import BadInput
from bisector.spec import parse_spec
from bisector.store import fleet, jobs, placement, retention, tokens
from bisector.store.listing import JobFilter, list_jobs
from bisector.store.readers import EVERYTHING, ReadRights
from bisector.store.tables import Job, Run, Token
from support.stores import SPEC, add_job, add_run, add_worker, change, end, rows

P40, RTX = ("Tesla P40", 22.5), ("RTX 4090", 24)


def listed(db, rights=EVERYTHING, **wanted):
    with db.read() as session:
        return list_jobs(session, JobFilter(**wanted), rights)


def ids(db, **wanted):
    return [job.id for job in listed(db, **wanted).jobs]


def waiting(db, job_id):
    with db.read() as session:
        return fleet.waiting_for(session, jobs.get(session, job_id))


def test_racing_submissions_with_one_key_make_one_job(db):
    def submit(_):
        with db.write() as session:
            return jobs.submit(db, session, parse_spec(SPEC), Submitter("ada"), "key").id

    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(submit, range(16)))) == 1


def test_pages_hold_every_job_once_even_with_equal_times_and_new_arrivals(db):
    made = {add_job(db) for _ in range(7)}
    change(db, Job, created_at=1e9)
    seen, after = [], None
    for _ in range(3):
        page = listed(db, limit=3, after=after)
        seen, after = seen + [job.id for job in page.jobs], page.next
        add_job(db)
    assert after is None
    assert sorted(seen) == sorted(made)


def test_filters_and_search(db):
    found, public = add_job(db, repo="/srv/llama.cpp"), add_job(db, owner="bob", public=True)
    end(db, found, {"culprit": {"id": "abc123", "title": "Rework RoPE"}})
    assert ids(db, status="finished") == ids(db, outcome="found") == ids(db, q="LLAMA rope") == [found]
    assert ids(db, q=public) == ids(db, owner="bob") == ids(db, rights=ReadRights()) == [public]
    assert ids(db, q="%") == []


def test_search_cannot_be_used_to_guess_a_secret(db):
    end(db, add_job(db, repo="https://ada:hunter22@host/x", env={"KEY": "opensesame"}), {"summary": "opensesame"})
    assert ids(db, q="hunter") == ids(db, q="opens") == []


def test_a_job_says_what_it_is_waiting_for(db):
    job_id = add_job(db, requires={"gpus": 2, "vram_gb": 24, "labels": ["lab"]})
    wanted = "Waiting for a worker with 2 GPUs and 24 GB of GPU memory and the label 'lab'"
    assert waiting(db, job_id) == f"{wanted}; none is online"
    add_worker(db, "mixed", P40, RTX, labels=["lab"])
    add_worker(db, "small", ("T4", 15), ("T4", 15), labels=["lab"])
    add_worker(db, "elsewhere", P40, P40)
    assert waiting(db, job_id) == f"{wanted}; none of those online can serve it"
    add_worker(db, "right", P40, P40, labels=["lab"])
    assert waiting(db, job_id) == "Waiting for a free slot"


def test_only_a_job_without_runs_moves_when_its_hardware_is_gone(db):
    fresh, measured = add_job(db, probes=1), add_job(db, probes=1)
    add_run(db, measured)
    change(db, Job, hardware_class="Tesla P40 (22 GB)")
    add_worker(db, "a", RTX)
    placement.sweep(db)
    assert waiting(db, fresh) == "Waiting for a free slot"
    assert "Tesla P40 (22 GB), on which this job began" in waiting(db, measured)


def test_retention_removes_old_runs_and_keeps_the_answer(db):
    old, recent, running = add_job(db), add_job(db), add_job(db)
    for job_id in (old, recent, running):
        add_run(db, job_id)
    end(db, old, {"summary": "Kept."})
    end(db, recent)
    change(db, Job, Job.id.in_([old, running]), created_at=1, ended_at=Job.ended_at - 1000)
    assert (retention.prune(db, 900), retention.prune(db, 900)) == (1, 0)
    assert {run.job_id for run in rows(db, Run)} == {recent, running}
    assert rows(db, Job, id=old)[0].result["summary"] == "Kept."
    with pytest.raises(jobs.Conflict, match="retention"), db.write() as session:
        jobs.resume(session, old)


def test_a_token_is_stored_hashed_and_can_be_rotated(db):
    with db.write() as session:
        first = tokens.create(db, session, "ci", tokens.Role.READER)
    assert first not in str(vars(rows(db, Token)[0]))
    with db.write() as session:
        with pytest.raises(BadInput, match="already"):
            tokens.create(db, session, "ci", tokens.Role.READER)
        tokens.revoke(db, session, "ci")
        second = tokens.create(db, session, "ci", tokens.Role.SUBMITTER)
        assert tokens.holding(session, first) is None
        assert tokens.holding(session, second).role == "submitter"


@pytest.mark.parametrize("name", ["admin", "local", "github:ggml-org/llama.cpp", "Ada Lovelace", ""])
def test_a_token_cannot_take_a_name_that_owns_others_jobs(db, name):
    with pytest.raises(BadInput, match="name"), db.write() as session:
        tokens.create(db, session, name, tokens.Role.READER)
