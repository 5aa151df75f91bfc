"""Judgements that show where an answer leaves the good build's."""

from dataclasses import replace

from bisector.judges.assessment import strength
from bisector.oracles.base import showing
from bisector.oracles.records import Judgement
from bisector.oracles.reference.distance import Fork
from bisector.oracles.reference.measures import Answers, Distance, Place, Texts
from bisector.oracles.reference.wording import EVIDENCE, describe, parting
from bisector.oracles.structure import Loss

LOSS_IS_REAL = 0.99  # up to one healthy rewording in a hundred seems to have lost structure


def explain_loss(measure: Texts, answers: Answers, loss: Loss) -> Judgement:
    place = next((one for one, reply in answers.items() if reply.text == loss.text), None)
    judgement = replace(showing("bad", loss.reason, loss.text, loss.span), chance=LOSS_IS_REAL)
    return _with_parting(judgement, measure, place, measure.fork(place, answers[place]) if place else None)


def explain_distance(measure: Texts, answers: Answers, distance: Distance, limit: float) -> Judgement:
    """A run is bad if it is further than `limit`."""
    nats, place, fork = distance.nats, distance.place, distance.fork
    text = answers[place].text if place else "\n\n".join(reply.text for reply in answers.values())
    far = f"It is {nats:.2g} nats per token from the good ref, {EVIDENCE[measure.source]}."
    if nats > limit:
        start = min(len(text), len(text) - len(text.lstrip()) + len(fork.before.lstrip())) if fork else 0
        judgement = showing("bad", f"{far} Over {limit:.2g} is bad.", text, (start, len(text)))
    elif fork and place:
        kept = "It is worded differently, and keeps the good ref's structure."
        judgement = showing("good", kept if measure.source == "texts" else far, text)
    else:
        judgement = showing("good", "It answers as the good ref does.", text)
    score = None if measure.source == "texts" else nats
    return _with_parting(replace(judgement, score=score, chance=strength(nats, limit)), measure, place, fork)


def _with_parting(judgement: Judgement, measure: Texts, place: Place | None, fork: Fork | None) -> Judgement:
    if not (fork and place):
        return judgement
    parted = parting(fork, place.prompt, measure.source)
    return replace(judgement, reason=f"{judgement.reason} {describe(parted)}", parting=parted.model_dump())
