"""Judges a run by its distance from the good build, and by the structure that it has lost."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import median

from bisector.capture import Capture, Reply
from bisector.judges.assessment import strength
from bisector.oracles.base import BaseOracle, fingerprint, showing
from bisector.oracles.coherence.layout import Layout
from bisector.oracles.records import Judgement, Oracle
from bisector.oracles.reference.measures import Answers, Distance, Texts, by_place
from bisector.oracles.reference.wording import EVIDENCE, describe, parting
from bisector.oracles.structure import Loss, losses
from bisector.output.failure import Failure

# Nats per token. Changes of precision down to 8 bits reach 0.002, and 4-bit weights cost ten times that or more.
HARMLESS = 0.005
LOSS_IS_REAL = 0.99  # about one healthy rewording in a hundred seems to have lost structure
SPREAD = 3  # two runs of one build may be this many times further apart than a few runs happened to show


def answers_of(layout: Layout, capture: Capture) -> Answers:
    if capture.output is None and capture.replies:
        return by_place(capture.replies, capture.extra_replies or ())
    return by_place([Reply(passage.prompt or "", passage.text) for passage in layout.read(capture)])


@dataclass(frozen=True)
class Symptoms:
    """What sets one run apart from the good build."""

    distance: Distance
    lost: Sequence[Loss]


class Comparison:
    """The good build's runs, and the best evidence that there is for comparing another run with them."""

    def __init__(self, layout: Layout, good: Sequence[Capture], measure: Texts) -> None:
        self.layout, self.measure = layout, measure
        self.passages = [layout.read(run) for run in good]
        self.harmless = max(HARMLESS, SPREAD * measure.noise())

    def symptoms(self, run: Capture) -> Symptoms:
        distance = self.measure.distance(answers_of(self.layout, run))
        return Symptoms(distance, losses(self.passages, self.layout.read(run), self.measure.endpoints.nearness))

    def is_odd(self, found: Symptoms) -> bool:
        return found.distance.nats > self.harmless or bool(found.lost)


class Reference(BaseOracle):
    name = "reference"
    fallible = True

    def __init__(
        self, comparison: Comparison, at_bad: Sequence[Symptoms], coherence: Oracle, *, counts_broken: bool
    ) -> None:
        self.comparison, self.coherence, self.counts_broken = comparison, coherence, counts_broken
        self.kinds = {loss.kind for found in at_bad for loss in found.lost}
        harmless = comparison.harmless
        far = [found.distance.nats for found in at_bad if found.distance.nats > harmless]
        # Midway on a logarithmic scale, so that a change much smaller than the bad ref's is stepped over. If that
        # is within the spread of the bad ref's distance, a run just under it may have the fault too.
        self.bad_from = float(f"{math.sqrt(harmless * median(far)):.2g}") if far else math.inf
        self.good_to = min(self.bad_from, float(f"{median(far) / SPREAD:.2g}")) if far else math.inf
        self.measures = bool(far) and not (self.kinds or counts_broken)
        self.least_step = 2 * harmless  # two harmless builds may lie on either side of the good one
        learnt = (comparison.passages, comparison.measure.source, self.good_to, self.bad_from, sorted(self.kinds))
        self.key = fingerprint(self.name, learnt, coherence.key, counts_broken)

    def decide(self, capture: Capture, failure: Failure | None) -> Judgement:
        answers = answers_of(self.comparison.layout, capture)
        silent = not any(reply.text.strip() or reply.tool_calls for reply in answers.values())
        if failure or silent or self.counts_broken:
            alone = self.coherence.judge(capture)
            if alone.verdict != "good":
                return replace(alone, score=None, chance=alone.score)
        found = self.comparison.symptoms(capture)
        judgement = explain(self.comparison.measure, answers, found, self.kinds, self.bad_from)
        nats, lost = found.distance.nats, any(loss.kind in self.kinds for loss in found.lost)
        judgement = replace(judgement, score=nats, chance=max(strength(nats, self.bad_from), LOSS_IS_REAL * lost))
        if judgement.verdict == "good" and found.distance.nats > self.good_to:
            reason = f"{judgement.reason} That is too near the bad ref's distance to be called good."
            return replace(judgement, verdict="untestable", reason=reason)
        return judgement


def explain(measure: Texts, answers: Answers, found: Symptoms, kinds: Collection[str], limit: float) -> Judgement:
    """A run is bad if it is further than `limit`, or has lost structure of one of these kinds."""
    nats, place, fork = found.distance.nats, found.distance.place, found.distance.fork
    text = answers[place].text if place else "\n\n".join(reply.text for reply in answers.values())
    loss = next((loss for loss in found.lost if loss.kind in kinds), None) if nats <= limit else None
    if loss:
        text, place = loss.text, next((one for one, reply in answers.items() if reply.text == loss.text), None)
        fork = measure.fork(place, answers[place]) if place else None
    parted = parting(fork, place.prompt, measure.source) if fork and place else None
    where = f" {describe(parted)}" if parted else ""
    far = f"It is {nats:.2g} nats per token from the good ref, {EVIDENCE[measure.source]}."
    if loss:
        judgement = showing("bad", loss.reason + where, text, loss.span)
    elif nats > limit:
        start = min(len(text), len(text) - len(text.lstrip()) + len(fork.before.lstrip())) if fork else 0
        judgement = showing("bad", f"{far} Over {limit:.2g} is bad.{where}", text, (start, len(text)))
    elif parted:
        kept = "It is worded differently, and keeps the good ref's structure."
        judgement = showing("good", (kept if measure.source == "texts" else far) + where, text)
    else:
        judgement = showing("good", "It answers as the good ref does.", text)
    return replace(judgement, parting=parted.model_dump() if parted else None)
