"""Shows each end's first run as soon as there is one, and ends the job there if its set-up is at fault."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

from bisector.capture import Capture
from bisector.documents import Ends, Evidence, Look, Note, Outcome, Result, Sample
from bisector.investigation import mistakes
from bisector.investigation.ends_table import show_ends
from bisector.investigation.grading import RunGrader
from bisector.investigation.mistakes import Mistake
from bisector.investigation.step import OutOfBudget, Pending, RunRequest
from bisector.investigation.subject import Subject
from bisector.oracles import Unusable, failure_of, oracle_kind
from bisector.oracles.base import blame, showing, shown_text
from bisector.output.terminal import render
from bisector.report.wording import short
from bisector.store import jobs
from bisector.store.journal import Observation

# A machine can fail once, and a model that samples can end at once by chance.
RUNS_TO_BE_SURE = {"good": 3, "bad": 2}

End = Literal["good", "bad"]
BOTH: tuple[End, End] = ("good", "bad")
MakeGrader = Callable[[Ends, int | None], RunGrader | Unusable]


def look_first(subject: Subject, make_grader: MakeGrader) -> Result | None:
    """A result if the job is to go no further. The search orders the first runs, so until they are in there is none."""
    step, ends = subject.step, subject.space.ends()
    look = _FirstLook(subject, ends)
    shown = {one.end: step.runs[one.run - 1].stage for one in step.progress.first_look}
    # A build that failed may succeed when it is tried again, and then there is more to show.
    if any(shown.get(end) not in ("run", run.stage) for end, run in look.runs.items()):
        step.progress.first_look = [look.unjudged(end) for end in look.runs]
        show_ends(step, subject.space, ends)
        # Progress is saved when a step ends, and the judge may take minutes to load.
        with step.db.write() as session:
            jobs.request_plan(session, step.job.id)
        raise Pending
    if stopped := look.stuck_at_a_prompt() or look.fails_to_start():
        return stopped
    if len(look.runs) < (2 if ends.good else 1):
        return None
    unusable = None
    if any(one.verdict is None for one in step.progress.first_look):
        with suppress(OutOfBudget):
            # Ends that say nothing are likely to stop the job, so no more runs are made to compare them.
            unusable = look.judge(make_grader(ends, len(step.runs) if look.begins_silent() else None))
            show_ends(step, subject.space, ends)
    return look.says_nothing() or (look.checked(unusable) if step.recall(jobs.ONLY_THE_FIRST_LOOK) else None)


class _FirstLook:
    def __init__(self, subject: Subject, ends: Ends) -> None:
        self.subject, self.step, self.spec, self.space = subject, subject.step, subject.spec, subject.space
        self.ends = ends
        # With no good ref, the oldest candidate stands in for it if the walk back gets that far.
        older = ends.good or [name for name in self.space.rungs(ends.bad)[-1:] if name != ends.bad]
        candidates: dict[End, list[str]] = {"good": older, "bad": [ends.bad]}
        self.all_runs: dict[End, list[Observation]] = {}
        for end, names in candidates.items():
            if runs := next(filter(None, (self.step.runs_of(self.space.target(name)) for name in names)), None):
                self.all_runs[end] = [run for run in runs if run.stage == "run"] or runs
        self.runs = {end: runs[0] for end, runs in self.all_runs.items() if end == "bad" or ends.good}

    def unjudged(self, end: End) -> Look:
        run = self.runs[end]
        capture = self.step.capture(run, keep=True)
        mistake, log, source = mistakes.cannot_start(capture, self.spec), render(capture.log), "its log"
        if mistake and (start := log.rfind(mistake.line)) >= 0:
            shown = showing("untestable", "It did not get as far as generating.", log[start:], (0, len(mistake.line)))
        elif mistakes.waits_for_input(capture):
            shown = showing("untestable", "It was stopped, as it only asked for input.", "> \n" * 3 + "…")
        elif failure := failure_of(capture):
            shown = blame("untestable", capture, failure)
        else:
            answer, source = mistakes.answer_in(capture, self.spec), _source(capture)
            shown = showing("good", "It ran without error." if answer else "It generated no text.", answer)
        text = shown_text(shown.text, capture)
        sample = Sample(run=run.number, candidate=run.candidate, text=text, span=shown.span, reason=shown.reason)
        return Look(end=end, source=source, **sample.model_dump())

    def judge(self, grader: RunGrader | Unusable) -> Unusable | None:
        if isinstance(grader, Unusable):
            return grader
        looks = self.step.progress.first_look
        for place, look in enumerate(looks):
            run = self.runs.get(look.end)
            if run:
                read = grader.sample(run).model_dump() | {"verdict": grader.verdict(run)}
                looks[place] = Look.model_validate(look.model_dump() | read)
        return None

    def stuck_at_a_prompt(self) -> Result | None:
        """One end is enough: a search would blame the commit that made the program interactive."""
        for end, run in self.runs.items():
            stuck = self.step.cached(f"stuck/{run.number}", partial(self._is, mistakes.waits_for_input, run))
            if stuck and not oracle_kind(self.spec.oracle).seeks_any_failure:
                return self._stop(f"The {end} end, {short(run.candidate)},", mistakes.WAITS_FOR_INPUT)
        return None

    def fails_to_start(self) -> Result | None:
        def mistake(run: Observation) -> Mistake | None:
            find = partial(mistakes.cannot_start, spec=self.spec)
            return self.step.cached(f"mistake/{run.number}", lambda: find(self.step.capture(run)))

        if len(self.all_runs) < 2:
            return None
        at_good, at_bad = (mistake(self.all_runs[end][0]) for end in BOTH)

        def like_good(run: Observation) -> bool:
            return bool(at_good and (other := mistake(run)) and other.cause == at_good.cause)

        if at_bad and self._always(like_good, BOTH):
            return self._stop_or_warn(at_bad)
        # Otherwise the ends would seem reversed. With several good refs, another may work.
        if at_good and len(self.ends.good) == 1 and self._always(like_good, ["good"]):
            remedy = f"{at_good.remedy} If this error is the bug itself, swap `good` and `bad`."
            return self._stop_or_warn(replace(at_good, remedy=remedy), "Runs of the good end")
        # A flag that was dropped may be the very regression, so the search goes on.
        if at_bad and at_bad.cause == mistakes.REFUSE_THE_COMMAND and not at_good:
            said = f"The bad end refuses the command line ({at_bad.line}), so the search finds where that began."
            self._warn(f"{said} If that is not your bug: {at_bad.remedy}")
        return None

    def says_nothing(self) -> Result | None:
        told_apart = len({look.verdict for look in self.step.progress.first_look}) > 1
        if told_apart or not oracle_kind(self.spec.oracle).reads_text:
            return None
        return self._stop_or_warn(mistakes.SAYS_NOTHING) if self._always(self._is_silent, BOTH) else None

    def begins_silent(self) -> bool:
        return oracle_kind(self.spec.oracle).reads_text and all(map(self._is_silent, self.runs.values()))

    def _is_silent(self, run: Observation) -> bool:
        check = partial(mistakes.says_nothing, spec=self.spec)
        return self.step.cached(f"silent/{run.number}", partial(self._is, check, run))

    def checked(self, unusable: Unusable | None) -> Result:
        """The result of `bisector check`, where nothing is wrong with the set-up that is known."""
        looks = self.step.progress.first_look
        read = " and ".join(f"the {look.end} end reads as {look.verdict or 'nothing yet'}" for look in looks)
        go_on = f"bisector run --continue {self.step.job.id}"
        if unusable:
            return self._result(unusable.reason, "Change the repro or the oracle as that says.", unusable.outcome)
        if any(look.verdict == "untestable" for look in looks):
            return self._result(f"On one run, {read}.", "Mend what stops that end from being tested.", "untestable")
        if all(look.verdict == look.end for look in looks):
            return self._result(f"Ready to search: {read}.", f"Search, keeping these builds and runs: {go_on}")
        advice = f"Mend the repro or the oracle. If the bug comes and goes, one run proves little, so search: {go_on}"
        return self._result(f"On one run, {read}.", advice)

    def _is(self, check: Callable[[Capture], bool], run: Observation) -> bool:
        return check(self.step.capture(run))

    def _always(self, shows: Callable[[Observation], bool], ends: Sequence[End]) -> bool:
        """Whether every run of these ends shows it, once there are enough to be sure."""
        at = {end: self.all_runs.get(end, []) for end in ends}
        if not all(runs and all(map(shows, runs)) for runs in at.values()):
            return False
        if not any(self.step.capture(runs[0], keep=True).timed_out for runs in at.values()):
            orders = [
                RunRequest(self.space.target(runs[0].candidate), short(runs[0].candidate), [None] * missing)
                for end, runs in at.items()
                if (missing := RUNS_TO_BE_SURE[end] - len(runs)) > 0
            ]
            if orders:
                with suppress(OutOfBudget):
                    self.step.order_once(orders, "Checking the set-up")
        return True

    def _stop_or_warn(self, mistake: Mistake, subject: str = "") -> Result | None:
        """A job with settings or fixes to try may be asking about this very failure, and so goes on."""
        subject = subject or ("Both ends" if self.ends.good else "The bad end and the oldest candidate")
        if not (self.spec.matrix or self.spec.fixes):
            return self._stop(subject, mistake)
        self._warn(f"{subject} {mistake.cause}. {mistake.remedy}")
        return None

    def _warn(self, message: str) -> None:
        if (note := Note(code="set_up", message=message)) not in self.step.progress.notes:
            self.step.progress.notes.append(note)

    def _stop(self, subject: str, mistake: Mistake) -> Result:
        self.step.progress.first_look = [self.unjudged(end) for end in self.runs]
        quoted = f": {mistake.line.rstrip('.')}" if mistake.line else ""
        result = self._result(f"{subject} {mistake.cause}{quoted}.", mistake.remedy, "untestable")
        message = "The set-up is at fault, so these runs say nothing about the range, and it was not searched."
        result.notes.insert(0, Note(code="set_up", message=message))
        return result

    def _result(self, summary: str, next_step: str, outcome: Outcome = "inconclusive") -> Result:
        step = self.step
        step.progress.doing = ""
        samples = {look.end: Sample.model_validate(look.model_dump()) for look in step.progress.first_look}
        return Result(
            outcome=outcome,
            oracle=self.spec.oracle.kind,
            summary=summary,
            next_step=next_step,
            evidence=Evidence(good=samples.get("good"), bad=samples.get("bad")),
            notes=list(step.progress.notes),
            hardware="; ".join(sorted({run.hardware for run in step.runs})),
            models=self.subject.prepared["revisions"],
        )


def _source(capture: Capture) -> str:
    if capture.output is not None:
        return "$BISECT_OUTPUT"
    return "the server's replies" if capture.replies else "standard output"
