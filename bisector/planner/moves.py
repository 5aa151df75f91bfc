"""An order in which to move packages from one environment to another, so that they suit each other at every step."""

from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

Versions = Mapping[str, str | None]  # by package; None where only its address is known
Needs = Mapping[str, Sequence[Requirement]]
Links = dict[str, set[str]]


def plan_moves(old: Versions, new: Versions, old_needs: Needs, new_needs: Needs) -> list[tuple[list[str], list[str]]]:
    """Each move's packages, its chief first, and all the packages that must have moved by then.

    The packages that change are the keys of the needs. Those that allow no step between them make one move.
    """
    names = sorted({*old_needs, *new_needs})
    uses: Links = {name: set() for name in names}
    waits_for: Links = {name: set() for name in names}
    for needs, own, other in ((old_needs, old, new), (new_needs, new, old)):
        for user, wanted in ((name, one) for name in needs for one in needs[name]):
            if (used := str(canonicalize_name(wanted.name))) not in uses:
                continue
            uses[user].add(used)
            if _meets(own, used, wanted) and not _meets(other, used, wanted):
                later, earlier = (user, used) if own is new else (used, user)
                waits_for[later].add(earlier)
                # A library that comes or goes with an exact version, as CUDA's do, may share files with its heir.
                if any(one.operator == "==" for one in wanted.specifier):
                    waits_for[earlier].add(later)
    before, beneath = _closure(waits_for), _closure(uses)
    moves: list[tuple[list[str], list[str]]] = []
    moved: set[str] = set()
    # Users go first where they may. A package declares how old its dependencies can be, but cannot know how new.
    for wanted_next in sorted(names, key=lambda name: sum(name in used for used in beneath.values())):
        for name in sorted(before[wanted_next], key=lambda name: (len(before[name]), name)):
            if name not in moved:
                moved |= (members := {one for one in before[name] if name in before[one]})
                chief = _chief(members, uses)
                moves.append(([chief, *sorted(members - {chief})], sorted(before[name])))
    return moves


def _meets(versions: Versions, name: str, wanted: Requirement) -> bool:
    return name in versions and ((version := versions[name]) is None or wanted.specifier.contains(version, True))


def _closure(links: Links) -> Links:
    """For each name: itself, and all that its links lead to."""

    def reached(start: str) -> set[str]:
        found, edge = set[str](), {start}
        while edge:
            found |= edge
            edge = {name for one in edge for name in links[one]} - found
        return found

    return {name: reached(name) for name in links}


def _chief(members: set[str], uses: Links) -> str:
    """The one that people would name: it uses most of the others, and is no offshoot, as torchvision is of torch."""

    def rank(name: str) -> tuple[bool, int, str]:
        families = {used.partition("-")[0] for used in uses[name] & members}
        return any(name != other and name.startswith(other) for other in members), -len(families), name

    return min(members, key=rank)
