"""Which builds will probably be asked for next, so that they can be made or fetched during the present runs."""

from dataclasses import replace

from bisector.planner.records import Graph, State
from bisector.planner.verification.decide import decide
from bisector.planner.verification.evidence import Evidence, tally_of
from bisector.planner.verification.records import Batch, Build, Log, Orders, Run, RunVerdict

STEPS_AHEAD = 6  # reruns may come between one build and the next


def likely_builds(graph: Graph, state: State, log: Log, batch: Batch) -> list[Build]:
    """Those that follow if a candidate that `batch` runs for the first time passes, and then if it fails."""
    guesses = (builds_after(graph, state, log, batch, fails) for fails in (False, True))
    return list(dict.fromkeys(build for guess in guesses for build in guess))


def builds_after(graph: Graph, state: State, log: Log, batch: Batch, fails: bool) -> list[Build]:
    runs, nodes = list(log.runs), {run.build.node for run in log.runs}
    for _ in range(STEPS_AHEAD):
        for build in batch.builds * batch.rounds:
            seen = tally_of(run for run in runs if run.build[:2] == build[:2])
            verdict: RunVerdict = "bad" if (seen.bad > 0 if seen.runs else fails) else "good"
            runs.append(Run(runs[-1].number + 1 if runs else 1, build, verdict, batch.purpose))
        made = {run.build for run in runs}
        nodes |= {build.node for build in batch.builds}
        step = decide(graph, replace(state, built=nodes), replace(log, runs=runs, running=()), Evidence(runs))
        if not isinstance(step, Orders) or not step.batches:
            break
        batch = step.batches[0]
        if new := [build for build in batch.builds if build not in made]:
            return new
    return []
