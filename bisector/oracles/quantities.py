"""The comparison, for what is measured: is the bad end steadily worse, when the two are run in turn on one worker?"""

import math
from collections.abc import Iterator, Sequence
from statistics import median

from bisector.capture import Capture, CaptureNeeds
from bisector.oracles.base import fingerprint, generated, showing
from bisector.oracles.detector import Quantity, Symptom
from bisector.oracles.records import Endpoints, Judgement, Wanted
from bisector.oracles.threshold import LOOKS, cut, evened, is_higher, overlap, scaled
from bisector.output.failure import was_run
from bisector.planner.verification.measurements import usual

# Both runs of a round get one seed, so that they do the same work, and are known by it. Fresh seeds seldom fall here.
FIRST_SEED = 1_000_001
TRIES = 4  # rounds made for each that is needed, where runs often fail
IDLE_CURIOSITY = 60  # seconds of rounds for a quantity that is too noisy to rule out, but shows no sign of a change
# A shared machine's noise can be five times the change. Further looks find that, if their rounds are this quick.
ALL_LOOKS, FURTHER_SECONDS = (*LOOKS, 64, 100, 160, 250), 300
CHEAP_SECONDS = 5  # of rounds that may be spent on measuring a change better, once it has shown
NOTICEABLE = 0.2  # the share by which speed or memory must worsen, unless the job asks about it alone
WANDERING = 0.15  # a machine's speed moves by half of this share as a matter of course, as it warms up or is shared
SCATTER = 0.02  # a share by which builds that are both right may differ

Round = tuple[Capture, Capture]


class Measured(Symptom):
    measures = True
    fewest_runs = 0  # the rounds have shown it

    def __init__(self, quantity: Quantity, name: str, good: Sequence[float], bad: Sequence[float]) -> None:
        self.quantity, self.kind, self.name, self.drifts = quantity, quantity.kind, name, quantity.drifts
        self.good = usual(good)
        self.bad = median(scaled(b, g, self.good) for g, b in zip(good, bad, strict=True))
        signed = _signed(quantity, good, bad)
        self.is_blurred = quantity.drifts and overlap(*signed)
        self.is_close = self.is_blurred and abs(self.bad - self.good) < WANDERING * abs(self.good)
        # Fewer may show a change by luck, or set a threshold that the search then cannot work with.
        self.rounds_to_place = LOOKS[4] if self.is_blurred else LOOKS[1] if quantity.drifts else 0
        self.threshold = quantity.sign * (self.good + self.bad) / 2 if self.is_close else cut(*signed)
        self.least_step = max(quantity.floor / 2, min(SCATTER, quantity.least) * abs(self.good))
        spread = max(max(values) - min(values) for values in (good, bad))
        self.clarity = abs(self.bad - self.good) / (spread + self.least_step or 1)
        self.words, self.needs = self._change(self.good, self.bad), CaptureNeeds(fresh_start=True)
        self.key = fingerprint(self.kind, quantity.name, good, bad)

    def observe(self, capture: Capture) -> Judgement:
        name, unit, value = self.quantity.name, self.quantity.unit, self.quantity.read(capture)
        if value is None:
            return showing("untestable", f"It does not show {name}.", generated(capture))
        ends = f"against {unit(self.good)} at the good ref and {unit(self.bad)} at the bad one"
        seen = unit(value)
        if self.drifts and capture.yardsticks:
            value = evened(value, _values(self.quantity, capture.yardsticks), self.good, self.bad)
            seen += f", or {unit(value)} at the machine's first speed"
        reason = f"{name[0].upper()}{name[1:]} is {seen}, {ends}."
        is_bad = self.quantity.sign * value > self.threshold
        return showing("bad" if is_bad else "good", reason, generated(capture), score=value)

    def in_units(self, score: float) -> str:
        return self.quantity.unit(score)

    def describe(self, before: Sequence[Capture], after: Sequence[Capture]) -> str:
        """Ends that overlap took many rounds to tell apart, and a few runs would say less."""
        was, now = (() if self.is_blurred else _values(self.quantity, runs) for runs in (before, after))
        is_worse = was and now and self.quantity.sign * (median(now) - median(was)) > 0
        return self._change(median(was), median(now)) if is_worse else self.words

    def _change(self, was: float, now: float) -> str:
        quantity = self.quantity
        return f"{quantity.worse(was, now)} ({quantity.name} goes from {quantity.unit(was)} to {quantity.unit(now)})"


def steady_changes(quantities: Sequence[Quantity], endpoints: Endpoints, name: str) -> Iterator[Measured | Wanted]:
    """Each look reads only the first so many rounds, so what it has decided stays decided."""
    first_at = endpoints.clean("good")[: LOOKS[0]], endpoints.clean("bad")[: LOOKS[0]]
    undecided = [one for one in quantities if all(_values(one, runs) for runs in first_at)]
    rounds = _rounds(endpoints) if undecided else []
    # After the gravest symptom, the ends are run again only for one that their runs so far hint at.
    if endpoints.focus.is_narrowed and len(rounds) < LOOKS[0]:
        at_ends = endpoints.clean("good")[-LOOKS[2] :], endpoints.clean("bad")[-LOOKS[2] :]
        undecided = [one for one in undecided if _hints(one, *(_values(one, runs) for runs in at_ends))]
    for count in ALL_LOOKS:
        if not undecided:
            return
        if len(rounds) < count:
            yield from _more(endpoints, count - len(rounds), count)
            return
        pairs = {one: _pairs(one, rounds[:count]) for one in undecided}
        samples = {
            one: ([g for g, _ in own], [b for _, b in own]) for one, own in pairs.items() if len(own) >= LOOKS[0]
        }
        spent = sum(run.seconds for both in rounds[:count] for run in both)
        worse = [Measured(one, one.oracle or name, *both) for one, both in samples.items() if _is_worse(one, *both)]
        changed = [symptom for symptom in worse if spent > CHEAP_SECONDS or count >= symptom.rounds_to_place]
        for symptom in sorted(changed, key=lambda symptom: -symptom.clarity):
            good, bad = rounds[count - 1]
            symptom.calibration = endpoints.up_to("good", good), endpoints.up_to("bad", bad)
            yield symptom
        if changed:
            return
        if count >= LOOKS[-1] and spent > FURTHER_SECONDS:
            return
        curious = endpoints.keen or (spent < IDLE_CURIOSITY and not endpoints.focus.is_narrowed)
        undecided = [
            one
            for one, both in samples.items()
            if not _is_ruled_out(one, *both) and (curious or worse or _hints(one, *both))
        ]


def _rounds(endpoints: Endpoints) -> list[Round]:
    good, bad = ({run.seed: run for run in endpoints.clean(end) if _is_in_a_round(run)} for end in ("good", "bad"))
    return [(run, bad[seed]) for seed, run in good.items() if seed in bad]


def _is_in_a_round(run: Capture) -> bool:
    return 0 <= run.seed - FIRST_SEED <= 2 * TRIES * ALL_LOOKS[-1]


def _more(endpoints: Endpoints, missing: int, count: int) -> Iterator[Wanted]:
    runs = [*endpoints.good, *endpoints.bad]
    start = max((run.seed + 1 for run in runs if _is_in_a_round(run)), default=FIRST_SEED)
    if start - FIRST_SEED + sum(not was_run(run) for run in runs) < TRIES * count:
        seeds = tuple(range(start, start + missing))
        yield Wanted(seeds, seeds, CaptureNeeds(fresh_start=True), in_turn=True)


def _values(quantity: Quantity, runs: Sequence[Capture]) -> list[float]:
    return [value for run in runs if not run.failed and (value := quantity.read(run)) is not None]


def _pairs(quantity: Quantity, rounds: Sequence[Round]) -> list[list[float]]:
    return [values for both in rounds if len(values := _values(quantity, both)) == 2]


def _signed(quantity: Quantity, good: Sequence[float], bad: Sequence[float]) -> tuple[list[float], list[float]]:
    """On a scale where higher is worse."""
    return [quantity.sign * value for value in good], [quantity.sign * value for value in bad]


def _needed(quantity: Quantity, good: float, bad: float) -> float:
    return max(quantity.floor, quantity.least * min(abs(good), abs(bad)))


def _excesses(quantity: Quantity, good: Sequence[float], bad: Sequence[float]) -> list[float]:
    """By how much more than counts the bad end did worse, in each round. A busy spell slows both of its runs."""
    return sorted(quantity.sign * (b - g) - _needed(quantity, g, b) for g, b in zip(good, bad, strict=True))


def _is_worse(quantity: Quantity, good: Sequence[float], bad: Sequence[float]) -> bool:
    return median(_excesses(quantity, good, bad)) > 0 and is_higher(*_signed(quantity, good, bad))


def _is_ruled_out(quantity: Quantity, good: Sequence[float], bad: Sequence[float]) -> bool:
    """Whether a bound on the median loss, two standard errors of rank above it, is too small to count."""
    excesses = _excesses(quantity, good, bad)
    if (from_top := math.floor(len(good) / 2 - math.sqrt(len(good)))) < 0:  # so few rounds have no such rank
        return excesses[-1] + (excesses[-1] - excesses[0]) <= 0
    return excesses[-max(1, from_top)] <= 0


def _hints(quantity: Quantity, good: Sequence[float], bad: Sequence[float]) -> bool:
    """By each end's best run, since noise only ever makes a run worse."""
    if not (good and bad):
        return False
    best_good, best_bad = (min(quantity.sign * value for value in values) for values in (good, bad))
    return best_bad - best_good > _needed(quantity, best_good, best_bad) / 2
