"""What an answer's verdicts rest on: people's corrections, the judge's doubt, several symptoms and cut output."""

import json
from contextlib import closing

import pytest
from typer.testing import CliRunner

from bisector.cli import make_app
from bisector.investigation.statements import overrule
from bisector.judges import Assessment
from bisector.judges.text import TextJudge
from bisector.settings import Settings
from bisector.store import jobs, views
from bisector.store.database import Database
from support.history import FAILS, PASSES, Repo, engine, planted
from support.jobs import bisect, finish, notes
from support.outputs import BROKEN, HEALTHY

SOUND, REWORDED, GIBBERISH = (f"echo '{text}'" for text in (HEALTHY[0], HEALTHY[1], BROKEN[0]))


def history(folder, bodies, **fields):
    repo = Repo(folder / "repo")
    shas = repo.line(map(engine, bodies))
    spec = {"repo": str(repo.path), "good": shas[0], "bad": shas[-1], "repro": "./engine"}
    return spec | fields, shas


def every(folder, nth):
    """A shell condition that holds on every nth run of a candidate."""
    return f"echo >> {folder}/$BISECT_CANDIDATE; (( $(wc -l < {folder}/$BISECT_CANDIDATE) % {nth} == 0 ))"


def runs_of(document):
    with closing(Database(Settings.load().database)) as db, db.read() as session:
        return views.run_documents(session, document.id, limit=1000)


def mark(document, candidate, verdict):
    return finish(lambda db, session: overrule(db, session, document.id, candidate, verdict))


def test_one_correction_covers_the_same_output_on_every_commit(tmp_path):
    spec, shas = history(tmp_path, [SOUND] * 2 + [f"echo main: took $RANDOM ms; {REWORDED}"] * 4 + [GIBBERISH] * 2)
    first = bisect(spec)
    assert first.result.culprit.id == shas[6]
    assert "already differs from the good ref's" in " ".join(notes(first).values())

    run = first.result.evidence.good.run
    second = finish(lambda _, session: jobs.correct(session, first.id, run, "bad"))
    assert second.result.culprit.id == shas[2]
    assert "every run with the same output" in notes(second)["corrected"]
    assert {one.verdict for one in runs_of(second) if one.candidate in shas[2:]} == {"bad"}
    assert second.result.failures.after.runs <= second.cost.runs

    third = finish(lambda _, session: jobs.correct(session, first.id, run, None))
    assert third.result.culprit.id == shas[6]


def test_a_correction_of_the_good_refs_own_output_covers_one_commit(tmp_path):
    spec, shas = history(tmp_path, [PASSES] * 3 + [FAILS])
    first = bisect(spec)
    arguments = ["mark", first.id, "bad", "--run", str(first.result.evidence.good.run), "--json"]
    result = json.loads(CliRunner().invoke(make_app(), arguments).stdout)["result"]
    assert result["culprit"]["id"] == shas[2]
    assert f"covers {shas[2][:10]} alone" in result["notes"][0]["message"]


def test_marking_a_commit_that_does_not_build_settles_it_without_building_it(tmp_path):
    build = f"echo $BISECT_CANDIDATE >> {tmp_path}/built; ! grep -q unbuildable engine"
    spec, shas = history(tmp_path, [PASSES, "# unbuildable", FAILS], build=build)
    first = bisect(spec)
    tries = (tmp_path / "built").read_text().count(shas[1])
    assert first.result.outcome == "range"
    assert mark(first, shas[1][:8], "bad").result.culprit.id == shas[1]
    assert mark(first, shas[1], "good").result.culprit.id == shas[2]
    assert (tmp_path / "built").read_text().count(shas[1]) == tries
    assert "'v9' was ignored" in notes(mark(first, "v9", "bad"))["corrected"]
    with pytest.raises(jobs.Conflict, match="no mark on 'v8'"):
        mark(first, "v8", None)


def test_a_new_output_is_no_cure_for_what_only_a_person_can_tell(tmp_path):
    def patch(text):
        return {"patch": f"--- a/engine\n+++ b/engine\n@@ -1,2 +1,2 @@\n #!/bin/bash\n-{REWORDED}\n+{text}\n"}

    fixes = [patch("echo 'The wind piles up the water, and then it lets go of it again.'"), patch(SOUND)]
    spec, shas = history(tmp_path, [SOUND, REWORDED], oracle="exit-code", fixes=fixes, min_failure_rate=0.9)
    first = bisect(spec)
    at_bad = next(run.number for run in runs_of(first) if run.candidate == shas[1])
    result = finish(lambda db, session: overrule(db, session, first.id, at_bad, "bad")).result
    assert result.culprit.id == shas[1]
    assert [fix.verdict for fix in result.fixes] == ["untestable", "fixed"]
    assert "has not judged this output" in result.fixes[0].reason


def test_a_mark_fits_a_flaky_bug(tmp_path):
    flaky = f"if {every(tmp_path, 2)}; then {FAILS}; fi"
    spec, shas = history(tmp_path, [PASSES] * 2 + [flaky] * 4, budget={"runs": 6})
    job = mark(bisect(spec), "HEAD~2", "bad")
    result = finish(lambda _, session: jobs.resume(session, job.id)).result
    assert (result.outcome, result.culprit.id) == ("found", shas[2])


def test_a_text_that_the_judge_barely_dislikes_is_a_close_call_however_often_it_repeats(tmp_path, monkeypatch):
    assess = TextJudge.assess

    def hesitant(self, text, prompt=None):
        if text.strip() == HEALTHY[1]:
            return Assessment(0.6, broken=True, reason="It reads oddly.", kind="salad", signals={"salad": 0.6})
        return assess(self, text, prompt)

    monkeypatch.setattr(TextJudge, "assess", hesitant)
    document = bisect(history(tmp_path, [SOUND, REWORDED], oracle="coherence", verify=False)[0])
    result = document.result
    assert (result.outcome, result.judge_doubt) == ("found", 0.4)
    assert result.confidence >= 0.99
    assert "close call" in result.summary
    assert "more runs would not settle it" in notes(document)["close_call"]


def test_each_symptom_of_the_bad_ref_counts_and_is_placed(tmp_path):
    crashes = f"if ! {{ {every(tmp_path, 2)}; }}; then {FAILS}; fi; {GIBBERISH}"
    spec, shas = history(tmp_path, [SOUND, SOUND, GIBBERISH, GIBBERISH, crashes, crashes])
    document = bisect(spec)
    result = document.result
    assert [(one.kind, one.culprit.id) for one in result.symptoms] == [("failure", shas[4]), ("text", shas[2])]
    assert (result.culprit.id, [one.id for one in result.further]) == (shas[4], [shas[2]])
    assert all(words in result.summary for words in ("shape mismatch", f"{shas[2][:10]}: it generates broken text"))
    assert shas[2][:10] in notes(document)["symptom_begins"]
    assert ("rebuilt", True) in [(check.kind, check.passed) for check in result.symptoms[1].verification]
    assert result.symptoms[1].evidence.bad.text == BROKEN[0]


def test_a_patch_that_makes_the_bug_rarer_is_no_cure(tmp_path):
    patch = f"--- a/engine\n+++ b/engine\n@@ -1,2 +1,3 @@\n #!/bin/bash\n+{every(tmp_path, 9)} || exit 0\n {FAILS}\n"
    spec, _ = planted(tmp_path, count=2, at=1, fixes=[{"patch": patch}], verify=False)
    [fix] = bisect(spec).result.fixes
    assert fix.verdict == "still_bad"
    assert "failures: 1 of 16" in fix.reason
    assert "less often than the bug showed" in fix.reason


def test_same_output_with_swapped_ends_warns_and_cut_output_is_told(tmp_path):
    logs = f"yes llama_model_loader: {'tensor ' * 70} | head -n 400"
    spec, shas = history(
        tmp_path, [f"{logs}; {text}; {logs}" for text in (SOUND, REWORDED)], oracle="same-output", verify=False
    )
    document = bisect(spec | {"good": shas[1], "bad": shas[0]})
    assert (document.result.change, document.result.culprit.id) == ("fix", shas[1])
    assert "swapped" in document.result.summary
    assert {"ends_may_be_swapped", "cut_output"} <= notes(document).keys()
    assert all(run.verdict for run in runs_of(document))
