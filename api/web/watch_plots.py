"""Lays out each figure of a watch against time. Positions are percentages of the plot, from its left and its top."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bisector.api.watches.documents import CheckDocument
from bisector.api.watches.figures import FIGURES, METRIC

MARGIN = 8  # percent that is left free on each side


class Dot(NamedTuple):
    x: float
    y: float
    value: float
    check: CheckDocument


@dataclass(frozen=True)
class Plot:
    name: str
    unit: str
    dots: list[Dot]
    ticks: list[tuple[float, float]]  # each one's place and value


def plots(checks: Sequence[CheckDocument]) -> list[Plot]:
    units = {METRIC: ""} | {name: figure.unit for name, figure in FIGURES.items()}
    series = {name: [(value, one) for one in checks if (value := value_of(one, name)) is not None] for name in units}
    return [_plot(name, units[name], points) for name, points in series.items() if points]


def value_of(check: CheckDocument, name: str) -> float | None:
    return check.value if name == METRIC else check.figures.get(name)


def _plot(name: str, unit: str, points: Sequence[tuple[float, CheckDocument]]) -> Plot:
    """The axis holds zero, so that noise looks as small as it is."""
    low, high = (pick(0, *(value for value, _ in points)) for pick in (min, max))
    first, last = (points[end][1].created_at.timestamp() for end in (0, -1))

    def place(share: float) -> float:
        return round(MARGIN + (100 - 2 * MARGIN) * share, 2)

    def from_top(value: float) -> float:
        return place((high - value) / (high - low or 1))

    def from_left(check: CheckDocument) -> float:
        return place((check.created_at.timestamp() - first) / (last - first) if last > first else 0.5)

    dots = [Dot(from_left(check), from_top(value), value, check) for value, check in points]
    return Plot(name, unit, dots, [(from_top(value), value) for value in sorted({low, (low + high) / 2, high})])
