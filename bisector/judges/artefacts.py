"""Finds what a faulty detokeniser or stream leaves in text: its own marks, special tokens, wrongly decoded bytes."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

import regex

from bisector.judges.assessment import Suspicion, quote, strength
from bisector.judges.special_tokens import END, FIRST, RESERVED, UNMISTAKABLE

# Marks count together when they fall within this many characters, about a paragraph. A stray one every few pages
# therefore never adds up, however long the text.
REACH = 400

# The characters that UTF-8's continuation bytes turn into under Latin-1, Windows-1252 and byte-level BPE.
_TRAIL = r"[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ\u0122-\u0143]"
_TEMPLATE = regex.compile(
    r"<\|(?:im_start|start_header_id|start|channel)\|> ?(?:system|user|assistant|tool|analysis|final)"
    r"(?:<\|(?:end_header_id|im_sep|message)\|>)?(?=\s*[^\s<]|\s*<think>)"
    r"|<start_of_turn>(?:user|model)(?=\s*[^\s<])|<[|｜](?i:system|user|assistant)[|｜]>(?=\s*[^\s<]|\s*<think>)"
    rf"|(?:{FIRST}|{END})"
    r"(?=\s*(?:<[|｜](?i:im_start|start|system|user|assistant)|<start_of_turn>|(?:<s> ?)?\[INST\]))"
)
# An answer may name a token or a mark when it explains tokenisers; it then quotes it.
_QUOTED = regex.compile(r"`[^`\n]{1,60}`|(?<![^\s(\[{,=:])(['\"])[<\[Ġ▁#][^\s'\"]{0,40}\1")


@dataclass(frozen=True)
class Mark:
    kind: str
    pattern: regex.Pattern[str]
    limit: float  # this many within REACH are a fault
    what: str


MARKS = (
    Mark(
        "special_tokens",
        regex.compile(
            rf"{UNMISTAKABLE}|<s>(?![^<\n]{{1,80}}</s>)|</s>(?=\s*</?s>)"
            r"|\[UNK_BYTE_\w{1,20}|<\w{2,24}(?<=\D\d+)(?<!<(?:[a-z]\w?\w?|\w*(?:arg|file|int|float|name|value))\d+)>"
            r"(?=\s*<\w)|(?:<[a-z]{2,12}_[a-z_]{2,20}>(?=<[a-z_]{6,30}>|\Z))"
        ),
        3.5,
        "Special tokens leak into the text",
    ),
    Mark(
        "special_tokens",
        regex.compile(RESERVED),
        1.8,
        "Reserved tokens, which no healthy model picks, appear in the text",
    ),
    Mark(
        "detokeniser",
        regex.compile(r"Ġ|Ċ(?![a-zċ])|(?<![▁-█])▁(?![▁-█]|of▁|sentence)|(?<=\w )##(?=\p{Ll})|(?<=\w)@@ |</w>"),
        4.5,
        "The tokeniser's own marks are left in the text",
    ),
    Mark("detokeniser", regex.compile(r"<0x[0-9A-F]{2}>"), 1.8, "Byte tokens are printed by name and not decoded"),
    Mark(
        "mojibake",
        regex.compile(
            rf"[ÂÃÄÅÎÏÐÑ×ØÙ](?![»”“’…–—]\B){_TRAIL}|[à-ï](?![\xa0»«…”“’]{{2}}){_TRAIL}{{2}}|ð{_TRAIL}{{2,3}}"
        ),
        2.5,
        "UTF-8 is decoded as another encoding",
    ),
    # Output that is cut short may end inside a character, so marks at the very end do not count.
    Mark("mojibake", regex.compile(r"\ufffd(?!\ufffd{0,2}\s*\Z)"), 2.8, "Bytes that are not valid text appear"),
    Mark(
        "mojibake",
        regex.compile(r"[\x00-\x06\x0b\x0e-\x1a\x1c-\x1f\x7f-\x9f]"),
        3.5,
        "Control characters appear in the text",
    ),
    Mark("mojibake", regex.compile(r"锟斤拷|ï¿½|ΓÇ[Ö£¥ôöªó]"), 1.5, "UTF-8 is decoded as another encoding"),
)

# When every logit is NaN, top-k sampling draws evenly from the first tokens, which byte-level BPE starts at "!".
_FIRST_TOKENS = regex.compile(r"[!-L]{20,}")
# Formulas and dates use few different marks; 20 of those draws hold about 8.
FIRST_TOKEN_MARKS = 6.5


def find_first_tokens(text: str) -> Iterator[Suspicion]:
    for match in _FIRST_TOKENS.finditer(text):
        marks = sum(not character.isalnum() for character in set(match[0]))
        # A formula or a pattern goes on with other characters, or is quoted; the fault runs to the end of its line.
        if marks > FIRST_TOKEN_MARKS / 2 and text[match.end() : match.end() + 1] in ("", "\n", "<", " "):
            reason = f"The text is random characters, of the sort that NaN logits give: {quote(match[0])}."
            yield Suspicion("salad", strength(marks, FIRST_TOKEN_MARKS), *match.span(), reason)


def find_artefacts(text: str) -> Iterator[Suspicion]:
    text = _TEMPLATE.sub(_blank, _QUOTED.sub(_blank_if_readable, text))
    for mark in MARKS:
        spans = [match.span() for match in mark.pattern.finditer(text)]
        if not spans:
            continue
        starts = [start for start, _ in spans]
        counts = [bisect_left(starts, start + REACH) - i for i, start in enumerate(starts)]
        most = max(counts)
        crowded = [i for i, count in enumerate(counts) if count >= min(most, mark.limit)]
        start, end = starts[crowded[0]], spans[crowded[-1] + counts[crowded[-1]] - 1][1]
        reason = f"{mark.what} {len(spans)} times, as in {quote(text[start : start + 41])}."
        yield Suspicion(mark.kind, strength(most, mark.limit), start, end, reason)


def _blank(match: regex.Match[str]) -> str:
    return " " * len(match[0])


def _blank_if_readable(match: regex.Match[str]) -> str:
    # Garbage has stray backticks too, with anything between them.
    return _blank(match) if match[0].isprintable() and "\ufffd" not in match[0] else match[0]
