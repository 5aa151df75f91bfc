"""What people have said of a job's runs and candidates, and the refusal of a verdict that contradicts an earlier one.

Nothing here needs the oracle, so the process that takes a verdict can check it at once.
"""

import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from sqlalchemy.orm import Session

from bisector.documents import Ends, Note, Result, Verdict
from bisector.errors import BadInput, Fault
from bisector.investigation.outputs import output_of
from bisector.investigation.step import MAIN, PlanningStep, StepCache, served_by
from bisector.investigation.subject import PREPARED, Subject
from bisector.report.wording import short
from bisector.settings import Settings
from bisector.spaces import CandidatesChanged, Survey
from bisector.spec import parse_spec
from bisector.store import jobs
from bisector.store.database import Database
from bisector.store.journal import Observation
from bisector.store.tables import Job


@dataclass(frozen=True)
class Statement:
    verdict: Verdict
    about: int | str  # a run's number, or a candidate as the person spelt it
    candidate: str | None  # None for a mark outside the range, and for a run with a patch or other settings
    output: str | None  # that of the run, or of a marked candidate that always gives the same

    @property
    def is_mark(self) -> bool:
        return isinstance(self.about, str)

    @property
    def settles(self) -> bool:
        """One bad run makes a candidate bad, but a flaky candidate has good runs too."""
        return self.candidate is not None and (self.is_mark or self.verdict == "bad" or self.output is None)

    def __str__(self) -> str:
        if self.is_mark:
            return f"{short(self.candidate or str(self.about))} as {self.verdict}"
        return f"run {self.about}{f' (of {short(self.candidate)})' if self.candidate else ''} as {self.verdict}"


class Statements:
    def __init__(self, step: PlanningStep) -> None:
        self.step, self.subject = step, Subject(step)
        self.space = self.subject.space

    def given(self) -> list[Statement]:
        runs = [self.on_run(run, cast(Verdict, run.correction)) for run in self.step.runs if run.correction]
        return [*runs, *(self.on_candidate(name, verdict) for name, verdict in self.step.progress.marks.items())]

    def on_run(self, run: Observation, verdict: Verdict) -> Statement:
        is_plain = served_by(run.search) == MAIN and run.target_key == self.space.target(run.candidate).key
        return Statement(verdict, run.number, run.candidate if is_plain else None, output_key(self.step, run))

    def on_candidate(self, name: str, verdict: Verdict) -> Statement:
        candidate = self.find(name)
        outputs = self.outputs_of([candidate] if candidate else [])
        return Statement(verdict, name, candidate, outputs.pop() if len(outputs) == 1 else None)

    def find(self, name: str) -> str | None:
        def look_up() -> str | None:
            spellings = [name, name.lstrip("vb")]
            if self.subject.spec.space.ends_are_commits and self._survey.node(name) is None:
                try:
                    spellings = [self.subject.mirror.resolve("candidate", name)]
                except BadInput:
                    return None
            nodes = (self._survey.node(one) for one in spellings)
            return next((self._survey.candidate(node) for node in nodes if node is not None), None)

        return self.step.fact(f"marked/{name}", look_up)

    def outputs_of(self, candidates: list[str]) -> set[str | None]:
        return {output_key(self.step, run) for one in candidates for run in self.step.runs_of(self.space.target(one))}

    @cached_property
    def at_good(self) -> set[str | None]:
        """Where no good ref was given, it is the oldest candidate that the walk back came to."""
        ends = self.space.ends()
        return self.outputs_of(
            ends.good or [one for one in self.space.rungs(ends.bad)[1:] if self.outputs_of([one])][-1:]
        )

    def clash(self, first: Statement, second: Statement) -> str | None:
        """Why the two cannot both hold."""
        if first.about == second.about or first.verdict == second.verdict:
            return None  # a person may change their mind
        same_output = first.output is not None and first.output == second.output
        if first.candidate and first.candidate == second.candidate:
            return f"they are of one {self.space.noun}" if same_output or (first.settles and second.settles) else None
        if {first.verdict, second.verdict} != {"good", "bad"}:
            return None
        # Two candidates may be marked for what their text does not show, such as their speed.
        if same_output and first.output not in self.at_good and not (first.is_mark and second.is_mark):
            return "their output is the same"
        good, bad = (first, second) if first.verdict == "good" else (second, first)
        if good.settles and bad.settles and self._lies_beyond(good.candidate or "", bad.candidate or ""):
            return f"the good {self.space.noun} would lie on the far side of the bad one"
        return None

    def _lies_beyond(self, good: str, bad: str) -> bool:
        graph, newer, older = self._survey.graph, self._survey.node(good), self._survey.node(bad)
        if newer is None or older is None:
            return False
        newer, older = (older, newer) if graph.fix else (newer, older)
        reached = {newer}
        for node in range(newer, older, -1):  # parents come before their children
            reached.update(graph.parents[node] if node in reached else ())
        return older in reached

    @cached_property
    def _survey(self) -> Survey:
        ends = self.space.ends()
        return self.space.survey(Ends(good=ends.good or self.space.rungs(ends.bad)[-1:], bad=ends.bad), ())


def output_key(step: PlanningStep, run: Observation) -> str | None:
    def read() -> str | None:
        output = output_of(step.capture(run))
        return output.key if output else None

    return step.cached(f"output/{run.number}", read)


def overrule(db: Database, session: Session, job_id: str, about: int | str, verdict: Verdict | None) -> Job:
    """Give a verdict on a run, by its number, or on a candidate. None takes one back. The search goes on from there."""
    job = jobs.get(session, job_id, lock=True)
    if verdict:
        # An API may be unable to fetch what its workers can. The search then follows the good mark.
        with suppress(Fault, CandidatesChanged):
            _refuse_a_contradiction(db, job, about, verdict)
    if isinstance(about, int):
        return jobs.correct(session, job.id, about, verdict)
    return jobs.mark(session, job.id, about, verdict)


def _refuse_a_contradiction(db: Database, job: Job, about: int | str, verdict: Verdict) -> None:
    step = PlanningStep(db, Settings.load(), job, StepCache(parse_spec(job.spec)), 1, threading.Event())
    if not (step.recall(PREPARED) and (step.progress.marks or any(run.correction for run in step.runs))):
        return
    said = Statements(step)
    if isinstance(about, str):
        new = said.on_candidate(name := jobs.name_of_mark(about), verdict)
        earlier = [one for one in said.given() if one.about != name and not _is_respelt(one, new)]
    elif 0 < about <= len(step.runs):
        new, earlier = said.on_run(step.runs[about - 1], verdict), said.given()
    else:
        return
    for first in earlier:
        if why := said.clash(first, new):
            undo = f"bisector mark {job.id} none {first.about if first.is_mark else f'--run {first.about}'}"
            raise jobs.Conflict(
                f"marking {new} contradicts the earlier mark of {first}: {why}. Take that back first, with `{undo}`"
            )


def _is_respelt(mark: Statement, new: Statement) -> bool:
    """A commit's full hash and its beginning are one name, so the new mark replaces the old."""
    return mark.is_mark and mark.about == new.candidate and str(mark.about).startswith(str(new.about))


def overruled_end(step: PlanningStep) -> Result | None:
    """The result, if a person has said that the bad end is good or a good end bad. No run could change that."""
    if not (step.progress.marks or any(run.correction for run in step.runs)):
        return None
    try:
        said = Statements(step)
        ends, noun, given = said.space.ends(), said.space.noun, said.given()
    except CandidatesChanged:
        return None
    whole = [one for one in given if one.candidate and (one.is_mark or one.output is None)]
    for one in whole:
        if one.candidate in {"good": [ends.bad], "bad": ends.good}.get(one.verdict, ()):
            end, name = "bad" if one.verdict == "good" else "good", short(str(one.candidate))
            step.progress.verdicts = [{"candidate": str(each.candidate), "verdict": each.verdict} for each in whole]
            step.progress.doing, step.progress.remaining, step.progress.seconds_left = "", None, None
            return Result(
                outcome="not_reproduced" if end == "bad" else "already_bad",
                oracle=step.spec.oracle.kind,
                summary=f"A person marked the {end} {noun}, {name}, {one.verdict}, so there is nothing to search.",
                next_step=f"Take the mark back, or run the job again with another `{end}`.",
                notes=[Note(code="corrected", message=f"A person marked {one}.")],
                ends=ends,
                models=said.subject.prepared["revisions"],
            )
    return None
