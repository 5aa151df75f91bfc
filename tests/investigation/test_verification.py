"""Real histories and scripts that mislead a search, and what verification makes of them."""

from bisector.spec import Budget
from bisector.store import jobs
from support.history import FAILS, PASSES, Repo, engine, planted
from support.jobs import bisect, finish, notes

MILLISECONDS = {"kind": "metric", "pattern": r"ms=(\d+)"}
ANY_BUG_FAILS = engine("! ls *.bug 2>/dev/null")


def counted(path):
    """Shell text that sets $k to how often it has run."""
    return f"echo >> {path}; k=$(wc -l < {path})"


def history(tmp_path, trees, **fields):
    repo = Repo(tmp_path / "repo")
    shas = repo.line(trees)
    spec = {"repo": str(repo.path), "good": shas[0], "bad": shas[-1], "repro": "./engine", "oracle": "exit-code"}
    return spec | fields, shas


def checks(document):
    return [(check.kind, check.passed) for check in document.result.verification]


def test_rebuilds_have_an_empty_cache_and_run_in_turn(tmp_path):
    build = f'echo $(ls "$BISECT_CACHE" | wc -l) >> {tmp_path}/cached; touch "$BISECT_CACHE/object"'
    repro = f"echo $BISECT_CANDIDATE >> {tmp_path}/ran; ./engine"
    spec, culprit = planted(tmp_path, count=4, build=build, repro=repro)
    document = bisect(spec, slots=2)
    assert checks(document) == [("rebuilt", True), ("undone", True), ("lasts", True)]
    assert "in the 1 of its 2 files" in document.result.verification[1].text  # version.py changes in every commit
    assert (tmp_path / "cached").read_text().split()[-4:] == ["1", "0", "0", "0"]
    assert f"{document.result.narrowed.good[0]}\n{culprit}\n" * 3 in (tmp_path / "ran").read_text()

    unverified = bisect(spec | {"verify": False})
    assert (unverified.result.culprit.id, checks(unverified)) == (culprit, [])
    assert "not_verified" in notes(unverified)


def test_a_broken_build_is_refuted_and_not_used_by_the_next_job(tmp_path):
    build = f"{counted(tmp_path / 'builds')}; cp engine built; if (( k == 3 )); then echo false >> built; fi"
    spec, culprit = planted(tmp_path, count=5, at=4, build=build, repro="./built", oracle="exit-code")
    first = bisect(spec)
    assert first.result.culprit.id == culprit
    assert "build_refuted" in notes(first)
    assert bisect(spec | {"verify": False}).result.culprit.id == culprit


def test_a_stale_cache_that_hides_the_bug_at_bad_is_seen_through(tmp_path):
    build = 'cp -n engine "$BISECT_CACHE"/ || true; cp "$BISECT_CACHE/engine" built'
    spec, culprit = planted(tmp_path, count=3, at=1, build=build, repro="./built", min_failure_rate=0.5)
    assert bisect(spec).result.culprit.id == culprit


def test_a_machine_that_stays_down_is_named_and_the_job_can_go_on(tmp_path, monkeypatch):
    monkeypatch.setenv("BISECTOR_OUTAGE_SECONDS", "0.5")
    busy = f"{counted(tmp_path / 'runs')}; (( k == 4 )) && touch {tmp_path}/busy"
    repro = f"{busy}; if [ -e {tmp_path}/busy ]; then echo 'error: device busy' >&2; exit 1; fi; ./engine"
    spec, culprit = planted(tmp_path, count=6, repro=repro)
    first = bisect(spec)
    assert (first.result.outcome, first.result.culprit) == ("inconclusive", None)
    assert "The machine is at fault" in first.result.summary

    (tmp_path / "busy").unlink()
    second = finish(lambda _, session: jobs.resume(session, first.id, Budget()))
    assert second.result.culprit.id == culprit
    assert "outage" in notes(second)


def test_a_build_that_keeps_failing_is_given_up_until_the_job_is_continued(tmp_path):
    build = f"echo $BISECT_CANDIDATE >> {tmp_path}/built; [ -e {tmp_path}/online ] || grep -q ok engine"
    spec, culprit = planted(tmp_path, count=2, at=1, build=build)
    first = bisect(spec)
    assert first.result.outcome == "untestable"
    assert (tmp_path / "built").read_text().count(culprit) == 3
    (tmp_path / "online").touch()
    assert finish(lambda _, session: jobs.resume(session, first.id, Budget())).result.culprit.id == culprit


def test_a_break_that_was_reverted_and_made_again_is_blamed_the_second_time(tmp_path):
    spec, shas = history(tmp_path, [engine(FAILS if step in (2, 3, 4, 6, 7, 8) else PASSES) for step in range(9)])
    document = bisect(spec)
    assert document.result.culprit.id == shas[6]
    assert "earlier_change" in notes(document)


def test_a_second_bug_is_named_too(tmp_path):
    spec, shas = history(
        tmp_path, [ANY_BUG_FAILS | {f"{at}.bug": "x\n" for at in (2, 4) if step >= at} for step in range(6)]
    )
    document = bisect(spec)
    assert [one.id for one in (document.result.culprit, *document.result.further)] == [shas[2], shas[4]]
    assert "Undoing it is not enough" in document.result.summary


def test_a_commit_that_only_rewrites_the_faulty_line_is_no_second_bug(tmp_path):
    bodies = [PASSES, "false", "false", "false # tidied", "false # tidied"]
    spec, shas = history(tmp_path, [engine(body) | {"flags": str(body != PASSES)} for body in bodies])
    document = bisect(spec)
    assert (document.result.culprit.id, document.result.further) == (shas[1], [])
    assert "files where it could not be undone" in notes(document)["undoing_is_not_enough"]


def test_undoing_only_a_change_log_starts_no_second_search(tmp_path):
    bodies = [PASSES, "false", "false", "false # tidied", "false # tidied"]
    spec, shas = history(tmp_path, [engine(body) | {"CHANGELOG.md": str(body != PASSES)} for body in bodies])
    document = bisect(spec)
    assert (document.result.culprit.id, checks(document)) == (shas[1], [("rebuilt", True), ("lasts", True)])


def test_the_largest_step_is_the_culprit_even_below_the_threshold(tmp_path):
    times = [1000, 1000, 1450, 1450, 1780, 1780, 2000]
    halved = "--- a/engine\n+++ b/engine\n@@ -1,2 +1,2 @@\n #!/bin/bash\n-echo ms=2000\n+echo ms={}\n"
    fixes = [{"patch": halved.format(ms)} for ms in (1200, 1005)]
    spec, shas = history(tmp_path, [engine(f"echo ms={ms}") for ms in times], oracle=MILLISECONDS, fixes=fixes)
    result = bisect(spec).result
    assert (result.culprit.id, [one.id for one in result.further]) == (shas[2], [shas[4], shas[6]])
    assert [(step.before, step.after) for step in result.steps] == [(1000, 1450), (1450, 1780), (1780, 2000)]
    assert "from 1,000 to 1,450, 45% of the gap" in result.summary
    assert (result.evidence.good.candidate, result.evidence.bad.candidate) == (shas[1], shas[2])
    assert [fix.verdict for fix in result.fixes] == ["still_bad", "fixed"]
    assert "measures 1,200 where the good end measures 1,000" in result.fixes[0].reason


def test_creep_gives_the_curve_and_no_culprit(tmp_path):
    spec, _ = history(tmp_path, [engine(f"echo ms={1000 + 3 * step}") for step in range(9)], oracle=MILLISECONDS)
    result = bisect(spec).result
    assert (result.outcome, result.culprit, result.suspects) == ("inconclusive", None, [])
    assert all(point.value == 1000 + 3 * point.position for point in result.curve)
    assert len(result.curve) >= 4


def test_a_machine_that_slows_down_gets_a_yardstick(tmp_path):
    timing = counted(tmp_path / "runs") + "; echo ms=$(( {} * (100 + (k >= 8) * 7) / 100 ))"
    ms = [timing.replace("{}", level) for level in ("1000", "1100")]
    spec, culprit = planted(tmp_path, *ms, count=4, oracle=MILLISECONDS)
    document = bisect(spec)
    assert (document.result.culprit.id, document.result.share) == (culprit, 1.0)
    assert "the whole gap" in document.result.summary
    assert "drift" in notes(document)


def test_values_that_fail_for_a_while_are_not_the_threshold():
    repro = "(( N < 3 || (N >= 9 && N < 12) ))"
    document = bisect({"parameter": "N", "good": 0, "bad": 16, "repro": repro, "oracle": "exit-code"})
    assert document.result.culprit.id == "12"


def test_a_long_untestable_stretch_of_values_is_counted():
    spec = {"parameter": "N", "good": 0, "bad": 5000, "setup": "(( N == 0 || N == 5000 ))", "repro": "(( N == 0 ))"}
    assert "among 5,000 values" in bisect(spec).result.summary
