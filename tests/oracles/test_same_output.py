import hashlib
import random
from dataclasses import replace

import pytest

from bisector.oracles import Unusable
from support.outputs import ENGINES, HEALTHY, dies, raises, says, settled, verdict


def comparing(good, bad, **options):
    """Each end is a text, or a function from the seed to a text or a capture."""

    def runner(end):
        def run(seed):
            output = end(seed) if callable(end) else end
            return says(output, seed=seed) if isinstance(output, str) else replace(output, seed=seed)

        return run

    return settled({"kind": "same-output", **options}, runner(good), runner(bad))[0]


def verdicts(oracle, *texts):
    return [verdict(oracle, says(text, seed=oracle.seeds[0])) for text in texts]


def test_a_number_drifts():
    oracle = comparing("logit 4.25", "logit 7.50")
    assert verdicts(oracle, "logit 4.25", "logit 4.26", "logit nan") == ["good", "bad", "bad"]
    assert verdicts(oracle, "n_threads = 4\nlogit 4.25\ntook 12 ms") == ["good"]
    assert "7.50" in oracle.judge(says("logit 7.50", seed=oracle.seeds[0])).reason


@pytest.mark.parametrize("form", ["logit = {}", "tensor([ {}, 1.0])", "main: sum = {}", '{{"loss": {}}}', "{}"])
def test_tolerance(form):
    rng = random.Random(0)
    oracle = comparing(lambda _: form.format(f"{4.25 + rng.random() / 50:.4f}"), form.format(7.5), tolerance=0.05)
    assert verdicts(oracle, form.format(4.27), form.format(4.4)) == ["good", "bad"]


def test_logs_and_timings_are_left_out():
    rng = random.Random(0)

    def logged(text, engine="ggml example"):
        return ENGINES[engine].replace("@", text).replace("225.41", str(rng.random()))

    oracle = comparing(lambda _: logged(HEALTHY[0]), lambda _: logged(HEALTHY[1]))
    changed = "ggml_init: new in this commit\nn_batch = 8\n" + logged(HEALTHY[0]).replace("311.12", "9.5")
    assert verdicts(oracle, changed, logged(HEALTHY[0][:-1])) == ["good", "bad"]


def test_an_unknown_line_that_varies_is_left_out():
    ids = iter(range(100))
    oracle = comparing(*(lambda _, text=text: f"Request {next(ids)} was served\n{text}" for text in HEALTHY[:2]))
    assert verdicts(oracle, f"Request 777 was served\n{HEALTHY[0]}", HEALTHY[1]) == ["good", "bad"]


def test_a_new_line_before_the_text_matters_only_if_it_is_the_difference():
    announced = f"Picked the fused kernel for attention\n{HEALTHY[0]}"
    assert verdicts(comparing(HEALTHY[0], HEALTHY[1]), announced, f"{HEALTHY[0]}\nAnd more.") == ["good", "bad"]
    assert verdicts(comparing(HEALTHY[0], announced), announced) == ["bad"]


def test_figures_beside_text_count_only_when_the_text_is_the_same():
    good, warmer = f"temp = 0.7\n{HEALTHY[0]}", f"temp = 0.8\n{HEALTHY[0]}"
    assert verdicts(comparing(good, f"temp = 0.8\n{HEALTHY[1]}"), warmer) == ["good"]
    assert verdicts(comparing(good, warmer), warmer) == ["bad"]


def test_keeps_to_a_seed_that_shows_the_bug():
    oracle = comparing(lambda seed: HEALTHY[seed % 3], lambda seed: HEALTHY[3 if seed == 5 else seed % 3])
    assert oracle.seeds == (5,)
    assert verdicts(oracle, HEALTHY[2], HEALTHY[3]) == ["good", "bad"]
    assert verdict(oracle, says(HEALTHY[2], seed=99)) == "untestable"


def test_ends_that_never_differ_cycle_through_the_seeds():
    oracle = comparing(lambda seed: HEALTHY[seed % 4], lambda seed: HEALTHY[seed % 4])
    assert len(oracle.seeds) == 8
    assert {verdict(oracle, says(HEALTHY[seed % 4], seed=seed)) for seed in oracle.seeds} == {"good"}


@pytest.mark.parametrize("outputs", [HEALTHY, ["logit 1.5", "logit 1.6", "logit 1.7"], ["7", "8", "9"]])
def test_a_good_ref_that_does_not_repeat_itself(outputs):
    each = iter(outputs)
    answer = comparing(lambda _: next(each), "logit 9.5")
    assert isinstance(answer, Unusable)
    assert "does not repeat itself" in answer.reason


def test_crashes():
    crash = dies(raises("ValueError: bad rope"))
    oracle = comparing(HEALTHY[0], lambda _: crash)
    assert (verdict(oracle, crash), verdict(oracle, dies(exit_code=139))) == ("bad", "untestable")
    assert comparing(lambda _: crash, HEALTHY[0]).outcome == "untestable"


@pytest.mark.parametrize(
    "banner",
    [
        "Engine build {n} ({sha:.7})\n",
        "toy v0.{n}.1, compiled on 2025-03-{n}\n",
        "toy 1.4.{n}-dev+g{sha:.8}\n",
        "Welcome to toy @ {sha}\n",
        "toy nightly-{n}-g{sha:.9}\n",
        "[rev {n}] ",
    ],
)
def test_text_that_names_the_build_is_not_compared(banner):
    def run(n, text):
        sha = hashlib.sha1(bytes(n)).hexdigest()
        return lambda seed: says(banner.format(n=n, sha=sha) + text, seed=seed, candidate=sha)

    oracle, _ = settled("same-output", run(10, HEALTHY[0]), run(30, HEALTHY[1]))
    assert [verdict(oracle, run(20, text)(oracle.seeds[0])) for text in HEALTHY[:2]] == ["good", "bad"]


def test_a_checksum_names_no_build():
    oracle, _ = settled(
        "same-output", *(lambda seed, s=s: says(f"sum is {s}", seed=seed) for s in ("a1b2c3d4", "ffe01234"))
    )
    assert verdict(oracle, says("sum is 0badf00d", seed=oracle.seeds[0])) == "bad"
