"""Compares a run's text with the good build's: what does the good build keep that this run has lost?

Each check lists the flaws of one passage, such as JSON that does not parse. The good build's passages go through the
same checks, and a flaw that they have too is normal for this model and prompt. No check minds other wording.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from bisector.oracles.records import Nearness
from bisector.oracles.structure import code, edits, json_text, protocol, scripts, topic, values, words
from bisector.oracles.structure.records import Context, Flaw, FlawFinder, Loss
from bisector.output.passage import Passage

__all__ = ["Loss", "losses"]

# The surest come first.
CHECKS: tuple[FlawFinder, ...] = (
    protocol.tool_calls,
    protocol.reasoning,
    protocol.markers,
    protocol.further_turns,
    json_text.syntax,
    code.syntax,
    values.garbled,
    edits.damage,
    edits.stutter,
    edits.joined_to_the_prompt,
    scripts.stray_fragments,
    words.spaces,
    words.doubling,
    words.dropped_words,
    words.stray_marks,
    words.short_salad,
)

# How much of a run is compared, which bounds the work. The coherence oracle reads all of it.
PASSAGES, CHARACTERS = 256, 20_000

Reply = tuple[Passage, ...]


def losses(good: Sequence[Sequence[Passage]], run: Sequence[Passage], nearness: Nearness | None = None) -> list[Loss]:
    """What `run` lacks that every run in `good` has. Passages are compared with those for the same prompt.

    Without `nearness`, their topic is not checked.
    """
    good_runs, run = list(dict.fromkeys(filter(None, map(_bounded, good)))), _bounded(run)
    found = []
    for place, passage in enumerate(run if good_runs else ()):
        replies = [_reply_to(passage.prompt, one) for one in good_runs]
        # A prompt that the good build was never asked is compared with all that it said.
        same_prompt = tuple(dict.fromkeys(filter(None, replies)))
        reply = _reply_to(passage.prompt, run) if same_prompt else run
        context = Context(same_prompt or tuple(good_runs), reply)
        flaws = _new_flaws(passage, context)
        # The topic needs a model, which is spared when the passage is already known to be broken.
        if nearness and not flaws and reply not in context.good:
            flaws = list(topic.off_topic(passage, context, nearness))
        for flaw in flaws:
            found.append(Loss(flaw.kind, flaw.reason, passage.text, flaw.span, place))
    return sorted(found, key=lambda loss: loss.kind == "topic")


def _bounded(run: Sequence[Passage]) -> Reply:
    # A batch pads its answers to the longest, so only the padding that all of them have is the model's own.
    padding = min((one.padding for one in run), default=0)
    return tuple(
        replace(one, text=one.text[:CHARACTERS], finish="length", padding=0)
        if len(one.text) > CHARACTERS
        else replace(one, padding=padding)
        for one in run[:PASSAGES]
    )


def _reply_to(prompt: str | None, run: Sequence[Passage]) -> Reply:
    return tuple(passage for passage in run if passage.prompt == prompt)


@lru_cache(maxsize=1024)  # the endpoints' runs are judged again at each planning step
def _new_flaws(passage: Passage, context: Context) -> list[Flaw]:
    if context.reply in context.good:
        return []
    new: dict[str, Flaw] = {}
    for check in CHECKS:
        flaws = list(check(passage, context))
        usual = _usual_flaws(check, context.good) if flaws else frozenset()
        for flaw in flaws:
            if (flaw.kind, flaw.detail) not in usual:
                new.setdefault(flaw.kind, flaw)
    return list(new.values())


@lru_cache(maxsize=1024)
def _usual_flaws(check: FlawFinder, good: tuple[Reply, ...]) -> frozenset[tuple[str, str]]:
    """The good build's own flaws: those of each of its replies, checked against its others if there are any."""
    contexts = [Context(tuple(other for other in good if other != reply) or good, reply) for reply in good]
    flaws = (flaw for context in contexts for passage in context.reply for flaw in check(passage, context))
    return frozenset((flaw.kind, flaw.detail) for flaw in flaws)
