"""Lends the topic check its sentence encoder. The job says so before it loads one, and says when it has none."""

from collections.abc import Sequence
from functools import partial

from bisector.digest import digest
from bisector.documents import Note
from bisector.errors import Fault
from bisector.investigation.step import Pending, PlanningStep
from bisector.judges import encoder
from bisector.store import jobs

REFUSAL = "why there is no encoder"
ANNOUNCEMENT = Note(
    code="topic_check",
    message="An answer shares few words with its prompt, so its topic is checked with the sentence encoder "
    f"{encoder.MODEL}. That is a download of {encoder.DOWNLOAD}, the first time.",
)


def nearness(step: PlanningStep, text: str, others: Sequence[str]) -> float | None:
    """None if the job has no encoder. Once it has had one, failing to load it is a fault to retry."""
    if refusal := step.fact(REFUSAL, partial(_try_to_load, step)):
        message = f"An answer shares few words with its prompt, but the topic check was not used: {refusal}."
        if (note := Note(code="topic_not_checked", message=message)) not in step.progress.notes:
            step.progress.notes = [*(one for one in step.progress.notes if one != ANNOUNCEMENT), note]
        return None
    return step.fact(f"nearness/{digest(text, list(others))}", partial(encoder.nearness, text, others))


def _try_to_load(step: PlanningStep) -> str:
    if not encoder.has_encoder():
        return "it needs the torch extra"
    if ANNOUNCEMENT not in step.progress.notes:
        # Progress is saved when a step ends, so the download waits for the next.
        step.progress.notes.append(ANNOUNCEMENT)
        with step.db.write() as session:
            jobs.request_plan(session, step.job.id)
        raise Pending
    try:
        encoder.encode("")
    except Fault as fault:
        return str(fault)
    return ""
