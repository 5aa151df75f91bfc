"""How a search ended, in terms of candidates rather than nodes."""

from typing import Literal

from pydantic import BaseModel

from bisector.documents import Check, Ends, Note, Outcome, Point, Step
from bisector.investigation.picture import enclose, plausible
from bisector.investigation.translation import Translation
from bisector.investigation.verification_report import checks_of, curve_of, notes_of
from bisector.planner import Tally
from bisector.planner.records import Reason
from bisector.planner.verification.evidence import Evidence, tally_of
from bisector.planner.verification.records import Answer

LIKELY = 0.001  # a suspect below this is not worth a line
MOST_SUSPECTS = 200


class Finding(BaseModel):
    outcome: Outcome
    reason: Reason | Literal["oracle", "never_worked"] = ""
    detail: str = ""
    ends: Ends
    fix: bool = False
    confidence: float = 0.0
    suspects: list[tuple[str, float]] = []
    among: int = 0  # how many suspects there are, of which only the likeliest are listed
    culprit: str | None = None
    parents: list[str] = []  # of the culprit, or the candidates just before all the suspects
    last: str | None = None  # the candidate that holds all the suspects
    witness: str | None = None  # the untestable endpoint, the bad merge base, or the oldest candidate tried
    before: Tally = Tally()
    after: Tally = Tally()
    fails_before: bool = False
    until: int = 0  # the last run that it rests on
    further: list[str] = []
    checks: list[Check] = []
    notes: list[Note] = []  # on what was set aside, and on changes that are not the whole story
    share: float | None = None
    curve: list[Point] = []
    steps: list[Step] = []
    own_threshold: bool = False  # runs are to be judged by the culprit's step, which the oracle's threshold misses
    on_trust: list[str] = []  # the candidates beside the change whose verdicts are a person's

    @property
    def judged(self) -> bool:
        """Whether it got as far as having an oracle."""
        return self.reason != "oracle" and (self.reason != "budget" or self.before.runs + self.after.runs > 0)

    @property
    def passing(self) -> Tally:
        return self.after if self.fix else self.before

    @property
    def failing(self) -> Tally:
        return self.before if self.fix else self.after


def finding_of(translation: Translation, answer: Answer, evidence: Evidence, ends: Ends) -> Finding:
    conclusion, graph, name = answer.conclusion, translation.survey.graph, translation.survey.candidate
    # The planner takes a mark for many runs, but a report counts only those that were made.
    made = evidence.runs(())
    sides = [sum((tally_of(made[node]) for node in side), Tally()) for side in conclusion.sides]
    if answer.own_threshold:
        sides = [conclusion.before, conclusion.after]
    # Each of a long range's suspects is unlikely, but together they are the answer.
    floor = 0 if conclusion.outcome == "range" else LIKELY
    suspects = [(node, float(chance)) for node, chance in conclusion.suspects[:MOST_SUSPECTS] if chance >= floor]
    finding = Finding(
        outcome=conclusion.outcome,
        reason=conclusion.reason,
        ends=ends,
        fix=graph.fix,
        confidence=conclusion.confidence,
        suspects=[(name(node), chance) for node, chance in suspects],
        among=len(conclusion.suspects),
        culprit=None if conclusion.culprit is None else name(conclusion.culprit),
        witness=None if conclusion.node is None else name(conclusion.node),
        before=sides[0],
        after=sides[1],
        fails_before=sides[graph.fix].bad > 0,
        further=list(map(name, answer.further)),
        checks=checks_of(translation, answer),
        notes=list(notes_of(translation, answer, evidence)),
        share=answer.share,
        curve=curve_of(translation, answer),
        steps=[Step(id=name(one.node), before=one.before, after=one.after, share=one.share) for one in answer.steps],
        own_threshold=answer.own_threshold,
        on_trust=[one for one in map(name, conclusion.boundary) if _is_on_trust(translation, one)],
    )
    if conclusion.outcome in ("found", "range", "inconclusive"):
        nodes = [conclusion.culprit] if conclusion.culprit is not None else plausible(conclusion.posterior)
        if nodes:
            parents, last = enclose(graph, nodes)
            finding.parents, finding.last = [name(node) for node in parents], name(last)
    return finding


def _is_on_trust(translation: Translation, candidate: str) -> bool:
    grader, runs = translation.grader, translation.step.runs_of(translation.space.target(candidate))
    return candidate in grader.marked or any(map(grader.is_overruled, runs))
