"""Laying curves out on a chart, which the page's template draws as SVG."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from trainloom.engine.report.history import Curve

WIDTH, HEIGHT = 300, 150  # of the area inside the axes
LOG_RATIO = 30  # a loss that spans more gets a logarithmic axis


class Line(NamedTuple):
    run: int
    points: str
    band: str  # a polygon from each bin's minimum to its maximum
    dots: list[tuple[float, float, str]]


class Chart(NamedTuple):
    title: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]  # each a position and a label
    y_ticks: list[tuple[float, str]]


def chart(title: str, curves: Mapping[int, Curve], may_be_log: bool) -> Chart:
    means = np.concatenate([curve.means for curve in curves.values()])
    end = max(curve.steps[-1] for curve in curves.values()) or 1
    low, high = float(means.min()), float(means.max())
    if log := may_be_log and 0 < low * LOG_RATIO < high:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        multiples = (1, 2, 5) if len(powers) < 5 else (1,)
        ticks = [n * 10.0**p for p in powers[:: len(powers) // 7 + 1] for n in multiples]
        ticks = [tick for tick in ticks if low <= tick <= high]
    else:
        if low < high / 2 or math.isclose(low, high, rel_tol=1e-3):
            low, high = min(low, 0), max(high, 0)
        ticks = _ticks(low, high if high > low else 1)
        low, high = ticks[0], ticks[-1]
    bottom, top = np.log([low, high]) if log else (low, high)

    def to_y(values: np.ndarray) -> np.ndarray:
        inside = values.clip(low, high)
        return (HEIGHT * (top - (np.log(inside) if log else inside)) / (top - bottom)).round(1)

    lines = []
    for run, curve in curves.items():
        x, y = (WIDTH * curve.steps / end).round(1), to_y(curve.means)
        outline = np.append(x, x[::-1]), np.append(to_y(curve.lows), to_y(curve.highs)[::-1])
        pairs = zip(curve.steps, curve.means, strict=True)
        labels = [f"step {step:,.0f}: {value:.4g}" for step, value in pairs]
        dots = list(zip(x, y, labels, strict=True))[-1 if len(x) > 30 else 0 :]
        band = _points(*outline) if curve.counts.max() > 1 else ""
        lines.append(Line(run, _points(x, y), band, dots))
    x_ticks = [
        (round(WIDTH * step / end, 1), _label(step)) for step in _ticks(0, end) if step <= end
    ]
    y_ticks = list(zip(to_y(np.array(ticks)), map(_label, ticks), strict=True))
    return Chart(title, lines, x_ticks, y_ticks)


def _ticks(low: float, high: float) -> list[float]:
    """Round tick values that span `low` to `high`."""
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    gap = next(n * unit for n in (1, 2, 5, 10, 20) if n * unit * 5 >= high - low)
    return [index * gap for index in range(math.floor(low / gap), math.ceil(high / gap) + 1)]


def _label(value: float) -> str:
    size, suffix = (1e6, "M") if value >= 1e6 else (1e3, "k") if value >= 1e4 else (1, "")
    return f"{value / size:.4g}{suffix}"


def _points(x: np.ndarray, y: np.ndarray) -> str:
    return " ".join(f"{a:g},{b:g}" for a, b in zip(x.tolist(), y.tolist(), strict=True))
