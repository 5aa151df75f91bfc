"""Whole searches against made-up histories, one for each way that a bisection goes wrong."""

import random
from statistics import fmean

import pytest

from bisector.planner import Conclusion, Costs, Graph, Next, Probe, State, Tally, plan
from support.simulation import Job, descendants, line

COSTS = Costs(build=10, run=1)


def step_at(culprit, before=0.0, after=1.0, gap=()):
    return lambda node: None if node in gap else after if node >= culprit else before


def search(graph, rate, seed=0, **options):
    job = Job(rate, random.Random(seed), **options)
    return job.search(graph), job


def graph_of(parents, old=(0,), **options):
    return Graph(parents, [float(bool(own)) for own in parents], old, len(parents) - 1, **options)


def failing(nodes):
    return lambda node: float(node in nodes)


@pytest.mark.parametrize(("fix", "first", "second"), [(False, 0, 9), (True, 9, 0)])
def test_the_good_ref_runs_first_then_the_bad_one(fix, first, second):
    graph = line(10, fix=fix)
    assert plan(graph, State({}, (), (), COSTS)).probes == (Probe(first, 1),)
    assert plan(graph, State({first: Tally(good=1)}, {first}, (), COSTS)).probes == (Probe(second, 1),)
    assert plan(graph, State({}, (), (), COSTS, slots=4)).probes == (Probe(first, 1), Probe(second, 1))


@pytest.mark.parametrize("culprit", [1, 2, 100, 254, 255])
def test_a_repeatable_bug_takes_no_more_builds_than_plain_bisection(culprit):
    answer, job = search(line(256), step_at(culprit))
    assert (answer.outcome, answer.culprit, answer.fails_before) == ("found", culprit, False)
    assert answer.confidence >= 0.99
    assert answer.posterior[culprit] == answer.suspects[0][1] == answer.confidence
    assert job.builds <= 10
    assert answer.before.bad == answer.after.good == 0


def test_a_range_of_one_commit():
    assert search(line(2), step_at(1))[0].culprit == 1


def test_slow_runs_are_few():
    answer, job = search(line(256), step_at(77), costs=Costs(build=0, run=60))
    assert answer.culprit == 77
    assert job.runs <= 20


@pytest.mark.parametrize(("before", "after"), [(0, 0.3), (0.05, 0.9), (0.1, 0.5), (0.45, 1), (0, 0.1)])
def test_flaky_bugs_spend_runs_instead_of_builds(before, after):
    culprits = range(5, 64, 7)
    done = [search(line(64), step_at(culprit, before, after), seed=culprit) for culprit in culprits]
    assert [answer.culprit for answer, _ in done] == list(culprits)
    assert fmean(job.builds for _, job in done) < 10.5


def test_an_old_bug_made_likelier_is_noted():
    answer, _ = search(line(128), step_at(70, 0.45, 1))
    assert (answer.culprit, answer.fails_before) == (70, True)


def test_cheap_runs_are_batched():
    answer, job = search(line(256), step_at(90, after=0.3), costs=Costs(build=1.5, run=0.03))
    assert answer.culprit == 90
    assert job.steps < job.runs / 2


def test_more_confidence_takes_more_runs():
    levels = [0.5, 0.9, 0.99, 0.9999]
    done = [search(line(64), step_at(20), confidence=level) for level in levels]
    assert all(
        answer.culprit == 20 and answer.confidence >= level for (answer, _), level in zip(done, levels, strict=True)
    )
    runs = [job.runs for _, job in done]
    assert runs == sorted(runs)
    assert runs[0] < runs[-1]


def test_a_good_prior_saves_builds_and_a_bad_one_only_costs_some():
    def builds(weight):
        prior = [0.0] + [weight if node == 300 else 1.0 for node in range(1, 512)]
        answer, job = search(line(512, prior=prior), step_at(300))
        assert answer.culprit == 300
        return job.builds

    assert builds(1e4) <= 4 < builds(1) <= builds(1e-30) <= 13


def test_finding_a_fix():
    answer, _ = search(line(64, fix=True), step_at(20, before=0.4, after=0))
    assert (answer.culprit, answer.fails_before, answer.after.bad) == (20, False, 0)
    assert answer.before.bad > 0


@pytest.mark.parametrize("fix", [False, True])
@pytest.mark.parametrize(
    ("good", "bad", "outcome"),
    [(0, 0, "not_reproduced"), (1, 1, "already_bad"), (0.3, 0.3, "already_bad"), (1, 0, "reversed")],
)
def test_endpoints_that_do_not_differ_as_said(fix, good, bad, outcome):
    rate = step_at(30, *((bad, good) if fix else (good, bad)))
    done = [search(line(64, fix=fix), rate, seed) for seed in range(4)]
    assert {(answer.outcome, answer.culprit, answer.suspects) for answer, _ in done} == {(outcome, None, ())}
    assert fmean(job.runs for _, job in done) < 500


@pytest.mark.parametrize(("seconds", "runs"), [(0.05, 149), (300, 29)])
def test_patience_with_a_bad_ref_that_passes_follows_the_price_of_a_run(seconds, runs):
    answer, job = search(line(64), lambda _: 0, costs=Costs(build=1, run=seconds))
    assert (answer.outcome, answer.after, job.builds) == ("not_reproduced", Tally(good=runs), 2)


@pytest.mark.parametrize("endpoint", [0, 31])
def test_an_untestable_endpoint(endpoint):
    answer, _ = search(line(32), step_at(9, gap={endpoint}))
    assert (answer.outcome, answer.node) == ("untestable", endpoint)
    answer, job = search(line(32), step_at(9), skip_rate=failing({endpoint}))
    assert (answer.outcome, answer.node) == ("untestable", endpoint)
    assert 3 <= job.tallies[endpoint].skipped <= 6


@pytest.mark.parametrize("seed", range(8))
def test_skips_that_come_and_go_do_not_hide_the_culprit(seed):
    assert search(line(32), step_at(9), seed, skip_rate=lambda _: 0.3)[0].culprit == 9


def test_a_commit_that_ran_once_and_then_only_skips_is_given_up():
    answer, _ = search(line(32), step_at(9), tallies={8: Tally(good=1)}, built={8}, skip_rate=failing({8}))
    assert (answer.outcome, set(dict(answer.suspects))) == ("range", {8, 9})


@pytest.mark.parametrize("culprit", [10, 34, 67, 90])
def test_stepping_round_a_long_stretch(culprit):
    answer, job = search(line(100), step_at(culprit, gap=range(35, 66)))
    assert answer.culprit == culprit
    assert job.builds <= 13


@pytest.mark.parametrize("gap", [range(40, 41), range(40, 44), range(35, 66)])
@pytest.mark.parametrize("skips", [False, True])
def test_a_stretch_that_hides_the_culprit(gap, skips):
    prior = [0.0] + [0.001 if node == 40 else 1.0 for node in range(1, 100)]
    rate = step_at(gap.stop, gap=() if skips else gap)
    answer, job = search(line(100, prior=prior), rate, skip_rate=failing(gap if skips else ()))
    assert (answer.outcome, answer.culprit) == ("range", None)
    assert set(dict(answer.suspects)) == {*gap, gap.stop}
    assert min(dict(answer.suspects).values()) > 0.4 / (len(gap) + 1)
    assert job.builds <= 20


def test_a_working_commit_inside_a_short_stretch_is_found():
    answer, _ = search(line(100), step_at(44, gap={40, 41, 42, 45, 46}))
    assert answer.culprit == 44


OCTOPUS = [(), (0,), (1,), (1,), (3,), (1,), (5,), (2, 4, 6), (7,)]


@pytest.mark.parametrize("culprit", range(1, 9))
def test_every_commit_around_an_octopus_merge(culprit):
    graph = graph_of(OCTOPUS)
    answer, job = search(graph, failing(descendants(graph, culprit)))
    assert answer.culprit == culprit
    assert all(job.tallies[parent].good > 1 for parent in OCTOPUS[culprit])


def test_a_merge_with_an_untestable_parent_is_not_blamed():
    answer, _ = search(graph_of(OCTOPUS), step_at(7, gap={4}))
    assert (answer.outcome, set(dict(answer.suspects))) == ("range", {4, 7})


# 0 is the old endpoint and 1 an older fork point. 2-3 are trunk, 4-11 the side branch, 12 the merge, 13-14 trunk.
FORKED = [(), (), (0,), (2,), (1,), *((node,) for node in range(4, 11)), (3, 11), (12,), (13,)]
SIDE = {1, *range(4, 12)}


@pytest.mark.parametrize("fix", [False, True])
@pytest.mark.parametrize("culprit", [2, 3, 13, 14])
def test_a_branch_that_forked_from_the_new_behaviour_is_not_blamed(fix, culprit):
    graph = graph_of(FORKED, fix=fix)
    changed = descendants(graph, culprit) | SIDE
    assert search(graph, lambda node: float((node in changed) != fix))[0].culprit == culprit


def test_a_change_that_arrives_with_such_a_branch_is_a_range():
    answer, _ = search(graph_of(FORKED), failing(SIDE | {12, 13, 14}))
    assert (answer.outcome, set(dict(answer.suspects))) == ("range", set(range(4, 13)))


def test_a_merge_that_takes_in_the_new_behaviour_from_outside_the_range_is_not_blamed():
    # 3 forks from 1, which works, and 4 merges 2 into it, which fails. Both are older than the good ref, 0.
    graph = graph_of([(), (), (), (1,), (3, 2), (0, 4)])
    assert search(graph, failing({2, 4, 5}))[0].outcome == "range"


def test_the_first_commit_of_a_branch_is_checked_against_its_fork_point():
    graph = graph_of(FORKED)
    answer, job = search(graph, failing(descendants(graph, 4)))
    assert answer.culprit == 4
    assert job.tallies[1].good > 1


# 0 is a good ref on a release branch, and 1 its merge base.
RELEASE = [(), (), *((node,) for node in range(1, 20))]


@pytest.mark.parametrize("rate", [1, 0.4])
@pytest.mark.parametrize("seed", range(4))
def test_a_merge_base_that_is_already_bad(rate, seed):
    answer, _ = search(graph_of(RELEASE, bases=(1,)), step_at(1, after=rate), seed)
    assert (answer.outcome, answer.reason, answer.node) == ("already_bad", "base_is_bad", 1)


@pytest.mark.parametrize(("culprit", "gap"), [(2, ()), (11, ()), (11, {1})])
def test_a_good_ref_that_is_not_an_ancestor(culprit, gap):
    assert search(graph_of(RELEASE, bases=(1,)), step_at(culprit, gap=gap))[0].culprit == culprit


def test_several_good_refs():
    graph = graph_of(FORKED, old=(0, 1))
    assert search(graph, failing(descendants(graph, 7)))[0].culprit == 7
    assert search(graph, step_at(13, gap={1}))[0].culprit == 13
    answer, _ = search(graph, failing(descendants(graph, 1)))
    assert (answer.outcome, answer.node) == ("already_bad", 1)


def test_break_heal_break_names_the_break_that_lasts():
    def rate(node):
        return float(20 <= node < 50 or node >= 80)

    seen = {node: Tally(bad=10) if rate(node) else Tally(good=10) for node in (0, 30, 40, 55, 60, 99)}
    answer, _ = search(line(100), rate, tallies=seen, built=set(seen))
    assert (answer.culprit, answer.fails_before) == (80, False)


@pytest.mark.parametrize("seed", range(6))
def test_a_rate_that_steps_twice_gives_one_of_its_steps(seed):
    answer, _ = search(line(128), lambda node: (0, 0.3, 1)[(node >= 40) + (node >= 90)], seed)
    assert answer.culprit in (40, 90)


@pytest.mark.parametrize("top", [1, 0.4])
def test_a_drifting_rate_ends_with_no_culprit(top):
    answer, _ = search(line(256), lambda node: top * node / 255, max_builds=100)
    assert (answer.outcome, answer.reason) == ("inconclusive", "no_single_change")


@pytest.mark.parametrize("budget", [{"max_builds": 5}, {"max_runs": 8}])
def test_a_search_that_ends_on_its_budget_can_be_continued(budget):
    graph = line(32)
    answer, job = search(graph, step_at(21), **budget)
    assert (answer.outcome, answer.reason, answer.culprit) == ("inconclusive", "budget", None)
    assert 21 in dict(answer.suspects)
    assert job.builds <= budget.get("max_builds", 8)
    job.max_builds, job.max_runs = None, 3000
    assert job.search(graph).culprit == 21
    assert job.builds <= 7


def test_four_slots_take_half_the_time():
    alone, together = (search(line(1024), step_at(700), slots=slots) for slots in (1, 4))
    assert alone[0].culprit == together[0].culprit == 700
    assert together[1].clock < 0.55 * alone[1].clock


def test_a_build_that_no_longer_matters_is_cancelled():
    tallies = {0: Tally(good=5), 50: Tally(bad=5), 99: Tally(bad=5)}
    step = plan(line(100), State(tallies, set(tallies), [Probe(25, 1), Probe(75, 1)], COSTS, slots=2))
    assert step.cancel == (1,)
    assert [probe.node < 50 and probe.node != 25 for probe in step.probes] == [True]


def test_a_corrected_verdict_reopens_the_search():
    graph = line(64)
    _, job = search(graph, step_at(20))
    assert isinstance(plan(graph, State(job.tallies, job.built, (), COSTS)), Conclusion)
    corrected = {**job.tallies, 20: Tally(good=job.tallies[20].bad), 21: Tally()}
    assert isinstance(plan(graph, State(corrected, job.built, (), COSTS)), Next)


def test_progress_counts_down():
    graph, steps = line(256), []

    def recorded(state):
        steps.append(plan(graph, state))
        return steps[-1]

    Job(step_at(100), random.Random(0)).drive(recorded)
    first, last = steps[0], steps[-2]
    assert (first.remaining, last.remaining, last.suspects[0][0]) == (255, 1, 100)
    assert last.seconds_left < first.seconds_left / 5
    assert first.posterior.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (Graph([(), (2,), (0,)], [0, 1, 1], (0,), 2), "parents must come before"),
        (Graph([(), (0,)], [0, float("nan")], (0,), 1), "finite prior"),
        (Graph([(), (0,)], [1, 1], (0,), 1), "old one"),
    ],
)
def test_a_malformed_graph_is_refused(graph, message):
    with pytest.raises(ValueError, match=message):
        plan(graph, State({}, (), (), COSTS))
