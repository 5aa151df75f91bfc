"""The search, stage by stage: endpoints, plain halving or else narrowing by probabilities, confirmation."""

from dataclasses import replace

from bisector.planner import answers, endpoints
from bisector.planner.choose import best_split, choose, fill_slots
from bisector.planner.confirm import Confirmed, confidence_in_best, confirm
from bisector.planner.halving import halve
from bisector.planner.knowledge import Knowledge
from bisector.planner.records import Conclusion, Graph, Need, Next, Stage, State
from bisector.planner.scope import Scope

# A search that has taken this many times the runs that its rates call for is chasing something else.
OVERRUN = 4
FLAKY_STEP = 1.1  # from never to four times in five
DRIFTING_STEP = 0.3  # from 30% to 60%
# Rates that keep moving stop a search at this many runs. One that fits a single change gets at least as many.
MISFIT_RUNS = 600
_OUT_OF_BUDGET = Conclusion("inconclusive", "budget")
_NO_SINGLE_CHANGE = Conclusion("inconclusive", "no_single_change")


def plan(graph: Graph, state: State) -> Next | Conclusion:
    """The next probes, or the answer. Call it again whenever a probe ends."""
    return plan_within(graph, Scope.of(graph), state, confirm_directly=True)


def plan_within(graph: Graph, scope: Scope, state: State, *, confirm_directly: bool) -> Next | Conclusion:
    if not 0 < state.confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, not {state.confidence}")
    known = Knowledge(graph, scope, state)
    if step := endpoints.first_runs(known) or endpoints.check_anchors(known):
        return _answer(known, step, "ends")
    if result := _quickly(known, confirm_directly):
        return result
    if step := endpoints.check_change(known):
        return _answer(known, step, "ends")
    if known.belief.fits:
        return _narrow(known, confirm_directly)
    later = _latest_change(known)
    if later is None:
        return _answer(known, _NO_SINGLE_CHANGE)
    step = endpoints.check_change(later)
    if isinstance(step, Conclusion):
        return _answer(known, _NO_SINGLE_CHANGE)
    result = _answer(later, step) if step else _quickly(later, confirm_directly) or _narrow(later, confirm_directly)
    if isinstance(result, Next) and _runs(known) > MISFIT_RUNS:
        return _answer(known, _NO_SINGLE_CHANGE)
    return result


def _quickly(known: Knowledge, confirm_directly: bool) -> Next | Conclusion | None:
    """While the bug has always shown. The one test that verification makes on new runs then supplies the confidence."""
    if not (halving := halve(known)):
        return None
    if halving.likely is None:
        return answers.halving_progress(known, halving.group, halving.probes, halving.cancel)
    if not confirm_directly and isinstance(confirmed := confirm(known, directly=False), Confirmed):
        return answers.blame(known, confirmed)
    result = _narrow(known, confirm_directly)
    return replace(result, likely=halving.likely) if isinstance(result, Next) else result


def _narrow(known: Knowledge, confirm_directly: bool) -> Next | Conclusion:
    belief, state = known.belief, known.state
    decided = confidence_in_best(known) >= state.confidence
    # Where runs are many, verification's own may supply the last of the confidence, and so starts a little early.
    early = not confirm_directly and belief.step < FLAKY_STEP and belief.probability[belief.best] >= state.confidence
    indivisible = (decided or early) and not best_split(known, belief, belief.best)
    step = confirm(known, directly=confirm_directly) if indivisible else None
    if isinstance(step, Confirmed):
        return answers.blame(known, step)
    if _overrun(known):
        return _answer(known, _NO_SINGLE_CHANGE)
    if step or state.exhausted:
        return _answer(known, step or _OUT_OF_BUDGET)
    probes, cancel = choose(known, decided)
    if not probes and len(cancel) == len(state.in_flight):
        return _answer(known, _OUT_OF_BUDGET)
    return answers.progress(known, probes, cancel)


def _latest_change(known: Knowledge) -> Knowledge | None:
    """The runs show several changes. Drop the oldest commits until what is left shows one that lasts to the end."""
    graph, new_runs = known.graph, known.tally(known.graph.new)
    for node in known.belief.nodes:
        if known.scope.holds(node) and node != graph.new and known.compare(known.tally(node), new_runs).change > 0.5:
            later = Knowledge(graph, known.scope.after(node), known.state)
            if later.belief.fits:
                return later
    return None


def _overrun(known: Knowledge) -> bool:
    """Whether the search has taken far more runs than a single change would need."""
    belief = known.belief
    # Where both sides fail, an ever smaller step is the mark of a drift. Where one never does, it is a rare bug.
    step = max(belief.step, DRIFTING_STEP) if belief.pools()[0].bad else belief.step
    expected = (known.scope.size.bit_length() + answers.CONFIRMING_HALVINGS) * answers.runs_per_halving(step)
    return _runs(known) > max(MISFIT_RUNS, OVERRUN * expected)


def _runs(known: Knowledge) -> int:
    """The runs made, less those that comparing the endpoints may take."""
    on_endpoints = sum(known.tally(node).runs for node in (*known.graph.old, known.graph.new))
    return sum(tally.runs for tally in known.state.tallies.values()) - min(on_endpoints, endpoints.MOST_COMPARED)


def _answer(known: Knowledge, step: Need | Conclusion, stage: Stage = "weighing") -> Next | Conclusion:
    state = known.state
    if isinstance(step, Need):
        probes = fill_slots(step.probes, state, step.repeat)
        if not state.exhausted and (probes or state.in_flight):
            return replace(answers.progress(known, probes), stage=stage)
        step = _OUT_OF_BUDGET
    return answers.give_up(known, step)
