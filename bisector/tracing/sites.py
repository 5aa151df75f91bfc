"""From the errors of a grafted run to the place where the fault probably is."""

import contextlib
import glob
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

ROUNDING = 1e-4  # no relative error this small changes an answer
MATTERS = 1 / 3  # of the largest error that the same operator makes in any layer
MOST_SUSPECTS = 2
MAX_SITES = 20_000
_LAYER = re.compile(r"(?<![^\s.])\d+(?=\.|$)")


class Site(NamedTuple):
    site: str  # as "input of blk.5.attn_output.weight"
    name: str  # the weight, or the module in whose code the error was made
    operator: str
    backend: str
    error: float  # relative, as the root of the mean square over all steps
    step: int  # the first at which it is large
    not_finite: bool
    largest: float  # of the good run's values

    @property
    def layer(self) -> int | None:
        return int(found[0]) if (found := _LAYER.search(self.name)) else None

    @property
    def in_any_layer(self) -> str:
        """A pattern for this site in every layer."""
        return _LAYER.sub("*", glob.escape(self.site), 1)


class Suspect(NamedTuple):
    first: Site
    alike: list[Site]  # the same operator in each place where it matters, with `first`

    @property
    def pattern(self) -> str:
        """What must be grafted to heal it. A fault of an operator shows in every layer that uses it."""
        if len(self.alike) == 1:
            return glob.escape(self.first.site)
        return "|".join(dict.fromkeys(site.in_any_layer for site in self.alike))


def summarise(errors: str) -> list[Site]:
    """One for each site in a tracer's lines, in the order in which they are computed. A script may have spoilt some."""
    seen: dict[str, list[Site]] = defaultdict(list)
    for line in errors.splitlines():
        with contextlib.suppress(ValueError):
            step, site, name, operator, backend, error, not_finite, largest = (part[:200] for part in line.split("\t"))
            one = Site(site, name, operator, backend, float(error), int(step), not_finite == "1", float(largest))
            if math.isfinite(one.error + one.largest) and (site in seen or len(seen) < MAX_SITES):
                seen[site].append(one)
    return list(map(_over_all_steps, seen.values()))


def _over_all_steps(steps: list[Site]) -> Site:
    worst = max(one.error for one in steps)
    first = next((one for one in steps if one.not_finite), None) or next(one for one in steps if 2 * one.error >= worst)
    error = math.hypot(*(one.error for one in steps)) / math.sqrt(len(steps))
    return first._replace(error=error, largest=max(one.largest for one in steps))


def suspects(sites: Sequence[Site]) -> list[Suspect]:
    """Likeliest first: what makes a value that is not finite, or else the largest error.

    A much smaller error is no suspect. Grafting it in every layer can heal a run by covering up the real fault.
    """
    operators: dict[str, list[Site]] = defaultdict(list)
    for site in sites:
        operators[site.in_any_layer].append(site)
    ranked = []
    for own in operators.values():
        worst, not_finite = max(site.error for site in own), any(site.not_finite for site in own)
        if not_finite or worst > ROUNDING:
            alike = [site for site in own if (site.not_finite if not_finite else site.error >= MATTERS * worst)]
            ranked.append((math.inf if not_finite else worst, Suspect(alike[0], alike)))
    ranked.sort(key=lambda pair: -pair[0])
    largest = max((worst for worst, _ in ranked if math.isfinite(worst)), default=0.0)
    found = [suspect for worst, suspect in ranked if worst >= MATTERS * largest]
    # One operator may serve in several places of a layer, as a norm does.
    real = (one for worst, one in ranked if worst >= MATTERS**2 * largest)
    kin = {site for one in real if one.first.operator == found[0].first.operator for site in one.alike}
    if found and len(kin) > len(found[0].alike):
        alike = [site for site in sites if site in kin]
        found.insert(1, Suspect(alike[0], alike))
    return found[:MOST_SUSPECTS]
