"""Guesses that save time. A wrong one costs time, and never changes the answer."""

from dataclasses import replace
from typing import Any

from bisector.builds.variables import builds
from bisector.digest import digest
from bisector.documents import Ends
from bisector.investigation.step import PlanningStep
from bisector.investigation.translation import Translation
from bisector.planner import State
from bisector.planner.scope import PRIOR_FLOOR
from bisector.planner.verification.ahead import builds_after, likely_builds
from bisector.planner.verification.records import Log, Orders
from bisector.spaces import Space, Survey, Target

SPARE_BUILDS = 20  # about half of the builds made ahead are wasted, which a tight budget cannot afford


def unread_fact(target: Target) -> str:
    """The fact in which a worker lists the files that neither an endpoint's build nor its first run read."""
    return f"unread/{target.key}"


def favour_what_is_read(step: PlanningStep, space: Space, survey: Survey, ends: Ends) -> Survey:
    """`survey`, with the least prior for candidates that change only files which no endpoint reads."""
    facts = {name: unread_fact(space.target(name)) for name in (*ends.good[:1], ends.bad)}
    if not (step.settings.shortcuts and builds(step.spec) and all(step.runs_of(space.target(name)) for name in facts)):
        return survey

    def reweigh() -> Survey:
        unread = {name: step.recall(fact) or [] for name, fact in facts.items()}
        idle = {survey.node(name) for name in space.changing_only(ends, unread)} if all(unread.values()) else set()
        prior = [weight * PRIOR_FLOOR if node in idle else weight for node, weight in enumerate(survey.graph.prior)]
        return replace(survey, graph=replace(survey.graph, prior=prior)) if idle else survey

    return step.cached(f"reweighed/{id(survey.graph)}/{digest(facts)}", reweigh)


def to_build_ahead(search: Translation, state: State, log: Log, orders: Orders) -> list[Target]:
    """What the processor could build while the GPU makes these runs. With several slots it is busy already."""
    step, requires = search.step, search.step.spec.requires
    wanted = step.settings.shortcuts and (requires.gpus or requires.vram_gb) and builds(step.spec)
    # A compiler beside a timed run would change what it measures.
    if not (wanted and orders.batches and step.slots == 1) or search.grader.drifts:
        return []
    guesses = likely_builds(search.survey.graph, state, log, orders.batches[0])
    return list(map(search.target, guesses)) if step.builds_left() >= SPARE_BUILDS else []


def to_fetch_ahead(search: Translation, state: State, log: Log, orders: Orders) -> Any:
    """For `Target.upcoming`. With several slots the workers already fetch while others run, so there is none."""
    if not (search.space.fetches_ahead and state.slots == 1 and orders.progress and len(orders.batches) == 1):
        return None
    batch, graph = orders.batches[0], search.survey.graph
    node = batch.builds[0].node
    if batch.purpose != "search" or any(run.build.node == node for run in log.runs):
        return None
    # Published versions lie on a line, so the change is at or before the node with this much of the probability.
    changed = orders.progress.posterior[: node + 1].sum() >= 0.5
    guess = builds_after(graph, state, log, batch, fails=changed != graph.fix)
    return search.space.upcoming(search.survey.candidate(guess[0].node)) if guess else None
