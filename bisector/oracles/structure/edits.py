"""Finds mechanical damage, by lining a passage up with the good answer that it most resembles.

A model that picks another word goes on differently from there. So when a passage follows a good answer word for word,
but for pieces that are doubled, dropped or spaced differently, the fault lies in decoding or streaming. This needs no
knowledge of the language.
"""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import regex

from bisector.judges.assessment import quote
from bisector.oracles.structure.code import is_braced
from bisector.oracles.structure.prose import UNSPACED, WORD, code_blocks
from bisector.oracles.structure.records import Context, Flaw
from bisector.oracles.structure.spelling import FUNCTION_WORD, SMALL_WORDS, look_up
from bisector.output.passage import Passage

COMPARED = 600  # words from the start of each text, which bounds the work
LEAST_SHARED = 0.5  # of the characters, for two texts to count as the same answer
ENOUGH = 6  # points of evidence
LONGEST_STUTTER, STUTTERS = 3, 3  # words, and how often they come again; one word alone must do so twice as often

_PIECE = regex.compile(rf"(?V1){WORD.pattern.removeprefix('(?V1)')}|\d+|\S")
_WORD_OR_NUMBER = regex.compile(r"\w+")
_KEYWORDS = frozenset(
    "abstract async auto await bool const constexpr default distinct double dyn explicit export extern final float "  # noqa: SIM905
    "inline int let long mut new noexcept override private protected pub public readonly ref return short signed "
    "static string struct synchronized unsafe unsigned var virtual void volatile yield".split()
)
_ADVERB = regex.compile(r"\w+ly|very|quite|rather|just|also|that|then|too")


class Edit(NamedTuple):
    kind: str  # empty for one that rewording explains
    what: str
    points: int


def damage(passage: Passage, context: Context) -> Iterator[Flaw]:
    pieces = list(islice(_PIECE.finditer(passage.text), COMPARED))
    words = [piece[0] for piece in pieces]
    others, own = (_pieces_of(one.text) for reply in context.good for one in reply), set(words)
    good = max(others, key=lambda other: len(own.intersection(other)) / (len(own.union(other)) + 1))
    if len(words) < 2:
        return
    if words == good:
        yield from _respaced(passage.text, context)
        return
    edits, shared = [], 0
    for tag, low, high, start, end in SequenceMatcher(None, good, words, autojunk=False).get_opcodes():
        old, new = good[low:high], words[start:end]
        edit = _classify(old, new, words[:start], words[end:])
        if tag != "equal" and _beheads(old, words[start:], good[:low], good[high:]):
            edit = Edit("dropped", f"the start of a sentence lost from {quote(' '.join(good[low : high + 1]))}", ENOUGH)
        elif tag == "insert" and len(new) == 1 and _strays_into_code(pieces[start], good):
            edit = Edit("stray", f"{quote(new[0])} put into its code", ENOUGH)
        shared += len("".join(new)) if tag == "equal" or edit.kind else 0
        # The token limit falls at a different word once there are more or fewer before it.
        is_ending = high == len(good) and end == len(words) and edit.kind not in ("spaces", "doubled")
        if tag != "equal" and not is_ending:
            edits.append((edit, (pieces[max(0, start - 1)].start(), pieces[min(end, len(pieces) - 1)].end())))
    found = [(edit, span) for edit, span in edits if edit.kind]
    if 2 * len(found) <= len(edits) or shared < LEAST_SHARED * min(len("".join(words)), len("".join(good))):
        return
    # Each rewording makes it likelier that the other edits are rewordings too.
    if sum(edit.points for edit, _ in found) - 2 * (len(edits) - len(found)) >= ENOUGH:
        worst, span = max(found, key=lambda one: one[0].points)
        places = f", and {len(found) - 1} more like it" if len(found) > 1 else ""
        yield Flaw(worst.kind, f"The text is the good build's with {worst.what}{places}.", span)


def _beheads(old: Sequence[str], rest: Sequence[str], before: Sequence[str], after: Sequence[str]) -> bool:
    """Whether a sentence that began with `old`, and went on with `after`, has lost just its first characters."""
    if not (old and rest and old[0][0].isupper() and len(old) <= 3) or (before and before[-1] not in ".!?"):
        return False
    whole = [*old, *after[:3]]
    was, now = "".join(whole), "".join(rest)
    # A writer who leaves out the first word gives the next one a capital.
    opens_badly = rest[0][0].islower() or rest[0] in ",;'’"
    return opens_badly and len(after) >= 3 and any(now.startswith(was[cut:]) for cut in range(1, len("".join(old)) + 1))


def _strays_into_code(piece: regex.Match[str], good: Sequence[str]) -> bool:
    """Outside comments and strings, a word that comes alone, with no operator, can only be a keyword."""
    text, word = piece.string, piece[0]
    line = text[text.rfind("\n", 0, piece.start()) + 1 : piece.end()]
    if not word.isalpha() or word in good or word.lower() in _KEYWORDS or not regex.search(r"\w +\w+$", line):
        return False
    return not regex.search(r"[#\"'`>]|//|/\*|--|^\s*\*", line) and any(
        one.start <= piece.start() < one.start + len(one.code) and is_braced(one) for one in code_blocks(text)
    )


def stutter(passage: Passage, context: Context) -> Iterator[Flaw]:
    """The good answer up to a point, and then its last few words over and over, too briefly for the text judge."""
    words = list(islice(_WORD_OR_NUMBER.finditer(passage.text), COMPARED))
    said = [word[0] for word in words]
    for good in map(_WORD_OR_NUMBER.findall, context.texts):
        fork = next((at for at, (one, other) in enumerate(zip(good, said, strict=False)) if one != other), 0)
        for period in range(1, min(fork, LONGEST_STUTTER) + 1):
            cycle, times = said[fork - period : fork], STUTTERS + (period == 1) * STUTTERS
            is_new = " ".join(cycle * 2) not in " ".join(good)
            if is_new and said[fork : fork + period * times] == cycle * times:
                reason = f"The text is the good build's until it sticks on {quote(' '.join(cycle))}."
                yield Flaw("doubled", reason, (words[fork].start(), len(passage.text)), "stutter")


def joined_to_the_prompt(passage: Passage, context: Context) -> Iterator[Flaw]:
    """A detokeniser that starts afresh after the prompt drops the space before the first word."""
    first = _pieces_of(passage.text)[:1]
    if passage.is_joined and any(good[0] == " " and _pieces_of(good)[:1] == first for good in context.texts):
        reason = f"The good build has a space between the prompt and {quote(first[0])}, and this one has none."
        yield Flaw("spaces", reason, (0, len(first[0])), "joined")


def _respaced(text: str, context: Context) -> Iterator[Flaw]:
    """For a text with just the good answer's words and marks. Code and data may be laid out in any way."""
    for good in context.texts:
        if _pieces_of(good) != _pieces_of(text) or regex.search(r"[{}\[=<]", good):
            continue
        gaps = zip(*(_PIECE.split(one.strip()) for one in (good, text)), strict=False)
        # A line that is wrapped at another word has changed no gap's width.
        changed = sum(len(was) != len(now) for was, now in gaps if not (was.strip(" ") and now))
        if changed >= 4 or (good.strip().count("\n") >= 3 and "\n" not in text.strip()):
            yield Flaw(
                "spaces", "The text is the good build's, with its spaces or line breaks changed.", (0, len(text))
            )


@lru_cache(maxsize=1024)
def _pieces_of(text: str) -> list[str]:
    return [piece[0] for piece in islice(_PIECE.finditer(text), COMPARED)]


def _classify(old: Sequence[str], new: Sequence[str], before: list[str], after: list[str]) -> Edit:
    """What turned the good answer's `old` into `new`, which stands between `before` and `after`."""
    was, now = "".join(old), "".join(new)
    shown = quote(" ".join(new))
    is_unspaced = bool(regex.search(f"[{UNSPACED}]", was + now))
    non_words = [word for word in new if WORD.fullmatch(word) and not look_up(word).is_known]
    if not regex.search(r"[\p{L}\d]", was + now):
        return Edit("", "", 0)
    if was == now:
        # "cannot" and "can not" are both right, and so are "website" and "web site".
        scraps = [one for one in new if len(old) == 1 and one.isalpha() and _is_a_scrap(one) and not is_unspaced]
        is_broken = non_words or scraps or len([*old, *new]) > 3
        return Edit("spaces", f"{quote(' '.join(old))} spaced as {shown}", 6 if is_broken else 3)
    if len(was) > 2 and now == was * 2:
        return Edit("doubled", f"{quote(was)} doubled", 6)
    if not old and new in (before[-len(new) :], after[: len(new)]):
        is_emphasis = len(new) == 1 and look_up(now).commonness < FUNCTION_WORD
        return Edit("doubled", f"{shown} doubled", 3 if is_emphasis or (is_unspaced and len(new) == 1) else 6)
    if not new and len(old) <= 3:
        # A terser answer leaves out an adverb, but not the small words that hold a sentence together.
        is_small = was in SMALL_WORDS or look_up(was).commonness >= FUNCTION_WORD or was.isdigit()
        is_needed = is_small and was not in ("that", "then", "and")
        points = 3 if is_needed else 1 if _ADVERB.fullmatch(was) else 2
        return Edit("dropped", f"{quote(' '.join(old))} dropped", points)
    # Outside English the lexicon lacks many words, and another ending may only be grammar.
    is_english = all(look_up(word).is_english for word in (*before[-3:], *old, *after[:3]) if word.isalpha())
    points = 6 if is_english and now.islower() else 3
    if non_words and old and _is_within(now, was):
        return Edit("dropped", f"letters dropped from {quote(' '.join(old))}, leaving {shown}", points)
    if non_words and len(new) <= len(old) + 2 and _is_within(was, now):
        return Edit("stray", f"{quote(non_words[0])} put in", points)
    if not old and len(new) == 1 and now.isalpha() and not look_up(now).commonness:
        return Edit("stray", f"{shown} put in", 3)
    return Edit("", "", 0)


def _is_a_scrap(word: str) -> bool:
    """The lexicon knows nearly every pair of letters, as an abbreviation if nothing else."""
    return len(word) <= 2 and word.islower() and word not in SMALL_WORDS and word not in ("in", "on", "up", "so", "no")


def _is_within(part: str, whole: str) -> bool:
    """Whether `part` is `whole` with some characters left out."""
    rest = iter(whole)
    return all(character in rest for character in part)
