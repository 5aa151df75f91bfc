"""The verdict on one saved output, beside one of the good build's."""

from dataclasses import replace

from bisector.oracles.coherence.layout import plain_layout
from bisector.oracles.coherence.oracle import learn_coherence
from bisector.oracles.records import Endpoints, Judgement
from bisector.oracles.reference.baseline import answers_of
from bisector.oracles.reference.explanation import explain_distance, explain_loss
from bisector.oracles.reference.measures import HARMLESS, best_measure
from bisector.oracles.structure import losses


def judge_pair(endpoints: Endpoints) -> Judgement:
    (good,), (bad,) = endpoints.good, endpoints.bad
    layout = plain_layout([good], [bad], endpoints.prompts, "")
    measure, _ = best_measure([answers_of(layout, good)], endpoints)
    answers = answers_of(layout, bad)
    by_distance = explain_distance(measure, answers, measure.distance(answers), HARMLESS)
    if by_distance.verdict == "bad":
        return by_distance
    if lost := losses([layout.read(good)], layout.read(bad), endpoints.nearness):
        return explain_loss(measure, answers, lost[0])
    alone = learn_coherence(endpoints)
    if alone.judge(good).verdict == "good" and (broken := alone.judge(bad)).verdict == "bad":
        return replace(broken, parting=by_distance.parting)
    return by_distance
