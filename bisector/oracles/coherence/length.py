"""Learns how much the good ref says, to catch output that turns empty or stops after a word."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from bisector.oracles.structure.spelling import SMALL_WORDS
from bisector.output.failures.wording import shared_opening
from bisector.output.logs import count_words
from bisector.output.passage import Passage

Run = Sequence[Passage]
WHOLE = -1  # as a passage's place: all of a run's passages together

FEW_WORDS = 2  # words: no more than this is stopping after a word,
SENTENCE = 6  # if the good ref always says at least this many
_FULL_STOPS = tuple('.!?。！？।۔"”`')


@dataclass(frozen=True)
class MinimumLength:
    """What one answer must reach."""

    place: int
    words: int
    opening: str  # what all runs start with, such as an echoed prompt; it does not count
    answer: str  # the good ref's first, without `opening`

    def shortfall(self, run: Run) -> str | None:
        text = text_of(run, self.place)
        said = text[len(self.opening) :].strip() if text.startswith(self.opening) else text
        words = _size(said)
        if words >= self.words or (words and _is_complete(said, self.answer)):
            return None
        answer = "The output" if self.place == WHOLE else f"Answer {self.place + 1}"
        return f"{answer} {f'stops after {said[:40]!r}' if said else 'is empty'}, unlike the good ref's."


@dataclass(frozen=True)
class Lengths:
    minimums: tuple[MinimumLength, ...] = ()
    answers: int = 0  # minimums for single answers hold only for runs with as many answers as the good ref's

    def shortfall(self, run: Run) -> str | None:
        minimums = (minimum for minimum in self.minimums if minimum.place == WHOLE or len(run) == self.answers)
        return next(filter(None, (minimum.shortfall(run) for minimum in minimums)), None)


def learn_lengths(good: Sequence[Run], bad: Sequence[Run], *, is_data: bool) -> Lengths:
    """With `is_data`, the output is figures, of which one may be enough."""
    if not good:
        return Lengths()
    answers = len(good[0]) if len({len(run) for run in good}) == 1 and len(good[0]) > 1 else 0
    alike = [run for run in bad if len(run) == answers]
    minimums = [_minimum(WHOLE, good, bad, not is_data)]
    # Parts that answer no prompt of their own merely follow a heading such as "Answer:", and may well be one word.
    prompted = len({passage.prompt for passage in good[0]}) > 1
    minimums += [_minimum(place, good, alike, prompted) for place in range(answers)]
    return Lengths(tuple(filter(None, minimums)), answers)


def _minimum(place: int, good: Sequence[Run], bad: Sequence[Run], expects_sentence: bool) -> MinimumLength | None:
    opening = _opening(place, good, bad)
    at_good, at_bad = ([text_of(run, place).removeprefix(opening).strip() for run in runs] for runs in (good, bad))
    for words, usual in ((FEW_WORDS + 1, SENTENCE), (1, 1)) if expects_sentence else ((1, 1),):
        short = [text for text in at_bad if _size(text) < words]
        lapses = sum(_size(text) < usual for text in at_good)
        # If the good ref is seldom this short and the bad ref nearly always is, the search can allow for the noise.
        if not lapses or (4 * lapses <= len(at_good) and 4 * len(short) >= 3 * len(at_bad) > 0):
            return MinimumLength(place, words, opening, at_good[0])
    return None


def _is_complete(said: str, answer: str) -> bool:
    """It ends as a sentence does, or is the bare point of the good `answer`: "Tokyo", for "The capital is Tokyo"."""
    bare = said.strip(".!?*").lower()
    if bare in SMALL_WORDS or not any(map(str.isalnum, bare)):
        return False
    later = answer.lower().split(maxsplit=FEW_WORDS)[FEW_WORDS:]
    is_the_point = bool(later and re.search(rf"(?<!\w){re.escape(bare)}\**[.!,]", later[0]))
    return said.endswith(_FULL_STOPS) or (is_the_point and not answer.lower().startswith(bare))


def _opening(place: int, good: Sequence[Run], bad: Sequence[Run]) -> str:
    """The echo of a prompt that we were not told: what every run starts with, if the good ref goes on from it."""
    if not bad or any(passage.prompt for run in good for passage in run):
        return ""
    texts = [text_of(run, place) for run in (*good, *bad)]
    shared = shared_opening(texts)
    goes_on = all(_size(text[len(shared) :]) >= SENTENCE for text in texts[: len(good)])
    # A run that ends on a full stop has given a shorter answer, and not merely an echo.
    finished = any(text.endswith(_FULL_STOPS) for text in texts if _size(text[len(shared) :]) <= FEW_WORDS)
    return shared if goes_on and not finished and _size(shared) > FEW_WORDS else ""


def text_of(run: Run, place: int = WHOLE) -> str:
    return "\n".join(passage.text for passage in run).strip() if place == WHOLE else run[place].text.strip()


def _size(text: str) -> int:
    """The number of words. A long word, or a run of symbols, counts for one in every twelve characters."""
    return max(count_words(text), math.ceil(len(text) / 12))
