"""A figure that a script prints, such as an accuracy, and that has got worse."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from statistics import fmean

from bisector.capture import Capture
from bisector.oracles.base import printed
from bisector.oracles.detector import Detector, Gravity, Quantity
from bisector.oracles.records import SCORE, Endpoints, Note
from bisector.oracles.threshold import LOOKS, differ
from bisector.output.logs import TIMING
from bisector.output.terminal import render

WORSE = 0.05  # a harmless change of precision moves an accuracy or a perplexity by less than this share
READ = 20_000  # characters: a result comes at the end of the output
MOST_SHOWN = 4

_NUMBER = r"[-+]?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_LABEL = r"[A-Za-z][\w@-]{0,30}(?: [A-Za-z(][\w@()-]{0,30}){0,3}"
_BETWEEN = r"[\x22\x27 \t]*[:=|][ \t|]*"  # quotes by number, so that the pattern can stand in quotes
_FIGURE = re.compile(
    rf"(?<![\w@-])({_LABEL}){_BETWEEN}({_NUMBER})(?![\w.:-]*\w)|^({_LABEL} |)[ \t]*({_NUMBER})%?$", re.MULTILINE
)
_WORD = r"(?<![a-z])(?:{})(?![a-z])"
_HIGH_IS_GOOD = re.compile(
    _WORD.format("acc|accuracy|score|f1|exact.match|pass|passed|correct|bleu|rouge|recall"), re.I
)
_LOW_IS_GOOD = re.compile(_WORD.format("perplexity|ppl|loss|wer|cer|kld|error.rate"), re.IGNORECASE)
_NO_RESULT = re.compile(_WORD.format("seed|pid|port|build|version|commit|threads|time|stderr"), re.IGNORECASE)


def learn(endpoints: Endpoints) -> Iterator[Quantity | Note]:
    good, bad = ([_figures(run) for run in endpoints.clean(end)[: LOOKS[0]]] for end in ("good", "bad"))
    labels = [label for label in good[0] if all(label in one for one in (*good, *bad))] if good and bad else []
    for label in labels:
        if sign := _sign(label):
            name, read = f"its {label!r}", partial(_figure, label)
            yield Quantity("score", name, read, "{:g}".format, _worse, WORSE, sign=sign, oracle="metric")
    values = {label: ([one[label] for one in good], [one[label] for one in bad]) for label in labels}
    steady = [label for label in labels if min(len(good), len(bad)) == LOOKS[0] and differ(*values[label])]
    for label in steady[-1:]:
        name = f"The figure {label!r}" if label else "The script's figure"
        was, now = map(fmean, values[label])
        line = f"oracle: {{kind: metric, pattern: '{_pattern(label)}'}}"
        seen = f"{name} is {was:g} at the good ref and {now:g} at the bad one."
        yield SCORE, f"{seen} If that is the bug, search for it with `{line}`"


def _sign(label: str) -> int:
    """1 if its name says that higher is worse, -1 if lower is, and otherwise 0."""
    return 1 if _LOW_IS_GOOD.search(label) else -1 if _HIGH_IS_GOOD.search(label) else 0


def _worse(was: float, now: float) -> str:
    return "scores worse"


def _pattern(label: str) -> str:
    escaped = re.escape(label).replace(r"\ ", " ")
    return rf"\b{escaped}[\x22\x27 \t:=|]+({_NUMBER})" if label else rf"^\s*({_NUMBER})%?$"


def _figure(label: str, capture: Capture) -> float | None:
    return _figures(capture).get(label)


def show(runs: Sequence[Capture]) -> dict[str, str]:
    scores = [(label, value) for label, value in _figures(runs[0]).items() if _sign(label)]
    return {label: f"{value:g}" for label, value in scores[-MOST_SHOWN:]}


@lru_cache(maxsize=128)  # the endpoints' runs are read again at each planning step
def _figures(capture: Capture) -> dict[str, float]:
    """The last value under each label. A server's replies are answers, whatever numbers they hold."""
    text = render((capture.stdout if capture.replies and capture.output is None else printed(capture))[-READ:])
    figures = {}
    for found in _FIGURE.finditer(text):
        label = (found[1] or found[3]).strip()
        if not (_NO_RESULT.search(label) or TIMING.search(text[found.start() : found.end() + 12].partition("\n")[0])):
            figures[label] = float(found[2] or found[4])
    return figures


DETECTOR = Detector("score", Gravity.DISTANCE, learn, show, implied_by=("text",))
