"""The comparison, on made-up runs: what it finds beyond crashes and gibberish, and what it leaves alone."""

import random
from dataclasses import replace
from functools import cache
from itertools import count

import pytest

from bisector.capture import Capture, Demands, Reply
from bisector.judges import open_judge
from bisector.oracles import Endpoints, Wanted, learn
from bisector.spec import OracleSpec
from support.outputs import BROKEN, HEALTHY, PROMPT, dies, says

MB = 10**6
ANSWER = Reply(PROMPT, HEALTHY[0], finish="stop", prompt_tokens=14, completion_tokens=24, demands=Demands())
assess = cache(open_judge("text").assess)


def symptoms(good, bad, kind="auto", bad_runs=1):
    """Those that separate two ends, each given as a function that makes a run."""
    seeds = count()
    ends = Endpoints([good()], [bad() for _ in range(bad_runs)], [PROMPT], "", assess)
    while isinstance(oracle := learn(OracleSpec(kind=kind), ends), Wanted):
        for runs, make, wanted in ((ends.good, good, oracle.good), (ends.bad, bad, oracle.bad)):
            runs += [replace(make(), seed=seed or next(seeds)) for seed in wanted]
    return oracle.symptoms if getattr(oracle, "separate", False) else ()


def kinds(*arguments, **options):
    return [symptom.kind for symptom in symptoms(*arguments, **options)]


def replying(**fields):
    return lambda: Capture(replies=(replace(ANSWER, **fields),))


def timed(seconds, noise, rng):
    """Noise only ever adds time, and now and then a busy machine adds much."""
    return lambda: says(HEALTHY[0], seconds=seconds * (1 + rng.expovariate(1 / noise)))


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"prompt_tokens": 0}, "contract/prompt tokens"),
        ({"completion_tokens": 48}, "contract/reply tokens"),
        ({"finish": "length"}, "contract/finish"),
        ({"demands": Demands(stops=["oceans"])}, "contract/stop"),
        ({"demands": Demands(json=True)}, "contract/json"),
        ({"demands": Demands(must_call=True)}, "contract/tools"),
    ],
)
def test_a_broken_contract_counts_only_if_the_good_end_keeps_it(fields, kind):
    assert kinds(replying(), replying(**fields)) == [kind]
    assert kinds(replying(**fields), replying(**fields)) == []


def test_embeddings_are_compared_by_their_angle():
    def embedding(noise):
        base, error = random.Random(0), random.Random(1)
        return replying(text="", embedding=tuple(base.gauss(0, 1) + error.gauss(0, noise) for _ in range(64)))

    assert kinds(embedding(0), embedding(0.4)) == ["embedding"]
    assert kinds(embedding(0), embedding(0.01)) == []


def test_a_gpu_that_is_left_counts_and_one_that_is_gained_does_not():
    def offloading(layers):
        return lambda: says(HEALTHY[0], stderr=f"load_tensors: offloaded {layers}/33 layers to GPU\n")

    assert kinds(offloading(33), offloading(0)) == ["device"]
    assert kinds(offloading(0), offloading(33)) == kinds(offloading(33), offloading(32)) == []


def test_a_small_growth_of_memory_takes_its_own_oracle():
    ends = [lambda size=size: says(HEALTHY[0], memory=size * MB) for size in (391, 444)]
    assert kinds(*ends) == kinds(*ends[::-1], "memory") == []
    assert symptoms(*ends, "memory")[0].words.startswith("needs 53 MB more memory")
    assert kinds(ends[0], lambda: says(HEALTHY[0], memory=397 * MB), "memory") == ["memory/memory"]


def test_noise_is_seldom_a_slowdown_and_a_real_one_is_found():
    rng = random.Random(0)
    assert sum(bool(kinds(timed(1, 0.2, rng), timed(1, 0.2, rng))) for _ in range(100)) <= 2
    assert sum(kinds(timed(1, 0.05, rng), timed(1.3, 0.05, rng)) == ["speed"] for _ in range(40)) >= 38
    assert sum(kinds(timed(1, 0.02, rng), timed(1.05, 0.02, rng), "speed") == ["speed"] for _ in range(40)) >= 36


def test_a_longer_answer_is_no_slowdown():
    longer = f"{HEALTHY[0]} {HEALTHY[1]}"
    assert kinds(lambda: says(HEALTHY[0], seconds=1), lambda: says(longer, seconds=1.9)) == []


@pytest.mark.parametrize(("rare", "kind"), [(dies("error: out of slots"), "failure"), (says(BROKEN[0]), "text")])
def test_a_steady_slowdown_does_not_hide_something_graver_and_rare(rare, kind):
    runs = count(1)

    def bad():
        return replace(rare if next(runs) % 10 == 0 else says(HEALTHY[0]), seconds=3)

    (found,) = kinds(lambda: says(HEALTHY[0], seconds=1), bad, bad_runs=10)
    assert found.startswith(kind)
