"""The geometry of the page's two log-log charts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ridgeline.report import spelling
from ridgeline.report.rows import Row
from ridgeline.report.summary import Summary
from ridgeline.targets.roofline import Ceilings

MAX_POINTS = 1000
LEFT, RIGHT, TOP, BOTTOM = 58, 626, 12, 322
_MAX_TICKS = 9
_CURVE_STEPS = 64


@dataclass(frozen=True)
class Axis:
    """Maps the powers of ten from `low` to `high` onto the pixels from `start` to `end`."""

    title: str
    low: int
    high: int
    start: float
    end: float
    spell: Callable[[float], str]

    @staticmethod
    def around(
        title: str,
        values: Sequence[float],
        pixels: tuple[float, float],
        spell: Callable[[float], str] = "{:g}".format,
    ) -> "Axis":
        low, high = math.log10(min(values)), math.log10(max(values))
        return Axis(title, math.floor(low - 0.1), math.ceil(high + 0.1), *pixels, spell)

    def place(self, value: float) -> float:
        fraction = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + fraction * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        step = math.ceil((self.high - self.low) / _MAX_TICKS)
        values = (10.0**power for power in range(self.low, self.high + 1, step))
        return [(self.place(value), self.spell(value)) for value in values]


@dataclass(frozen=True)
class Roof:
    """A ceiling as a line, with its label above the line's right end."""

    label: str
    corners: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Point:
    """`row` is a position in the summary. A measured point has its estimate at `estimate_y`."""

    row: int
    kind: str
    is_floor: bool
    x: float
    y: float
    estimate_y: float | None
    radius: float


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    roofs: Sequence[Roof]
    points: Sequence[Point]


def charts(summary: Summary) -> list[Chart]:
    ceilings = summary.report.ceilings
    if ceilings is None or ceilings.bandwidth_gbps <= 0:
        return []
    plotted = {
        index: row
        for index, row in enumerate(summary.rows[:MAX_POINTS])
        if summary.time_us(row) and row.rate_time_us and row.bytes > 0
    }
    computing = {index: row for index, row in plotted.items() if row.flops > 0}
    return [
        *([_roofline(summary, ceilings, computing)] if computing else []),
        *([_bandwidth(summary, ceilings, plotted)] if plotted else []),
    ]


def _roofline(summary: Summary, ceilings: Ceilings, rows: dict[int, Row]) -> Chart:
    units: dict[float, list[str]] = {}
    for unit in sorted({site.unit for row in rows.values() for site in row.sites}):
        if (peak := ceilings.peak_tflops.get(unit, 0)) > 0:
            units.setdefault(peak, []).append(spelling.printable(unit))
    slope = ceilings.bandwidth_gbps / 1e3
    places = {index: (row.flops / row.bytes, row.tflops or 0) for index, row in rows.items()}
    intensities, rates = zip(*places.values(), strict=True)
    ridges = [peak / slope for peak in units]
    x = Axis.around("FLOPs per byte", [*intensities, *(3 * r for r in ridges), 1], (LEFT, RIGHT))
    y = Axis.around("TFLOP/s", [*rates, *(1.5 * peak for peak in units)], (BOTTOM, TOP))
    first, last = 10.0**x.low, 10.0**x.high
    roofs = [
        Roof(
            f"{', '.join(names)}: {spelling.number(peak)} TFLOP/s",
            [
                (x.place(intensity), y.place(min(peak, slope * intensity)))
                for intensity in (first, max(first, peak / slope), last)
            ],
        )
        for peak, names in units.items()
    ]
    caption = "Memory bandwidth sets the slope, and arithmetic the plateau."
    return Chart("Roofline", caption, x, y, roofs, _points(summary, places, x, y))


def _bandwidth(summary: Summary, ceilings: Ceilings, rows: dict[int, Row]) -> Chart:
    """Copies have no FLOPs, and small kernels are limited by their launch: this shows both."""
    peak = ceilings.bandwidth_gbps
    places = {
        index: (row.bytes / len(row.launching_sites) / (row.runs or 1), row.gbps or 0)
        for index, row in rows.items()
    }
    sizes, rates = zip(*places.values(), strict=True)
    knee = max(1, peak * 1e3 * ceilings.launch_us)
    x = Axis.around("bytes per launch", [*sizes, 3 * knee], (LEFT, RIGHT), _round_traffic)
    y = Axis.around("GB/s", [*rates, 1.5 * peak], (BOTTOM, TOP))
    steps = (10 ** (x.low + (x.high - x.low) * i / _CURVE_STEPS) for i in range(_CURVE_STEPS + 1))
    corners = [(x.place(size), y.place(peak * min(1, size / knee))) for size in steps]
    roof = Roof(f"{spelling.number(peak)} GB/s", corners)
    caption = f"A launch of {spelling.duration(ceilings.launch_us)} sets the slope."
    return Chart("Bandwidth", caption, x, y, [roof], _points(summary, places, x, y))


def _points(
    summary: Summary, places: dict[int, tuple[float, float]], x: Axis, y: Axis
) -> list[Point]:
    """Large points come first, so that they never hide small ones."""
    points = []
    for index, (across, rate) in places.items():
        row = summary.rows[index]
        assert row.lead is not None
        estimate_y = None
        if row.measured_us and row.estimate_us:
            estimate_y = y.place(rate * row.measured_us / row.estimate_us)
        points.append(
            Point(
                row=index,
                kind=row.lead.kind,
                is_floor=not row.kernels and row.lead.time_is_lower_bound,
                x=x.place(across),
                y=y.place(rate),
                estimate_y=estimate_y,
                radius=round(3 + 15 * math.sqrt(summary.share(row) or 0), 1),
            )
        )
    return points


def _round_traffic(byte_count: float) -> str:
    digits, unit = spelling.traffic(byte_count).split()
    return f"{float(digits):g} {unit}"
