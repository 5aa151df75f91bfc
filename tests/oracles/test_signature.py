"""The oracles that go by how a run fails: signature, exit-code, and auto's choice."""

import pytest

from bisector.capture import Capture
from support.outputs import BROKEN, HEALTHY, dies, learnt, no_judge, raises, says, settled, verdict

CRASH, OTHER = dies(raises("NotImplementedError: grouped attention")), dies(raises("ValueError: unknown model type"))
HANG, SEGV = dies(exit_code=None, timed_out=True), dies(exit_code=139)


def test_only_the_bad_refs_failures_are_bad():
    oracle = learnt("auto", ["fine"], [CRASH, "fine", HANG], assess=no_judge)
    assert oracle.name == "signature"
    assert [verdict(oracle, run) for run in ("fine", CRASH, HANG, OTHER, SEGV)] == [
        *("good", "bad", "bad", "untestable", "untestable")
    ]


def test_a_failure_that_both_ends_show_is_never_a_pass():
    oracle = learnt("auto", ["fine", OTHER], [CRASH, CRASH, OTHER], assess=no_judge)
    assert [verdict(oracle, run) for run in ("fine", CRASH, OTHER)] == ["good", "bad", "untestable"]


def test_another_failure_is_told_how_it_differs():
    reason = learnt("signature", ["fine"], [CRASH]).judge(SEGV).reason
    assert reason.endswith("SIGSEGV. The bad ref fails in another way: NotImplementedError: grouped attention.")


def test_a_judgement_marks_the_error_in_a_long_log():
    run = dies("noise\n" * 5000 + CRASH.stderr + "more\n" * 5000)
    judgement = learnt("signature", ["fine"], [CRASH]).judge(run)
    assert judgement.text[slice(*judgement.span)] == "NotImplementedError: grouped attention" == judgement.failure
    assert len(judgement.text) <= 8000


def test_an_error_that_good_runs_print_too_explains_nothing():
    noise = "error: no GPU found, going on without\n"
    oracle = learnt("signature", [Capture(stderr=noise)], [dies(noise)])
    assert verdict(oracle, dies()) == verdict(oracle, dies(noise)) == "bad"


def test_last_words_tell_errors_apart_unless_the_program_always_chatters():
    one, other = dies("the cache is full of holes"), dies("nobody set the rope base")
    assert verdict(learnt("signature", ["fine"], [one]), other) == "untestable"
    assert verdict(learnt("signature", [Capture(stderr="picked the old kernel")], [one]), other) == "bad"


def test_a_message_that_ends_differently_each_time():
    cities = ["Lyon", "Oslo", "Lima", "Rome"]
    oracle, runs = settled("auto", lambda _: says("fine"), lambda seed: dies(f"error: wrong city: {cities[seed % 4]}"))
    assert runs == 4
    assert verdict(oracle, dies("error: wrong city: Quito")) == "bad"
    assert verdict(oracle, dies("error: model not found")) == "untestable"


def test_the_key_changes_with_a_new_failure_only():
    keys = [learnt("auto", ["fine"], bad).key for bad in ([CRASH], [CRASH, CRASH, "fine"], [CRASH, SEGV])]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    ("good", "bad", "name"),
    [
        ([HEALTHY[0]] * 3, [HEALTHY[1]] * 9, "coherence"),
        ([HEALTHY[0]] * 3, [HEALTHY[1]] * 9 + [SEGV], "signature"),
        ([SEGV], [HEALTHY[0]], "signature"),
        ([HEALTHY[0]] * 3 + [SEGV], [HEALTHY[1]], "signature"),
        ([HEALTHY[0], SEGV], [BROKEN[0]], "coherence"),
        ([dies(stage="build")], [dies(exit_code=127)], "coherence"),
        ([], [SEGV], "signature"),
    ],
)
def test_what_auto_means(good, bad, name):
    assert learnt("auto", good, bad).name == name


def test_a_failure_at_the_good_ref_alone_is_sought():
    assert verdict(learnt("auto", [CRASH], ["fine"]), CRASH) == "bad"


def test_exit_code_takes_any_failure():
    oracle = learnt("exit-code", ["fine"], [CRASH], assess=no_judge)
    assert [verdict(oracle, run) for run in (BROKEN[0], OTHER, HANG, SEGV)] == ["good", "bad", "bad", "bad"]


@pytest.mark.parametrize(
    "spec",
    [
        *("auto", "coherence", "signature", "exit-code", "same-output"),
        {"kind": "match", "bad": "found"},
        {"kind": "metric", "pattern": r"\d"},
    ],
)
def test_what_did_not_run_is_untestable_under_every_oracle(spec):
    oracle, _ = settled(spec, lambda seed: says("1", seed=seed), lambda seed: says("2", seed=seed))
    for run in (dies("not found 2", stage="build"), *(dies("not found 2", code) for code in (125, 126, 127))):
        judgement = oracle.judge(run)
        assert judgement.verdict == "untestable"
        assert judgement.failure
