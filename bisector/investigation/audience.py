"""Decides which other tokens may read a job. A worker does it, as only workers need have the operator's credentials."""

from sqlalchemy import update

from bisector.access import Submitter, addresses_in, check_spec_access, parse_address
from bisector.errors import BadInput
from bisector.git import history
from bisector.git.remote import credentials_of
from bisector.investigation.step import PlanningStep, submitter_of
from bisector.investigation.subject import Subject
from bisector.store.readers import ALL, as_audience
from bisector.store.secrets import credentials_in
from bisector.store.tables import Job


def share(step: PlanningStep) -> None:
    """Until this has been done, a job is shared with no one."""
    if step.job.audience is None:
        audience = as_audience(_who_may_name(step))
        with step.db.write() as session:
            session.execute(update(Job).filter_by(id=step.job.id).values(audience=audience))


def _who_may_name(step: PlanningStep) -> set[str]:
    spec, by, named = step.spec, submitter_of(step.job), addresses_in(step.spec)
    # `bisector run` fetches with its user's own logins, of which we know nothing.
    if by.local or any(any(credentials_in(url)) for _, url in named):
        return set()
    try:
        check_spec_access(spec.model_copy(update={"callback": None}), Submitter("anyone"))
        places = [parse_address(field, url.removeprefix("git+")) for field, url in named]
    except BadInput:
        return set()
    held = [one for one in credentials_of(by) if ALL not in one.tokens]
    # A submodule may be anywhere that the owner can reach, so then each of the owner's rights may have been needed.
    if (held or by.admin) and spec.repo and _has_submodules(step):
        return set() if by.admin else set.intersection(*(set(one.tokens) for one in held))
    used = [set(one.tokens) for one in held if any(place.matches(one.pattern) for place in places)]
    return set.intersection(*used) if used else {ALL}


def _has_submodules(step: PlanningStep) -> bool:
    subject = Subject(step)
    ends = (*subject.commits.good, subject.commits.bad)
    return any(history.read_file(subject.mirror, commit, ".gitmodules") for commit in ends)
