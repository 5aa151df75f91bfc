import json

import pytest

from bisector.capture import Capture, Reply
from bisector.judges import Assessment
from support.outputs import BROKEN, ENGINES, HEALTHY, PROMPT, TENSORS, dies, learnt, no_judge, raises, says, verdict

SCRIPT = f'./engine -p "{PROMPT}" | grep -v "not this phrase here"'


def coherence(good, bad, **more):
    return learnt("coherence", good, bad, **more)


def verdicts(oracle, *runs):
    return [verdict(oracle, run) for run in runs]


@pytest.mark.parametrize("script", [SCRIPT, "./engine -f prompt.txt"])
@pytest.mark.parametrize("engine", ENGINES)
def test_among_any_engines_logs(engine, script):
    def wrap(text):
        return ENGINES[engine].replace("@", text)

    oracle = coherence([wrap(HEALTHY[0])], [wrap(BROKEN[0])], script=script)
    assert {verdict(oracle, wrap(text)) for text in HEALTHY} == {"good"}
    assert {verdict(oracle, wrap(text)) for text in (*BROKEN, "", "The")} == {"bad"}
    assert verdict(oracle, TENSORS.replace("llama_model", "new_backend") + wrap(HEALTHY[1])) == "good"
    assert verdict(coherence([wrap(BROKEN[1])], [wrap(BROKEN[1])], script=script), wrap(BROKEN[1])) == "bad"


def test_the_span_marks_a_late_collapse():
    healthy = " ".join(f"In year {n * 7919 % 2003} the harbour took in {n * 31 % 977} ships." for n in range(400))
    judgement = coherence([HEALTHY[0]], [BROKEN[0]]).judge(says(f"{healthy} {BROKEN[0]}"))
    assert len(judgement.text) <= 8000
    assert BROKEN[0] in judgement.text


BANNER = "<unk> <unk> <unk> <unk> <0x0A> <0x0A> <0x0A> are in the vocabulary\n"


def test_a_strange_line_at_both_ends_is_a_log():
    for bad in (BROKEN[0], HEALTHY[1]):
        oracle = coherence([BANNER + HEALTHY[0]], [BANNER + bad])
        assert verdicts(oracle, BANNER + HEALTHY[3], BANNER + BROKEN[1]) == ["good", "bad"]


def test_gibberish_at_both_ends_is_no_log():
    good, bad = f"Old kernel picked\n{BROKEN[0]}", f"Fancy kernel chosen\n{BROKEN[0]}"
    assert verdicts(coherence([good], [bad]), good, bad) == ["bad", "bad"]
    assert verdicts(coherence([BROKEN[1]], [BROKEN[2]]), BROKEN[1], BROKEN[2]) == ["bad", "bad"]


def test_the_same_healthy_answer_at_both_ends_is_no_log():
    oracle = coherence([HEALTHY[0]], [HEALTHY[0]])
    assert oracle.judge(says(HEALTHY[0])).text == HEALTHY[0]
    assert verdicts(oracle, HEALTHY[0], "") == ["good", "bad"]
    assert oracle.advice() == []


def test_a_long_echo_of_a_prompt_from_a_file():
    filler = "The grass is green. " * 50 + "\n"
    oracle = coherence([filler + HEALTHY[0]], [filler + BROKEN[0]])
    assert verdicts(oracle, filler + HEALTHY[1], filler + BROKEN[0]) == ["good", "bad"]


def test_text_that_the_script_holds_is_still_judged():
    script = f'if [ -e bug ]; then echo "{BROKEN[1]}"; else echo "{HEALTHY[0]}"; fi'
    assert verdicts(coherence([HEALTHY[0]], [BROKEN[1]], script=script), HEALTHY[0], BROKEN[1]) == ["good", "bad"]
    assert verdict(coherence([BROKEN[1]], [BROKEN[1]], script=script), BROKEN[1]) == "bad"


def test_text_on_standard_error_is_judged_only_when_there_is_no_other():
    good, bad, silent = (Capture(stderr=TENSORS + text) for text in (HEALTHY[0], BROKEN[0], ""))
    assert verdicts(coherence([good], [bad]), good, bad, silent) == ["good", "bad", "good"]
    both = [Capture(stdout=HEALTHY[1], stderr=run.stderr) for run in (good, bad)]
    assert verdicts(coherence(both[:1], both[1:]), *both) == ["good", "good"]


FILLER = "The tide comes in. " * 200


@pytest.mark.parametrize("form", [FILLER + "@", f"Prompt: {FILLER}\n@", f"{TENSORS}{FILLER}Why? @"])
def test_the_echo_of_a_padded_prompt_from_a_file_is_not_judged(form):
    good, bad = ([form.replace("@", text) for text in texts] for texts in (HEALTHY, (*BROKEN, "")))
    oracle = coherence(good[:1], bad[:1])
    assert (set(verdicts(oracle, *good, HEALTHY[1])), set(verdicts(oracle, *bad))) == ({"good"}, {"bad"})


def test_a_loop_that_both_ends_share_is_no_echo():
    longer, shorter = FILLER + FILLER, FILLER
    assert verdicts(coherence([longer], [shorter]), longer, shorter) == ["bad", "bad"]


def test_text_behind_an_unknown_log_prefix():
    oracle = coherence([f"{TENSORS}run_model: {HEALTHY[0]}"], [f"{TENSORS}run_model: {BROKEN[0]}"])
    assert verdicts(oracle, f"run_model: {HEALTHY[1]}", f"run_model: {BROKEN[1]}") == ["good", "bad"]


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("ok", ""),
        ("PASS", "FAIL"),
        (TENSORS, TENSORS * 2),
        ("[0.5, 0.25, 1.0]", str([0.0] * 300)),
        ("9f86d081884c7d659a2feaa0c55ad015  -", "60303ae22b998861bce3b28f33eec1be  -"),
        ("tensor([1., 2.])", "tensor([" + "0., " * 200 + "nan])"),
    ],
)
def test_scripts_that_print_no_text_raise_no_alarm(good, bad):
    oracle = coherence([good], [bad], assess=no_judge)
    assert verdicts(oracle, good, bad) == ["good", "good"]
    assert "no_text" in dict(oracle.advice())


def test_a_number_that_turns_into_gibberish():
    assert verdicts(coherence(["4"], ["3" * 60]), "5", "3" * 60, BROKEN[0]) == ["good", "bad", "bad"]


def test_coherent_but_different():
    oracle = coherence([HEALTHY[0]], [HEALTHY[2]])
    assert verdicts(oracle, *HEALTHY) == ["good"] * 4
    assert list(dict(oracle.advice())) == ["try_same_output"]


def test_short_answers():
    assert verdicts(coherence([HEALTHY[0]], ["Gravity."]), "Gravity.", "The.", ".") == ["good", "bad", "bad"]
    capital = coherence(["The capital of Japan is Tokyo, on the island of Honshu."], ["Tokyo"])
    assert verdicts(capital, "Tokyo", "The capital", "Sure") == ["good", "bad", "bad"]
    assert verdicts(coherence([HEALTHY[0]], [BROKEN[0]]), "Gravity.", "The", "") == ["good", "bad", "bad"]
    assert verdicts(coherence([HEALTHY[0], "Gravity"], [BROKEN[0]]), "Moon", "") == ["good", "bad"]
    assert verdict(coherence([HEALTHY[0], ""], [BROKEN[0]]), "") == "good"
    assert verdict(coherence([*HEALTHY, ""], [""] * 3), "") == "bad"
    assert verdict(coherence([], [BROKEN[0]]), "") == "good"


def test_crashes_are_untestable_even_through_a_pipe():
    oracle, error = coherence([HEALTHY[0]], [BROKEN[0]]), raises("ImportError: no module")
    assert verdicts(oracle, dies(error, stdout=BROKEN[0]), Capture(stderr=error)) == ["untestable"] * 2


def test_an_error_reply_is_bad_only_if_it_is_the_bad_refs():
    too_long, no_model = '{"error":{"code":400,"message":"context is full"}}', '{"error":"model not found"}'
    assert verdicts(coherence([curled(HEALTHY[0])], [too_long]), too_long, no_model) == ["bad", "untestable"]


def test_the_output_file_is_judged_instead():
    oracle = coherence([HEALTHY[0]], [BROKEN[0]])
    assert verdicts(oracle, says(BROKEN[0], output=HEALTHY[0]), says(HEALTHY[0], output=BROKEN[0])) == ["good", "bad"]


def served(*texts):
    return Capture(replies=tuple(Reply(f"Question {n}?", text) for n, text in enumerate(texts)))


def curled(*texts):
    return says("\n".join(json.dumps({"content": text}) for text in texts))


@pytest.mark.parametrize("run", [served, curled])
def test_one_broken_reply_among_many(run):
    healthy = [HEALTHY[0]] * 29
    oracle = coherence([run(*healthy, HEALTHY[1])], [run(*healthy, BROKEN[0])])
    assert verdicts(oracle, run(*healthy, HEALTHY[0]), run("", *healthy)) == ["good", "bad"]
    assert oracle.judge(run(*healthy, BROKEN[1])).reason.startswith("Answer 30 of 30")


def test_a_prompt_that_breaks_both_ends_does_not_hide_a_new_fault():
    good, bad = served(BROKEN[1], *HEALTHY), served(BROKEN[1], *HEALTHY[:3], BROKEN[0])
    assert verdicts(coherence([good], [bad]), good, bad) == ["good", "bad"]
    assert verdict(coherence([good], [good]), good) == "bad"


def test_gibberish_that_strikes_any_prompt_at_both_ends_stays_bad():
    good, bad = served(BROKEN[0], *HEALTHY), served(*HEALTHY, BROKEN[0])
    assert verdicts(coherence([good], [bad]), good, bad) == ["bad", "bad"]


@pytest.mark.parametrize("clause", ["He had been a fisherman for a long time. ", "and he had been a fisherman there "])
def test_a_model_that_circles_on_clauses_until_it_sticks_on_words(clause):
    circling, stuck = f"{HEALTHY[0]} {clause * 12}", f"{HEALTHY[0]} {'there, lived ' * 30}"
    assert verdicts(coherence([circling], [stuck]), circling, HEALTHY[1], stuck) == ["good", "good", "bad"]
    assert verdict(coherence([circling], [circling]), circling) == "bad"


def test_numbers_that_answer_a_prompt_are_judged():
    counting, stuck = served("1, 2, 3, 4, 5, 6, 7, 8"), served("1, " * 60)
    assert verdicts(coherence([counting], [stuck]), counting, stuck) == ["good", "bad"]


def test_the_judge_is_given_the_prompt():
    asked = []
    coherence(
        [f"{PROMPT} {HEALTHY[0]}"],
        [served(HEALTHY[1])],
        script=SCRIPT,
        assess=lambda text, prompt: asked.append((text.strip(), prompt)) or Assessment(0, False, ""),
    )
    assert set(asked) == {(HEALTHY[0], PROMPT), (HEALTHY[1], "Question 0?")}


def scored(text, prompt):
    """A judge for texts that spell out their own signal."""
    family, score = text.split()[:2]
    return Assessment(float(score), float(score) >= 0.5, "", (0, len(text)), family, {family: float(score)})


@pytest.mark.parametrize(
    ("good", "bad", "excused", "still_bad"),
    [
        ("repeated_sentence 0.6", "salad 0.99", "repeated_sentence 0.8", "loop 0.6"),
        ("repeated_sentence 0.6", "repeated_sentence 0.6", "repeated_sentence 0.6", "repeated_sentence 0.99"),
        ("repeated_sentence 0.99", "salad 0.99", "repeated_sentence 1.0", "salad 0.6"),
        ("repeated_sentence 0.99", "repeated_sentence 0.99", "salad 0.1", "repeated_sentence 0.99"),
        ("loop 0.4", "loop 0.99", "loop 0.6", "loop 0.95"),
        ("salad 0.55", "repeated_token 1.0", "salad 0.6", "salad 0.95"),
        ("salad 0.6", "salad 0.7", "salad 0.1", "salad 0.6"),
        ("doubled 0.8", "salad 0.99", "salad 0.1", "doubled 0.8"),
        ("salad 0.99", "loop 0.99", "salad 0.1", "salad 0.99"),
        ("salad 0.0", "salad 0.99", "repeated_sentence 0.7", "repeated_sentence 0.95"),
    ],
)
def test_the_good_refs_habits(good, bad, excused, still_bad):
    good, bad, excused, still_bad = (f"{text} is what this text scores" for text in (good, bad, excused, still_bad))
    assert verdicts(coherence([good], [bad], assess=scored), excused, still_bad) == ["good", "bad"]


def test_the_key_settles():
    good, bad = [*HEALTHY] * 4, [*BROKEN] * 5
    assert coherence(good, bad).key == coherence([*good, ""], [*bad, "other"]).key
