"""What a check's result does to a watch."""

import pytest

from bisector.api.watches.state import WatchState, after_check
from bisector.documents import Culprit, Ends, FailureRate, Result
from support.watch_year import BREAKS, simulate_year

HEALTHY = WatchState(last_good="a", checked="a")


def result(outcome, culprit=None, rate=1.0):
    found = {"culprit": Culprit(id=culprit), "narrowed": Ends(good=["parent"], bad=culprit)} if culprit else {}
    return Result(outcome=outcome, oracle="any", summary="", failure_rate=FailureRate(before=0, after=rate), **found)


def test_a_year_of_flaky_checks_names_every_break_and_notices_every_fix():
    year = simulate_year(seed=1)
    assert set(year.breaks) <= set(year.named)
    assert (year.false_alarms <= 1, year.fixes >= BREAKS) == (True, True)


def test_a_culprit_is_reported_once_and_another_is_reported_too():
    state, events = HEALTHY, []
    for tip, found in enumerate([result("found", "x"), result("found", "x"), result("range"), result("found", "y")]):
        state, _, event = after_check(state, str(tip), found)
        events.append(event)
    assert (events, state.last_good, state.good([])) == (["broken", None, "broken", "broken"], "a", ["parent"])


def test_a_last_good_version_that_fails_too_is_given_up_before_any_alarm():
    state, _, event = after_check(HEALTHY, "b", result("already_bad"))
    assert (event, state.checked, state.good(["v1"])) == (None, "a", ["v1"])
    state, _, event = after_check(state, "b", result("already_bad"))
    assert (event, state.checked, state.culprit) == ("broken", "b", None)


@pytest.mark.parametrize("ending", [None, result("inconclusive"), result("untestable")])
def test_a_check_with_no_answer_neither_raises_nor_ends_an_alarm(ending):
    broken = after_check(HEALTHY, "b", result("found", "x")).state
    for before in (HEALTHY, broken):
        state, verdict, event = after_check(before, "c", ending)
        assert (verdict, event, state.failing, state.last_good) == ("unknown", None, before.failing, "a")


def test_a_rare_bug_takes_more_clean_runs_to_be_called_fixed():
    state = after_check(HEALTHY, "b", result("found", "x", rate=0.3)).state
    assert (HEALTHY.min_failure_rate(None), state.min_failure_rate(None)) == (0.3, pytest.approx(0.1))
