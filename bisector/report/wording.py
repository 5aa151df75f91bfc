"""Small pieces of wording that every report shares."""

import math
import re

from bisector.documents import Cost


def short(candidate: str) -> str:
    """A SHA as people quote it. Versions and values stay whole."""
    return candidate[:10] if re.fullmatch(r"[0-9a-f]{40,64}", candidate) else candidate


def percent(share: float) -> str:
    """Rounded down: a probability is never shown as more certain than it is."""
    if share >= 0.999:
        return "99.9%"
    if 0 < share < 0.001:
        return "under 0.1%"
    tenths = math.floor(share * 1000 + 1e-9)
    return f"{tenths / 10:g}%" if share >= 0.95 or share < 0.01 else f"{tenths // 10}%"


def chance(share: float) -> str:
    """Rounded up, so that a doubt is never shown as smaller than it is."""
    return "under 0.1%" if share < 0.001 else f"about {math.ceil(share * 1000) / 10:g}%"


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s" if minutes else f"{rest} s"
    return f"{minutes // 60} h {minutes % 60} min"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spent(cost: Cost) -> str:
    made = [counted(cost.builds, "build")] if cost.builds or not cost.downloads else []
    fetched = [counted(cost.downloads, "download")] if cost.downloads else []
    served = [counted(n, noun) for n, noun in ((cost.server_starts, "server start"), (cost.tokens, "token")) if n]
    return ", ".join([*made, *fetched, counted(cost.runs, "run"), *served])


def failures(failed: int, runs: int) -> str:
    """A count with its 95% bound, because a bare rate hides how little a few runs prove."""
    from bisector.planner import lower_bound, upper_bound  # NumPy, which a client has no other use for

    if runs == 0:
        return "no runs"
    low, high = math.floor(100 * lower_bound(failed, runs)), math.ceil(100 * upper_bound(failed, runs) - 1e-9)
    bound = f"less than {high}%" if failed == 0 else f"more than {low}%" if failed == runs else f"{low}% to {high}%"
    return f"{failed} of {counted(runs, 'run')}, so it probably fails {bound} of the time"
