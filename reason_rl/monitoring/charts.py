"""Small SVG charts, whose size does not grow with the run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from reason_rl.monitoring.curves import Column

MAX_POINTS = 100
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 400, 190, 44, 388, 10, 168
_COLOURS = 6  # as many as report.css has


@dataclass(frozen=True)
class Line:
    name: str
    steps: Column
    values: Column
    dots: bool = False


def number(value: float, share: bool = False) -> str:
    if not math.isfinite(value):
        return "-"
    if share:
        return f"{100 * value:.3g}%"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value + 0.0:.3g}"


def chart(title: str, lines: Sequence[Line], marks: Sequence[int], share: bool = False, stacked: bool = False) -> str:
    """A figure with its legend, or nothing where no line has a value. `marks` are the steps that raised alarms."""
    lines = [line for line in lines if not np.isnan(line.values).all()][: 2 * _COLOURS]
    if not lines:
        return ""
    heights = np.cumsum([np.nan_to_num(line.values) for line in lines], 0) if stacked else [x.values for x in lines]
    points = [_thinned(line.steps, height) for line, height in zip(lines, heights, strict=True)]
    last_step = max(1.0, *(line.steps[-1] for line in lines))
    low, high = min(0.0, *(ys.min() for _, ys in points)), max(0.0, *(ys.max() for _, ys in points))
    y_ticks = _ticks(low, high if high - low > 1e-12 else low + 1)

    def x(step: float) -> str:
        return f"{_LEFT + (_RIGHT - _LEFT) * step / last_step:.1f}"

    def y(value: float) -> str:
        return f"{_BOTTOM - (_BOTTOM - _TOP) * (value - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]):.1f}"

    shapes = [
        f'<path class="grid" d="M{_LEFT} {y(tick)}H{_RIGHT}"/>'
        f'<text class="y" x="{_LEFT - 6}" y="{y(tick)}">{number(tick, share)}</text>'
        for tick in y_ticks
    ]
    shapes += [
        f'<text class="x" x="{x(tick)}" y="{_HEIGHT - 5}">{tick:,.0f}</text>'
        for tick in _ticks(0, max(last_step, 4))
        if tick <= last_step and tick % 1 == 0
    ]
    for index, (xs, ys) in reversed(list(enumerate(points))):
        colour, path = f"c{index % _COLOURS}", " ".join(f"{x(a)},{y(b)}" for a, b in zip(xs, ys, strict=True))
        if stacked:
            shapes.append(f'<polygon class="{colour}" points="{x(xs[0])},{y(0)} {path} {x(xs[-1])},{y(0)}"/>')
        else:
            shapes.append(f'<polyline class="{colour}" points="{path}"/>')
        if len(xs) == 1 or (lines[index].dots and len(xs) <= 40):
            shapes += [f'<circle class="{colour}" cx="{x(a)}" cy="{y(b)}" r="3"/>' for a, b in zip(xs, ys, strict=True)]
    shapes += [f'<path class="mark" d="M{x(step)} {_TOP}V{_BOTTOM}"/>' for step in marks if step <= last_step]
    legend = "".join(
        f'<li><i class="c{index % _COLOURS}"></i>{escape(line.name)} '
        f"<b>{number(line.values[~np.isnan(line.values)][-1], share)}</b></li>"
        for index, line in enumerate(lines)
    )
    return (
        f'<figure><figcaption>{escape(title)}</figcaption><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="{escape(title)} by step">{"".join(shapes)}</svg><ul class="legend">{legend}</ul></figure>'
    )


def _thinned(steps: Column, values: Column) -> tuple[Column, Column]:
    """The known values, averaged over runs of neighbouring steps where there are too many to see."""
    known = ~np.isnan(values)
    steps, values = steps[known], np.clip(values[known], -1e15, 1e15)
    starts = np.arange(0, len(steps), math.ceil(len(steps) / MAX_POINTS))
    counts = np.diff(starts, append=len(steps))
    return np.add.reduceat(steps, starts) / counts, np.add.reduceat(values, starts) / counts


def _ticks(low: float, high: float) -> list[float]:
    """A few round values that enclose the range."""
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    gap = next(power * factor for factor in (1, 2, 2.5, 5, 10, 20) if power * factor >= (high - low) / 5)
    return [gap * index for index in range(math.floor(low / gap + 1e-9), math.ceil(high / gap - 1e-9) + 1)]
