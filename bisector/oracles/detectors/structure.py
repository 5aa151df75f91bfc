"""Structure that the good build's answers keep and a run's have lost, such as JSON that parses, or whole words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from bisector.capture import Capture
from bisector.oracles.base import fingerprint
from bisector.oracles.detector import Detector, Gravity, Symptom
from bisector.oracles.records import Endpoints, Judgement, Wanted
from bisector.oracles.reference.baseline import LEARNT, Baseline, answers_of, baseline, missing_runs
from bisector.oracles.reference.explanation import explain_distance, explain_loss
from bisector.oracles.reference.measures import HARMLESS, Texts
from bisector.oracles.structure import Loss, losses

WORDS = {
    "tool_call": "breaks its tool calls",
    "reasoning": "breaks its reasoning tags",
    "markers": "leaks special tokens into its text",
    "turns": "runs on past its turn",
    "json": "writes broken JSON",
    "code": "writes code that does not parse",
    "script": "mixes another script into its text",
    "spaces": "loses or adds spaces",
    "doubled": "doubles words",
    "dropped": "drops words or letters",
    "value": "garbles a value from the prompt",
    "topic": "answers another question",
}


class LostStructure(Symptom):
    name, kind = "reference", "structure"
    fallible = trusts_good = True

    def __init__(self, endpoints: Endpoints, base: Baseline, good: Sequence[Capture], bad: Sequence[Capture]) -> None:
        self.base, self.nearness, self.fewest_runs = base, endpoints.nearness, base.odd_runs
        self.passages = [base.layout.read(run) for run in good]
        self.measure = Texts([answers_of(base.layout, run) for run in good], endpoints)
        seen = fingerprint(self.kind, base.layout, self.passages)
        at_bad = [(run, endpoints.once(seen, [run], partial(self._losses, run))) for run in bad]
        self.kinds = list(dict.fromkeys(loss.kind for _, lost in at_bad for loss in lost))
        self.words = WORDS.get(next(iter(self.kinds), ""), "garbles its text")
        self.key = fingerprint(seen, sorted(self.kinds), base.alone.key)
        if odd := [run for run, lost in at_bad if lost][: base.odd_runs]:
            self.calibration = endpoints.up_to("good", good[-1]), endpoints.up_to("bad", odd[-1])

    def observe(self, capture: Capture) -> Judgement:
        answers = answers_of(self.base.layout, capture)
        if loss := next((loss for loss in self._losses(capture) if loss.kind in self.kinds), None):
            return explain_loss(self.measure, answers, loss)
        alone = self.base.alone  # a text may be too broken to have any structure
        if (broken := alone.judge(capture)).verdict != "good" and alone.judge(alone.good[0]).verdict == "good":
            return broken
        return replace(explain_distance(self.measure, answers, self.measure.distance(answers), HARMLESS), chance=0.0)

    def _losses(self, capture: Capture) -> list[Loss]:
        return losses(self.passages, self.base.layout.read(capture), self.nearness)


def learn(endpoints: Endpoints) -> Iterator[Symptom | Wanted]:
    base, good, bad = baseline(endpoints), endpoints.clean("good"), endpoints.clean("bad")
    if not isinstance(base, Baseline):
        yield from filter(None, [base])
    elif len(good) < base.good_runs:
        yield from filter(None, [missing_runs(endpoints, base, good, bad)])
    elif (symptom := LostStructure(endpoints, base, good[: base.good_runs], bad[:LEARNT])).kinds:
        yield symptom


DETECTOR = Detector("structure", Gravity.LOST_STRUCTURE, learn, implied_by=("text",))
