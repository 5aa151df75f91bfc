"""Embeddings that are further from the good build's than rounding explains."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from statistics import median

from bisector.capture import Capture
from bisector.oracles.base import fingerprint, printed, replies_of, showing
from bisector.oracles.detector import Detector, Gravity, Symptom
from bisector.oracles.records import Endpoints, Judgement, Wanted
from bisector.oracles.reference.baseline import LEARNT, REPEATS
from bisector.oracles.reference.measures import SPREAD

# One less the cosine. Weights of 8 bits move a small encoder's vectors by a third of this at most.
HARMLESS = 0.003
UNRELATED = 2.0  # for vectors of another length, or that are not numbers

_NUMBER = r"-?(?:\d+\.\d+(?:e[-+]?\d+)?|nan|inf)"
_PRINTED = re.compile(rf"(?<![\w.]){_NUMBER}(?:(?:,\s*|[ \t]+){_NUMBER}){{15,}}+")

Vector = Sequence[float]


def vectors_of(capture: Capture) -> Sequence[Vector]:
    given = [reply.embedding for reply in replies_of(capture) if reply.embedding]
    return given or ([] if capture.replies else _printed_vectors(printed(capture)))


@lru_cache(maxsize=64)
def _printed_vectors(output: str) -> Sequence[Vector]:
    """Rows of numbers around zero. A row of timings has no negative ones."""
    rows = [[float(number) for number in re.findall(_NUMBER, row[0])] for row in _PRINTED.finditer(output)]
    return [row for row in rows if not min(row) > 0]


def distance(good: Sequence[Vector], run: Sequence[Vector]) -> float:
    """For vectors of one size this is one less the cosine. It also grows if they are no longer normalised."""

    def between(one: Vector, other: Vector) -> float:
        sizes = math.hypot(*one) * math.hypot(*other)
        if one == other:
            return 0.0
        if len(one) != len(other) or not 0 < sizes < math.inf:
            return UNRELATED
        return min(UNRELATED, math.dist(one, other) * math.dist(one, other) / (2 * sizes))

    return max(map(between, good, run)) if len(good) == len(run) else UNRELATED


class Moved(Symptom):
    name, kind = "reference", "embedding"
    words = "gives other embeddings, by more than rounding explains"
    measures = trusts_good = True

    def __init__(self, good: Sequence[Vector], harmless: float, far: float) -> None:
        self.good, self.least_step = good, 2 * harmless
        self.limit = float(f"{math.sqrt(harmless * far):.2g}")  # midway on a logarithmic scale
        self.key = fingerprint(self.kind, [vector[:8] for vector in good], self.limit)

    def observe(self, capture: Capture) -> Judgement:
        if not (vectors := vectors_of(capture)):
            return showing("untestable", "It gave no embedding.", printed(capture))
        far = distance(self.good, vectors)
        reason = (
            f"Its embeddings are {far:.2g} from the good ref's, as one less the cosine. Over {self.limit:g} is bad."
        )
        shown = "\n".join(f"{len(one)} values: {', '.join(f'{x:.4g}' for x in one[:6])}, …" for one in vectors[:8])
        return showing("bad" if far > self.limit else "good", reason, shown, score=far)


def learn(endpoints: Endpoints) -> Iterator[Symptom | Wanted]:
    runs = endpoints.clean("good")[:REPEATS]
    if not (runs and (good := vectors_of(runs[0]))):
        return
    at_bad = [distance(good, own) for run in endpoints.clean("bad")[:LEARNT] if (own := vectors_of(run))]
    harmless = max([HARMLESS, *(SPREAD * distance(good, vectors_of(run)) for run in runs[1:])])
    if not (far := [one for one in at_bad if one > harmless]):
        return
    if len(runs) < REPEATS and len(endpoints.good) < LEARNT:
        yield Wanted(good=(None,) * (REPEATS - len(runs)))
    else:
        yield Moved(good, harmless, median(far))


DETECTOR = Detector("embedding", Gravity.DISTANCE, learn)
