"""What every search space offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from bisector.documents import Culprit, Ends, Note, Progress
from bisector.git import patches
from bisector.note_codes import NoteCode
from bisector.planner import Graph
from bisector.spaces.target import Target
from bisector.spec.source import Source

T = TypeVar("T")

# Going back three times as far each time wastes at most log2(3) builds on the overshoot.
FIRST_STEP, GROWTH = 8, 3


class CandidatesChanged(Exception):
    """`Space.target` has found that a candidate does not exist, and has dropped it. Planning must start again."""


class Memory(Protocol):
    progress: Progress

    def fact(self, key: str, find: Callable[[], T]) -> T:
        """A JSON value that is found once for the job, by whichever worker needs it first."""

    def cached(self, key: str, make: Callable[[], T]) -> T:
        """An object that this process keeps between planning steps."""


def announce(memory: Memory, code: NoteCode, message: str) -> None:
    """Show a note from now on, in the job's progress and then in its result."""
    if (note := Note(code=code, message=message)) not in memory.progress.notes:
        memory.progress.notes.append(note)


@dataclass(frozen=True)
class Origin:
    """What a published candidate says of the commit that it was built from."""

    version: str
    revision: str | None = None
    repo: str | None = None
    package: str = ""  # the name under which it is listed among its own dependencies


@dataclass(frozen=True)
class Survey:
    """The planner's graph, and the candidate at each of its nodes."""

    graph: Graph
    candidate: Callable[[int], str]
    node: Callable[[str], int | None]


class Space(ABC):
    noun: str  # what a candidate is called
    role = ""  # what the culprit is said to be, if not "the first bad" of them
    published = False  # candidates are versions that were built from commits, and a search can go on among those
    source: Source | None = None  # the repository of those commits, if the job names it
    fetches_ahead = False  # `upcoming` is worth asking
    python = False  # candidates are installed in a Python environment, and so their commits must be too

    @abstractmethod
    def ends(self) -> Ends:
        """The job's `good` and `bad`, as candidates. `good` is empty when it is to be found by walking back."""

    @abstractmethod
    def survey(self, ends: Ends, named_files: Sequence[str]) -> Survey:
        """The candidates between the ends. Those that touch a file named in the failure may be likelier."""

    @abstractmethod
    def rungs(self, bad: str) -> list[str]:
        """`bad`, then ever older candidates to try when no `good` is given."""

    @abstractmethod
    def target(self, candidate: str) -> Target: ...

    @abstractmethod
    def describe(self, candidates: Sequence[str]) -> list[Culprit]: ...

    def detail(self, candidate: str) -> Culprit:
        """All that a result says of its culprit."""
        return self.describe([candidate])[0]

    def undo(self, candidate: str, culprits: Sequence[str]) -> Target | None:
        """`candidate` with as much of the changes of `culprits` taken out as can be. None if this space cannot."""
        return None

    def differences(self, one: Target, other: Target) -> frozenset[str]:
        """The files, or other parts, in which two targets of one candidate differ through `undo`."""
        return frozenset(piece.path for piece in {*patches.split(one.patch)} ^ {*patches.split(other.patch)})

    def changing_only(self, ends: Ends, unread: Mapping[str, Collection[str]]) -> list[str]:
        """The candidates that change only files which are never read, given the unread files of each end."""
        return []

    def rewrites(self, culprit: str, later: str) -> list[str]:
        """The candidates up to `later` that may have taken back the change of `culprit`, likeliest first."""
        return []

    def origin(self, candidate: str) -> Origin:
        return Origin(candidate)

    def upcoming(self, candidate: str) -> Any:
        """What a worker can fetch ahead for this candidate, as JSON for `Target.upcoming`. Nothing by default."""
        return None

    def notes(self, culprit: str, before: str) -> list[Note]:
        return []


class LinearParents(Sequence[Sequence[int]]):
    """The parents of a straight line of nodes, without a million lists."""

    def __init__(self, length: int) -> None:
        self._nodes = range(length)

    def __len__(self) -> int:
        return len(self._nodes)

    def __getitem__(self, index: Any) -> Any:
        node = self._nodes[index]
        return (node - 1,) if node else ()


def line_graph(length: int, *, fix: bool) -> Graph:
    return Graph(LinearParents(length), [0.0] + [1.0] * (length - 1), old=(0,), new=length - 1, fix=fix)


def growing_steps(length: int, merit: Callable[[int], int] = lambda _: 0, first: int = FIRST_STEP) -> list[int]:
    """Distances back along a line, from 0 to its far end. Each is the best place near the next step."""
    steps, aim = [0], first
    while aim < length - 1:
        near = range(max(steps[-1] + 1, aim * 2 // 3), min(length, aim * 2))
        steps.append(max(near, key=lambda distance: (merit(distance), -abs(distance - aim))))
        aim = steps[-1] * GROWTH
    return steps if steps[-1] == length - 1 else [*steps, length - 1]
