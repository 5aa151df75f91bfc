"""One run a candidate while the bug always shows, and what follows when it does not."""

import random

import pytest

from bisector.planner import Costs
from support.simulation import World, line, merged_history


def world(graph, culprit, seed=0, **fields):
    return World(graph, random.Random(seed), {culprit: None}, **fields)


@pytest.mark.parametrize("fix", [False, True])
@pytest.mark.parametrize("culprit", [1, 2, 3, 100, 128, 255, 256])
def test_the_likely_answer_takes_six_runs_more_than_git(culprit, fix):
    job = world(line(257, fix=fix), culprit, before=float(fix), after=float(not fix))
    assert job.search().conclusion.culprit == culprit
    assert list(job.provisional) == [culprit]
    assert job.provisional[culprit] <= 8 + 6


@pytest.mark.parametrize("seed", range(10))
def test_on_merged_branches_and_several_slots_it_is_right_at_once(seed):
    rng = random.Random(seed)
    graph = merged_history(120, rng, forks=2)
    job = world(graph, culprit := rng.randrange(3, graph.new), slots=1 + seed % 4)
    assert (job.search().conclusion.culprit, list(job.provisional)) == (culprit, [culprit])


def test_a_flaky_bug_seldom_gives_a_wrong_likely_answer():
    jobs = {culprit: world(line(64), culprit, culprit, after=0.7) for culprit in range(10, 50)}
    assert all(job.search().conclusion.culprit == culprit for culprit, job in jobs.items())
    assert sum(list(job.provisional) != [culprit] for culprit, job in jobs.items()) <= 4


def test_once_an_ordinary_build_is_refuted_none_of_them_counts():
    job = world(line(65), 41, broken_builds=range(3, 9))
    assert job.search().conclusion.culprit == 41
    assert job.evidence.set_aside >= {run.number for run in job.runs if not run.build.rebuild}


@pytest.mark.parametrize(("seconds", "runs"), [(8, 15), (60, 11)])
def test_slow_runs_that_show_nothing_stop_after_two_minutes_and_ten_runs(seconds, runs):
    job = World(line(16), random.Random(0), {}, costs=Costs(build=10, run=seconds))
    conclusion = job.search().conclusion
    assert (conclusion.outcome, conclusion.after.good) == ("not_reproduced", runs)
