"""`bisector judge --reference`: the reference oracle's opinion of one saved output, beside the good build's."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from bisector.capture import Capture, Reply, Token
from bisector.errors import BadInput, Fault
from bisector.judges import Judge, encoder
from bisector.judges.choice import open_scorer
from bisector.oracles import Endpoints, Judgement
from bisector.oracles.coherence.layout import plain_layout
from bisector.oracles.records import Asked, NoScorer
from bisector.oracles.reference.pair import judge_pair
from bisector.output.envelopes import open_envelopes


def compare_outputs(
    good: str, bad: str, prompt: str | None, model: str | None, judge: Judge, *, raw: bool
) -> Judgement:
    """`model` is the one that wrote them, to be loaded as a scorer if the good output has no log-probabilities."""
    if model and not prompt:
        raise BadInput("--model needs --prompt, as the model must read what the answers reply to")
    at_good, at_bad = (
        [Capture(replies=(Reply(prompt or "", text),)) if raw else _capture(text, prompt or "")] for text in (good, bad)
    )
    prompts = [prompt] if prompt else []
    if not any(passage.text for passage in plain_layout(at_good, at_bad, prompts, "").read(at_good[0])):
        raise BadInput("there is no generated text in the reference; --raw judges all that it holds")
    score = partial(_score, model)
    return judge_pair(Endpoints(at_good, at_bad, prompts, "", judge.assess, score=score, nearness=_nearness))


def _nearness(text: str, others: Sequence[str]) -> float | None:
    try:
        if not encoder.has_encoder():
            raise Fault("it needs the torch extra")
        _say(f"Checking the answer's topic with {encoder.MODEL}, a download of {encoder.DOWNLOAD} the first time.")
        return encoder.nearness(text, others)
    except Fault as fault:
        _say(f"The topic check was not used: {fault}.")
        return None


@cache  # each line is said once
def _say(line: str) -> None:
    print(line, file=sys.stderr)


def _capture(output: str, prompt: str) -> Capture:
    """A server's saved reply, or its stream of events, is read as in a job if it holds log-probabilities."""
    replies = tuple(replace(reply, prompt=prompt) for reply in open_envelopes(output)[0])
    return Capture(replies=replies) if any(reply.tokens for reply in replies) else Capture(stdout=output)


def _score(model: str | None, asked: Sequence[Asked]) -> list[list[Token]]:
    if not model:
        raise NoScorer("no --model was given")
    path = Path(model).expanduser()
    try:
        with open_scorer(path.absolute() if path.exists() else model) as scorer:
            return [[Token(**token) for token in scorer.read_answer(*one)] for one in asked]
    except Fault as fault:
        raise BadInput(f"--model: {fault}") from fault
