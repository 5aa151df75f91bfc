"""Sets aside the parts of a text that are healthy without being language: digests, links, padding, markers, formats."""

from dataclasses import dataclass

import numpy as np
import regex
from numpy.typing import NDArray

from bisector.judges.formats import SHORT_REASONING, SUBTITLE_CUE, minified_spans
from bisector.judges.special_tokens import END
from bisector.judges.words import Codes, Places, code_points

_OPAQUE = regex.compile(
    r"(?<=[\s:=`\"'(：]|'-)(?:https?://[!-~]{8,400}"
    r"|(?:0x)?[0-9a-f-]{16,}+|[0-9A-F-]{16,}+|[ACGTU]{16,}+"
    # Base64 has digits and both cases, in short runs; words that have lost their spaces do not.
    r"|(?=[\w+/.=-]{0,40}\d)(?![\w+/.=-]{0,60}[a-z]{11})(?=[\w+/.=-]{0,20}[a-z])[A-Za-z0-9_+/.=-]{20,}+"
    r")(?![^\s`\"'),.;。-])"
)
_END_MARKER = regex.compile(rf"(?r)(?:{END}|<[|｜][^<>\s]{{1,30}}[|｜]>|\[end of text\])")
_MARKERS = regex.compile(r"</?think>|\x1b\[[\d;]{0,20}m")
_PADDING = regex.compile(r"  (?P<excess> +)|(?P<rule>[-=_~#xX─━═█])(?P=rule){2}(?P<excess>(?P=rule)+)")
# Careful typesetting ties words together, and French sets its marks off, with one no-break space.
_TIE = regex.compile(r"(?<=\S)[\xa0\u202f](?=\S)")
_INTRODUCTION = regex.compile(r"\p{L}{2}[ :]|\p{Han}|```|\"\w+\":")
# Garbage can pass for a digest, so one counts only if something introduces it within this many characters.
INTRODUCED_WITHIN = 400
LONGEST_DIGEST = 6000


@dataclass(frozen=True)
class Plain:
    """The characters that remain, and where each stood in the text."""

    codes: Codes
    places: Places
    fenced: NDArray[np.bool_]


def without_end_marker(text: str) -> str:
    """`text` without trailing space, nor the token or note with which an engine shows that it has finished."""
    text = text.rstrip()
    marker = _END_MARKER.match(text)
    return text[: marker.start()].rstrip() if marker else text


def plain_view(text: str, *, in_fence: bool = False) -> Plain:
    """`in_fence` says that the text starts within a Markdown code block."""
    codes = code_points(text).copy()
    kept = np.ones(len(codes), bool)
    if (content := without_end_marker(text)) != text.rstrip():
        kept[len(content) :] = False
    for match in _OPAQUE.finditer(text):
        start, end = match.span()
        varied = len(set(match[0])) >= 4 and end - start <= LONGEST_DIGEST
        if varied and _INTRODUCTION.search(text, max(0, start - INTRODUCED_WITHIN), start):
            codes[start], kept[start + 1 : end] = ord("0"), False
    markers = (match.span() for pattern in (_MARKERS, SHORT_REASONING) for match in pattern.finditer(text))
    for start, end in (*markers, *minified_spans(text)):
        kept[start:end] = False
    for cue in SUBTITLE_CUE.finditer(text):
        codes[cue.start()], kept[cue.start() + 1 : cue.end()] = ord(" "), False
    for match in _PADDING.finditer(text):
        kept[match.start("excess") : match.end()] = False
    for tie in (match.start() for match in _TIE.finditer(text)):
        codes[tie] = ord(" ")
        kept[tie] &= text[tie - 1] != "«" and text[tie + 1] not in "?!:;»"
    fences = np.zeros(len(codes), np.int64)
    fences[[match.start() for match in regex.finditer("```", text)]] = 1
    fenced = (np.cumsum(fences) + in_fence) % 2 == 1
    return Plain(codes[kept], np.flatnonzero(kept), fenced[kept])
