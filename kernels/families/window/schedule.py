"""How a problem's outputs are divided among threads, and which pixels each of them then meets."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import product as combinations
from typing import TypeAlias

from ridgeline.formats.picks import setting
from ridgeline.ir.dispatch import Shape
from ridgeline.ir.windows import WindowAxis
from ridgeline.kernels.families.window.problem import WindowProblem
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES

# A number for each axis: a distance from the tile's first output or pixel, or a tap.
Offsets: TypeAlias = tuple[int, ...]

_MOST_ACCUMULATORS = 64
_MOST_HELD = 112
_MOST_UNROLLED_UPDATES = 2048


@dataclass(frozen=True)
class WindowSchedule:
    """A thread computes a tile: `rows` by `columns` runs along the two innermost sliding axes.

    A run is `vector_width` channels. The taps of the innermost `unrolled_axes` sliding axes are
    unrolled, so that outputs share pixels. Any others are a loop.
    """

    threads: int = setting("threads")
    vector_width: int = setting("vector_width")
    rows: int = setting("rows")
    columns: int = setting("columns")
    unrolled_axes: int = setting("unrolled_axes")


@dataclass(frozen=True)
class Tiling:
    problem: WindowProblem
    schedule: WindowSchedule

    def why_illegal(self) -> str | None:
        s, problem = self.schedule, self.problem
        if min(s.threads, s.vector_width, s.rows, s.columns, s.unrolled_axes + 1) < 1:
            return "every count is at least 1"
        accumulators = s.rows * s.columns * s.vector_width
        if accumulators * math.prod(self.unrolled_taps) > _MOST_UNROLLED_UPDATES:
            return "the unrolled code must fit in the cache"
        rules = {
            "a run divides the channels": widest_run(problem) % s.vector_width == 0,
            "a tile lies along sliding axes": math.prod(self.tile) == accumulators,
            "only sliding axes are unrolled": s.unrolled_axes <= len(problem.sliding_axes),
            "a tile's outputs share their weights": all(
                read.layout.strides[axis] == 0
                for read in problem.fold.reads
                for axis in problem.sliding_axes
                if self.tile[axis] > 1
            ),
            "the accumulators must fit in registers": accumulators <= _MOST_ACCUMULATORS,
            "so must the weights in use": accumulators + self._held_weights <= _MOST_HELD,
        }
        return next((rule for rule, holds in rules.items() if not holds), None)

    @cached_property
    def tile(self) -> Offsets:
        """A thread's outputs along each axis."""
        tile = [*[1] * (len(self.problem.axes) - 1), self.schedule.vector_width]
        runs = (self.schedule.columns, self.schedule.rows)
        for axis, count in zip(reversed(self.problem.sliding_axes), runs, strict=False):
            tile[axis] = count
        return tuple(tile)

    @cached_property
    def runs(self) -> list[Offsets]:
        """Where each run of a tile starts."""
        *outer, inner = self.tile
        return list(combinations(*map(range, outer), range(0, inner, self.schedule.vector_width)))

    @cached_property
    def counts(self) -> Shape:
        """The tiles along each axis."""
        return tuple(n.ceil_div(t) for n, t in zip(self.problem.shape, self.tile, strict=True))

    @cached_property
    def rolled_taps(self) -> Offsets:
        """The taps along each axis that a loop goes through."""
        sliding = self.problem.sliding_axes
        rolled = sliding[: len(sliding) - self.schedule.unrolled_axes]
        return tuple(axis.taps if at in rolled else 1 for at, axis in enumerate(self.problem.axes))

    @cached_property
    def unrolled_taps(self) -> Offsets:
        pairs = zip(self.problem.axes, self.rolled_taps, strict=True)
        return tuple(axis.taps // rolled for axis, rolled in pairs)

    @cached_property
    def meetings(self) -> dict[Offsets, list[tuple[Offsets, Offsets]]]:
        """For each pixel, row by row: the runs that meet it, each with its tap."""
        found = defaultdict(list)
        for run, tap in combinations(self.runs, combinations(*map(range, self.unrolled_taps))):
            steps = zip(self.problem.axes, run, tap, strict=True)
            pixel = tuple(o * axis.stride + t * axis.dilation for axis, o, t in steps)
            found[pixel].append((run, tap))
        return dict(sorted(found.items(), key=lambda each: (self.row_of(each[0]), each[0])))

    def row_of(self, pixel: Offsets) -> Offsets:
        """Its place along the axes outside the innermost that slides, and then its channel.

        So a thread holds the weights of one channel at a time.
        """
        row = pixel[: max(self.problem.sliding_axes, default=0)]
        channels = self.problem.channel_axis
        return row if channels is None else (*row, pixel[channels])

    @cached_property
    def pixel_run(self) -> tuple[int, int]:
        """The axis along which one load takes pixels, and how many."""
        problem, last = self.problem, len(self.problem.axes) - 1
        if (channels := problem.channel_axis) is not None:
            widest = WIDEST_ACCESS_BYTES // problem.pixels.dtype.bytes
            return channels, math.gcd(widest, problem.axes[channels].taps)
        return last, 1 if problem.shares_pixels else self.schedule.vector_width

    def may_overhang(self, axis: int, offset: int) -> bool:
        """Whether the last tile may lack the output at this distance."""
        extent, tile = self.problem.shape[axis], self.tile[axis]
        if extent.static is None:
            return offset >= math.gcd(extent.divisor, tile)
        return 0 < extent.static % tile <= offset

    @property
    def _held_weights(self) -> int:
        """A pixel meets each run with another tap. A row's taps of all channels serve the next."""
        most, rows = max(map(len, self.meetings.values())), self.schedule.rows
        sliding = self.problem.sliding_axes
        if self.problem.channel_axis is not None and rows > 1 and len(sliding) > 1:
            height = self.unrolled_taps[sliding[-2]]
            most = math.prod(self.unrolled_taps) // height * min(rows, height)
        return most * self.schedule.vector_width * len(self.problem.fold.reads)


def may_precede(axis: WindowAxis, offset: int) -> bool:
    """Whether some tile's pixel at this distance lies before the image."""
    return (axis.start + offset).low < 0


def may_follow(axis: WindowAxis, tile: int, unrolled_taps: int, offset: int) -> bool:
    whole = axis.outputs if axis.outputs.is_multiple_of(tile) else axis.outputs.round_up(tile)
    last = axis.start + (whole - tile) * axis.stride + offset
    return (last + (axis.taps // unrolled_taps - 1) * axis.dilation - axis.extent).high >= 0


def widest_run(problem: WindowProblem) -> int:
    """Only channels, along which nothing slides and nothing is padding, go in vectors."""
    inner = problem.axes[-1]
    if inner.taps > 1 or inner.stride > 1 or not inner.is_inside:
        return 1
    return math.gcd(WIDEST_ACCESS_BYTES // problem.pixels.dtype.bytes, inner.outputs.divisor)
