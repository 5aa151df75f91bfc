"""Under which settings? Those of the job's `matrix`, and those that the recipe knows."""

from dataclasses import replace

from bisector.engines.knobs import Change
from bisector.investigation.followups.base import Addition, FinishedSearch
from bisector.investigation.sweep import Sweep
from bisector.investigation.variants import Variants, engine_knobs, many_at_a_time, matrix_knobs

RUNS_FOR_A_WORKAROUND = 14  # enough to halve 30 settings and confirm the one that is left


def vary_settings(finished: FinishedSearch) -> Addition:
    """Each value alone, since the user has asked about each. Then the variables that did nothing, all at once."""
    knobs = matrix_knobs(finished.step.spec)
    sweep = Sweep(finished, Variants(finished.subject, finished.failing_target, knobs))
    singles: list[Change] = [{knob.key: value} for knob in knobs for value in knob.others]
    verdicts = sweep.test(singles, among=len(singles) + len(knobs))
    cures, failing = (
        [one for one, own in zip(singles, verdicts, strict=True) if own == word] for word in ("good", "bad")
    )
    idle = [
        replace(knob, others=values)
        for knob in knobs
        if (values := tuple(one[knob.key] for one in failing if knob.key in one))
        and not any(knob.key in cure for cure in cures)
    ]
    # Where either of two settings is enough to trigger it, changing one at a time shows neither.
    joint = (cure for working in many_at_a_time(idle if len(idle) > 1 else ()) for cure in sweep.cures(working, 1))
    return sweep.outcome([*cures, *filter(None, [next(joint, None)])])


def find_a_workaround(finished: FinishedSearch) -> Addition:
    subject, failing = finished.subject, finished.failing_target
    # Counting layers would take the whole of this small budget.
    variants = Variants(
        subject, failing, [replace(knob, counts_layers=False) for knob in engine_knobs(subject, failing)]
    )
    sweep = Sweep(finished, variants, most_runs=RUNS_FOR_A_WORKAROUND)
    cures = next(filter(None, (sweep.cures(working, 1) for working in variants.cautious())), [])
    addition = sweep.outcome(cures)
    if not subject.spec.matrix:
        return addition
    return addition.model_copy(update={"matrix": []}) if cures else Addition()
