"""How far an answer is from the good build's, in nats per token. No I/O.

The distance estimates the Kullback-Leibler divergence from the good build. Where both builds give log-probabilities
it is computed outright. Otherwise it comes from gaps: how much log-probability, by the good build's reckoning, each
greedy token gives up against the best. For a small change the mean gap is close to the divergence.
Both grow as the square of the change, since noise in the logits overturns choices in proportion to its size, and the
choices that it overturns have gaps in proportion to its size.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean, pstdev

from bisector.capture import Token

LARGEST = 6.0  # nats that one token may cost, so that a certain failure does not make the distance infinite
FEWEST = 32  # a cost is spread over at least this many tokens, as it is largely chance how soon two answers part
TIE = 0.02  # nats: servers round their log-probabilities, so a greedy token may seem this far from the best
NOT_CHANCE = 7.0  # nats: sampling takes the best token throughout a text this unlikely once in a thousand times
SIGMAS = 4.0  # how far above the good build's own mean gap a sampled run's must be before it counts
_ENDS_AN_ANSWER = re.compile(r"<[^<>]+>|")


@dataclass(frozen=True)
class Cost:
    nats: float = 0.0
    tokens: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.nats + other.nats, self.tokens + other.tokens)

    def per_token(self, allowance: float = 0.0) -> float:
        return max(0.0, self.nats - allowance) / max(FEWEST, self.tokens)


@dataclass(frozen=True)
class Fork:
    """The place where an answer leaves the good build's."""

    before: str
    best: str
    chosen: str
    best_logprob: float | None = None
    chosen_logprob: float | None = None
    at_most: bool = False  # the chosen token was not among the likeliest, so its log-probability is an upper bound

    @property
    def gap(self) -> float:
        return min(LARGEST, max(0.0, (self.best_logprob or 0.0) - (self.chosen_logprob or 0.0)))


def gap(token: Token) -> float:
    return min(LARGEST, max(0.0, max(token.top.values(), default=token.logprob) - token.logprob))


def is_greedy(repeats: Sequence[Sequence[Token]], *, declared: bool, slack: float = TIE) -> bool:
    """Whether these answers to one prompt took the best token throughout, and not by the luck of sampling."""
    tokens = [token for answer in repeats for token in answer]
    unlikely = -sum(token.logprob for token in tokens) > NOT_CHANCE
    return bool(tokens) and (declared or unlikely) and fmean(map(gap, tokens)) <= slack


def divergence(good: Sequence[Token], run: Sequence[Token]) -> Cost:
    """Over the places at which both builds had read the same text, which includes the first where they choose apart."""
    cost = Cost()
    for expected, actual in zip(_whole(good), _whole(run), strict=False):
        # Beyond the run's likeliest tokens, all that is known is that a token is no likelier than the last of them.
        bound = min(actual.top.values())
        pairs = [(p, actual.top.get(text, min(p, bound))) for text, p in expected.top.items()]
        cost += Cost(min(LARGEST, sum(math.exp(p) * (p - q - 1) + math.exp(q) for p, q in pairs)), 1)
        if expected.text != actual.text:
            break
    return cost


def first_fork(good: Sequence[Token], text: str) -> tuple[int, Fork | None]:
    """How many of the good build's tokens `text` was compared with, and where it leaves them, if it does."""
    good = list(_whole(good))
    expected = "".join(token.text for token in good)
    # Servers and scripts differ in the white space that they trim.
    text = expected[: len(expected) - len(expected.lstrip())] + text.lstrip()
    starts = [0, *accumulate(len(token.text) for token in good)]
    place = next((i for i, token in enumerate(good) if not text.startswith(token.text, starts[i])), None)
    if place is None or text.rstrip() == expected.rstrip():
        return len(good), None
    # " there" agrees with the token " the", so the choice that set the texts apart may lie a few tokens back.
    readings = [
        (i, Fork(text[: starts[i]], good[i].text, other, good[i].logprob, logprob))
        for i in range(max(0, place - 3), place + 1)
        for other, logprob in good[i].top.items()
        if _continues(other, text[starts[i] :]) and (i == place or starts[i] + len(other) > starts[place])
    ]
    token, rest = good[place], text[starts[place] :]
    unlisted = Fork(text[: starts[place]], token.text, first_word(rest), token.logprob, min(token.top.values()), True)
    place, fork = min(readings, key=lambda reading: reading[1].gap, default=(place, unlisted))
    return place + 1, None if fork.chosen == fork.best else fork  # both stop, and one text shows the token for that


def excess_gap(good: Sequence[Sequence[Token]], run: Sequence[Sequence[Token]]) -> Cost:
    """For answers that a scorer has read: the run's gaps, less all that the good build's own gaps can explain."""
    usual, gaps = ([gap(token) for answer in answers for token in answer] for answers in (good, run))
    if not (usual and gaps):
        return Cost()
    doubt = SIGMAS * pstdev(usual) * math.sqrt(len(gaps) * (1 + len(gaps) / len(usual)))
    return Cost(sum(gaps) - fmean(usual) * len(gaps) - doubt, len(gaps))


def first_word(text: str) -> str:
    found = re.match(r"\s*(?:\w{1,20}|\S)|\s+", text)
    return found[0] if found else ""


def _continues(token: str, rest: str) -> bool:
    """Whether an answer that goes on with `rest` may have chosen `token`. A part of a character may be any."""
    if not rest.strip() and (_ENDS_AN_ANSWER.fullmatch(token) or token.isspace()):
        return True
    return bool(token) and (rest.startswith(token) or (_is_fragment(token) and not rest.lstrip()[:1].isascii()))


def _is_fragment(token: str) -> bool:
    return "\ufffd" in token or token.startswith(("bytes:", "<0x"))


def _whole(tokens: Sequence[Token]) -> Iterator[Token]:
    """The tokens up to the first whose text does not identify it, or that comes without alternatives."""
    for token in tokens:
        if not token.text or _is_fragment(token.text) or len(token.top) < 2:
            return
        yield token
