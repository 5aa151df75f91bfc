"""The order of published versions: which came first, and which lie on the way from one to another."""

import re
from collections.abc import Callable, Sequence

from packaging.version import Version

from bisector.documents import Ends
from bisector.git import Mirror, history
from bisector.note_codes import NoteCode
from bisector.planner import Graph
from bisector.spaces.base import Origin, Survey, line_graph
from bisector.spaces.naming import PIECE, number_of
from bisector.spaces.revisions import commit_of, tag_of

Notify = Callable[[NoteCode, str], None]  # takes a note's code and message


def oldest_first(versions: Sequence[str], note: Notify) -> list[str]:
    """Mends a list that is newest first or sorted as text. Any other order may be meant, and is kept."""
    given, keys = list(versions), {name: _numbers(name) for name in versions}
    shapes = {re.sub(r"^[vb]?", "", PIECE.sub("*", name)) for name in given}
    if len(shapes) > 1 or len(set(keys.values())) < len(given):
        return given
    ordered, as_text = sorted(given, key=keys.__getitem__), sorted(given)
    if given == ordered or given not in (ordered[::-1], as_text, as_text[::-1]):
        return given
    how = "lists the newest first" if given == ordered[::-1] else "is sorted as text"
    note("versions_reordered", f"`versions` {how}, so it was searched in the order of its numbers: {listed(ordered)}.")
    return ordered


def ancestry(
    names: Sequence[str], good: str | None, bad: str, mirror: Callable[[], Mirror], note: Notify
) -> tuple[list[str], str | None]:
    """`names` without the patch releases on branches that the newer end lacks, and the release where `good` forked.

    Such a branch may carry a fix that the later releases never got. The first release of a series stays whatever the
    history says, since some projects cut every release from a branch of its own.
    """
    older, newer = sorted((names.index(good) if good else 0, names.index(bad)))
    series = [_series(name) for name in names[: newer + 1]]
    patches = [names[at] for at in range(max(older, 1), newer) if series[at - 1] == series[at] != series[newer]]
    if not patches or not (tip := commit_of(mirror(), Origin(names[newer]))):
        return list(names), None
    tags, merged = history.tags(mirror()), set(history.tags(mirror(), f"--merged={tip}"))
    aside = [name for name in patches if (tag := tag_of(name, tags)) and tag not in merged]
    if dropped := [name for name in aside if name not in (good, bad)]:
        message = f"These patch releases are on branches that {names[newer]} does not come from, and were left out"
        note("side_releases", f"{message}: {listed(dropped)}.")
    main = [name for name in names if name not in dropped]
    forked = good is not None and good == names[older] and good in aside
    if not forked:
        return main, None
    earlier = [name for name, own in zip(names[:older], series, strict=False) if own == series[older]]
    return main, next((name for name in reversed(earlier) if tag_of(name, tags) in merged), earlier[0])


def survey_of(names: Sequence[str], ends: Ends, base: str | None = None) -> Survey:
    """`base` is where the branch of the good end left the line that leads to the bad one."""
    good, bad = names.index(ends.good[0]), names.index(ends.bad)
    between = list(names[min(good, bad) : max(good, bad) + 1])
    graph = line_graph(len(between), fix=bad < good)
    if base and good < bad:
        between.insert(1, base)
        parents = [(), (), *((node,) for node in range(1, len(between) - 1))]
        graph = Graph(parents, [0.0, *graph.prior], old=(0,), new=len(between) - 1, bases=(1,))
    return Survey(graph, between.__getitem__, {name: node for node, name in enumerate(between)}.get)


def listed(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:3], "…", *names[-3:]])


def _numbers(name: str) -> tuple[Version, ...]:
    return tuple(number_of(piece["number"]) for piece in PIECE.finditer(name) if piece["number"])


def _series(name: str) -> object:
    """What 1.3.0 and its patch releases have in common. A build number has no series but its own."""
    dotted = [number.release[:2] for number in _numbers(name) if len(number.release) > 1]
    return dotted[0] if dotted else name
