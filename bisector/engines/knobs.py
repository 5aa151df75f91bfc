"""The settings of an engine that may trigger a bug: the user's arguments, and those that its maintainers ask about."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bisector.engines.client.llama_flags import Flags

ARGS = "BISECT_ARGS"  # set for a run, it stands in for the recipe's `args`
HELP = "BISECT_HELP"  # set for a run, the engine is only asked what it accepts
SETTING = "BISECT_SETTING"  # the name of a run's setting, for its label
ALWAYS = "^"  # as `shown_by`, for what no help tells of

Change = Mapping[str, str | None]  # from a knob's key to its new value. None leaves a flag out
# A word as the shell splits it, with its quotes kept, or a comment.
_WORD = re.compile(r"""#.*|((?:[^\s'"\\]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+)""")
_NAME = re.compile(r"--?[A-Za-z][^=\s]*|\w+(?==)")


@dataclass(frozen=True)
class Cautious:
    """A recipe's way to turn off something that often goes wrong. `names` are the spellings of one flag or variable."""

    names: str
    value: str = ""
    shown_by: str = ""  # a pattern that the build's help must hold, where its name alone does not tell
    is_variable: bool = False
    counts_layers: bool = False  # its value is how many layers are offloaded


def switches(names: str, value: str, shown_by: str = ALWAYS) -> list[Cautious]:
    """Environment variables that all take `value`."""
    return [Cautious(name, value, shown_by, is_variable=True) for name in names.split()]


@dataclass(frozen=True)
class Knob:
    key: str  # the flag or variable
    given: str | None  # empty for a flag that takes no value, and None where the user has not set it
    others: tuple[str | None, ...]  # the values to try, the most cautious last
    is_variable: bool = False
    counts_layers: bool = False

    def spelled(self, value: str | None) -> str:
        if value is None:
            return f"no {self.key}"
        return f"{self.key} {value}".strip() if self.key.startswith("-") else f"{self.key}={value}"


def split_arguments(args: str) -> dict[str, list[str]]:
    """For each flag or NAME=VALUE option, its words as they were written."""
    found: dict[str, list[str]] = {}
    name = ""
    for word in filter(None, _WORD.findall(args.replace("\\\n", " "))):
        # After a flag, a word such as `blk=CPU` is its value.
        if (named := _NAME.match(word)) and (word.startswith("-") or not name.startswith("-")):
            name = named[0]
        found.setdefault(name, []).append(word)
    return found


def knobs_of(args: str, env: Mapping[str, str], known: Sequence[Cautious], help_text: str) -> Iterator[Knob]:
    """The user's own first, then the recipe's in its order, so that the narrowest cure is the first to be found."""
    own = {name: " ".join(words)[len(name) + 1 :] for name, words in split_arguments(args).items() if name}
    named = {name for one in known for name in one.names.split()}
    yield from (Knob(name, value, (None,)) for name, value in own.items() if name not in named)
    flags = Flags(help_text)
    for one in known:
        names, given = one.names.split(), env if one.is_variable else own
        key = next((name for name in names if name in given), None) or next(filter(flags.knows, names), None)
        if key is None and one.shown_by and re.search(one.shown_by, help_text):
            key = names[0]
        if key and given.get(key) != one.value:
            yield Knob(key, given.get(key), (one.value,), one.is_variable, one.counts_layers)


def changed_arguments(args: str, knobs: Sequence[Knob], change: Change) -> str:
    """`args` with those of the changes that are not to variables."""
    words = {name: " ".join(own) for name, own in split_arguments(args).items()}
    for knob in knobs:
        if knob.key in change and not knob.is_variable:
            words[knob.key] = "" if change[knob.key] is None else knob.spelled(change[knob.key])
    return " ".join(filter(None, words.values()))
