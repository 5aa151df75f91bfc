"""Judges runs by one step of a measurement, for a culprit whose step lies wholly on one side of the threshold."""

from dataclasses import replace

from bisector.capture import Capture
from bisector.documents import Step
from bisector.investigation.finding import Finding
from bisector.investigation.grading import RunGrader
from bisector.oracles import BaseOracle, Failure, Judgement


class StepOracle(BaseOracle):
    def __init__(self, oracle: BaseOracle, step: Step, *, fix: bool) -> None:
        self.oracle, self.good, self.bad = oracle, *((step.after, step.before) if fix else (step.before, step.after))
        self.name, self.key = oracle.name, f"{oracle.key}/step/{step.id}"
        self.seeds, self.harmless, self.trusts_good = oracle.seeds, oracle.harmless, oracle.trusts_good
        self.measures, self.drifts, self.least_step = oracle.measures, oracle.drifts, oracle.least_step

    def in_units(self, score: float) -> str:
        return self.oracle.in_units(score)

    def decide(self, capture: Capture, failure: Failure | None) -> Judgement:
        judgement = self.oracle.decide(capture, failure)
        if judgement.score is None or judgement.verdict == "untestable":
            return judgement
        is_bad = abs(judgement.score - self.bad) < abs(judgement.score - self.good)
        measured, good, bad = map(self.in_units, (judgement.score, self.good, self.bad))
        reason = f"It measured {measured}, and the culprit's step is from {good} to {bad}."
        return replace(judgement, verdict="bad" if is_bad else "good", reason=reason)


def grader_for(finding: Finding, grader: RunGrader) -> RunGrader:
    """The grader for the answer's evidence and its follow-ups, which are about the culprit."""
    if not (finding.own_threshold and isinstance(grader.oracle, BaseOracle)):
        return grader
    step = max(finding.steps, key=lambda step: step.id == finding.culprit)
    by_step = replace(grader, oracle=StepOracle(grader.oracle, step, fix=finding.fix))
    for run in grader.step.runs:
        if run.oracle_key and run.oracle_key.startswith(grader.oracle.key):
            by_step.verdict(run)
    return by_step
