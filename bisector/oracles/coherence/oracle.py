"""Judges each answer in a run, by what the endpoints show to be normal."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial

from bisector.capture import Capture
from bisector.judges import Assessment
from bisector.oracles.base import blame, fingerprint, showing
from bisector.oracles.coherence.habits import Assessed, Habits, is_habit, learn_always_broken, learn_habits
from bisector.oracles.coherence.layout import Layout, plain_layout, with_common_lines, with_opening
from bisector.oracles.coherence.length import Lengths, learn_lengths, text_of
from bisector.oracles.comparison import read_output
from bisector.oracles.detector import Symptom
from bisector.oracles.records import Endpoints, Judgement, Note
from bisector.output.failure import Failure, complaints_in
from bisector.output.failures.complaint import Complaint
from bisector.output.failures.crashes import REMARK
from bisector.output.logs import NUMBER, count_words, is_prose
from bisector.output.passage import Passage

# Runs learnt from at each end. After these the oracle stays as it is; a bug that shows three times in ten has by
# then appeared with 99% certainty.
RUNS_LEARNT = 14
ANSWER = 12  # words: more than a log line has

# Numbers, hashes and ids, each standing alone as a program prints them, and unlike a model's "1. 1. 2.1.3".
_DATUM = re.compile(
    rf"(?<![\w.])(?:(?:0x)?(?=[a-f]*\d)(?!(.)\1{{7}})[0-9a-f-]{{8,128}}|{NUMBER})(?:\.(?=[ ,]*[-\d\]ni]))?(?![\w.])"
)
_BETWEEN_DATA = re.compile(r"(?:[\s,;:=|%/()\[\]{}\"'-]|[A-Za-z_]{1,24}(?![A-Za-z_]))*+")
_WORD_OR_TWO = re.compile(r"(?:[^\W\d_]{1,12}[ .!]?){1,2}")


class Coherence(Symptom):
    name, kind = "coherence", "text"
    words = "generates broken text"
    fallible = absolute = True

    def __init__(self, endpoints: Endpoints, good: Sequence[Capture], bad: Sequence[Capture], layout: Layout) -> None:
        self.assess, self.layout, self.good, self.bad = endpoints.assess, layout, good, bad
        at_good, at_bad = ([layout.read(run) for run in runs] for runs in (good, bad))
        self.prints_data = all(_is_data(one.text) and not one.prompt for run in at_good or at_bad for one in run)
        self.always_broken: frozenset[int] = frozenset()
        self.habits = Habits()
        # Without runs at both ends there is nothing to compare, and loading a model might be a waste.
        if good and bad:
            self.always_broken = learn_always_broken(self._broken(at_good), self._broken(at_bad))
            self.habits = learn_habits(self._assessed(at_good), self._assessed(at_bad))
        # What was taken for the answer may be a log or a warning, whose going is no bug.
        guessed = layout.log_prefix or layout.on_stderr
        self.lengths = Lengths() if guessed else learn_lengths(at_good, at_bad, is_data=self.prints_data)
        self.usual_errors = {complaint.summary for run in (*good, *bad) for complaint in _errors_in(run)}
        excused = (sorted(self.always_broken), self.habits, sorted(self.usual_errors))
        self.key = fingerprint(self.name, layout, self.prints_data, self.lengths, excused)

    def decide(self, capture: Capture, failure: Failure | None) -> Judgement:
        if failure:
            return blame("untestable", capture, failure, f"{failure.sentence} A failed run has no text to judge.")
        passages = self.layout.read(capture)
        worst = max(self._judge_each(passages), key=lambda one: (one.verdict == "bad", one.score or 0), default=None)
        if worst and worst.verdict == "bad":
            return worst
        text = "\n\n".join(passage.text for passage in passages).strip()
        if shortfall := self.lengths.shortfall(passages):
            # `engine | tail` exits 0 when the engine dies.
            if error := next((c for c in _errors_in(capture) if c.summary not in self.usual_errors), None):
                return blame("untestable", capture, Failure(error, f"It said nothing after: {error.line.strip()}"))
            return showing("bad", shortfall, text, (0, len(text)) if text else None, 1.0)
        if worst:
            return showing("good", worst.reason, text, score=worst.score)
        brief = text and not self.prints_data
        return showing("good", "It printed only a word or two." if brief else "It printed no generated text.", text)

    def advice(self) -> list[Note]:
        good, bad = ({text_of(self.layout.read(run)) for run in runs} for runs in (self.good, self.bad))
        if not (good and bad) or any(self.judge(run).verdict == "bad" for run in (*self.good, *self.bad)):
            return []
        notes: list[Note] = []
        if not any(is_prose(text, least=2) for text in good | bad):
            advice = "Print it on standard output or to $BISECT_OUTPUT, or have the script exit non-zero on the bug."
            notes.append(("no_text", f"The script printed no generated text to judge. {advice}"))
        good_figures, bad_figures = (read_output(runs[0], ()).figures for runs in (self.good, self.bad))
        if not good & bad or (not any(good) and good_figures != bad_figures):
            advice = "If the bug is a wrong answer, use the same-output oracle with a fixed seed, or match."
            notes.append(("try_same_output", f"Neither end prints broken text, but their output differs. {advice}"))
        return notes

    def loops_by_chance(self) -> bool:
        """Whether the good ref loops in a few answers of many, as a weak model does, and the bad ref does no worse.

        Any rewording can then lead another answer into a loop.
        """
        for number, run in enumerate(map(self.layout.read, (*self.good, *self.bad))):
            answers = [Assessed(one.text, self.assess(one.text, one.prompt)) for one in run] if len(run) > 2 else []
            broken = [answer for answer in answers if answer.assessment.broken]
            if (number == 0 and not broken) or 2 * len(broken) >= len(run) or not all(map(is_habit, broken)):
                return False
        return bool(self.good and self.bad)

    def excuse_loops(self) -> None:
        self.habits = replace(self.habits, loops=True)
        self.key = fingerprint(self.key, "loops")

    def _assessments(self, passages: Sequence[Passage]) -> Iterator[tuple[int, Assessment]]:
        """The judge's opinion of each passage that needs one, by its place."""
        for place, passage in enumerate(passages):
            plain = _WORD_OR_TWO.fullmatch(passage.text) or (self.prints_data and _is_data(passage.text))
            if passage.text and not plain and place not in self.always_broken:
                yield place, self.assess(passage.text, passage.prompt)

    def _broken(self, runs: Sequence[Sequence[Passage]]) -> list[list[bool]]:
        places = [{place for place, found in self._assessments(run) if found.broken} for run in runs]
        return [[place in broken for place in range(len(run))] for run, broken in zip(runs, places, strict=True)]

    def _assessed(self, runs: Sequence[Sequence[Passage]]) -> list[Assessed]:
        return [Assessed(run[place].text, found) for run in runs for place, found in self._assessments(run)]

    def _judge_each(self, passages: Sequence[Passage]) -> Iterator[Judgement]:
        for place, found in self._assessments(passages):
            which = f"Answer {place + 1} of {len(passages)}: " if len(passages) > 1 else ""
            if families := self.habits.excess(Assessed(passages[place].text, found)):
                other = f"The text shows {families[0].replace('_', ' ')}, unlike the good ref's."
                reason = found.reason if found.kind in families else other
                yield showing("bad", which + reason, passages[place].text, found.span, found.score)
                return
            reason = f"{which}{found.reason} That is normal for this model." if found.broken else found.reason
            yield Judgement("good", reason, found.score)


def learn_coherence(endpoints: Endpoints) -> Coherence:
    good, bad = (endpoints.clean(end)[:RUNS_LEARNT] for end in ("good", "bad"))
    oracle = copy(endpoints.once(("coherence", len(good)), [*good, *bad], partial(_learn, endpoints, good, bad)))
    oracle.assess = endpoints.assess  # that of an earlier planning step would store its findings nowhere
    if not endpoints.keen and oracle.loops_by_chance():
        oracle.excuse_loops()
    return oracle


def _learn(endpoints: Endpoints, good: Sequence[Capture], bad: Sequence[Capture]) -> Coherence:
    plain = plain_layout(good, bad, endpoints.prompts, endpoints.script)
    if good and bad and _is_padded_prompt(trimmed := with_opening(plain, [*good, *bad]), good, endpoints):
        plain = trimmed
    layout = with_common_lines(plain, good, bad)
    oracle = Coherence(endpoints, good, bad, layout)
    if not layout.common_lines or any(oracle.judge(run).verdict == "bad" for run in bad):
        return oracle
    # What is left reads well at both ends. If it is too little to be the answer, the answer was among the common
    # lines, and it may be gibberish.
    if min(count_words(text_of(layout.read(run))) for run in good) < ANSWER:
        return Coherence(endpoints, good, bad, plain)
    return oracle


def _is_padded_prompt(layout: Layout, good: Sequence[Capture], endpoints: Endpoints) -> bool:
    """A prompt padded with repeats reads as a loop, but unlike a real one it gives way to a sound answer."""
    answers = [layout.read(run)[0] for run in good] if layout.opening else []
    return (
        bool(answers)
        and all(count_words(answer.text) >= ANSWER // 2 for answer in answers)
        and endpoints.assess(layout.opening, None).broken
        and not all(endpoints.assess(answer.text, answer.prompt).broken for answer in answers)
    )


def _errors_in(capture: Capture) -> list[Complaint]:
    return [complaint for complaint in complaints_in(capture) if complaint.error != REMARK]


def _is_data(text: str) -> bool:
    """Whether `text` is a program's figures, with at most a few words to label them."""
    rest, data = _DATUM.subn(" ", text)
    return not text.strip() or (data > 0 and count_words(rest) <= 2 * data and bool(_BETWEEN_DATA.fullmatch(rest)))
