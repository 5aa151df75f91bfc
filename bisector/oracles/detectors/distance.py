"""Answers that read well, but are further from the good build's than a harmless change explains."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import median

from bisector.capture import Capture, CaptureNeeds
from bisector.oracles.base import fingerprint
from bisector.oracles.detector import Detector, Gravity, Symptom
from bisector.oracles.records import ENDS_DIFFER, Endpoints, Judgement, Note, Wanted
from bisector.oracles.reference.baseline import LEARNT, Baseline, answers_of, baseline, missing_runs
from bisector.oracles.reference.explanation import explain_distance
from bisector.oracles.reference.measures import HARMLESS, SPREAD, Answers, best_measure, read_differently
from bisector.oracles.reference.wording import EVIDENCE

TOP_LOGPROBS = 20  # the most that OpenAI-style servers give
# Open questions on varied subjects, so that any model has close choices to make. As many as the benchmark uses.
OWN_PROMPTS = (
    "Explain why ice floats on water.",
    "Write a function that finds the largest number in a list.",
    "Tell a short story about a night train.",
    "What should a beginner know about growing tomatoes?",
    "Describe how the printing press changed Europe.",
    "A shop sells pens at 3 for 2 dollars. Work out the price of 18.",
    "Write a polite note to a neighbour about noise.",
    "What are the good and bad sides of living in a city?",
)
OWN_SYSTEM = "You are a helpful assistant."


class Far(Symptom):
    name, kind = "reference", "distance"
    fallible = measures = trusts_good = True
    needs: CaptureNeeds

    def __init__(
        self, endpoints: Endpoints, base: Baseline, good: Sequence[Capture], bad: Sequence[Capture], needs: CaptureNeeds
    ) -> None:
        self.base, self.fewest_runs, self.needs = base, base.odd_runs, needs
        answers = [self._answers(run) for run in good]
        self.measure, self.lacking = best_measure(answers, endpoints)
        seen = fingerprint(self.kind, base.layout, [[reply.text for reply in run.values()] for run in answers])
        self.rounding = harmless = max(HARMLESS, SPREAD * endpoints.once(seen, good, self.measure.noise))
        self.least_step = 2 * harmless  # two harmless builds may lie on either side of the good one
        self.at_bad = [endpoints.once(seen, [*good, run], partial(self._nats, run)) for run in bad]
        far = [nats for nats in self.at_bad if nats > harmless]
        # Midway on a logarithmic scale, so that a change much smaller than the bad ref's is stepped over. If that
        # is within the spread of the bad ref's distance, a run just under it may have the fault too.
        self.bad_from = float(f"{math.sqrt(harmless * median(far)):.2g}") if far else math.inf
        self.good_to = min(self.bad_from, float(f"{median(far) / SPREAD:.2g}")) if far else math.inf
        self.words = "gives answers that read well, but are further from the good build's than rounding explains"
        self.key = fingerprint(seen, self.measure.source, self.good_to, self.bad_from, base.alone.key)
        if odd := [run for run, nats in zip(bad, self.at_bad, strict=True) if nats > harmless][: base.odd_runs]:
            self.calibration = endpoints.up_to("good", good[-1]), endpoints.up_to("bad", odd[-1])
        else:
            self.fewest_runs = None

    def observe(self, capture: Capture) -> Judgement:
        answers = self._answers(capture)
        silent = not any(reply.text.strip() or reply.tool_calls for reply in answers.values())
        if silent and (alone := self.base.alone.judge(capture)).verdict != "good":
            return replace(alone, score=None, chance=alone.score)
        distance = self.measure.distance(answers)
        judgement = explain_distance(self.measure, answers, distance, self.bad_from)
        if judgement.verdict == "good" and distance.nats > self.good_to:
            reason = f"{judgement.reason} That is too near the bad ref's distance to be called good."
            return replace(judgement, verdict="untestable", reason=reason)
        return judgement

    def _nats(self, capture: Capture) -> float:
        return self.measure.distance(self._answers(capture)).nats

    def _answers(self, capture: Capture) -> Answers:
        answers = answers_of(self.base.layout, capture)
        return {place: reply for place, reply in answers.items() if self.needs.extra_prompts or not place.extra}

    def how_near(self) -> Note:
        if self.lacking:
            seen = (
                "it has lost no structure. A fluent fault would take a server that gives log-probabilities, or the "
                f"job's model as a scorer, but {self.lacking}."
            )
        else:
            seen = (
                f"it is only {max(self.at_bad):.2g} nats per token away, {EVIDENCE[self.measure.source]}, and "
                f"harmless changes reach {self.rounding:.2g}."
            )
            if (answers := len(self.measure.good[0])) < len(OWN_PROMPTS):
                seen += f" A small fault takes about {len(OWN_PROMPTS)} greedy answers to show; a run gives {answers}."
        return ENDS_DIFFER, (
            f"The bad ref steadily answers differently from the good one, but {seen} To find where the wording "
            "changed, use `oracle: same-output`; for a known wrong answer, use `match`."
        )


def learn(endpoints: Endpoints) -> Iterator[Symptom | Note | Wanted]:
    base, good, bad = baseline(endpoints), endpoints.clean("good"), endpoints.clean("bad")
    if not isinstance(base, Baseline):
        yield from filter(None, [base])
        return
    needs = CaptureNeeds()
    if good[0].replies and good[0].output is None:
        # Only now, as asking costs a server time, and may take it down another path than the one with the bug.
        needs = _needs(good[0], bad[0], endpoints)
        good, bad = ([run for run in runs if run.extra_replies is not None] for runs in (good, bad))
    if len(good) < base.good_runs or len(bad) < base.odd_runs:
        if wanted := missing_runs(endpoints, base, good, bad):
            yield replace(wanted, needs=needs if needs.top_logprobs else None)
        return
    far = partial(Far, endpoints, base, good[: base.good_runs], bad[:LEARNT])
    if needs.extra_prompts and not needs.extra_system and base.steady and good[0].replies[0].tokens:
        # Our prompts take most of a run's time, and cannot change a verdict that the job's own give with room to spare.
        alone = far(replace(needs, extra_prompts=()))
        if alone.at_bad[0] >= SPREAD**2 * alone.rounding:
            yield alone
            return
    symptom = far(needs)
    yield symptom
    if base.always_differs and max(symptom.at_bad) <= symptom.rounding:
        yield symptom.how_near()


def _needs(good: Capture, bad: Capture, endpoints: Endpoints) -> CaptureNeeds:
    """Where the ends make different prompts of the same message, only prompts of our own can be compared.

    The usual cause is a default system message that one of them adds, and giving one of our own removes it.
    """
    if any(map(read_differently, good.replies, bad.replies)):
        return CaptureNeeds(TOP_LOGPROBS, OWN_PROMPTS, OWN_SYSTEM)
    greedy = sum(reply.prompt in endpoints.greedy for reply in good.replies)
    return CaptureNeeds(TOP_LOGPROBS, OWN_PROMPTS[greedy:])


IMPLIED_BY = ("text", "structure", "contract/json", "contract/stop", "contract/tool", "contract/limit")
DETECTOR = Detector("distance", Gravity.DISTANCE, learn, implied_by=IMPLIED_BY)
