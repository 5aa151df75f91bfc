"""`auto` and the named oracles that are the same comparison, limited to some detectors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from bisector.capture import Capture
from bisector.oracles.base import unbuilt
from bisector.oracles.detector import Detector
from bisector.oracles.records import End, Endpoints, OracleKind, Unusable, Wanted
from bisector.oracles.symptoms import Symptoms, compare
from bisector.output.failure import failure_of
from bisector.plugins import installed
from bisector.spec import OracleSpec

RUNS_TO_GIVE_UP = 3  # on an end that only fails


def table(good: Sequence[Capture], bad: Sequence[Capture]) -> list[tuple[str, str, str]]:
    """What the detectors see at each end: a row's name, and its two cells."""
    rows = []
    for detector in sorted(_detectors(()), key=lambda detector: detector.gravity):
        at_good, at_bad = (detector.show(runs) if runs else {} for runs in (good, bad))
        rows += [(name, at_good.get(name, ""), at_bad.get(name, "")) for name in {**at_good, **at_bad}]
    return [row for row in rows if any(row[1:])]


def _detectors(names: Sequence[str]) -> list[Detector]:
    return [detector for name, detector in installed("detectors").items() if name in names or not names]


def _learn(names: Sequence[str], spec: OracleSpec, endpoints: Endpoints) -> Symptoms | Wanted | Unusable:
    detectors = _detectors(names)
    found = compare(replace(endpoints, keen=len(detectors) == 1), detectors)
    if isinstance(found, Wanted):
        return found
    if isinstance(found, list) or not found.separate:
        compares = installed("oracles")[spec.kind].needs_good and not endpoints.focus.is_narrowed
        if compares and (obstacle := _obstacle(endpoints)):
            return obstacle
    if isinstance(found, list):
        rows = (row for one in detectors for row in _cells(one, endpoints))
        seen = "; ".join(rows) or "neither shows anything to go by"
        return Unusable("bad", "not_reproduced", f"The bad end is no worse than the good one in {spec.kind}: {seen}.")
    found.name = spec.kind if names else found.name
    return found


def _cells(detector: Detector, endpoints: Endpoints) -> list[str]:
    good, bad = (detector.show(runs) if runs else {} for runs in (endpoints.good, endpoints.bad))
    return [
        f"{name[0].lower()}{name[1:]} {cell} at good, and {bad.get(name) or 'not known'} at bad"
        for name, cell in good.items()
        if cell and not endpoints.focus.is_narrowed
    ]


def _obstacle(endpoints: Endpoints) -> Wanted | Unusable | None:
    return unbuilt(endpoints) or _only_fails(endpoints, "good") or _only_fails(endpoints, "bad")


def _only_fails(endpoints: Endpoints, end: End) -> Wanted | Unusable | None:
    runs = endpoints.at(end)
    if endpoints.clean(end) or not (failure := failure_of(runs[-1])):
        return None
    if len(runs) < RUNS_TO_GIVE_UP and not endpoints.final:
        return Wanted(good=(None,)) if end == "good" else Wanted(bad=(None,))
    reason = f"The {end} ref gives nothing to compare. {failure.sentence} To search for that, leave `oracle` out."
    return Unusable(end, "untestable", reason)


def _view(name: str, *detectors: str, **traits: Any) -> OracleKind:
    return OracleKind(name, partial(_learn, detectors), **traits)


ORACLE = (
    _view("auto"),
    _view("signature", "failure", reads_text=False, seeks_any_failure=True),
    _view("coherence", "text"),
    _view("reference", "text", "structure", "distance", "embedding", needs_good=True, wants_server=True),
    _view("device", "device", needs_good=True, reads_text=False),
    _view("speed", "speed", needs_good=True, reads_text=False),
    _view("memory", "memory", needs_good=True, reads_text=False, keeps_defaults=True),
)
