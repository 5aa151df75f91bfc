"""Checks that a value which the good build copies from the prompt, such as a path or a name, is copied whole."""

from collections.abc import Iterator
from itertools import islice

import regex

from bisector.judges.assessment import quote
from bisector.oracles.structure.records import Context, Flaw
from bisector.oracles.structure.spelling import look_up
from bisector.output.passage import Passage

MOST_VALUES, LONGEST = 32, 80
# In characters. A shorter value is one slip away from many others, so it is known only by the text around it.
DISTINCTIVE, AROUND = 8, 6

# Paths, addresses, identifiers, long numbers, and names inside a sentence.
_VALUE = regex.compile(r"\b\w+(?:[._/@:-]+\w+)*\b")
_IS_A_VALUE = regex.compile(r"(?=.{4})(?:.*[\d_/@].*|.*\w\w\.\w\w.*|\p{Lu}\p{Ll}+(?:\p{Lu}\p{Ll}+)*)")
# A sum, a list or code may be spaced in any way.
_ARGUMENT = regex.compile(r'(?<=:\s*)"([\w./@: -]+)"')
_GAP = r"(?:\s|\\[nt]){0,2}"  # JSON escapes its line breaks
_GROUPED_NUMBER = regex.compile(r"\d{1,3}(?:\s\d{3})+|\d+\s\p{L}+")  # as in "12 000" and "16 GB"


def garbled(passage: Passage, context: Context) -> Iterator[Flaw]:
    text = passage.text
    usual = [[one.text for one in reply if one.tool == passage.tool] for reply in context.good]
    for value in islice(_copied(passage, usual), MOST_VALUES):
        if _holds(text, value):
            continue
        is_distinctive = value.startswith('"') or (len(value) >= DISTINCTIVE and not value.isalnum())
        for slip in regex.finditer(rf"(?<!\w)(?:{_slips(value)})(?!\w)", text):
            before, after = text[max(0, slip.start() - AROUND) : slip.start()], text[slip.end() : slip.end() + AROUND]
            in_its_place = any(before + value + after in one for texts in usual for one in texts)
            is_cut = slip.end() == len(text) and value.startswith(slip[0])
            if (is_distinctive or in_its_place) and not (is_cut or _is_sound(slip[0], context)):
                yield Flaw("value", f"The prompt's {quote(value)} has become {quote(slip[0])}.", slip.span(), value)


def _copied(passage: Passage, usual: list[list[str]]) -> Iterator[str]:
    """The values in the prompt that every good reply has. A whole argument of a tool is given with its quotes."""
    prompt = passage.prompt or ""
    first = "\n".join(usual[0])
    # Where the prompt is not known, an argument still shows what the value is, unless it is plain words.
    arguments = [
        one[0]
        for one in (_ARGUMENT.finditer(first) if passage.tool is not None else ())
        if one[1] in prompt or (not prompt and _IS_A_VALUE.fullmatch(one[1]))
    ]
    words = [word for word in _VALUE.findall(first) if word in prompt and _IS_A_VALUE.fullmatch(word)]
    for value in dict.fromkeys([*words, *arguments]):
        if len(value) <= LONGEST and all(any(_holds(text, value) for text in texts) for texts in usual):
            yield value


def _holds(text: str, value: str) -> bool:
    return bool(regex.search(rf"(?<!\w){regex.escape(value)}(?!\w)", text))


def _slips(value: str) -> str:
    """`value` spaced in another way, or with one character lost or doubled. A changed one may be another choice."""
    places = [at for at, character in enumerate(value) if character not in '"-']  # "GPT-4" is also "GPT4"
    edited = [value[:at] + again + value[at + 1 :] for at in places for again in ("", value[at] * 2)]
    return "|".join([_GAP.join(map(regex.escape, value.replace(" ", ""))), *map(regex.escape, edited)])


def _is_sound(slip: str, context: Context) -> bool:
    """Whether it is a value or a word in its own right, as "German" is beside "Germany"."""
    bare = slip.strip('"')
    is_a_word = bare.isalpha() and look_up(bare).commonness > 0
    return is_a_word or _holds(context.known, slip) or bool(_GROUPED_NUMBER.fullmatch(bare))
