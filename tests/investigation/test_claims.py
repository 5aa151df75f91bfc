"""Every count and check in a result comes from stored runs, whatever people have marked or corrected."""

import random
import re
from contextlib import suppress

import pytest

from bisector.settings import Settings
from bisector.store import jobs, views
from bisector.store.database import Database
from support.jobs import bisect, finish

LAST = 12


def values_job(culprit, every=1):
    """From the value `culprit` on, it fails one run in `every`."""
    repro = f"(( N < {culprit} || $(echo >> $COUNTER; wc -l < $COUNTER) % {every} != 0 ))"
    return {"parameter": "N", "good": 0, "bad": LAST, "repro": repro, "oracle": "exit-code", "min_failure_rate": 0.3}


def stored_runs(job):
    db = Database(Settings.load().database)
    with db.read() as session:
        runs = views.run_documents(session, job.id, limit=10_000)
    db.close()
    return runs


def assert_only_tells_of_runs(job):
    result, runs = job.result, stored_runs(job)
    for check in result.verification:
        own = [runs[number - 1] for number in check.runs]
        for name, failed, made in re.findall(r"(\d+|\d+ values) failed (\d+) of (\d+) run", check.text):
            there = [run.verdict for run in own if run.candidate == name or not name.isdigit()]
            assert (there.count("bad"), len(there)) == (int(failed), int(made))
        if check.kind == "rebuilt":
            told = re.findall(r"\d+", check.text.partition(" rebuilt")[0])
            assert set(told) == {run.candidate for run in own if run.label.endswith("rebuilt")}
    if result.culprit:
        for counts, later in ((result.failures.before, False), (result.failures.after, True)):
            there = [run.verdict for run in runs if (int(run.candidate) >= int(result.culprit.id)) == later]
            assert counts.failures <= there.count("bad")
            assert counts.runs - counts.failures <= there.count("good")
        if {result.culprit.id, *result.narrowed.good} & job.progress.marks.keys():
            assert "a person's word" in result.summary


@pytest.mark.parametrize("seed", range(4))
def test_random_jobs_marks_and_corrections(tmp_path, seed):
    rng = random.Random(seed)
    job = bisect(values_job(rng.randrange(1, LAST), rng.choice([1, 1, 2])) | {"env": {"COUNTER": str(tmp_path / "n")}})
    assert_only_tells_of_runs(job)
    for _ in range(3):
        verdict = rng.choice(["good", "bad", "untestable"])
        change, what = rng.choice(
            [(jobs.mark, str(rng.randrange(1, LAST))), (jobs.correct, rng.randint(1, job.cost.runs))]
        )
        with suppress(jobs.Conflict):
            job = finish(lambda _, session, given=(job.id, what, verdict), change=change: change(session, *given))
        assert_only_tells_of_runs(job)


def test_an_answer_made_of_two_marks_claims_no_runs(tmp_path):
    job = bisect(values_job(2) | {"env": {"COUNTER": str(tmp_path / "n")}, "verify": True})

    def mark_both(_, session):
        jobs.mark(session, job.id, "8", "good")
        return jobs.mark(session, job.id, "9", "bad")

    result = finish(mark_both).result
    assert (result.culprit.id, result.verification) == ("9", [])
    assert "on a person's word for 9 and 8" in result.summary
    assert "confidence" not in result.summary
