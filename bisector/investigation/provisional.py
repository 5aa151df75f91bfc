"""The likely answer, given out before it is verified, and taken back if it is refuted."""

from typing import Any

from bisector.documents import Provisional
from bisector.investigation.step import MAIN, PlanningStep
from bisector.planner import Conclusion
from bisector.planner.verification.records import Orders
from bisector.spaces import Space, Survey
from bisector.store import jobs
from bisector.store.costs import cost_of
from bisector.store.journal import PROVISIONAL

STANDS = 0.5  # while the search still gives it this probability, one odd run does not take it back
UNFINISHED = ("budget", "machine")  # a job that stops for these has refuted nothing


def keep_up(step: PlanningStep, space: Space, survey: Survey, decision: Orders | Conclusion) -> None:
    if step.search != MAIN:
        return
    given: dict[str, Any] | None = step.fact(PROVISIONAL, lambda: None, derived=True)
    likely = decision.likely if isinstance(decision, Orders) else decision.culprit
    if likely is not None:
        if not given or given["id"] != survey.candidate(likely):
            step.keep(PROVISIONAL, _describe(step, space, survey.candidate(likely)).model_dump(), derived=True)
    elif given and _is_refuted(survey.node(given["id"]), decision):
        step.keep(PROVISIONAL, None, derived=True)


def _is_refuted(node: int | None, decision: Orders | Conclusion) -> bool:
    if isinstance(decision, Conclusion):
        return decision.reason not in UNFINISHED
    return node is None or bool(decision.progress and decision.progress.posterior[node] < STANDS)


def _describe(step: PlanningStep, space: Space, candidate: str) -> Provisional:
    with step.db.read() as session:
        cost = cost_of(session, step.job, jobs.elapsed(step.job, step.db.clock(session)))
    title = space.describe([candidate])[0].title
    return Provisional(id=candidate, title=title, runs=len(step.runs), builds=cost.builds, seconds=cost.seconds)
