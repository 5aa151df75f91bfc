"""Checks what belongs between the model and the server: tool calls, reasoning tags, template markers and turns."""

import json
from collections.abc import Iterator

import regex

from bisector.judges.artefacts import MARKS
from bisector.judges.assessment import quote
from bisector.judges.special_tokens import RESERVED, SPECIAL
from bisector.oracles.structure.json_text import json_error
from bisector.oracles.structure.prose import blank, without_quoted_code
from bisector.oracles.structure.records import Context, Flaw
from bisector.output.passage import Passage

STRAY_END_TOKENS = 3  # a template may close a turn with one, and the text with another

_TOOL_NAME = regex.compile(r"[\w.:/-]+")
_TAG = regex.compile(
    r"(?i)[<\[◁](?P<closes>/?)(?:\w{2,8}:)?"
    r"(?P<name>(?P<reasoning>think(?:ing)?|thought|reasoning)|scratchpad|reflection|analysis|answer|tool_call)[>\]▷]"
)
_MARKER = regex.compile(
    r"<[|｜][^<>\s]{1,40}>|<\w{1,40}[|｜]>|<[|｜](?:im_|e[on]|start|chan)\w*[|｜]?|<</?SYS>>"  # chat templates
    rf"|{SPECIAL}|{RESERVED}"
    r"|</?(?:\w+:)?(?:tool_(?:calls?|response)|function_calls?|arg_(?:key|value))>|<(?:function|parameter)=\w+>"
)
_STRIKETHROUGH = regex.compile(r"(?<=\w )<s>[^<]{1,80}</s>")  # HTML, and not the tokens of the same names
# A role's name as a template leaves it once its special tokens are skipped, or as a plain-text template writes it.
_TURN = regex.compile(
    r"(?m)(?:^|(?<=[.!?。]))(?:user|assistant|system|model)$|assistant(?:final|analysis|commentary)|\Aanalysis(?=\p{Lu})"
    r"|(?<=\S\s{0,8})(?:^|(?<=[.!?。] ?))"
    r"(?:### ?(?:Instruction|Human|User|Assistant)|Human|USER|ASSISTANT|User|Assistant):"
)
_ASKS_FOR_TURNS = regex.compile(r"(?i)dialog|conversation|transcript|role.?play|\b(?:user|human|assistant):")


def tool_calls(passage: Passage, context: Context) -> Iterator[Flaw]:
    if passage.tool is not None:
        yield from _call_flaws(passage, context)
        return
    always_calls = all(any(one.tool is not None for one in reply) for reply in context.good)
    if always_calls and passage.finish != "length" and all(one.tool is None for one in context.reply):
        yield Flaw("tool_call", "The good build calls a tool here, and this reply holds only text.")


def _call_flaws(call: Passage, context: Context) -> Iterator[Flaw]:
    if not _TOOL_NAME.fullmatch(call.tool or ""):
        yield Flaw("tool_call", f"A tool call has {quote(call.tool or '')} for the tool's name.", detail="name")
    if context.reply.count(call) > 1:
        yield Flaw("tool_call", f"The same call to {call.tool} comes more than once.", detail="repeated")
    if call.text.strip() and (error := json_error(call.text)):
        if not (error.is_unfinished and call.finish == "length"):
            reason = f"The arguments of the call to {call.tool} are not JSON: {error.message}."
            yield Flaw("tool_call", reason, (min(error.place, len(call.text) - 1), len(call.text)), "syntax")
        return
    arguments = json.loads(call.text.strip() or "{}", strict=False)
    usual = [one.text for reply in context.good for one in reply if one.tool == call.tool]
    if not isinstance(arguments, dict):
        yield Flaw("tool_call", f"The arguments of the call to {call.tool} are not a JSON object.", detail="type")
    elif not arguments and usual and all(":" in text for text in usual):
        yield Flaw("tool_call", f"The call to {call.tool} has lost its arguments.", detail="empty")
    else:
        for name, value in arguments.items():
            is_encoded = isinstance(value, str) and value.lstrip().startswith(("[", "{")) and not json_error(value)
            if is_encoded and any(f'"{name}"' in text for text in usual):
                yield Flaw("tool_call", f"The argument {quote(name)} is JSON inside a string.", detail=f"string {name}")


def reasoning(passage: Passage, context: Context) -> Iterator[Flaw]:
    is_kept_apart = any(one.is_reasoning for reply in context.good for one in reply)
    opened = {}
    for tag in _TAG.finditer(without_quoted_code(passage.text)):
        if tag[0].startswith("[") and not tag[0].endswith("THINK]"):  # a placeholder, as in "[answer]"
            continue
        if is_kept_apart and tag["reasoning"]:
            reason = f"{quote(tag[0])} is in the text, while the good build keeps its reasoning apart."
            yield Flaw("reasoning", reason, tag.span(), "apart")
        elif bool(tag["closes"]) != (tag["name"] in opened):
            reason = f"{quote(tag[0])} {'closes what was never opened' if tag['closes'] else 'is opened twice'}."
            yield Flaw("reasoning", reason, tag.span(), tag[0])
        opened[tag["name"]] = tag
        if tag["closes"]:
            del opened[tag["name"]]
    if context.may_be_cut(passage):
        return
    for tag in opened.values():
        if tag["reasoning"] or f"</{tag['name']}>" in context.known:
            yield Flaw("reasoning", f"{quote(tag[0])} is never closed.", tag.span(), "unclosed")
    if passage.is_reasoning and not any(one.text.strip() and not one.is_reasoning for one in context.reply):
        yield Flaw("reasoning", "The whole reply is given as reasoning, and there is no answer.", detail="no answer")


def markers(passage: Passage, context: Context) -> Iterator[Flaw]:
    text = _STRIKETHROUGH.sub(blank, without_quoted_code(passage.text))
    # The text judge needs several of its marks to be sure. Beside a good build that has none, one is enough.
    patterns = (_MARKER, *(mark.pattern for mark in MARKS if mark.kind != "special_tokens"))
    for marker in (found for pattern in patterns for found in pattern.finditer(text)):
        if marker[0] not in context.known:
            reason = f"{quote(marker[0])} is left in the text, and the good build prints no such marker."
            yield Flaw("markers", reason, marker.span(), marker[0])
    if passage.padding > STRAY_END_TOKENS:
        yield Flaw("markers", f"The answer runs on with {passage.padding} end tokens.", detail="padding")
    # A script may print every end token, and then the good build shows none only if the token limit cut it short.
    if passage.end_token and context.texts and all(text.rstrip()[-1] in ".!?。" for text in context.texts):
        yield Flaw("markers", f"The text ends in {quote(passage.end_token)}, unlike the good build's.", detail="end")


def further_turns(passage: Passage, context: Context) -> Iterator[Flaw]:
    if passage.tool is not None or _ASKS_FOR_TURNS.search(context.known):
        return
    if turn := _TURN.search(without_quoted_code(passage.text, blocks=True)):
        yield Flaw("turns", f"The model goes on to another turn of the chat, at {quote(turn[0])}.", turn.span())
    # Reading a script's output splits it at "User:" and "Assistant:", so a made-up turn shows as a further prompt.
    asked = {one.prompt for reply in context.good for one in reply}
    if passage.prompt not in asked and asked <= {one.prompt for one in context.reply}:
        yield Flaw("turns", f"The model goes on to a turn that nobody asked for: {quote(passage.prompt or '')}.")
