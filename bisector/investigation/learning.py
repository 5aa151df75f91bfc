"""Runs the endpoints until the oracle has learnt from them what good and bad look like."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from bisector.capture import Capture
from bisector.digest import digest
from bisector.documents import Note
from bisector.investigation.grading import RunGrader
from bisector.investigation.scoring import score
from bisector.investigation.step import MAIN, PlanningStep, RunRequest
from bisector.investigation.topics import nearness
from bisector.judges import Assessment, choose_judge, open_judge
from bisector.oracles import Endpoints, Oracle, Unusable, Wanted, learn
from bisector.oracles.reference.learning import ENDS_DIFFER
from bisector.oracles.scores import SCORE
from bisector.report.wording import short
from bisector.spaces import Target
from bisector.spec import OracleSpec
from bisector.store.journal import Observation

JUDGE, NEEDS = "judge", "capture needs"
# Healthy releases have run four times slower than their neighbours, and a loaded machine adds to that.
SLOWER, SPARE_SECONDS = 10, 60


def make_grader(
    step: PlanningStep, spec: OracleSpec, good: Sequence[Target], bad: Target, until: int | None = None
) -> RunGrader | Unusable:
    """Run the endpoints until the oracle has what it needs. `until` recalls the oracle as it was at that run."""

    def runs_at(targets: Sequence[Target]) -> list[Observation]:
        runs = [run for target in targets for run in step.runs_of(target) if until is None or run.number <= until]
        return sorted(runs, key=lambda run: run.number)

    good_runs, bad_runs = runs_at(good), runs_at([bad])
    at_good, at_bad = ([step.capture(run, keep=True) for run in runs] for runs in (good_runs, bad_runs))
    _set_timeout(step, at_good, at_bad)
    learnt: Oracle | Wanted | Unusable = Wanted(() if at_good or not good else (None,), () if at_bad else (None,))
    if learnt == Wanted():
        learnt = learn(spec, _endpoints(step, at_good, at_bad))
    if isinstance(learnt, Wanted):
        if learnt.needs:
            step.fact(NEEDS, partial(asdict, learnt.needs))
        wanted = [*((target, learnt.good) for target in good[:1]), (bad, learnt.bad)]
        step.order_once(
            [RunRequest(one, short(one.candidate), seeds) for one, seeds in wanted], "Testing the endpoints"
        )
    if isinstance(learnt, Unusable):
        return learnt
    if step.search == MAIN:
        _tell(step, getattr(learnt, "notes", ()))
    spent = good_runs[: learnt.calibration[0]] + bad_runs[: learnt.calibration[1]]
    return RunGrader(step, learnt, frozenset(run.number for run in spent))


def _endpoints(step: PlanningStep, good: list[Capture], bad: list[Capture]) -> Endpoints:
    prompts = [text for prompt in step.spec.prompts for text in prompt.texts]
    greedy = {text for prompt in step.spec.prompts for text in prompt.texts if prompt.temperature == 0}
    earlier = {text: prompt.turns[:turn] for prompt in step.spec.prompts for turn, text in enumerate(prompt.turns)}
    script = "\n".join([step.spec.repro or "", *step.spec.files.values()])
    return Endpoints(
        good,
        bad,
        prompts,
        script,
        partial(_assess, step),
        greedy,
        earlier,
        partial(score, step),
        partial(nearness, step),
    )


def _tell(step: PlanningStep, notes: Sequence[tuple[str, str]]) -> None:
    """Show in the progress what the oracle now makes of the endpoints, in place of what it made of them before."""
    others = [note for note in step.progress.notes if note.code not in (ENDS_DIFFER, SCORE)]
    step.progress.notes = others + [Note(code=code, message=message) for code, message in notes]


def _set_timeout(step: PlanningStep, good: list[Capture], bad: list[Capture]) -> None:
    """Unless the spec gives a time limit, derive one from how long the endpoints' runs took."""
    spec = step.spec
    healthy = [capture.seconds for capture in good if capture.stage == "run" and not capture.failed]
    if spec.timeout or not healthy:
        return
    scale = spec.space.slowdown(spec)
    ended = [capture.seconds for capture in bad if capture.stage == "run" and not capture.timed_out]
    step.timeout = SPARE_SECONDS + SLOWER * max(healthy[0] * min(scale, 100), *healthy, *ended)


def _assess(step: PlanningStep, text: str, prompt: str | None) -> Assessment:
    name, fallback = step.fact(JUDGE, lambda: choose_judge(step.settings.judge))
    if fallback and not any(note.message == fallback for note in step.progress.notes):
        step.progress.notes.append(Note(code="text_judge", message=fallback))
    found = step.fact(f"assessment/{digest(text, prompt)}", lambda: asdict(open_judge(name).assess(text, prompt)))
    return replace(Assessment(**found), span=found["span"] and tuple(found["span"]))
