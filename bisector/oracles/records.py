"""What oracles are given, and what they answer."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NoReturn, Protocol, TypeVar, cast

from bisector.capture import Capture, CaptureNeeds, Token
from bisector.documents import Verdict
from bisector.judges import Assessment
from bisector.note_codes import NoteCode
from bisector.spec import Extension, OracleSpec

End = Literal["good", "bad"]
Span = tuple[int, int]
Note = tuple[NoteCode, str]  # a code, and a message for people
Asked = tuple[str, str, bool]  # a prompt, its answer, and whether that is a reply in the model's chat template
Scorer = Callable[[Sequence[Asked]], Sequence[Sequence[Token]]]
Nearness = Callable[[str, Sequence[str]], float | None]  # of a text's subject to the nearest of some others, if known


T = TypeVar("T")
# The codes of the notes that say what the comparison now makes of the ends, and that its next look replaces.
ENDS_DIFFER: NoteCode = "ends_differ"
SCORE: NoteCode = "score"


class NoScorer(Exception):
    """The job's model cannot read answers. The message says why, and what would work."""


def _no_scorer(asked: Sequence[Asked]) -> NoReturn:
    raise NoScorer("no model was named")


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    score: float | None = None
    text: str = ""  # what was judged, cut to a size that people can read
    span: Span | None = None  # the part of `text` that decided it
    failure: str | None = None  # set when it crashed, hung or did not build; equal for failures of one kind
    parting: dict[str, Any] | None = None  # the fields of a `documents.Parting`
    chance: float | None = None  # that the run is bad, where the verdict is an opinion and `score` is not that chance

    @property
    def chance_of_being_bad(self) -> float:
        """For an oracle that is fallible."""
        return next((one for one in (self.chance, self.score) if one is not None), float(self.verdict == "bad"))


@dataclass(frozen=True)
class Focus:
    """Which symptoms a comparison is to look for. At first that is all of them."""

    left_out: frozenset[str] = frozenset()  # kinds that have had their search
    only: str = ""  # one detector
    singly: bool = False  # even kinds that count together are wanted one at a time
    skipped: frozenset[str] = frozenset()  # whole detectors

    @property
    def is_narrowed(self) -> bool:
        return self != Focus()

    def includes(self, detector: str) -> bool:
        return self.only in ("", detector) and detector not in self.skipped

    def without(self, kinds: Iterable[str]) -> "Focus":
        return replace(self, left_out=self.left_out.union(kinds))


@dataclass(frozen=True)
class Endpoints:
    """Every run so far at the good and bad refs, oldest first. `good` is empty while a job looks for a good ref."""

    good: Sequence[Capture]
    bad: Sequence[Capture]
    prompts: Sequence[str]
    script: str
    assess: Callable[[str, str | None], Assessment]  # memoised; the first call may load a model
    greedy: Collection[str] = ()  # the prompts that are sent with a temperature of zero
    earlier: Mapping[str, Sequence[str]] = field(
        default_factory=dict
    )  # for a turn, those before it in its conversation
    score: Scorer = _no_scorer  # memoised; the job's own model reads the answers, or it raises NoScorer
    nearness: Nearness | None = None  # memoised; the first call may load a model
    focus: Focus = field(default_factory=Focus)
    keen: bool = False  # the job names one detector, so any steady difference that it finds will do
    final: bool = False  # an earlier oracle is being recalled, and no more runs can be had
    memo: dict[object, Any] = field(default_factory=dict, compare=False)  # a job keeps this between planning steps

    def at(self, end: str) -> Sequence[Capture]:
        return self.good if end == "good" else self.bad

    def clean(self, end: str) -> list[Capture]:
        """The runs that took place and did not fail."""
        return [run for run in self.at(end) if run.stage == "run" and not run.failed]

    def up_to(self, end: End, run: Capture) -> int:
        """How many runs that end had, once it had this one."""
        return next(count for count, other in enumerate(self.at(end), 1) if other is run)

    def once(self, what: object, runs: Sequence[Capture], work_out: Callable[[], T]) -> T:
        """Something that follows from these very runs, worked out the first time that it is asked for."""
        if (key := (what, *map(id, runs))) not in self.memo:
            self.memo[key] = work_out(), runs  # which keeps their ids from being given to others
        return cast(T, self.memo[key][0])


class Oracle(Protocol):
    name: str
    key: str  # fingerprints what was learnt: when it changes, stored runs must be judged again
    seeds: tuple[int, ...]  # runs must cycle through these, if there are any
    calibration: tuple[int, int]  # the first so many good and bad runs fitted a threshold, and are no evidence

    def judge(self, capture: Capture) -> Judgement: ...

    def advice(self) -> list[Note]:
        """Notes for a result that has no culprit."""
        ...


@dataclass(frozen=True)
class Wanted:
    """Endpoint runs that an oracle needs before it can judge: for each a seed, or None for any fresh seed."""

    good: tuple[int | None, ...] = ()
    bad: tuple[int | None, ...] = ()
    needs: CaptureNeeds | None = None  # what these and later runs are to record
    in_turn: bool = False  # there are as many of each, to be run alternately on one worker


@dataclass(frozen=True)
class Unusable:
    """This oracle cannot work with these endpoints. The reason says what to try."""

    end: End
    outcome: Literal["untestable", "inconclusive", "not_reproduced"]
    reason: str


@dataclass(frozen=True)
class OracleKind:
    """An oracle as a plug-in: a module of this package offers one as `ORACLE`."""

    name: str
    learn: Callable[[OracleSpec, Endpoints], Oracle | Wanted | Unusable]
    options: type[Extension] = Extension  # the fields that it takes beside `kind`
    needs_option: str = ""  # if it cannot do without an option: what to ask for, as "a 'pattern'"
    needs_good: bool = False  # it compares runs with the good ref's, so it cannot walk back to find one
    needs: CaptureNeeds = field(default_factory=CaptureNeeds)
    reads_text: bool = True  # so a job whose ends generate none is set up wrongly
    seeks_any_failure: bool = False  # even one that is usually a mistake in the set-up, such as waiting for input
    wants_server: bool = False  # a recipe that could do with a command-line program starts its server instead
    seeks_any_change: bool = False  # even one that is harmless
    # The figures that these runs give, to draw even where the ends cannot be told apart.
    figures: Callable[[OracleSpec, Iterable[Capture]], Sequence[float]] = lambda spec, runs: ()
    keeps_defaults: bool = False  # a recipe leaves the size of the context to the engine, as its users would
