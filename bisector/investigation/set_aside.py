"""What a job has come to distrust. It is stored, because the oracle must not learn from those runs either."""

from functools import cached_property

from pydantic import BaseModel

SET_ASIDE = "set aside"


class Drift(BaseModel):
    """The machine's speed changed, as was seen at run `until`."""

    until: int
    dropped: list[int]  # the runs whose verdicts do not stand
    before: float
    after: float


class SetAside(BaseModel, frozen=True):
    runs: dict[str, list[int]] = {}  # for each search, the runs from outages and from broken builds
    rebuilds: dict[str, int] = {}  # for each target whose ordinary build was broken, the rebuild to run in its place
    drifts: list[Drift] = []

    @cached_property
    def hidden(self) -> frozenset[int]:
        return frozenset().union(*self.runs.values(), *(drift.dropped for drift in self.drifts))
