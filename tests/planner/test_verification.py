"""Verification on a simulated machine, with one case for each way that a search is misled."""

import random
from itertools import pairwise, permutations
from math import sin

import pytest

from bisector.planner import Graph
from bisector.planner.verification.evidence import Evidence
from bisector.planner.verification.records import Build, Run
from support.simulation import World, descendants, line, merged_history

LINE = line(65)


def world(bugs, graph=LINE, seed=0, **fields):
    return World(graph, random.Random(seed), bugs, **fields)


def kinds(answer):
    return [(check.kind, check.passed) for check in answer.checks]


def test_it_costs_three_clean_builds_and_can_be_skipped():
    verified, plain = world({40: None}), world({40: None}, verify=False)
    assert kinds(verified.search()) == [("rebuilt", True), ("undone", True), ("lasts", True)]
    assert plain.search().checks == ()
    assert [sum(build.rebuild > 0 for build in job.made) for job in (verified, plain)] == [3, 0]
    turns = [run.build for run in verified.runs if run.purpose == "verify"]
    assert turns[:6] == [Build(39, (), 1), Build(40, (), 1)] * 3


@pytest.mark.parametrize("broken", range(1, 12))
def test_any_one_broken_build_is_survived(broken):
    assert world({41: None}, broken_builds={broken}).search().conclusion.culprit == 41


@pytest.mark.parametrize("verdict", ["bad", "skipped"])
@pytest.mark.parametrize("start", [2, 5, 12, 20])
def test_an_outage_is_waited_out_and_its_runs_set_aside(start, verdict):
    job = world({41: None}, outage=range(start, start + 20), outage_verdict=verdict)
    answer = job.search()
    assert (answer.conclusion.culprit, answer.conclusion.fails_before) == (41, False)
    assert job.evidence.set_aside >= set(job.outage)
    assert not job.evidence.refuted


def test_a_machine_that_stays_down_ends_the_job_after_the_wait():
    job = world({41: None}, outage=range(6, 10**6))
    conclusion = job.search().conclusion
    assert (conclusion.outcome, conclusion.reason) == ("inconclusive", "machine")
    assert 120 <= job.clock - job.builds * 10 < 160


def test_two_outages_do_not_hide_each_other():
    verdicts = ["good"] * 5 + ["bad"] * 15 + ["good"] * 3 + ["bad"] * 15 + ["good"]
    evidence = Evidence([Run(number, Build(0), verdict) for number, verdict in enumerate(verdicts)])
    assert list(map(len, evidence.outages)) == [15, 15]


def test_one_sick_worker_among_healthy_ones_is_an_outage():
    runs = [Run(n, Build(0), "bad" if n % 2 else "good", worker="ab"[n % 2]) for n in range(16)]
    assert Evidence(runs).set_aside == set(range(1, 16, 2))


def test_builds_that_fail_by_chance_are_retried_and_a_compile_error_is_not_for_long():
    tries = iter([True, False, True, False, False] * 20)
    assert world({41: None}, build_fails=lambda node: next(tries)).search().conclusion.culprit == 41

    job = world({41: None}, build_fails=lambda node: 39 <= node <= 42)
    assert job.search().conclusion.outcome == "range"
    assert sorted(run.build.node for run in job.runs if run.verdict == "unbuilt") == [39, 39, 40, 40, 41, 41, 42, 42]


@pytest.mark.parametrize(
    "fields", [{"reverts": True}, {}, {"has_diffs": False}], ids=["reverted", "worked round", "release"]
)
@pytest.mark.parametrize("fix", [False, True])
def test_a_change_that_did_not_last_is_not_the_culprit(fields, fix):
    answer = world({20: 36, 60: None}, line(65, fix=fix), before=float(fix), after=float(not fix), **fields).search()
    assert (answer.conclusion.culprit, answer.further) == (60, ())
    assert 20 <= answer.healed < 36


@pytest.mark.parametrize(("downloaded", "longest"), [(True, 4), (False, 13)])
@pytest.mark.parametrize("healer", range(14, 50, 5))
def test_a_healed_stretch_longer_than_the_limit_is_always_found(downloaded, longest, healer):
    bugs = {12: healer, healer + longest + 1: None}
    assert world(bugs, has_diffs=False, downloaded=downloaded).search().conclusion.culprit == healer + longest + 1


@pytest.mark.parametrize(("downloaded", "longest"), [(True, 4), (False, 13)])
def test_the_stretch_that_could_still_hide_is_told(downloaded, longest):
    job = world({12: None}, has_diffs=False, downloaded=downloaded, build_fails=lambda node: node == 48)
    lasts = job.search().checks[-1]
    tested = [12, *lasts.runs, 64]
    assert lasts.untested == max(b - a - 1 for a, b in pairwise(tested)) <= longest


def test_a_side_branch_that_mended_itself_is_not_blamed():
    """Nodes 1 to 40 are a branch, broken from 5 until its last commit. Its merge, 42, is sound and 43 is not."""
    parents = [(), *((node,) for node in range(40)), (0,), (41, 40), (42,), (43,)]
    graph = Graph(parents, [0.0] + [1.0] * 44, (0,), 44)
    assert world({5: 40, 43: None}, graph, has_diffs=False).search().conclusion.culprit == 43


def test_a_failure_that_changes_its_form_is_followed_to_where_it_does():
    assert world({10: 45, 46: None}, has_diffs=False).search().conclusion.culprit == 10
    assert world({10: 45, 46: None}, has_diffs=False, failures_differ=True).search().conclusion.culprit == 46


@pytest.mark.parametrize(("before", "after"), [(0, 0.7), (0.1, 0.5)])
def test_a_plain_flaky_bug_is_no_outage(before, after):
    jobs = [world({seed + 20: None}, seed=seed, before=before, after=after) for seed in range(20)]
    assert [job.search().conclusion.culprit for job in jobs] == list(range(20, 40))
    assert not any(job.evidence.outages for job in jobs)


@pytest.mark.parametrize("bugs", [[10, 50], [30, 31], [5, 40, 64]])
def test_further_culprits_come_oldest_first(bugs):
    answer = world(dict.fromkeys(bugs)).search()
    assert [answer.conclusion.culprit, *answer.further] == bugs
    assert ("undone", False) in kinds(answer)


@pytest.mark.parametrize("seed", range(12))
def test_two_bugs_on_merged_branches_are_both_named(seed):
    rng = random.Random(seed)
    graph = merged_history(60, rng, forks=2)
    bugs = rng.sample([node for node, prior in enumerate(graph.prior) if prior], 2)
    job = world(dict.fromkeys(bugs), graph, slots=1 + seed % 3)
    answer = job.search()
    assert {answer.conclusion.culprit, *answer.further} == set(bugs)
    assert answer.conclusion.culprit not in descendants(graph, answer.further[0])


@pytest.mark.parametrize("noise", [0, 0.005])
def test_creep_has_a_curve_and_no_culprit(noise):
    rng = random.Random(1)
    answer = world({}, measure=lambda build, _: 1.003**build.node * rng.gauss(1, noise)).search()
    assert (answer.conclusion.outcome, answer.conclusion.reason, answer.conclusion.suspects) == (
        "inconclusive",
        "creep",
        (),
    )
    assert len(answer.curve) >= 7


def stepped(added, graph=LINE, noise=0.0, scatter=0.0, seed=0):
    rng = random.Random(seed)
    offsets = [rng.uniform(-scatter, scatter) for _ in graph.parents]
    holders = {node: descendants(graph, node) for node in added}

    def measure(build, _):
        held = (ms for node, ms in added.items() if build.node in holders[node] and node not in build.undone)
        return rng.gauss(1000 + sum(held) + offsets[build.node], noise)

    return world({}, graph, measure=measure).search()


@pytest.mark.parametrize("sizes", list(permutations((45, 33, 22))))
def test_every_step_is_named_with_its_size_and_the_largest_is_the_culprit(sizes):
    added = dict(zip((8, 30, 55), sizes, strict=True))
    answer = stepped(added, noise=1)
    assert {step.node: step.after - step.before for step in answer.steps} == pytest.approx(added, abs=3)
    assert added[answer.conclusion.culprit] == 45
    assert {answer.conclusion.culprit, *answer.further} == set(added)


@pytest.mark.parametrize("seed", range(8))
def test_steps_on_merged_branches_are_named(seed):
    rng = random.Random(seed)
    graph = merged_history(50, rng)
    added = dict(zip(rng.sample(range(1, graph.new), 2), (200, 120), strict=True))
    assert {step.node: step.after - step.before for step in stepped(added, graph).steps} == added


@pytest.mark.parametrize("seed", range(10))
def test_scatter_between_builds_is_not_blamed_and_does_not_hide_a_step(seed):
    assert stepped({}, noise=0.3, scatter=15, seed=seed).conclusion.culprit is None
    answer = stepped({40: 200}, noise=0.3, scatter=15, seed=seed)
    assert (answer.conclusion.culprit, answer.further) == (40, ())


def test_an_undoing_that_leaves_a_part_is_no_cure():
    answer = world({}, measure=lambda build, _: 1000 + (build.node >= 30) * (240 if build.undone else 600)).search()
    assert (answer.conclusion.culprit, ("undone", False) in kinds(answer)) == (30, True)


def test_a_step_on_a_slope_is_named_with_its_share():
    def measure(build, _):
        return 1000 + build.node + 192 * (build.node >= 30 and 30 not in build.undone)

    answer = world({}, measure=measure).search()
    assert (answer.conclusion.culprit, round(answer.share, 2)) == (30, 0.75)


@pytest.mark.parametrize(
    "speed",
    [lambda n: 1.07 if n >= 9 else 1, lambda n: 0.9 if n >= 12 else 1, lambda n: 1.002**n],
    ids=["slower", "faster", "ever slower"],
)
def test_a_machine_that_drifts_does_not_move_the_answer(speed):
    def measure(build, number):
        return (1100 if build.node >= 41 and 41 not in build.undone else 1000) * speed(number) + number * 7 % 10

    answer = world({}, measure=measure).search()
    assert (answer.conclusion.culprit, answer.further) == (41, ())


def on_a_shared_machine(seed, slowdown):
    """Each run gets a whole core or half of one, and both speeds wander. `slowdown` is that of each node."""
    rng = random.Random(seed)

    def measure(build, number):
        speed = (rng.gauss(1, 0.015) if rng.random() < 0.6 else rng.uniform(0.55, 0.8)) * (1 + sin(number / 60) / 25)
        return speed * (1 + (0 if build.undone else slowdown(build.node)))

    return world({}, line(16), measure=measure, timed=True, max_runs=6000)


def test_a_slowdown_far_smaller_than_the_noise_is_found_with_a_yardstick():
    jobs = [on_a_shared_machine(seed, lambda node: 0.05 * (node >= 9)) for seed in range(10)]
    culprits = [job.search().conclusion.culprit for job in jobs]
    assert set(culprits) <= {9, None}
    assert culprits.count(9) >= 8
    assert all(job.yardstick for job in jobs)


@pytest.mark.parametrize("seed", range(4))
def test_noise_and_scatter_on_a_shared_machine_are_not_blamed(seed):
    assert on_a_shared_machine(seed, lambda node: 0).search().conclusion.outcome == "not_reproduced"
    job = on_a_shared_machine(seed, lambda node: 0.05 * (node in (1, 2, 5, 8, 9, 12, 15)))
    assert (job.search().conclusion.culprit, job.provisional) == (None, {})
