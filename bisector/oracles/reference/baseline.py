"""The good build's answers, once there are enough of them to compare another run's with."""

from collections.abc import Sequence
from dataclasses import dataclass

from bisector.capture import Capture, Reply
from bisector.oracles.coherence.layout import Layout, plain_layout
from bisector.oracles.coherence.oracle import Coherence, learn_coherence
from bisector.oracles.records import Endpoints, Wanted
from bisector.oracles.reference.measures import Answers, by_place

REPEATS = 3  # good runs that must agree for the good ref to count as steady
VARIED = 8  # good runs that show what is normal when they do not agree
# Sampled runs always differ. Waiting for this many lets plainly broken text show first, with no model loaded.
PATIENCE = 6
LEARNT = 24  # runs read at each end; a bug that shows one time in four has by then appeared twice with 99% certainty


@dataclass(frozen=True)
class Baseline:
    layout: Layout
    alone: Coherence  # judges each text by itself
    steady: bool  # the good build repeats itself
    always_differs: bool  # and the bad end has never answered as it does

    @property
    def good_runs(self) -> int:
        return REPEATS if self.steady else VARIED

    @property
    def odd_runs(self) -> int:
        """Of the bad end, that must stand out. One sampled run may do so by chance."""
        return 1 if self.steady else 2


def baseline(endpoints: Endpoints) -> Baseline | Wanted | None:
    """None while there is nothing to compare: the ends answer alike, or the good build's answers are broken too."""
    good, bad = endpoints.clean("good"), endpoints.clean("bad")
    if not (good and bad):
        return None
    layout = plain_layout(good[:VARIED], bad[:VARIED], endpoints.prompts, endpoints.script)
    at_good, at_bad = ([layout.read(run) for run in runs] for runs in (good[:VARIED], bad[:LEARNT]))
    steady = len(set(at_good)) == 1
    if not any(at_good) or all(passages in at_good for passages in at_bad) or not (steady or len(bad) >= PATIENCE):
        return None
    alone = learn_coherence(endpoints)
    # A weak model spoils a few answers of many in any build, and such a good ref is still fit to compare with.
    for run in (alone.layout.read(run) for run in alone.good if alone.judge(run).verdict == "bad"):
        if 2 * sum(endpoints.assess(one.text, one.prompt).broken for one in run) >= len(run):
            return None
    if len(good) < REPEATS and len(endpoints.good) < LEARNT:
        return Wanted(good=(None,) * (REPEATS - len(good)))
    return Baseline(layout, alone, steady, steady and len(at_bad) > 1 and not set(at_good) & set(at_bad))


def missing_runs(
    endpoints: Endpoints, base: Baseline, good: Sequence[Capture], bad: Sequence[Capture]
) -> Wanted | None:
    """What it takes to bring these up to the numbers needed. An end that mostly fails would be asked for ever."""
    if any(len(endpoints.at(end)) - len(endpoints.clean(end)) >= LEARNT for end in ("good", "bad")):
        return None
    return Wanted((None,) * (base.good_runs - len(good)), (None,) * (base.odd_runs - len(bad)))


def answers_of(layout: Layout, capture: Capture) -> Answers:
    if capture.output is None and capture.replies:
        return by_place(capture.replies, capture.extra_replies or ())
    return by_place([Reply(passage.prompt or "", passage.text) for passage in layout.read(capture)])
