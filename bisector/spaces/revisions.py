"""From versions to the commits that they were built from."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from bisector.access import without_credentials
from bisector.errors import BadInput
from bisector.git import GitError, Mirror, history
from bisector.spaces.base import Memory, Origin, announce
from bisector.spaces.kind import SearchContext
from bisector.spaces.naming import PIECE, position, sha_in, spelled


def source_mirror(context: SearchContext, url: str) -> Mirror:
    """Brought up to date once in each process that plans the job."""
    mirror = context.mirrors.open(url, "source.repo")
    with _reaching(url):
        context.memory.cached(f"refreshed/{url}", mirror.refresh)
    return mirror


def source_tags(context: SearchContext, url: str) -> list[str]:
    with _reaching(url):
        return context.mirrors.open(url, "source.repo").published_tags()


@contextmanager
def _reaching(url: str) -> Iterator[None]:
    try:
        yield
    except GitError as error:
        raise BadInput(f"source.repo: cannot fetch {without_credentials(url)!r}: {error.cause}") from None


def commit_of(mirror: Mirror, origin: Origin) -> str | None:
    """By what the version says of itself, or else by its tag."""
    tags, version = history.tags(mirror), origin.version
    refs = [origin.revision, sha_in(version), tag_of(version, tags), _nightly_commit(mirror, version)]
    for ref in filter(None, refs):
        with suppress(BadInput):
            return mirror.resolve("source", ref)
    return None


def by_history(mirror: Callable[[], Mirror], shas: Mapping[str, str | None], ends: Sequence[str]) -> list[str]:
    """The names of `shas`, oldest commit first. Those of commits that do not lead to the ends are left out."""
    commits = history.expand(mirror(), [sha for sha in shas.values() if sha])
    known = {name: commits[sha] for name, sha in shas.items() if sha in commits}
    tips = [known[name] for end in ends if (name := spelled(end, known))]
    place = {sha: at for at, sha in enumerate(history.leading_to(mirror(), tips if len(tips) > 1 else [*tips, "HEAD"]))}
    # A version without a commit is the release that the others follow, as 1.0+gabc follows 1.0.
    plain = [name for name, sha in shas.items() if not sha]
    return plain + sorted((name for name in known if known[name] in place), key=lambda name: place[known[name]])


def tagged_ends(mirror: Mirror, goods: Sequence[str], bad: str, memory: Memory) -> tuple[list[str], str]:
    """For a search of commits: each build number as its tag, or as the nearest tag that makes the range wider."""
    refs = dict.fromkeys(goods, "good") | {bad: "bad"}
    numbered = mirror.build_tags() if any(map(mirror.is_build_number, refs)) else []
    places = {
        ref: position(field, ref, numbered, "the tags")
        for ref, field in refs.items()
        if numbered and mirror.is_build_number(ref)
    }
    fix = bad in places and any(places.get(good, -1) > places[bad] for good in goods)

    def tag(ref: str, *, newer: bool) -> str:
        if ref not in places:
            return ref
        index = math.ceil(places[ref]) if newer else math.floor(places[ref])
        if not 0 <= index < len(numbered):
            raise BadInput(f"{refs[ref]}: build {ref} has no tag; the tags go from {numbered[0]} to {numbered[-1]}")
        if index != places[ref]:
            announce(memory, "nearest_version", nearest_note(refs[ref], ref, "has no tag", numbered[index]))
        return numbered[index]

    return [tag(good, newer=fix) for good in goods], tag(bad, newer=not fix)


def nearest_note(field: str, wanted: str, lack: str, taken: str) -> str:
    return f"{wanted} {lack}, so {taken} stands in for `{field}`: it is the nearest that does not narrow the range."


def tag_of(version: str, tags: Sequence[str]) -> str | None:
    """`v1.2` for `1.2`, `b9960` for `server-cuda-b9960`, and `engine-v1.2` if only that one ends so."""
    if usual := next((name for name in (version, f"v{version}") if name in tags), None):
        return usual
    pieces = [piece for piece in PIECE.finditer(version) if not version[piece.start() - 1 : piece.start()].isalpha()]
    likeliest = sorted(pieces, key=lambda piece: not piece["prefix"])[:1]
    for name in (version, *(piece[0] for piece in likeliest)):
        if tag := spelled(name, tags):
            return tag
        ending = [tag for tag in tags if spelled(name, [re.sub(r"^.*?[-_/@=]+(?=[vb]?\d)", "", tag)])]
        if len(ending) == 1:
            return ending[0]
    return None


def _nightly_commit(mirror: Mirror, version: str) -> str | None:
    """PyTorch's projects keep a branch with a commit for each night, whose subject names the one on main."""
    if not (day := re.search(r"\.dev(\d{4})(\d\d)(\d\d)\b", version)):
        return None
    with suppress(BadInput):
        wanted = f"--grep=^{'-'.join(day.groups())} nightly release"
        return sha_in(mirror.git("log", "-1", "--format=%s", wanted, mirror.resolve("source", "nightly"), "--"))
    return None
