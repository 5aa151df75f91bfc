"""When the ends differ and nothing is bad, only a person can tell. What they may do next."""

from bisector.documents import ACTIVE, JobDocument

ENDS_DIFFER = "The two ends print different things, and neither was found to be bad."
ASK, FIND_CHANGE = "Judge the outputs yourself", "Find where the output changed"


def only_a_person_can_tell(job: JobDocument) -> bool:
    if job.status in ACTIVE or not job.result or job.result.outcome != "not_reproduced" or job.progress.verdicts:
        return False
    texts = {look.text.strip() for look in job.progress.first_look}
    return len(texts) > 1 and job.result.oracle != "same-output"
