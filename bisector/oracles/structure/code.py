"""Checks that code parses, in the languages in which the good build's code does."""

import ast
import textwrap
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache
from xml.parsers import expat

import regex
import yaml

from bisector.judges.assessment import quote
from bisector.oracles.structure.prose import YAML_START, Block, code_blocks
from bisector.oracles.structure.records import Context, Flaw
from bisector.output.passage import Passage

Labels = tuple[str, ...]  # a language, by the labels that its fences may have

_BRACED = ("javascript", "js", "jsx", "typescript", "ts", "tsx", "c", "cpp", "c++", "cuda", "java", "go", "rust", "rs")
_HTML = regex.compile(r"(?i)<(?:!doctype html|html|body|div|span|p|br|hr|a|ul|li|img|input|style|script|table|h\d)\b")
# A transcript, or an outline with gaps, need not parse.
_OUTLINE = regex.compile(r"(?m)^>>> |^\$ |(?<![\w\])])\.\.\.(?![\w\[(])")
# Strings, comments and regular expressions are matched so that the brackets inside them are passed over.
_BRACKET = regex.compile(
    r"""(?sx) "{3}.*?"{3} | /\*.*?\*/ | `[^`]*` | (?P<unclosed>"{3}|/\*|`) | "(?:[^"\\\n]|\\.)*"
    | (?<![<&])'(?:[^'\\\n]|\\.)*' | (?<=[(=,]\ ?)/(?![/*])(?:[^/\\\n]|\\.)+/
    | (?://|\#\ )[^\n]* | (?P<open>[(\[{]) | (?P<close>[)\]}])"""
)
_ENDS_A_STATEMENT = regex.compile(r"(?m);[ }]*$|\)[^=:\n]*\{ *$|=>|^package \w")
_CLOSERS = {"(": ")", "[": "]", "{": "}", '"""': '"""', "/*": "*/", "`": "`"}


def _python_error(code: str) -> int | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes that a later Python will refuse
            ast.parse(textwrap.dedent(code))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return (getattr(error, "lineno", None) or 1) - 1
    return None


def _xml_error(code: str) -> int | None:
    try:
        # Several elements side by side are fine in an answer, and so are the names of HTML's entities.
        body = regex.sub(r"<[?!](?:xml|DOCTYPE|doctype)[^>]*>|&\w+;", "", code)
        expat.ParserCreate().Parse(f"<all>{body}</all>".encode(errors="replace"), True)
    except expat.ExpatError as error:
        return error.lineno - 1
    return None


def _yaml_error(code: str) -> int | None:
    try:
        for _ in yaml.parse(code):
            pass
    except yaml.YAMLError as error:
        return int(mark.line) if (mark := getattr(error, "problem_mark", None)) else 0
    return None


def _bracket_error(code: str) -> int | None:
    """For the languages with braces, which have little else in common."""
    opened: list[regex.Match[str]] = []
    for bracket in _BRACKET.finditer(code):
        if bracket["open"]:
            opened.append(bracket)
        elif bracket["close"] and not (opened and bracket["close"] == _CLOSERS[opened.pop()["open"]]):
            return code.count("\n", 0, bracket.start())
    return code.count("\n") if opened else None


# For each language, a function that gives the line of the first syntax error.
_PARSERS: dict[Labels, Callable[[str], int | None]] = {
    ("python", "py", "python3"): _python_error,
    _BRACED: _bracket_error,
    ("xml", "svg"): _xml_error,
    ("yaml", "yml"): _yaml_error,
}


def syntax(passage: Passage, context: Context) -> Iterator[Flaw]:
    if passage.tool is not None or passage.is_reasoning:
        return
    languages = {language for text in context.texts for block in _code_in(text) for language in _languages(block)}
    for block in _code_in(passage.text) if languages else ():
        errors = _errors(block)
        shared = [language for language in errors if language in languages]
        # A fence that is never closed is itself a sign of the token limit.
        may_be_cut = not block.is_closed and (block.start > 0 or context.may_be_cut(passage))
        if (
            shared
            and None not in errors.values()
            and not (may_be_cut and any(_starts_well(block, one) for one in shared))
        ):
            lines = block.code.split("\n")
            number = min(max(errors[language] or 0 for language in shared), len(lines) - 1)
            start = block.start + sum(len(line) + 1 for line in lines[:number])
            reason = f"The code does not parse, unlike the good build's, at {quote(lines[number].strip())}."
            yield Flaw("code", reason, (start, start + len(lines[number])))


def is_braced(block: Block) -> bool:
    if block.label:
        return block.label in _BRACED
    return bool(_ENDS_A_STATEMENT.search(block.code)) and _python_error(block.code) is not None


def _code_in(text: str) -> list[Block]:
    return [block for block in code_blocks(text) if not _OUTLINE.search(block.code)]


@lru_cache(maxsize=256)
def _errors(block: Block) -> dict[Labels, int | None]:
    """For each language that `block` may be in, the line of its first syntax error."""
    label = block.label
    if not label and block.code.lstrip().startswith("<"):
        label = "html" if _HTML.search(block.code) else "xml"  # HTML may leave its tags open, so it is not parsed
    elif not label and YAML_START.match(block.code):
        label = "yaml"
    elif not label:
        label = "c" if is_braced(block) else "python"
    return {one: parse(block.code) for one, parse in _PARSERS.items() if label in one}


def _languages(block: Block) -> list[Labels]:
    """The languages in which a good answer's code parses, or failing that, parses until it was cut."""
    errors = _errors(block)
    whole = [language for language, line in errors.items() if line is None]
    return whole or [language for language in errors if not block.is_closed and _starts_well(block, language)]


def _starts_well(block: Block, language: Labels) -> bool:
    """Whether code that was cut parses up to its last whole line, once the brackets open there are closed."""
    whole_lines = block.code.rstrip().rpartition("\n")[0].rstrip()
    line = _PARSERS[language](_closed(whole_lines))
    return line is None or line >= whole_lines.count("\n")


def _closed(code: str) -> str:
    closers: list[str] = []
    for bracket in _BRACKET.finditer(code):
        if bracket["unclosed"]:  # the rest is a comment or a string
            closers.append(_CLOSERS[bracket["unclosed"]])
            break
        if bracket["open"]:
            closers.append(_CLOSERS[bracket["open"]])
        elif closers and bracket["close"] == closers[-1]:
            closers.pop()
    return "\n".join([code, *reversed(closers)])
