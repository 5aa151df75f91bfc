"""Blanks the text by which a program says which build it is, since that differs at every candidate."""

import re

from bisector.output.logs import LOOKED_AT

_DIGEST = r"(?<![^\W_])g?[0-9a-f]{7,40}\b"
_DATE = r"\d{4}-\d\d-\d\d(?:[T ][\d:]{5,8})?|[A-Z][a-z]{2} +\d\d? (?:[\d:]{8} )?\d{4}|\d\d:\d\d:\d\d"
_NAMES_A_BUILD = re.compile(
    r"(?i:\b(?:build|version|commit|rev(?:ision)?|release|git|sha)(?:[ _-]?(?:number|no|id|info|hash))?)"
    rf"[ \t:=#.(\[\"']*(?:[vbr]?\d[\w.+-]*|{_DIGEST})"
    rf"|(?i:\b(?:built|compiled)(?: on| at)?):? +(?:{_DATE})"
    r"|(?<![\w.])(?:v\d+\.\d+|\d+\.\d+\.\d+(?!\.\d))[\w.+-]*|(?<=[A-Za-z] )\(?b\d{4,5}\b"
)
_DETAIL = re.compile(f"{_DATE}|{_DIGEST}")


def without_banners(text: str, candidate: str = "") -> str:
    """`candidate` is what was run. Its hash or version names the build wherever it stands, with no word before it."""
    own = None
    if re.fullmatch(r"[0-9a-f]{40,64}", candidate):
        own = re.compile(rf"(?:[\w.]+-\d+-g)?{candidate[:7]}[0-9a-f]*")  # with what `git describe` puts before it
    elif re.fullmatch(r"[vb]?\d+\.\d[\w.+-]*|b\d+", candidate):
        own = re.compile(rf"(?<![\w.]){re.escape(candidate)}(?![\w.])")

    def blanked(line: str) -> str:
        if len(line) > LOOKED_AT:
            return line
        without = _NAMES_A_BUILD.sub("#", own.sub("#", line) if own else line)
        return line if without == line else _DETAIL.sub("#", without)

    return "\n".join(map(blanked, text.split("\n")))
