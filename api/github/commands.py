"""What a comment asks for. No I/O: text goes in, and a command or a BadInput comes out."""

import difflib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from bisector.api.github.events import Repository
from bisector.api.github.markup import Block, find_commands
from bisector.api.github.refs import plain_ref, split_range
from bisector.errors import BadInput
from bisector.spec import JobSpec, read_fields
from bisector.spec.reading import FORMATS

SCRIPTS = ("setup", "build", "repro")
SHELLS = ("", "sh", "bash", "shell", "zsh", "shell-script")
SESSIONS = ("console", "shell-session", "shellsession")
PYTHONS = ("python", "python3", "py")
PROSE = ("text", "txt", "plain", "plaintext", "log", "output", "diff", "patch")
WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]\(\S*\)|\S)+""")
# Git allows none of these at the end of a ref. Dots that follow a dot or a slash are a range's or a path's.
PUNCTUATION = re.compile(r"(?<=[^.=/])[.,;:!?]$|,$")
NAMES = ("help", "cancel", "status", "approve", "try", "retry", "draft", "diagnose")
SYNONYMS = {"stop": "cancel", "abort": "cancel", "rerun": "retry", "again": "retry", "progress": "status"}
MAX_ARGUMENTS = 2000  # characters; several long URLs


@dataclass(frozen=True)
class Start:
    fields: dict[str, Any]
    words: list[str] = field(default_factory=list)  # GOOD, BAD and a repro's name; the repository's file tells which
    repro_name: str | None = None


@dataclass(frozen=True)
class Retry:
    changes: Start


@dataclass(frozen=True)
class DraftIssue:
    changes: Start


@dataclass(frozen=True)
class Try:
    fixes: list[dict[str, str]]


@dataclass(frozen=True)
class Approve:
    request: int | None  # the id of the request's comment


Command = Start | Retry | DraftIssue | Try | Approve | Literal["cancel", "help", "status"]


def parse_command(body: str, repository: Repository) -> Command | None:
    found = find_commands(body)
    if not found:
        return None
    if len(found) > 1:
        raise BadInput(f"this comment holds {len(found)} commands; give one in each comment")
    arguments, blocks = found[0].arguments, found[0].blocks
    if len(arguments) > MAX_ARGUMENTS:
        raise BadInput("the command's line is too long; put scripts and other fields in a fenced block below it")
    if "```" in arguments:
        raise BadInput("a fenced block must begin on a line of its own, below the command")
    words = [bare for word in WORD.findall(arguments) if (bare := PUNCTUATION.sub("", word))]
    match words[0].lower().rstrip(".!") if words else "":
        case "help" | "--help" | "-h":
            return "help"
        case "cancel":
            return "cancel"
        case "status":
            return "status"
        case "retry":
            return Retry(_start(words[1:], blocks, repository))
        case "draft":
            return DraftIssue(_start(words[1:], blocks, repository))
        case "diagnose":
            start = _start(words[1:], blocks, repository)
            give(start.fields, "diagnose", True)
            return start
        case "approve":
            return _approve(words[1:])
        case "try":
            return _try(words[1:], blocks, repository)
        case _:
            return _start(words, blocks, repository)


def nearest_command(word: str) -> str | None:
    close = difflib.get_close_matches(word.lower(), [*NAMES, *SYNONYMS], n=1, cutoff=0.7)
    return SYNONYMS.get(close[0], close[0]) if close else None


def readable_blocks(body: str) -> dict[str, Any]:
    """The fields in the blocks of a command whose own line may be at fault."""
    with suppress(BadInput, IndexError):
        return _block_fields(find_commands(body)[0].blocks)
    return {}


def _approve(words: Sequence[str]) -> Approve:
    if not words:
        return Approve(None)
    number = re.fullmatch(r"(?:\S*#issuecomment-)?([0-9]{1,18})", words[0])
    if not number or len(words) > 1:
        raise BadInput(f"'approve' takes only the number of a request, not {' '.join(words)!r}")
    return Approve(int(number[1]))


def _try(words: Sequence[str], blocks: Sequence[Block], repository: Repository) -> Try:
    # Few repositories have a million pull requests, and no SHA is given in under seven digits.
    refs = [plain_ref(f"#{word}" if re.fullmatch("[0-9]{1,6}", word) else word, repository) for word in words]
    diffs = [block.text for block in blocks if re.search(r"^\+\+\+ .*\n@@ ", block.text, re.MULTILINE)]
    if not refs and not diffs:
        raise BadInput("'try' needs a pull request such as #123, a commit, or a diff in a fenced block")
    return Try([{"ref": ref} for ref in dict.fromkeys(refs)] + [{"patch": diff} for diff in diffs])


def _start(words: Sequence[str], blocks: Sequence[Block], repository: Repository) -> Start:
    fields = _block_fields(blocks)
    bare: list[str] = []
    repro_name = None
    for word in words:
        pair = re.fullmatch(r"`?(?:--)?([A-Za-z_-]+)=(.*)", word)
        if not pair:
            ends = split_range(word, repository)
            if len(ends) == 1:
                bare += ends
                continue
            for name, end in zip(("good", "bad"), ends, strict=True):
                if end:
                    give(fields, name, end)
        elif pair[1].lower() == "repro":
            repro_name = _unquoted(pair[2])
        else:
            name, value = pair[1].lower().replace("-", "_"), _unquoted(pair[2])
            give(fields, name, value.split(",") if name in ("good", "paths", "sparse") and "," in value else value)
    for name in ("good", "bad", "at"):
        if name in fields:
            fields[name] = _plain_refs(fields[name], repository)
    return Start(fields, bare, repro_name)


def give(fields: dict[str, Any], name: str, value: Any) -> None:
    if fields.setdefault(name, value) != value:
        raise BadInput(f"{name!r} is given twice")


def _unquoted(text: str) -> str:
    text = text.strip("`")
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _plain_refs(value: Any, repository: Repository) -> Any:
    if isinstance(value, list):
        return [_plain_refs(item, repository) for item in value]
    return plain_ref(value, repository) if isinstance(value, str) else value


def _block_fields(blocks: Sequence[Block]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    unlabelled = []
    for block in blocks:
        language = block.labels[0] if block.labels else ""
        if f".{language}" in FORMATS or (not language and _reads_as_spec(block.text)):
            for name, value in read_fields(block.text, FORMATS.get(f".{language}"), name="the spec's block").items():
                give(fields, name, value)
        elif not language:
            unlabelled.append(block.text)
        elif language not in PROSE:
            give(fields, next((name for name in SCRIPTS if name in block.labels), "repro"), _script(language, block))
    # Beside a block that says how to run it, a plain one is the bug's output.
    if unlabelled and not fields.keys() & {"repro", "prompts"}:
        if len(unlabelled) > 1:
            raise BadInput("several plain blocks follow the command; mark the repro as 'sh' or 'python'")
        fields["repro"] = unlabelled[0]
    return fields


def _reads_as_spec(text: str) -> bool:
    first = re.match(r"""\s*(?:\#.*\n\s*)*(?:\{\s*)?"?(\w+)"?:\s""", text)
    return bool(first and first[1] in JobSpec.with_plugins().model_fields)


def _script(language: str, block: Block) -> str:
    if language in SESSIONS and (typed := re.findall(r"^\$ ((?:.*\\\n)*.*\n)", block.text, re.MULTILINE)):
        return "".join(typed)
    if block.text.lstrip().startswith("#!") or language in (*SHELLS, *SESSIONS, *SCRIPTS):
        return block.text
    if language in PYTHONS:
        return f"#!/usr/bin/env python3\n{block.text}"
    raise BadInput(f"a {language!r} block needs a #! line to be run; if it is not the repro, mark it as 'text'")
