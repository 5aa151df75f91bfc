"""What a person may do next with a job that named no culprit."""

from bisector.documents import ACTIVE, JobDocument
from bisector.plugins import installed

ENDS_DIFFER = "The two ends print different things, and neither was found to be bad."
ASK, FIND_CHANGE = "Judge the outputs yourself", "Find where the output changed"
DIAGNOSE = "Find the setting that triggers it"


def only_a_person_can_tell(job: JobDocument) -> bool:
    if job.status in ACTIVE or not job.result or job.result.outcome != "not_reproduced" or job.progress.verdicts:
        return False
    if job.watch:
        return False
    texts = {look.text.strip() for look in job.progress.first_look}
    kind = installed("oracles").get(job.result.oracle)
    return len(texts) > 1 and not (kind and kind.seeks_any_change)


def may_be_a_setting(job: JobDocument) -> bool:
    """No version works, and the job has settings to vary."""
    recipe_starts_it = job.spec.get("recipe") and job.spec.get("prompts") and not job.spec.get("server")
    never_works = job.result and job.result.outcome == "already_bad" and not job.spec.get("diagnose")
    return bool(never_works and job.status not in ACTIVE and (recipe_starts_it or job.spec.get("matrix")))
