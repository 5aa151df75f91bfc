"""The reference oracle, and the same under `auto`, on a toy model whose logits get a known amount of noise."""

from dataclasses import replace
from functools import cache, partial
from itertools import count

import pytest
import yaml

from bisector.capture import Capture, CaptureNeeds, Reply, Token
from bisector.judges import open_judge
from bisector.oracles import Endpoints, Unusable, Wanted, learn
from bisector.oracles.records import NoScorer
from bisector.oracles.reference.distance import Cost, divergence, first_fork
from bisector.spec import OracleSpec
from support.outputs import BROKEN, HEALTHY, dies, says
from support.toy_model import generate

PROMPTS = [f"Tell story number {number}." for number in range(8)]
HARMLESS, MILD, FAULT = 0.05, 0.25, 1.5  # noise in the logits
assess = cache(open_judge("text").assess)


@cache
def reply(prompt, *, logprobs=True, **settings):
    tokens = tuple(Token(**token) for token in generate(prompt, **settings))
    return Reply(prompt, "".join(token.text for token in tokens), tokens if logprobs else ())


def server(noise=0.0, prompts=PROMPTS, *, temperature=0.0, logprobs=True, **more):
    def run(seed, needs=None):
        ask = partial(reply, noise=noise, logprobs=logprobs and needs is not None, **more)
        replies = tuple(ask(prompt, temperature=temperature, seed=seed * bool(temperature)) for prompt in prompts)
        return Capture(replies=replies, extra_replies=needs and tuple(map(ask, needs.extra_prompts)))

    return run


def printing(*texts, seconds=0.0):
    return lambda seed, needs=None: says(texts[seed % len(texts)], seconds=seconds)


def never(asked):
    raise AssertionError("the job's model was loaded")


class Job:
    """Makes the runs that the oracle wants, as a job does."""

    def __init__(self, good, bad, kind="auto", bad_runs=2, **fields):
        self.seeds, self.needs = count(), None
        self.good, self.bad = [self.run(good)], [self.run(bad) for _ in range(bad_runs)]
        endpoints = Endpoints(self.good, self.bad, (), "", assess, **{"score": never} | fields)
        while isinstance(wanted := learn(OracleSpec(kind=kind), endpoints), Wanted):
            assert wanted.good or wanted.bad
            self.needs = self.needs or wanted.needs
            self.good += [self.run(good, seed) for seed in wanted.good]
            self.bad += [self.run(bad, seed) for seed in wanted.bad]
        self.oracle = wanted

    def run(self, engine, seed=None):
        seed = next(self.seeds) if seed is None else seed
        return replace(engine(seed, self.needs), seed=seed)

    def verdicts(self, *engines):
        return [self.oracle.judge(self.run(engine)).verdict for engine in engines]


def test_gaps_and_divergence_are_of_the_same_size():
    gaps = divergences = Cost()
    for prompt in map(str, range(100)):
        good, run = reply(prompt), reply(prompt, noise=0.3)
        tokens, fork = first_fork(good.tokens, run.text)
        gaps += Cost(fork.gap if fork else 0, tokens)
        divergences += divergence(good.tokens, run.tokens)
    assert 1 / 2 < gaps.per_token() / divergences.per_token() < 2


@pytest.mark.parametrize(
    ("text", "chosen", "gap"),
    [
        ("Over there", " there", 0.1),  # begins like the good build's token, and is another
        ("  Over the moon", " moon", 0.3),
        ("Over the", "<|im_end|>", 2.0),
        ("Over the 月", "\ufffd", 3.0),
        ("Over the fence", " fence", 3.0),  # not listed, so no likelier than the last that is
    ],
)
def test_the_token_that_a_text_chose_is_found_among_the_good_builds(text, chosen, gap):
    good = [
        Token("Over", -0.1, {"Over": -0.1, "Under": -3.0}),
        Token(" the", -0.7, {" the": -0.7, " there": -0.8}),
        Token(" hill", -1.0, {" hill": -1.0, " moon": -1.3, "<|im_end|>": -3.0, "\ufffd": -4.0}),
    ]
    _, fork = first_fork(good, text)
    assert (fork.chosen, fork.gap) == (chosen, pytest.approx(gap))
    assert first_fork(good, "Over the hill and far away") == (3, None)


@pytest.mark.parametrize("kind", ["auto", "reference"])
def test_a_fluent_fault_is_bad_and_much_smaller_changes_are_not(kind):
    job = Job(server(), server(FAULT), kind, greedy=PROMPTS)
    assert job.oracle.name == "reference"
    assert job.needs == CaptureNeeds(20, ())
    assert server(HARMLESS)(0).replies != server()(0).replies
    assert job.verdicts(server(), server(HARMLESS), server(MILD), server(FAULT + 0.1)) == ["good"] * 3 + ["bad"]
    assert job.oracle.calibration == (6, 3)


def test_the_evidence_is_the_token_where_the_builds_part():
    job = Job(server(), server(FAULT))
    judged = job.oracle.judge(job.bad[-1])
    parting = judged.parting
    good = reply(parting["prompt"])
    assert parting["before"] + parting["good_token"] in good.text
    assert judged.text[judged.span[0] :].startswith(parting["bad_token"])
    assert parting["good_probability"] > 2 * parting["bad_probability"]
    assert repr(parting["bad_token"]) in judged.reason


def test_a_harmless_change_is_not_blamed_and_is_told_at_once():
    job = Job(server(), server(HARMLESS))
    assert job.verdicts(server(HARMLESS)) == ["good"]
    assert job.oracle.seeds == ()
    assert "nats per token" in dict(job.oracle.notes)["ends_differ"]


def test_a_run_just_under_a_small_faults_distance_is_not_called_good():
    job = Job(server(), server(MILD))
    verdicts = job.verdicts(*(server(hundredths / 100) for hundredths in range(5, 26)))
    assert (verdicts[0], verdicts[-1]) == ("good", "bad")
    assert "untestable" in verdicts


def test_probabilities_that_are_only_reported_differently_are_no_fault():
    changed = server(HARMLESS, reported_temperature=0.5)
    assert Job(server(), changed).verdicts(changed) == ["good"]


def test_a_build_that_gives_no_probabilities_is_measured_by_its_text():
    job = Job(server(), server(FAULT))
    assert job.verdicts(server(FAULT, logprobs=False), server(HARMLESS, logprobs=False)) == ["bad", "good"]


def test_our_own_prompts_make_up_the_number():
    job = Job(server(prompts=PROMPTS[:1]), server(FAULT, PROMPTS[:1]), greedy=PROMPTS)
    assert len(job.needs.extra_prompts) == 7
    assert job.verdicts(server(HARMLESS, PROMPTS[:1]), server(MILD + 1, PROMPTS[:1])) == ["good", "bad"]


@pytest.mark.parametrize(("noise", "asked"), [(3.0, 0), (MILD, 7)])
def test_our_own_prompts_go_on_only_while_they_can_change_the_verdict(noise, asked):
    job = Job(server(prompts=PROMPTS[:1]), server(noise, PROMPTS[:1]), greedy=PROMPTS)
    job.needs = job.oracle.needs
    assert (job.needs.top_logprobs, len(job.needs.extra_prompts)) == (20, asked)
    assert job.verdicts(server(HARMLESS, PROMPTS[:1]), server(noise, PROMPTS[:1])) == ["good", "bad"]


def test_sampled_runs_are_compared_too():
    good, harmless, bad = (server(noise, temperature=1.0) for noise in (0.0, HARMLESS, FAULT))
    job = Job(good, bad, bad_runs=6)
    assert job.verdicts(good, good, harmless, harmless, bad, bad) == ["good"] * 4 + ["bad"] * 2
    assert Job(good, harmless, bad_runs=6).oracle.name == "coherence"


def test_a_good_build_that_differs_from_itself_shows_what_is_harmless():
    def unsteady(seed, needs):
        return server(0.3 + seed / 1000)(seed, needs)

    assert Job(unsteady, unsteady, bad_runs=6).oracle.name == "coherence"
    assert Job(unsteady, server(3.0), bad_runs=6).verdicts(unsteady, server(3.0)) == ["good", "bad"]


def test_a_default_system_message_is_stepped_over_and_a_fault_behind_it_is_not():
    def templated(default, noise=0.0):
        def run(seed, needs):
            def ask(prompt, system=""):
                read = (system or default) + prompt
                return replace(reply(read, noise=noise), prompt=prompt, prompt_tokens=len(read.split()))

            extra = needs and tuple(ask(prompt, needs.extra_system) for prompt in needs.extra_prompts)
            return Capture(replies=tuple(map(ask, PROMPTS)), extra_replies=extra)

        return run

    old, new, broken = templated(""), templated("Be kind. "), templated("Be kind. ", FAULT)
    assert Job(old, new, greedy=PROMPTS).verdicts(new) == ["good"]
    assert Job(old, broken, greedy=PROMPTS).verdicts(new, broken) == ["good", "bad"]


def test_a_turn_after_a_reworded_reply_is_not_compared():
    def conversation(noise):
        def run(seed, needs):
            capture = server(noise)(seed, needs)
            history = "".join(one.text for one in capture.replies)
            last = replace(reply(history, noise=noise, logprobs=needs is not None), prompt="And then?")
            return replace(capture, replies=(*capture.replies, last))

        return run

    ends = conversation(0.0), conversation(HARMLESS)
    assert Job(*ends).oracle.name == "reference"
    assert Job(*ends, earlier={"And then?": PROMPTS}).oracle.name == "coherence"


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (printing(HEALTHY[0]), printing(HEALTHY[0])),
        (printing(HEALTHY[0]), printing(BROKEN[0])),
        (server(logprobs=False), server(logprobs=False)),
    ],
    ids=["the same text", "broken text", "the same replies"],
)
def test_a_plain_job_gets_no_more_runs_and_loads_no_model(good, bad):
    job = Job(good, bad)
    assert (job.oracle.name, len(job.good), len(job.bad), job.needs) == ("coherence", 1, 2, None)


def test_without_a_model_the_texts_decide_and_the_note_says_what_would_work():
    def refuse(asked):
        raise NoScorer("it needs 30 GiB")

    job = Job(server(logprobs=False), server(FAULT, logprobs=False), score=refuse)
    assert job.verdicts(server(FAULT, logprobs=False)) == ["good"]
    assert "it needs 30 GiB" in dict(job.oracle.notes)["ends_differ"]


def test_lost_structure_is_bad_and_other_wording_is_not():
    good, reworded, bad = '{"city": "Oslo", "days": 3}', '{"days": 4, "city": "Bergen"}', '{"city": "Oslo", "days": 3}}'
    job = Job(printing(good), printing(bad))
    engines = printing(reworded), printing(bad), printing(BROKEN[0]), lambda *_: dies("boom")
    assert job.verdicts(*engines) == ["good", "bad", "bad", "untestable"]


def test_a_prompt_that_breaks_in_every_build_does_not_hide_a_fluent_fault():
    def with_a_loop(noise):
        def run(seed, needs):
            capture = server(noise)(seed, needs)
            return replace(capture, replies=(*capture.replies, Reply("Go on for ever.", BROKEN[1])))

        return run

    assert Job(with_a_loop(0.0), with_a_loop(FAULT)).verdicts(with_a_loop(HARMLESS), with_a_loop(FAULT)) == [
        "good",
        "bad",
    ]
    assert Job(printing(BROKEN[0]), printing(BROKEN[1])).verdicts(printing(BROKEN[0])) == ["bad"]


def looping(noise, *places):
    """A weak model, whose answers to some of six more prompts circle on one sentence."""

    def run(seed, needs):
        capture = server(noise)(seed, needs)
        circles = "He opened the door and looked outside. " + "He was holding a lamp in his hand. " * 8
        more = [Reply(f"Go on with part {n}.", circles if n in places else HEALTHY[0]) for n in range(6)]
        return replace(capture, replies=(*capture.replies, *more))

    return run


def test_one_more_loop_of_a_weak_model_is_no_bug_where_the_distance_is_harmless():
    reworded, faulty = looping(HARMLESS, 0, 1), looping(FAULT, 0, 2)
    assert Job(looping(0.0, 0), reworded).verdicts(reworded, printing(BROKEN[0])) == ["good", "bad"]
    assert Job(looping(0.0, 0), faulty).verdicts(reworded, faulty) == ["good", "bad"]
    assert Job(looping(0.0), reworded).verdicts(reworded) == ["bad"]  # this good ref never loops


def test_a_good_ref_that_always_fails_cannot_be_the_reference():
    endpoints = Endpoints([dies("boom")] * 3, [says(HEALTHY[0])], (), "", assess)
    assert isinstance(learn(OracleSpec(kind="reference"), endpoints), Unusable)


@pytest.mark.parametrize(
    "form", ["accuracy: {}", '{{"task": "sums", "exact_match": {}}}', "| sums | acc | {} |", "Final score = {} (n=200)"]
)
def test_a_score_that_has_got_worse_is_searched_by(form):
    job = Job(printing(form.format(0.81)), printing(form.format(0.42)))
    assert job.oracle.name == "metric"
    assert job.verdicts(printing(form.format(0.79)), printing(form.format(0.44))) == ["good", "bad"]


@pytest.mark.parametrize(("good", "bad"), [("drift 0.5", "drift 2.5"), ("acc: 0.81", "acc: 0.8"), ("0.81", "0.42")])
def test_any_other_steady_figure_is_offered_as_a_line_that_works(good, bad):
    job = Job(printing(good, seconds=1), printing(bad, seconds=1))
    assert job.oracle.name == "coherence"
    offered = yaml.safe_load(dict(job.oracle.notes)["score"].split("`")[1])["oracle"]
    metric = learn(OracleSpec.model_validate(offered), Endpoints(job.good, job.bad, (), "", never))
    assert [metric.judge(says(text)).verdict for text in (good, bad)] == ["good", "bad"]


def test_timings_and_seeds_are_no_scores():
    job = Job(printing("seed: 1\nloss time: 3.1 s"), printing("seed: 2\nloss time: 9.5 s"))
    assert job.oracle.name == "speed"


def test_every_run_gets_its_distance_and_the_chance_that_it_is_bad():
    job = Job(server(), server(FAULT))
    judged = [job.oracle.judge(job.run(server(noise))) for noise in (0.0, MILD, FAULT)]
    assert job.oracle.measures
    assert 0 == judged[0].score < judged[1].score < judged[2].score
    assert 0 == judged[0].chance < judged[1].chance < 0.5 < judged[2].chance < 1


def test_an_answer_that_only_lacks_the_end_token_does_not_part():
    good = [Token("Yes", -0.1, {"Yes": -0.1, "No": -3.0}), Token("<|im_end|>", -0.1, {"<|im_end|>": -0.1, ".": -3.0})]
    assert first_fork(good, "Yes") == (2, None)
