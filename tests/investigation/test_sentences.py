"""A report says nothing that its runs contradict."""

from bisector.report import markdown
from support.history import FAILS, PASSES, planted
from support.jobs import bisect


def test_no_commit_is_likeliest_while_nothing_has_failed(tmp_path):
    result = bisect(planted(tmp_path, PASSES, PASSES, count=8, budget={"runs": 4}, oracle="exit-code")[0]).result
    assert (result.summary, result.suspects) == ("The budget ran out before the bug had been seen.", [])


def test_a_job_with_no_good_end_speaks_of_none_and_counts_its_passes(tmp_path):
    flaky = f"echo >> {tmp_path}/n; (( $(wc -l < {tmp_path}/n) % 3 )) && {{ {FAILS}; }}; true"
    job = bisect(planted(tmp_path, flaky, flaky, count=4, oracle="exit-code")[0] | {"good": None})
    assert job.result.outcome == "already_bad"
    assert job.result.next_step.startswith("It passed")
    assert "at good" not in markdown(job)


def test_a_report_leads_with_the_symptom_the_culprit_and_what_to_do(tmp_path):
    spec, culprit = planted(tmp_path, count=4)
    lead = markdown(bisect(spec)).partition("<details>")[0]
    assert "shape mismatch" in lead
    assert f"Mend or revert {culprit[:10]}" in lead.replace("`", "")
