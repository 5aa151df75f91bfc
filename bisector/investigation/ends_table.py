"""What was observed at the two ends, side by side."""

from collections.abc import Sequence

from bisector.documents import Ends, Observed
from bisector.investigation.side_grader import SideGrader
from bisector.investigation.step import PlanningStep
from bisector.oracles.detector import Symptom
from bisector.oracles.quantities import Measured
from bisector.oracles.views import table
from bisector.report.wording import counted
from bisector.spaces import Space


def show_ends(step: PlanningStep, space: Space, ends: Ends, symptoms: Sequence[Symptom] = ()) -> None:
    sides = [[run for name in names for run in step.runs_of(space.target(name))] for names in (ends.good, [ends.bad])]
    rows = table(*([step.capture(run, keep=True) for run in runs] for runs in sides))
    for symptom in symptoms:
        if not isinstance(symptom, Measured):  # whose own rows say more
            tallies = map(SideGrader(step, symptom, frozenset()).observed, sides)
            good, bad = (f"{one.bad} of {counted(one.runs, 'run')}" for one in tallies)
            rows.append((f"It {symptom.words}", good, bad))
    step.progress.observed = [Observed(name=name, good=good, bad=bad) for name, good, bad in rows]
