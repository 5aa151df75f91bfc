"""Pad a prompt to a length, for bugs that start deep into the context."""

import random
from collections.abc import Callable, Iterator
from itertools import islice

# Natural prose in common words, most of which are one token. A healthy model carries on whatever pattern it is given,
# so filler that is made from a template gets an answer that reads as a loop.
PARAGRAPHS = (
    "The town lies where the river leaves the hills, and for most of its history it lived from the water. Boats "
    "brought wood down in spring and took salt back in autumn. When the railway came, the trade moved to the station, "
    "and the old harbour slowly filled with mud. Today it is a park.",
    "My neighbour keeps bees at the far end of her garden. She says that the work is mostly waiting, and that a "
    "beginner does harm by looking too often. In a good year she has enough honey for the whole street. Last summer "
    "was cold and wet, so we each got one small jar.",
    "Bread needs very little: flour, water, salt and time. If the kitchen is cool, the dough takes longer to rise, but "
    "it will taste better for it. Many people give up after one heavy loaf, which is a pity, because the second is "
    "nearly always an improvement.",
    "We left before dawn to reach the pass while the snow was still hard. Nobody spoke much during the first hour. "
    "Then the sun came over the ridge, and we could see the whole valley behind us, with smoke rising from the farm "
    "where we had slept. By noon we were tired and very hungry.",
    "A public library does more than lend books. Students come for a quiet table, older people read the papers, and "
    "on Saturday mornings a corner belongs to the children. The staff spend much of their day helping visitors with "
    "forms, letters and other things that have nothing to do with reading.",
    "Why do some birds fly south while others stay? Food matters more than cold. Those that eat seeds can usually find "
    "enough under the trees, but those that hunt insects have no choice. Their journey is long and dangerous, and yet "
    "many return to the very same roof each year.",
    "He had repaired clocks for forty years, and could often tell what was wrong just by listening. Customers tended "
    "to apologise for the dust. He told them not to worry, wrote a name on a paper label, and promised nothing before "
    "the end of the month. Few of them ever complained.",
    "The meeting about the new bridge went on until late. Shop owners wanted it near the market, whereas parents "
    "preferred a place closer to the school. Both plans would cost about the same. In the end the council agreed to "
    "count the traffic for six weeks and decide after that.",
    "Learning a language as an adult takes patience. At first every sentence feels like a puzzle, and native speakers "
    "seem to talk impossibly fast. After some months, though, you notice that you have understood a joke, or that you "
    "answered a question without stopping to translate it.",
    "Along this coast the weather can change within minutes. Fishermen watch the colour of the sky to the west, and "
    "they trust it more than the radio. Visitors are advised to carry a warm coat even in July, and to ask about the "
    "tide before they walk out to the island.",
)


def pad(text: str, tokens: int, count: Callable[[str], int] = lambda text: len(text.split())) -> str:
    """`text` after the least filler that brings `count` up to `tokens`. Words, by default: at least as many tokens."""
    words = list(islice(_filler(), tokens))

    def padded(length: int) -> str:
        return f"{' '.join(words[:length])}\n\n{text}" if length else text

    low, high = 0, tokens
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if count(padded(middle)) >= tokens else (middle + 1, high)
    return padded(low)


def _filler() -> Iterator[str]:
    shuffle = random.Random(0).sample  # every candidate gets the same prompt
    while True:
        yield from " ".join(shuffle(PARAGRAPHS, len(PARAGRAPHS))).split()
