"""An environment that is given package by package, and the check that its packages suit each other."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

UNMET = re.compile(r"The package `(\S+)` requires `([^`]+)`, but[^\n]*")
BETWEEN = "between"


@dataclass(frozen=True)
class Freeze:
    pins: Sequence[str]  # installed as they are, with no dependencies
    loose: Sequence[str] = ()  # resolved afterwards, with what else they need
    # For each package in which the two ends differ: "good" or "bad" if it is as at that end, and otherwise BETWEEN.
    sides: Mapping[str, str] = field(default_factory=dict)

    def conflict(self, checked: str) -> str | None:
        """From the output of `uv pip check`. People's environments have unmet needs too, so only a new one counts."""
        for found in UNMET.finditer(checked):
            sides = {self.sides.get(canonicalize_name(name)) for name in (found[1], Requirement(found[2]).name)}
            if BETWEEN in sides or {"good", "bad"} <= sides:
                return found[0]
        return None
