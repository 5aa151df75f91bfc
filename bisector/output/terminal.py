"""Turns what was written to a terminal into the lines that a person would have read."""

import re
from collections import Counter

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|[()][0-B]|[=>78M])")
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
# ollama wraps long lines even in a pipe. It steps back over the unfinished word, if any, erases it, and prints it
# again after a line break that the model never wrote.
_STEP_BACK = re.compile(r"\x1b\[(\d{1,3})D\x1b\[K\n?|(?<= )\x1b\[K\n(?=[^\x1b\s])")
_SPINNER = re.compile(r"[-|/\\ ] ?\x08{1,2}|^(?:[\u2800-\u28ff] )++", re.MULTILINE)
# A progress bar ends no line, so what is printed next follows straight on.
_BAR_END = re.compile(r"(?:it/s|s/it|toks/s)\](?= *+\S)")
_DIGITS = re.compile(r"[\d\s#=>.|/\\\u2500-\u259f\u2800-\u28ff-]+")


def render(output: str) -> str:
    """`output` without colours, spinners, or progress reports that were overwritten."""
    if "\x1b" in output:
        pieces = _STEP_BACK.split(_TO_LINE_START.sub("\r", output))
        texts = [_ESCAPE.sub("", piece) for piece in pieces[::2]]
        steps = [int(back or 0) for back in (*pieces[1::2], 0)]
        output = "".join(text[: max(0, len(text) - back)] for text, back in zip(texts, steps, strict=True))
    if "\r" in output:
        output = "\n".join(map(_overwrite, output.split("\n")))
    output = output.removeprefix("\ufeff")
    # These tests are a hundred times quicker than the patterns, which tells on megabytes of logs.
    if "\x08" in output or not output.isascii():
        output = _SPINNER.sub("", output)
    return _BAR_END.sub("\\g<0>\n", output) if "/s]" in output or "/it]" in output else output


def _overwrite(line: str) -> str:
    """Drop the drafts of a progress report. Other text before a carriage return stays: a model may have written it."""
    *drafts, last = line.rstrip("\r").split("\r")
    forms = [_DIGITS.sub("", draft) for draft in drafts]
    seen = Counter([*forms, _DIGITS.sub("", last)])
    kept = [draft for draft, form in zip(drafts, forms, strict=True) if form and seen[form] == 1]
    return "\n".join([*kept, last])
