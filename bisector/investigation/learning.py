"""Runs the endpoints until the oracle has learnt from them what good and bad look like."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from typing import NoReturn

from bisector.capture import Capture, CaptureNeeds
from bisector.digest import digest
from bisector.documents import Ends, Note
from bisector.investigation.grading import RunGrader
from bisector.investigation.scoring import score
from bisector.investigation.side_grader import SideGrader
from bisector.investigation.step import YARDSTICK, PlanningStep, RunRequest
from bisector.investigation.topics import nearness
from bisector.judges import Assessment, choose_judge, open_judge
from bisector.note_codes import NoteCode
from bisector.oracles import BaseOracle, Endpoints, Oracle, Unusable, Wanted, learn, was_run
from bisector.oracles.records import ENDS_DIFFER, SCORE, Focus
from bisector.report.wording import short
from bisector.spaces import Space, Target
from bisector.store.journal import Observation

JUDGE, NEEDS = "judge", "capture needs"
# Healthy releases have run four times slower than their neighbours, and a loaded machine adds to that.
SLOWER, SPARE_SECONDS = 10, 60


def make_grader(
    step: PlanningStep, space: Space, ends: Ends, until: int | None = None, focus: Focus | None = None
) -> RunGrader | Unusable:
    """Run the endpoints until the oracle has what it needs. `until` recalls the oracle as it was at that run."""
    focus, good, bad = focus or Focus(), [space.target(name) for name in ends.good], space.target(ends.bad)
    good_runs, bad_runs = _runs_at(step, good, until), _runs_at(step, [bad], until)
    at_good, at_bad = ([step.capture(run, keep=True) for run in runs] for runs in (good_runs, bad_runs))
    _set_timeout(step, at_good, at_bad)
    learnt: Oracle | Wanted | Unusable = Wanted(() if at_good or not good else (None,), () if at_bad else (None,))
    if learnt == Wanted():
        endpoints = replace(_endpoints(step, at_good, at_bad), focus=focus, final=until is not None)
        learnt = learn(step.spec.oracle, endpoints)
    if isinstance(learnt, Unusable):
        return learnt
    _ask_for(step, getattr(learnt, "needs", None))
    working = {run.target_key for run, capture in zip(good_runs, at_good, strict=True) if was_run(capture)}
    good = sorted(good, key=lambda target: target.key not in working)[:1]
    if isinstance(learnt, Wanted):
        _order(step, learnt, good, bad)
    if not focus.is_narrowed:
        _tell(step, getattr(learnt, "notes", ()))
    spent = good_runs[: learnt.calibration[0]] + bad_runs[: learnt.calibration[1]]
    kind = SideGrader if focus.singly else RunGrader
    return kind(step, learnt, frozenset(run.number for run in spent), _yardstick(step, learnt, good))


def _yardstick(step: PlanningStep, oracle: Oracle, good: Sequence[Target]) -> Target | None:
    """It doubles the runs, so a plain slowdown has none until the machine's speed is seen to change."""
    if not (good and isinstance(oracle, BaseOracle) and oracle.drifts and (oracle.is_close or step.set_aside.drifts)):
        return None
    rebuild = step.set_aside.rebuilds.get(good[0].key, 0)
    return replace(good[0], run_env={**good[0].run_env, YARDSTICK: "1"}, rebuild=rebuild)


def _runs_at(step: PlanningStep, targets: Sequence[Target], until: int | None) -> list[Observation]:
    def numbers() -> list[int]:
        runs = (run for target in targets for run in step.runs_of(target))
        return sorted(run.number for run in runs if until is None or run.number <= until)

    # A later search may set runs aside, and an oracle that is recalled must still learn what it did.
    key = f"learnt from/{digest([target.key for target in targets], until)}"
    return [step.runs[number - 1] for number in (numbers() if until is None else step.fact(key, numbers, derived=True))]


def _order(step: PlanningStep, wanted: Wanted, good: Sequence[Target], bad: Target) -> NoReturn:
    if wanted.in_turn:
        label = " and ".join(short(one.candidate) for one in (*good, bad))
        seeds = list(chain(*zip(wanted.good, wanted.bad, strict=True)))
        step.order_once([RunRequest(bad, label, seeds, beside=good)], "Measuring the two ends in turn")
    sides = [*((target, wanted.good) for target in good), (bad, wanted.bad)]
    step.order_once([RunRequest(one, short(one.candidate), seeds) for one, seeds in sides], "Testing the endpoints")


def _ask_for(step: PlanningStep, needs: CaptureNeeds | None) -> None:
    """Runs record what the oracle of the moment can use, and no more."""
    wanted = needs and needs != CaptureNeeds() and asdict(needs) | {"extra_prompts": list(needs.extra_prompts)}
    if needs and (wanted or None) != step.fact(NEEDS, lambda: None):
        step.keep(NEEDS, wanted or None)


def _endpoints(step: PlanningStep, good: list[Capture], bad: list[Capture]) -> Endpoints:
    spec = step.spec
    return Endpoints(
        good,
        bad,
        prompts=[text for prompt in spec.prompts for text in prompt.texts],
        script="\n".join([spec.repro or "", *spec.files.values()]),
        assess=partial(_assess, step),
        greedy={text for prompt in spec.prompts for text in prompt.texts if prompt.temperature == 0},
        earlier={text: prompt.turns[:turn] for prompt in spec.prompts for turn, text in enumerate(prompt.turns)},
        score=partial(score, step),
        nearness=partial(nearness, step),
        memo=step.cached("what the detectors worked out", dict),
    )


def _tell(step: PlanningStep, notes: Sequence[tuple[NoteCode, str]]) -> None:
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
