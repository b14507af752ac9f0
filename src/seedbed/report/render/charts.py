"""The data of each kind of figure, independent of layout and output format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

MAX_POINT_COUNT = 400  # per series


class Axis:
    """A padded range around `values`, with round ticks. With `is_integer`, the tick spacing is at least 1."""

    def __init__(self, values: ArrayLike, is_integer: bool = False) -> None:
        finite = np.asarray(values, dtype=float)
        finite = finite[np.isfinite(finite)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
        padding = 0.04 * (high - low) if high - low > 1e-9 * abs(high) else 0.05 * abs(high) or 1.0
        self.low, self.high = low - padding, high + padding
        min_step = (self.high - self.low) / 6
        step = next(step for step in 10 ** np.floor(np.log10(min_step)) * np.array([1, 2, 5, 10]) if step >= min_step)
        step = max(step, 1) if is_integer else step
        ticks = np.arange(np.ceil(self.low / step), np.floor(self.high / step) + 1) * step + 0.0  # avoids "-0"
        self.ticks = [(float(tick), f"{tick:,.8g}") for tick in ticks]

    def to_fraction(self, value: float) -> float:
        """Return the position of `value` along the axis, clipped to [0, 1]."""
        return float(min(max((value - self.low) / (self.high - self.low), 0), 1))


class Series(NamedTuple):
    """One line, band or scatter of a chart."""

    style: str  # "dots" is a scatter, "band" a filled polygon, and any other a line
    label: str
    x: ArrayLike
    y: ArrayLike

    def sample_points(self) -> list[list[float]]:
        """Return at most MAX_POINT_COUNT evenly spaced finite (x, y) pairs."""
        points = np.column_stack([self.x, self.y]).astype(float)
        points = points[np.isfinite(points).all(1)]
        return points[:: len(points) // (MAX_POINT_COUNT + 1) + 1].tolist()


class Panel:
    """One pair of axes that spans `series`, under `title`."""

    def __init__(self, title: str, series: list[Series]) -> None:
        self.title, self.series = title, series
        x = np.concatenate([item.x for item in series])
        self.x_axis = Axis(x, is_integer=bool(np.all(x % 1 == 0)))
        self.y_axis = Axis(np.concatenate([item.y for item in series]))


@dataclass
class Strip:
    """One labelled row of a strip plot: values with their mean, or one value with its confidence interval."""

    label: str
    style: str
    values: Sequence[float]
    interval: tuple[float, float] | None = None
    heading: str = ""  # drawn where it differs from that of the previous strip

    @property
    def mean(self) -> float:
        """The mean of the values."""
        return float(np.mean(self.values))


@dataclass
class Figure:
    """The base class of all figures."""

    name: str  # the file name without its suffix
    title: str
    note: str  # the caption after the title


@dataclass
class PanelGrid(Figure):
    """Panels that share a legend and axis labels."""

    panels: list[Panel]
    x_label: str
    y_label: str


@dataclass
class StripPlot(Figure):
    """Strips along one horizontal axis."""

    strips: list[Strip]
    axis: Axis
    x_label: str
    has_zero_line: bool = False


@dataclass
class ConfusionMatrix(Figure):
    """Example counts, with the observed classes as rows and the predicted classes as columns."""

    labels: list[str]
    counts: list[list[int]]
    totals: list[int]  # per observed class, including the columns that are not shown
