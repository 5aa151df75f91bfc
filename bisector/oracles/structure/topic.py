"""Checks that an answer is about what was asked."""

from collections.abc import Iterator

from bisector.judges.assessment import quote
from bisector.oracles.records import Nearness
from bisector.oracles.structure.prose import WORD
from bisector.oracles.structure.records import Context, Flaw
from bisector.oracles.structure.spelling import FUNCTION_WORD, look_up
from bisector.output.passage import Passage

LEAST_WORDS = 8  # a shorter answer, such as "Yes, it does.", need not name its subject
SHARED_WORDS = 0.25  # an answer with this share of its words in the prompt or a good answer needs no model
GOOD_ANSWERS = 4  # how many are compared
# Cosines between sentence embeddings. Nine in ten small models' answers are above 0.39 with their own prompt, and
# four in five are below 0.2 with another prompt and its answer.
UNRELATED, RELATED, SAME_REQUEST = 0.2, 0.3, 0.6
# Requests that leave the subject to the model. The encoder matches them in other languages too.
OPEN_REQUESTS = [
    "Tell me a joke.",
    "Tell me a story.",
    "Write a poem.",
    "Tell me an interesting fact.",
    "Say anything.",
]


def off_topic(passage: Passage, context: Context, nearness: Nearness) -> Iterator[Flaw]:
    prompt, text, good = passage.prompt, passage.text, context.texts[:GOOD_ANSWERS]
    if not (prompt and good) or passage.tool is not None or passage.is_reasoning:
        return
    said = _subject_words(text)
    if len(WORD.findall(text)) < LEAST_WORDS or len(said & _subject_words(context.known)) >= SHARED_WORDS * len(said):
        return
    asked = [prompt, prompt[-300:]]  # a long prompt usually ends with its question
    near = nearness(text, asked + good)
    if near is None or near >= UNRELATED or (nearness(prompt, OPEN_REQUESTS) or 0) >= SAME_REQUEST:
        return
    # If the good build's own answers are far from the prompt, any subject will do.
    if all((nearness(answer, asked) or 0) >= RELATED for answer in good):
        reason = f"The answer has nothing to do with {quote(prompt, 60)}, unlike the good build's."
        yield Flaw("topic", reason, (0, len(text)))


def _subject_words(text: str) -> set[str]:
    """The stems of the words that are not merely grammar."""
    return {word[:5] for word in WORD.findall(text[:4000].lower()) if look_up(word).commonness < FUNCTION_WORD - 1}
