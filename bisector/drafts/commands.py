"""Read the command that a report shows: its model, its prompt, and the arguments that a recipe should pass on."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from bisector.drafts.lines import Chunk

PROGRAMS = {
    "llama.cpp": r"llama-(?:cli|server|completion)|(?<=[/\\])(?:main|server)|^main|llama\.cpp:(?:server|light)[\w.-]*",
    "ollama": r"ollama run",
    "vllm": r"vllm serve|vllm\.entrypoints[\w.]*api_server|vllm-openai:[\w.-]+",
    "sglang": r"sglang\.launch_server|sglang serve",
}
# Flags whose values become fields of the spec.
ROLES = {
    "model": "-m --model --model-path",
    "hf": "-hf -hfr --hf-repo",
    "hf_file": "-hff --hf-file",
    "draft": "-hfd -hfrd --hf-repo-draft --spec-draft-hf",
    "mmproj": "-mmu --mmproj-url",
    "prompt": "-p --prompt",
    "max_tokens": "-n --predict --n-predict",
    "temperature": "--temp",
}
ROLE_OF = {flag: role for role, flags in ROLES.items() for flag in flags.split()}
# These suit only the reporter's terminal or network, or would wait for input.
LEFT_OUT = re.compile(
    r"--(?:host|port|served-model-name|alias|color|download-dir|log-\S+|interactive\S*|instruct|conversation|multiline-input"
    r"|\S*(?:key|password|secret)|(?:hf-|auth-)?token)|-(?:i|if|ins|cnv|mli|hft|a|st|no-cnv)"
)
NOT_PORTABLE = re.compile(r"[$`]|^(?:[~/]|\.+[/\\]|[A-Z]:\\)|\.(?:gguf|txt|jinja|json|ya?ml|png|jpe?g)$|^<.*>$")
# Variables that change how an engine computes. Those of paths, hosts and credentials stay behind.
VARIABLE = re.compile(r"(?<![\w-])((?:GGML|OLLAMA|VLLM|SGLANG)_[A-Z0-9_]+)(?:=|: +)[\"']?([\w.-]+)(?=[\"']?(?:\s|$))")
PRIVATE_VARIABLE = re.compile(r"KEY|TOKEN$|SECRET|PASSWORD|HOST|PORT|_IP|DIR|PATH|MODELS$|ORIGINS")
# A shell's line, a flag of Docker's, or an entry in a Compose file or a systemd unit.
SETS_VARIABLES = re.compile(
    r"\W*(?:export |set |docker |e |env |Environment=|[A-Z0-9_]+=\S+ +\S)|\s+(?:- )?[A-Z0-9_]+[=:] ?\S+$"
)
LONGEST_COMMAND = 10_000  # characters


@dataclass
class Command:
    words: str  # as the report has it
    program: str = ""
    values: dict[str, str] = field(default_factory=dict)  # by role
    args: list[str] = field(default_factory=list)
    unusable: list[str] = field(default_factory=list)  # flags that name the reporter's own files or variables


def find_command(chunks: Sequence[Chunk], recipe: str | None) -> Command | None:
    """The first that names a model, since `--version` is often run before it."""
    program = re.compile(rf"({PROGRAMS.get(recipe or '', '(?!)')})(?:\.exe)?\"? +(.+)")
    for line, is_code in _command_lines(chunks):
        if found := program.search(line):
            command = _read(line, _split(found[2][:LONGEST_COMMAND]), recipe or "", is_code=is_code)
            command.program = found[1]
            if command.values.keys() & {"model", "hf"}:
                return command
    return None


def read_command(words: Sequence[str]) -> tuple[str, dict[str, str], list[str]] | None:
    """A user's own command, if it starts a known engine: the recipe, the values by role, and the other arguments."""
    for count in (1, 2, 3):  # as in `python -m sglang.launch_server`
        for recipe, pattern in PROGRAMS.items():
            if re.search(rf"(?:{pattern})$", " ".join(words[:count])):
                command = _read("", list(words[count:]), recipe, is_code=True, is_local=True)
                return recipe, command.values, command.args
    return None


def find_variables(chunks: Sequence[Chunk]) -> Iterator[tuple[str, str, str]]:
    """Each name and value that a command sets, and its line. In prose, they are as often a suggestion."""
    for chunk in chunks:
        for line in chunk.text.split("\n"):
            is_typed = chunk.language is not None or re.match(r"[$A-Z_ ]+=", line)
            if is_typed and "cmake" not in line and SETS_VARIABLES.match(line):
                for name, value in VARIABLE.findall(line):
                    if not PRIVATE_VARIABLE.search(name):
                        yield name, value, line


def _command_lines(chunks: Sequence[Chunk]) -> Iterator[tuple[str, bool]]:
    for chunk in chunks:
        if chunk.language is None:
            yield from ((span, True) for span in re.findall("`([^`]+)`", chunk.text))
            yield re.sub("`[^`]+`", " ", chunk.text).strip("`"), False
        else:
            # Windows continues a line with ^ or `, and a Compose file gives one argument to a line.
            text = re.sub(r" [`^]\n|\n\s*(?=--\w)", " ", chunk.text)
            yield from ((line.strip(), True) for line in text.split("\n"))


def _split(arguments: str) -> list[str]:
    """Up to the first operator or comment, or to a quotation mark that is never closed."""
    arguments = re.sub(r"[“”]", '"', arguments)
    arguments = re.sub(r"(?<= )<[\w /.-]+>(?= |$)", "$PLACEHOLDER", arguments)  # its bracket is no operator
    lexer = shlex.shlex(arguments, posix=True, punctuation_chars=";|&>")
    lexer.whitespace_split = True
    if re.search(r"\w\\\w", re.sub(r'"[^"]*"', "", arguments)):  # a Windows path
        lexer.escape = ""
    words: list[str] = []
    try:
        for word in lexer:
            if word and not word.strip(";|&>"):
                return words[:-1] if words[-1:] == ["2"] else words
            words.append(word)
    except ValueError:
        return words[:-1] if words and _is_flag(words[-1]) else words
    return words


def _read(line: str, words: list[str], recipe: str, *, is_code: bool, is_local: bool = False) -> Command:
    command = Command(line)
    positional = ["model", "prompt"] if recipe == "ollama" else ["model"] if recipe == "vllm" else []
    while words:
        word = words.pop(0)
        if not _is_flag(word):
            is_prose = not is_code and positional[:1] == ["prompt"] and " " not in word
            if not positional or is_prose or not re.search(r"\w", word):
                break  # the sentence goes on after the command
            role = positional.pop(0)
            command.values[role] = word.rstrip(".,") if role == "model" else " ".join([word, *_rest(words, is_code)])
            continue
        flag, equals, value = word.partition("=")
        values = [value] if equals else list(takewhile(lambda one: not _is_flag(one), words))
        if not equals:
            values = [] if recipe == "ollama" and flag not in ("--format", "--keepalive") else values
            values = values if is_code else [one for one in values[:1] if flag in ROLE_OF or _is_value(one)]
            del words[: len(values)]
        if (role := ROLE_OF.get(flag, "")) and values and not (is_local and role in ("draft", "mmproj")):
            command.values[role] = values[0] if is_code or role == "prompt" else values[0].rstrip(".,")
            positional = [one for one in positional if one != role]
        elif any(map(NOT_PORTABLE.search, values)) and not (is_local or LEFT_OUT.fullmatch(flag)):
            command.unusable.append(flag)
        elif not LEFT_OUT.fullmatch(flag) and recipe != "ollama":
            command.args += [flag, *values] if is_code else [one.rstrip(".,") for one in (flag, *values)]
    return command


def _rest(words: list[str], is_code: bool) -> list[str]:
    """ollama joins the words of an unquoted prompt."""
    return list(takewhile(lambda word: not _is_flag(word), words)) if is_code else []


def _is_flag(word: str) -> bool:
    return bool(re.match(r"--?[A-Za-z][\w.-]*(?:=|,?$)", word))


def _is_value(word: str) -> bool:
    """In a sentence, the word after a flag may be the sentence's next."""
    return bool(re.search(r"[\d_/]|^(?:on|off|auto|row|layer|none|true|false|half)\W?$", word))
