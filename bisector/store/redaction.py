"""Hide the secrets in a job's spec from everyone but its owner, wherever they turn up.

Every string is blanked, whatever field it is in, so a new field is covered without a change here.
"""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from typing import Any

from bisector.access import without_credentials
from bisector.documents import JobDocument, RunDocument
from bisector.plugins import installed
from bisector.spec import JobSpec
from bisector.store.secrets import (
    HIDDEN,
    LOGIN,
    WHOLE_WORDS_BELOW,
    credentials_in,
    is_named_secret,
    is_plain,
    places_of,
    spellings,
    strings_in,
    with_each_string,
)

SHORTEST_PIECE = 4  # of a secret that was cut
DATE = re.compile(r"\d{4}-\d\d-\d\d(?:T[\d:.]+Z)?")
# What a script writes out in full: `API_KEY=abc` or `--api-key abc`, but not `API_KEY=$KEY`.
SPELT_OUT = re.compile(
    r"""(?:\b([A-Z][A-Z\d_]{1,60})=|(?<!\S)--([a-z-]{1,40})[= ])"""
    r"""["']?([^\s"'`$(){};&|<>\\*-][^\s"'`$(){};&|<>\\]*+)(?![($])"""
)

Span = tuple[int, int]


class Redactor:
    """Scripts print their variables, so everything that comes out of a job passes through here."""

    def __init__(self, spec: dict[str, Any], others: Iterable[tuple[str, str]] = ()) -> None:
        self._spec = spec
        own = [(name, spelling) for name, value in _secrets_of(spec) for spelling in spellings(value)]
        self._sought = {*own, *others}
        self._long = {secret for _, secret in own if len(secret) >= WHOLE_WORDS_BELOW}

    def text(self, text: str) -> str:
        """Of the same length, so that a span in it still marks the same place."""
        return str(self.data(text))

    def data(self, value: Any) -> Any:
        return _blanked(value, self._whole, self._pieces)

    @cached_property
    def spec(self) -> dict[str, Any]:
        """The spec as readers see it. It still parses."""
        shown: dict[str, Any] = _blanked(with_each_string(self._spec, without_credentials), self._whole)
        if "env" in shown:
            shown["env"] = {
                name: value if is_plain(name, value) and shown["env"].get(name) == value else HIDDEN
                for name, value in self._spec["env"].items()
            }
        if "callback" in shown:
            shown["callback"] = re.sub(r"(://[^/?]*).+", rf"\1/{HIDDEN}", shown["callback"])
        return shown

    def _whole(self, text: str) -> Iterator[Span]:
        yield from places_of(self._sought, text)
        yield from (login.span() for login in LOGIN.finditer(text))

    def _pieces(self, text: str) -> Iterator[Span]:
        """Runs must be judged as they were printed, so a line may have been shortened before it gets here."""
        spans: list[Span] = []
        backwards = text[::-1]
        for secret in self._long:
            spans += _openings(text, secret)
            spans += [(len(text) - end, len(text) - start) for start, end in _openings(backwards, secret[::-1])]
        # A secret that is a URL may begin with the repository's address, which readers see anyway.
        return (span for span in spans if text[slice(*span)] not in self._public)

    @cached_property
    def _public(self) -> str:
        return "\n".join(text[:2000] for text in strings_in(self.spec))


def redacted(spec: dict[str, Any]) -> dict[str, Any]:
    return Redactor(spec).spec


def _openings(text: str, secret: str) -> Iterator[Span]:
    """Where `secret` begins and then breaks off. If other letters follow, it was some other word."""
    end = 0
    while (start := text.find(secret[:SHORTEST_PIECE], end)) >= 0:
        differing = (at for at, letter in enumerate(secret, start) if not text.startswith(letter, at))
        end = next(differing, start + len(secret))
        if not text[end : end + 1].isalnum():
            yield start, end


def _blanked(value: Any, *finders: Callable[[str], Iterator[Span]]) -> Any:
    """`value` with stars over what is found in its strings. Searching them as one text is many times quicker."""
    joined = "\n".join(strings_in(value))
    parts, done = [], 0
    for start, end in sorted(span for find in finders for span in find(joined)):
        parts += [joined[done:start], "*" * (end - max(start, done))]
        done = max(done, end)
    starred = io.StringIO("".join(parts) + joined[done:], newline="")

    def take(text: str) -> str:
        blanked = starred.read(len(text) + 1)[: len(text)]
        # A string that is nothing but one of our own words, or a date, must stay valid.
        return text if blanked == text or text in _vocabulary() or DATE.fullmatch(text) else blanked

    return with_each_string(value, take)


def _secrets_of(spec: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each after the name of its variable, if it has one."""
    yield from ((name, value) for name, value in spec.get("env", {}).items() if not is_plain(name, value))
    # The path of a chat service's hook is its password. One as short as /hook is only a word.
    if len(path := re.sub(r"^\w+://[^/?]*", "", spec.get("callback", ""))) >= WHOLE_WORDS_BELOW:
        yield "", path
    for text in strings_in(spec):
        yield from (("", secret) for secret in credentials_in(text))
        for variable, flag, value in SPELT_OUT.findall(text):
            if is_named_secret(variable or flag.replace("-", "_"), value):
                yield variable, value


@cache
def _vocabulary() -> frozenset[str]:
    """The names of fields and their fixed choices. A variable may well be set to `models` or `vulkan`."""
    words = {word for recipe in installed("recipes").values() for word in (recipe.name, *recipe.backends)}
    for model in (JobSpec.with_plugins(), JobDocument, RunDocument):
        words.update(text for text in strings_in(model.model_json_schema()) if " " not in text)
    return frozenset(words)
