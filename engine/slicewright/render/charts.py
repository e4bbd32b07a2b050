"""The geometry of a line chart, in the units of its SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

_HOURS_PER_DAY = 24


@dataclass(frozen=True, slots=True)
class Chart:
    """A line chart whose points and ticks are in SVG coordinates."""

    WIDTH: ClassVar[int] = 400
    HEIGHT: ClassVar[int] = 170

    title: str
    lines: list[str]
    """The `points` attribute of one polyline for each series."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    x_unit: str


def line_chart(
    title: str, hours: Sequence[float], series: Sequence[Sequence[float]], *, share: bool
) -> Chart:
    """Lay out series over time. Both axes start at zero. With `share`, the y axis runs to 100%."""
    hours_per_unit, x_unit = (_HOURS_PER_DAY, "days") if hours[-1] > 3 * _HOURS_PER_DAY else (1, "hours")
    right = hours[-1] / hours_per_unit or 1
    y_values = [0, 0.25, 0.5, 0.75, 1] if share else round_ticks(max(map(max, series)))

    def x(value: float) -> float:
        return round(Chart.WIDTH * value / right, 1)

    def y(value: float) -> float:
        return round(Chart.HEIGHT * (1 - value / y_values[-1]), 1)

    return Chart(
        title,
        [
            " ".join(f"{x(at / hours_per_unit)},{y(v)}" for at, v in zip(hours, each, strict=True))
            for each in series
        ],
        [(x(value), _short(value)) for value in round_ticks(right) if value <= right],
        [(y(value), f"{value:.0%}" if share else _short(value)) for value in y_values],
        x_unit,
    )


def round_ticks(largest: float) -> list[float]:
    """Return axis ticks from zero to at least `largest`, in up to five steps of 1, 2 or 5 times 10**n."""
    if largest <= 0:
        return [0, 1]
    power = 10.0 ** math.floor(math.log10(largest / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if 5 * power * factor >= largest)
    return [index * step for index in range(math.ceil(largest / step) + 1)]


def _short(value: float) -> str:
    size, suffix = next((each for each in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= each[0]), (1, ""))
    return f"{value / size:g}{suffix}"
