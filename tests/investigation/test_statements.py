"""People's verdicts: those that contradict each other, those on an end, and those that a repeated job carries."""

import subprocess

import pytest

from bisector.documents import JobDocument
from bisector.investigation.statements import overrule
from bisector.report import repeat_command
from bisector.store import jobs
from support.history import FAILS, PASSES, Repo, engine
from support.jobs import bisect, finish

RIGHT, WRONG, WORSE = (f"echo 'The capital of France is {city}.'" for city in ("Paris", "Lyon", "Rome"))


def searched(folder, bodies, **fields):
    repo = Repo(folder / "repo")
    shas = repo.line(map(engine, bodies))
    spec = {"repo": str(repo.path), "good": shas[0], "bad": shas[-1], "repro": "./engine", "min_failure_rate": 0.5}
    return bisect(spec | fields), shas


def say(job, about, verdict):
    return finish(lambda db, session: overrule(db, session, job.id, about, verdict))


def repeated(job):
    command = repeat_command(job).replace("bisector run", "bisector run --json", 1)
    return JobDocument.model_validate_json(subprocess.run(["bash", "-c", command], capture_output=True).stdout)


@pytest.mark.parametrize(("end", "verdict", "outcome"), [(-1, "good", "not_reproduced"), (0, "bad", "already_bad")])
def test_overruling_an_end_ends_the_job_without_a_run(tmp_path, end, verdict, outcome):
    job, shas = searched(tmp_path, [PASSES, PASSES, FAILS, FAILS])
    marked = say(job, shas[end], verdict)
    assert (marked.result.outcome, marked.cost.runs) == (outcome, job.cost.runs)
    assert "A person marked" in marked.result.summary
    assert repeated(marked).result.outcome == outcome
    assert say(job, shas[end], None).result.culprit.id == shas[2]


@pytest.mark.parametrize("end", [0, -1])
def test_an_end_that_is_marked_untestable_is_not_run_for_ever(tmp_path, end):
    job, shas = searched(tmp_path, [PASSES, PASSES, FAILS, FAILS])
    assert say(job, shas[end], "untestable").cost.runs < job.cost.runs + 30


def test_a_verdict_on_the_same_output_is_refused_and_the_rest_are_carried_along(tmp_path):
    job, shas = searched(tmp_path, [RIGHT] * 3 + [WRONG] * 5)
    at_bad = job.progress.first_look[1].run
    job = say(job, at_bad, "bad")
    assert job.result.culprit.id == shas[3]
    for about in (job.result.evidence.bad.run, shas[3]):
        with pytest.raises(jobs.Conflict, match=f"earlier mark of run {at_bad} .*none --run {at_bad}"):
            say(job, about, "good")
    again = repeated(job)
    assert (again.result.outcome, again.result.culprit.id) == ("found", shas[3])
    assert repeated(again).result.culprit.id == shas[3]
    assert say(job, at_bad, "good").result.outcome == "not_reproduced"  # a change of mind


@pytest.mark.parametrize("fix", [False, True])
def test_a_good_mark_beyond_a_bad_one_is_refused(tmp_path, fix):
    order = slice(None, None, -1 if fix else 1)
    repo = Repo(tmp_path / "repo")
    shas = repo.line(map(engine, ([PASSES] * 6 + [FAILS] * 2)[order]))[order]
    job = bisect({"repo": str(repo.path), "good": shas[0], "bad": shas[-1], "repro": "./engine"})
    say(job, shas[3][:8], "bad")
    with pytest.raises(jobs.Conflict, match=f"earlier mark of {shas[3][:10]} as bad"):
        say(job, shas[4], "good")
    assert len(say(job, shas[2], "good").progress.marks) == 2


def test_a_mark_on_a_commit_that_cannot_be_built_is_carried_along(tmp_path):
    job, shas = searched(
        tmp_path, [PASSES, PASSES, "# unbuildable", FAILS, FAILS], build="! grep -q unbuildable engine"
    )
    job = say(job, "HEAD~2", "bad")
    with pytest.raises(jobs.Conflict, match="of one commit"):
        say(job, shas[2], "good")
    assert job.result.culprit.id == repeated(job).result.culprit.id == shas[2]
