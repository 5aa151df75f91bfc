"""The page on which a person judges a job's outputs: each distinct one once, beside the good end's."""

from typing import Any

from fastapi import APIRouter, Request, Response

from bisector.api.auth import Anyone, Db, readable_job
from bisector.api.web.job_page import REFRESH, may_reopen
from bisector.api.web.rendering import Page, render
from bisector.documents import ACTIVE
from bisector.investigation.outputs import Question, Questions
from bisector.report.outline import from_the_difference
from bisector.store.views import job_document, shown

router = APIRouter(route_class=Page)

SHOWN = 3000  # characters of each output


@router.get("/jobs/{job_id}/outputs")
def outputs_page(request: Request, db: Db, who: Anyone, job_id: str) -> Response:
    with db.read() as session:
        job = readable_job(session, job_id, who)
        document = job_document(db, session, job, reveal=who.may_reveal(job))
    good, others = Questions(db, job.id).now()

    def row(question: Question, good: Question) -> dict[str, Any]:
        # Blanked before it is cut, or a piece of a secret could be left.
        texts = [good.text, question.text, good.run.candidate, question.candidates]
        good_text, text, good_candidate, candidates = shown(texts, job, who.may_reveal(job))
        return {
            "run": question.run.number,
            "answer": question.run.correction,
            "is_open": question.is_open,
            "candidates": candidates,
            "good_candidate": good_candidate,
            "good_text": from_the_difference(good_text, text, SHOWN),
            "text": from_the_difference(text, good_text, SHOWN),
        }

    rows, active = [row(one, good) for one in others] if good else [], job.status in ACTIVE
    context: dict[str, Any] = {"job": document, "rows": rows, "active": active, "may_reopen": may_reopen(who, job)}
    return render(request, "outputs.html", refresh=2 * REFRESH if active else None, **context)
