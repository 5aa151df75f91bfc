"""Who may read a job. Its diffs and logs show its repository, so they are for those who could fetch that themselves."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import ColumnElement, false, or_, select, true
from sqlalchemy.orm import Session

from bisector.access import parse_address
from bisector.errors import BadInput
from bisector.store.tables import Job

ALL = "*"  # as a grant, every job; in an audience, every submitter


def as_audience(names: Collection[str]) -> str:
    """The tokens that may name all that a job names, in a form that SQL can search."""
    return f" {' '.join(sorted(names))} "


@dataclass(frozen=True)
class ReadRights:
    name: str = ""
    submits: bool = False  # a token that cannot submit names no repository
    grants: tuple[str, ...] = ()  # patterns of repositories, from the operator

    def cover(self, job: Job) -> bool:
        shared = self.submits and bool({ALL, self.name} & set((job.audience or "").split()))
        return job.public or job.owner == self.name or shared or self.granted(job.brief.get("repo"))

    def condition(self, session: Session) -> ColumnElement[bool]:
        """`cover`, for a query."""
        if ALL in self.grants:
            return true()
        names = (ALL, self.name) if self.submits else ()
        shared = (Job.audience.contains(f" {name} ", autoescape=True) for name in names)
        repo = Job.brief["repo"].as_string()
        granted = (
            repo.in_([*filter(self.granted, session.scalars(select(repo).distinct()))]) if self.grants else false()
        )
        return or_(Job.public, Job.owner == self.name, granted, *shared)

    def granted(self, repo: str | None) -> bool:
        with suppress(BadInput):
            return ALL in self.grants or bool(repo and any(map(parse_address("repo", repo).matches, self.grants)))
        return False


EVERYTHING = ReadRights(grants=(ALL,))
