"""The speed and memory that a check measured, with no pattern written, and whether they have crept."""

from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from bisector.capture import Capture
from bisector.oracles import metric
from bisector.oracles.detectors import speed
from bisector.spec import OracleSpec

METRIC = "The metric"
# Figures from different days are only a hint. Past this share, a check runs the baseline and the tip in turn.
CREEP = 0.1


class Figure(NamedTuple):
    unit: str
    floor: float  # a smaller change is no hint
    read: Callable[[Capture], float | None]


def _megabytes(count: int | None) -> float | None:
    return count and count / 1e6


FIGURES = {
    "Time of the script": Figure("s", 0.05, speed.script_time),
    "Start-up": Figure("s", 0.15, lambda run: run.start_seconds),
    "Time of replies": Figure("s", 0.05, speed.reply_time),
    "Peak memory": Figure("MB", 24, lambda run: _megabytes(run.memory)),
    "Peak GPU memory": Figure("MB", 24, lambda run: _megabytes(run.gpu_memory)),
}


def figures_of(runs: Sequence[Capture], oracle: OracleSpec) -> dict[str, float]:
    """Of times, the best run's, since noise only ever makes a run slower."""
    clean, found = [run for run in runs if run.stage == "run" and not run.failed], {}
    if oracle.kind == "metric" and (values := metric.measurements(oracle, clean)):
        found[METRIC] = median(values)
    for name, figure in FIGURES.items():
        if values := list(filter(None, map(figure.read, clean))):
            found[name] = min(values) if figure.unit == "s" else median(values)
    return found


def has_crept(then: Mapping[str, float], now: Mapping[str, float], oracle: OracleSpec) -> bool:
    if oracle.kind == "metric":
        options = metric.Options.of(oracle)
        if METRIC not in then.keys() & now.keys():
            return False
        loss = (now[METRIC] - then[METRIC]) * (-1 if options.better == "higher" else 1)
        return loss > (options.min_change or CREEP) * abs(then[METRIC])
    shared = (then.keys() & now.keys()) - {METRIC}
    return any(now[name] - then[name] > max(CREEP * then[name], FIGURES[name].floor) for name in shared)
