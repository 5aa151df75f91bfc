"""What runs printed, as a person would compare it. No oracle is asked, so an output is the same in every job."""

from dataclasses import dataclass, field

from bisector.capture import Capture
from bisector.digest import digest
from bisector.documents import Progress
from bisector.investigation.step import MAIN, served_by
from bisector.oracles.base import shown_text
from bisector.output.extract import extract
from bisector.output.failure import failure_of, was_run
from bisector.output.terminal import render
from bisector.store import jobs, journal
from bisector.store.database import Database
from bisector.store.journal import Observation

LAST_LINES = 8  # of a log, where a run generated nothing
# A program that samples never prints the same twice, and would have a person read every one of its runs.
MOST_OF_A_CANDIDATE = 3


@dataclass(frozen=True)
class Output:
    key: str  # equal for runs that differ only in logs and timings
    text: str


def output_of(capture: Capture) -> Output | None:
    """None if the candidate could not be built or run."""
    if not was_run(capture):
        return None
    if failure := failure_of(capture):
        return Output(digest(failure.summary), f"{_end_of(capture.log)}\n[{failure.sentence}]".lstrip())
    if capture.replies and capture.output is None:
        parts = [
            (reply.reasoning, reply.text, *(f"{call.name}({call.arguments})" for call in reply.tool_calls))
            for reply in capture.replies
        ]
        text = "\n\n".join("\n".join(filter(None, part)) for part in parts)
    else:
        printed = capture.stdout if capture.output is None else capture.output
        text = extract(printed).text or _end_of(printed)
    return Output(digest(text, capture.cut_text), shown_text(text, capture))


def _end_of(log: str) -> str:
    return "\n".join(render(log[-8000:]).rstrip().split("\n")[-LAST_LINES:])


@dataclass
class Question:
    """One distinct output, with the runs that gave it."""

    text: str
    runs: list[Observation] = field(default_factory=list)
    answered_at: Observation | None = None  # the run that holds a person's verdict on it
    is_open: bool = True

    @property
    def run(self) -> Observation:
        return self.answered_at or self.runs[0]

    @property
    def candidates(self) -> list[str]:
        return list(dict.fromkeys(run.candidate for run in self.runs))


class Questions:
    """The outputs of a job's search that the good end never gave. Each run is read once, however often one asks."""

    def __init__(self, db: Database, job_id: str) -> None:
        self._db, self._job_id = db, job_id
        self._read: dict[int, Output | None] = {}

    def now(self) -> tuple[Question | None, list[Question]]:
        """The good end's first output, and the others in the order in which they appeared."""
        with self._db.read() as session:
            job = jobs.get(session, self._job_id)
            runs = [run for run in journal.observations(session, job.id, 0) if served_by(run.search) == MAIN]
            for run in (run for run in runs if run.number not in self._read):
                self._read[run.number] = output_of(journal.capture(session, job.id, run.number))
        progress = Progress.model_validate(job.progress)
        good = next((look.candidate for look in progress.first_look if look.end == "good"), None)
        # A job without a good end has something to compare with only once it has walked back to one.
        good = good or ((job.result or {}).get("evidence", {}).get("good") or {}).get("candidate")
        ruled = {one["output"] for one in job.spec.get("verdicts", ()) if "output" in one}
        found: dict[str, Question] = {}
        for run in runs:
            if output := self._read[run.number]:
                question = found.setdefault(output.key, Question(output.text, is_open=output.key not in ruled))
                question.runs.append(run)
                if run.correction:
                    question.answered_at, question.is_open = run, False
        at_good = [question for question in found.values() if good in question.candidates]
        kept: list[Question] = []
        for question in (one for one in found.values() if at_good and good not in one.candidates):
            question.is_open &= not set(question.candidates) <= progress.marks.keys()
            earlier = sum(one.runs[0].candidate == question.runs[0].candidate for one in kept)
            if question.answered_at or earlier < MOST_OF_A_CANDIDATE:
                kept.append(question)
        return next(iter(at_good), None), kept
