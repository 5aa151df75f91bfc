"""`same-output`: a run is bad when its output differs from the good endpoint's for the same seed."""

from collections.abc import Sequence

from pydantic import Field

from bisector.capture import Capture
from bisector.judges.assessment import quote
from bisector.oracles.base import BaseOracle, blame, failures_in, fingerprint, printed, showing, unbuilt
from bisector.oracles.comparison import compared, difference, read_output, volatile_lines, worth_comparing
from bisector.oracles.records import Endpoints, Judgement, Note, OracleKind, Unusable, Wanted
from bisector.output.failure import Failure, failure_of
from bisector.spec import Extension, OracleSpec

REPEATS = 3  # runs of the good ref that must agree
SEEDS = 8  # a bug that shows for one seed in three is missed by this many seeds 4% of the time
MAKE_IT_REPEAT = "Pass $BISECT_SEED to the engine or sample greedily, set a tolerance, or use another oracle."


class GoodOutput:
    """What the good ref prints for one seed."""

    def __init__(self, good: Sequence[Capture], bad: Capture, prompts: Sequence[str], tolerance: float) -> None:
        self.prompts, self.tolerance = prompts, tolerance
        repeats = [read_output(run, prompts) for run in good]
        self.labels = worth_comparing(repeats, read_output(bad, prompts), tolerance)
        self.volatile = volatile_lines(repeats)
        self.expected = compared(repeats[0], self.labels, self.volatile)
        # Extra lines before the expected text are taken for new logging, unless they are the bad ref's only difference.
        at_bad = compared(read_output(bad, prompts), self.labels, self.volatile)
        self.may_have_preamble = bool(self.expected) and not self._ends_as_expected(at_bad)
        # Of very long text only the ends and a digest are kept. A digest allows for no tolerance and no varying line.
        steady = not tolerance and len({run.cut_text for run in good}) == 1
        differs_in_the_middle = steady and bad.cut_text and at_bad == self.expected and bad.cut_text != good[0].cut_text
        self.cut_text = good[0].cut_text if differs_in_the_middle else ""

    def _ends_as_expected(self, actual: str) -> bool:
        ending = "\n".join(actual.split("\n")[-self.expected.count("\n") - 1 :]).lstrip()
        return difference(self.expected, ending, self.tolerance) is None

    def tells_apart(self, capture: Capture) -> bool:
        return capture.failed or self.check(capture).verdict == "bad"

    def check(self, capture: Capture) -> Judgement:
        output = read_output(capture, self.prompts)
        actual = compared(output, self.labels, self.volatile)
        parted = difference(self.expected, actual, self.tolerance)
        if parted is None or (self.may_have_preamble and self._ends_as_expected(actual)):
            if self.cut_text and capture.cut_text != self.cut_text:
                return showing(
                    "bad", "Its output differs from the good ref's in the middle, which is not kept.", actual
                )
            return showing("good", "Its output is the same as the good ref's.", actual)
        was, now = quote(self.expected[parted[0][0] :].lstrip()), quote(actual[parted[1][0] :].lstrip())
        reason = f"From character {parted[1][0]:,} it prints {now} where the good ref prints {was}."
        return showing("bad", reason, actual, parted[1])


class SameOutput(BaseOracle):
    name = "same-output"
    trusts_good = True

    def __init__(self, references: dict[int, GoodOutput], crashes: list[Failure], calibration: tuple[int, int]) -> None:
        self.references, self.crashes, self.calibration = references, crashes, calibration
        self.seeds = tuple(references)
        learnt = [(seed, reference.expected, reference.cut_text) for seed, reference in references.items()]
        self.key = fingerprint(self.name, learnt, [failure.summary for failure in crashes])

    def decide(self, capture: Capture, failure: Failure | None) -> Judgement:
        if failure and any(map(failure.resembles, self.crashes)):
            return blame("bad", capture, failure)
        if failure:
            return blame("untestable", capture, failure)
        if capture.seed not in self.references:
            return showing("untestable", f"There is nothing to compare seed {capture.seed} with.", printed(capture))
        return self.references[capture.seed].check(capture)

    def advice(self) -> list[Note]:
        if any(reference.expected for reference in self.references.values()):
            return []
        return [("no_text", "The good ref printed nothing to compare. Write the result to $BISECT_OUTPUT.")]


class Options(Extension):
    tolerance: float | None = Field(None, ge=0, allow_inf_nan=False, description="same-output: for numbers")


def learn(spec: OracleSpec, endpoints: Endpoints) -> SameOutput | Wanted | Unusable:
    """Try seeds in turn, and keep to the first for which the ends differ. If none does, runs cycle through all."""
    if unusable := unbuilt(endpoints):
        return unusable
    references: dict[int, GoodOutput] = {}
    used_good = used_bad = 0
    for seed in dict.fromkeys([endpoints.good[0].seed, *range(1, SEEDS)]):
        good, bad = ([i for i, run in enumerate(runs) if run.seed == seed] for runs in (endpoints.good, endpoints.bad))
        if not (good and bad):
            return Wanted(() if good else (seed,), () if bad else (seed,))
        at_bad, tolerance = endpoints.bad[bad[0]], Options.of(spec).tolerance or 0.0
        first = GoodOutput([endpoints.good[good[0]]], at_bad, endpoints.prompts, tolerance)
        # Two ends that agree show by that alone that the output is repeatable.
        needed = REPEATS if first.tells_apart(at_bad) else 1
        repeats = [endpoints.good[i] for i in good[:needed]]
        if failure := next(filter(None, map(failure_of, repeats)), None):
            return Unusable("good", "untestable", f"The good ref gives no output to compare with. {failure.sentence}")
        if len(repeats) < needed:
            return Wanted(good=(seed,) * (needed - len(repeats)))
        references[seed] = reference = GoodOutput(repeats, at_bad, endpoints.prompts, tolerance)
        for judgement in map(reference.check, repeats[1:]):
            if judgement.verdict == "bad":
                reason = f"The good ref does not repeat itself for the same seed. {judgement.reason} {MAKE_IT_REPEAT}"
                return Unusable("good", "inconclusive", reason)
        used_good, used_bad = max(used_good, good[needed - 1] + 1), max(used_bad, bad[0] + 1)
        if reference.tells_apart(at_bad):
            references = {seed: reference}
            break
    return SameOutput(references, failures_in(endpoints.bad), (used_good, used_bad))


ORACLE = OracleKind("same-output", learn, Options, needs_good=True, seeks_any_change=True)
