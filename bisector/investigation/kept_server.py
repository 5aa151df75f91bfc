"""Whether a candidate's runs in the search may share one start of its server, and what a run then costs.

Some bugs show only in a server's first answers, and a shared server would pass them. So it is first tried on the bad
end, in runs that count for nothing else.
"""

import math
from contextlib import suppress
from dataclasses import replace
from statistics import fmean

from bisector.documents import Ends
from bisector.investigation.grading import RunGrader
from bisector.investigation.step import MAIN, OutOfBudget, PlanningStep
from bisector.planner import Tally
from bisector.report.wording import short
from bisector.spaces import Space

KEEPS_SERVER = "keeps the server"  # a fact, which workers read
TRIAL = "BISECT_KEPT_SERVER"  # set on the target of the trial
FAILURES_EXPECTED, MOST_TRIED = 3, 24
LEAST_SAVED, START_SHARE = 0.5, 1 / 3  # seconds, and the share of a run; a shorter start does not repay the trial


def try_keeping_server(step: PlanningStep, space: Space, grader: RunGrader, ends: Ends) -> None:
    """Only for a bug that comes and goes, as any other needs one run of a candidate, and once the ends are compared."""
    spec, bad = step.spec, space.target(ends.bad)
    if spec.keep_server or spec.repro or step.search != MAIN or grader.measures or grader.drifts:
        return
    tested = {run.candidate for run in step.runs if run.search == MAIN}
    if tested <= {*ends.good, ends.bad} or step.recall(KEEPS_SERVER) is not None:
        return
    first = next((step.capture(run, keep=True) for run in step.runs_of(bad)), None)
    if not first or (first.start_seconds or 0) <= max(LEAST_SAVED, START_SHARE * first.seconds):
        return
    fresh = sum((tally for name in tested if (tally := grader.tally(space.target(name))).bad), Tally())
    if not fresh.good:
        return
    trial, rate = replace(bad, run_env={**bad.run_env, TRIAL: "1"}), fresh.bad / fresh.runs
    if not (runs := step.runs_of(trial)) or any(target.key == trial.key for _, target in step.in_flight()):
        count = min(MOST_TRIED, 1 + math.ceil(FAILURES_EXPECTED / rate))
        with suppress(OutOfBudget):
            step.order_once([grader.order(trial, count, short(ends.bad))], "Trying one server for several runs")
    later = [run for run in runs if not step.capture(run).started_server]
    failures = sum(grader.verdict(run) == "bad" for run in later)
    step.keep(KEEPS_SERVER, failures >= max(1, rate * len(later) / 2))


def run_costs(step: PlanningStep) -> tuple[float, float]:
    """The seconds that each run takes, and those that a batch of runs takes once."""
    seconds = [run.seconds for run in step.runs if run.stage == "run"] or [0.0]
    if not (step.spec.keep_server or step.recall(KEEPS_SERVER)):
        return fmean(seconds), 0.0
    # The first run had to start its server, and the quickest has probably found one running.
    return min(seconds), seconds[0] - min(seconds)
