"""Separates an answer from its echoed prompt, its chat template and its end-of-text token."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from bisector.judges.special_tokens import END, FIRST, PAD, SPECIAL
from bisector.output.labels import unquote
from bisector.output.logs import is_prose
from bisector.output.passage import Passage

_OPENS_CHAT = re.compile(
    rf"\s*+(?:{SPECIAL}\s*+)*+"
    r"(?:(?:system|user)\b ?(?:\n|<)|(?<=\[INST\] )|(?<=[uU]ser[|｜]>)|(?<=(?:user|stem)\|>\n))"
)
_ASSISTANT = (
    r"(?:(?:<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>|^) ?(?:assistant|model)(?:<\|end_header_id\|>|$)"
    r"|<[|｜][aA]ssistant[|｜]>|\[/INST\])\n{0,2}"
)
_FIRST_TURN = re.compile(_ASSISTANT, re.MULTILINE)
_TURN_AFTER_PROMPT = re.compile(rf"(?:\s|{SPECIAL}){{0,8}}?(?:{_ASSISTANT}|assistant\n)", re.MULTILINE)
_BEFORE_PROMPT = re.compile(rf"(?:[ \t>]|{SPECIAL}|user|(?i:user|prompt|q): )*+")
_WITHIN_A_WORD = re.compile(r"(?<=[^\W\d_])[^\W\d_]")
FIRST_TOKEN = re.compile(rf"\A\s*{FIRST}")
_LAST_TOKEN = re.compile(rf"(?<!>){END}(?:\n?{END})?\s*\Z")
# In a batch, a finished answer is padded to the length of the longest.
_PADDING = re.compile(rf"(?<=[.!?。]){END}(?:{END}|{PAD})++(\s*\Z)?")

_QUOTED = re.compile(r""""(?:[^"\\]++|\\.)*+"|(?<!\w)'[^']*+'""")
_PROMPT_OPTION = re.compile(r"""(?i:\s-p|prompts?|content|inputs)\\?["']?[ =:\[$]{1,5}\Z""")


def separate(passage: Passage, prompts: Sequence[str]) -> list[Passage]:
    """The answers in `passage`. Only a prompt's first echo goes, as repeating the prompt is itself a fault."""
    text, prompt = passage.text, passage.prompt
    if passage.tool is not None:
        return [_trimmed(passage)]
    if _OPENS_CHAT.match(text) and (turn := _FIRST_TURN.search(text)):
        asked = next((known for known in prompts if known in text[: turn.start()]), prompt)
        prompts = [known for known in prompts if known != asked]
        text, prompt = text[turn.end() :], asked
    passages, position = [], 0
    for start, end, echoed in _echoes(text, prompts):
        if start < position:
            continue
        if position or text[:start].strip():
            passages.append(_trimmed(replace(passage, text=text[position:start], prompt=prompt)))
        turn = _TURN_AFTER_PROMPT.match(text, end)
        position, prompt = turn.end() if turn else end, echoed
        passage = replace(passage, is_joined=not turn and bool(_WITHIN_A_WORD.match(text, end)))
    return [*passages, _trimmed(replace(passage, text=text[position:], prompt=prompt))]


def _echoes(text: str, prompts: Sequence[str]) -> list[tuple[int, int, str]]:
    """Where each prompt first begins a line, the longer first where one prompt begins another."""
    echoes = []
    for prompt in prompts:
        if prompt.strip() and (start := text.find(prompt.strip())) >= 0:
            line_start = text.rfind("\n", 0, start) + 1
            if _BEFORE_PROMPT.fullmatch(text, line_start, start):
                echoes.append((line_start, start + len(prompt.strip()), prompt))
    return sorted(echoes, key=lambda echo: (echo[0], -echo[1]))


def _trimmed(passage: Passage) -> Passage:
    # JSON spells an emoji as two surrogates, and a stream may send them in separate chunks or lose one.
    text = passage.text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    padding = sum(len(re.findall(SPECIAL, found[0])) for found in _PADDING.finditer(text) if found[1] is not None)
    text = _PADDING.sub(lambda found: found[0] if found[1] is None else "", FIRST_TOKEN.sub("", text))
    last = _LAST_TOKEN.search(text)
    text = text[: last.start() if last else None].lstrip("\n")
    # A page of blank lines is a fault for the judge to see; a few are layout.
    text = text.rstrip() if len(text) - len(text.rstrip()) < 12 else text
    return replace(passage, text=text, end_token=last[0].strip() if last else "", padding=padding)


@lru_cache(maxsize=8)
def quoted_in(script: str) -> dict[str, bool]:
    """The phrases that a script quotes, each with whether it is passed as a prompt."""
    phrases: dict[str, bool] = {}
    pending = [script]
    while pending:
        source = pending.pop()
        for quoted in _QUOTED.finditer(source):
            phrase = unquote(quoted[0])
            if _PROMPT_OPTION.search(source[max(0, quoted.start() - 20) : quoted.start()]) and "$" not in phrase:
                phrases[phrase] = True
                continue
            if source is script:  # a JSON body, or the program after `python -c`
                pending.append(phrase)
            if is_prose(phrase, least=3):
                phrases.setdefault(phrase, False)
    return phrases
