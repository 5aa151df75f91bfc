"""The one comparison: which kinds of observation separate the two ends?

It asks the detectors in turn, gravest first, and stops at the first symptom, so that no run is made for a lesser one
before the search for the gravest. The job asks again afterwards, with the kinds that it has found left out.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from bisector.capture import Capture, CaptureNeeds
from bisector.oracles.base import BaseOracle, fingerprint
from bisector.oracles.detector import Detector, Gravity, Quantity, Symptom
from bisector.oracles.quantities import steady_changes
from bisector.oracles.records import End, Endpoints, Judgement, Note, Wanted
from bisector.output.failure import Failure

# The bad end must show a kind more than this many times as often as the good end. Where a rate has risen by less,
# and nothing else is found, the planner still tells the rates of an absolute kind apart.
OFTENER = 2


class Symptoms(BaseOracle):
    """A run is bad when it shows any of them."""

    def __init__(self, symptoms: Sequence[Symptom], gravities: Sequence[Gravity], *, separate: bool) -> None:
        self.symptoms, self.gravities, self.separate = tuple(symptoms), tuple(gravities), separate
        self.name = "+".join(dict.fromkeys(one.name for one in symptoms))
        self.key = fingerprint(self.name, [one.key for one in symptoms])
        self.fallible = any(one.fallible for one in symptoms)
        first = symptoms[0]  # only absolute kinds come several at a time
        self.calibration, self.needs, self.harmless = first.calibration, first.needs, first.harmless
        self.measures, self.drifts, self.least_step = first.measures, first.drifts, first.least_step
        self.trusts_good, self.is_close = first.trusts_good, first.is_close
        self.may_hide_graver = False  # a graver kind is watched for, and may only be too rare to have shown yet

    def judge(self, capture: Capture) -> Judgement:
        judgements = []
        for symptom in self.symptoms:
            judgements.append(symptom.judge(capture))
            if judgements[-1].verdict == "bad":
                return judgements[-1]
        return judgements[0 if capture.failed else -1]

    def decide(self, capture: Capture, failure: Failure | None) -> Judgement:
        return self.judge(capture)

    def in_units(self, score: float) -> str:
        return self.symptoms[0].in_units(score)

    def advice(self) -> list[Note]:
        return [note for symptom in self.symptoms for note in symptom.advice()]


def compare(endpoints: Endpoints, detectors: Sequence[Detector]) -> Symptoms | Wanted | list[Note]:
    """With no symptom, the absolute kinds are left to judge by, as a bug may be rare. Failing those, only notes."""
    focus = endpoints.focus
    found: dict[Symptom, Gravity] = {}
    others: dict[Symptom, Gravity] = {}
    notes: list[Note] = []
    for detector in sorted(detectors, key=lambda detector: detector.gravity):
        if found and (focus.singly or detector.gravity > Gravity.BROKEN_TEXT):
            break
        if not focus.includes(detector.name) or any(kind.startswith(detector.implied_by) for kind in focus.left_out):
            continue
        offered = list(detector.learn(endpoints))
        quantities = [one for one in offered if isinstance(one, Quantity) and one.kind not in focus.left_out]
        for one in (*offered, *steady_changes(quantities, endpoints, detector.name)):
            if isinstance(one, Wanted) and not endpoints.final:
                return one
            if isinstance(one, tuple):
                notes.append(one)
            elif isinstance(one, Symptom) and one.kind not in focus.left_out:
                (found if _separates(one, endpoints) else others)[one] = detector.gravity

    absolute = [one for one in others if one.absolute]
    if found:
        chosen = list(found) if next(iter(found)).absolute and not focus.singly else list(found)[:1]
        oracle = Symptoms(chosen, [found[one] for one in chosen], separate=True)
        oracle.may_hide_graver = bool(absolute) and found[chosen[0]] > Gravity.LOST_STRUCTURE
        return oracle
    if focus.is_narrowed or not absolute:
        return notes
    shown = (one for one in absolute if any(_verdicts(one, endpoints, end)["bad"] for end in ("bad", "good")))
    gravity = others[next(shown, absolute[-1])]
    chosen = [one for one in absolute if others[one] == gravity]
    oracle = Symptoms(chosen, [gravity] * len(chosen), separate=False)
    # Our own prompts have had their say. A fault that is rare may still show in the log-probabilities of the job's.
    oracle.needs = CaptureNeeds(max(one.needs.top_logprobs for one in others if one.needs))
    oracle.notes = tuple(notes)
    return oracle


def _separates(symptom: Symptom, endpoints: Endpoints) -> bool:
    if not symptom.fewest_runs:
        return symptom.fewest_runs == 0
    at_bad = _verdicts(symptom, endpoints, "bad")
    if at_bad["bad"] < symptom.fewest_runs:
        return False
    if not endpoints.good:  # the job is looking for a good ref
        return True
    at_good = _verdicts(symptom, endpoints, "good")
    return at_good["good"] > 0 and _share(at_bad) > OFTENER * _share(at_good)


def _verdicts(symptom: Symptom, endpoints: Endpoints, end: End) -> Counter[str]:
    def verdict(run: Capture) -> str:
        return symptom.judge(run).verdict

    return Counter(endpoints.once(symptom.key, [run], partial(verdict, run)) for run in endpoints.at(end))


def _share(verdicts: Counter[str]) -> float:
    return verdicts["bad"] / (verdicts["bad"] + verdicts["good"])
