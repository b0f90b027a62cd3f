"""The window kernel: a thread goes once through the pixels under its tile of outputs.

Each pixel is loaded and widened once, and then meets every output whose window covers it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby

from ridgeline.ir.dtypes import F32, I1, I32, I64
from ridgeline.ir.sizes import SizeLike, less, product, size, total
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    assign,
    constant,
    index_type,
    loop,
    values_of,
    when,
)
from ridgeline.kernels.builder.kernel import coordinates, flat_grid, flat_workgroup
from ridgeline.kernels.builder.memory import as_stored, as_words
from ridgeline.kernels.expression.evaluation import Run, SharingRun
from ridgeline.kernels.expression.numerics import carried_type, round_to, widen
from ridgeline.kernels.expression.steps import Expression, Layout
from ridgeline.kernels.families.family import Launch
from ridgeline.kernels.families.window.schedule import Offsets, Tiling, may_follow, may_precede
from ridgeline.kernels.hardware.nvidia.ptx import compute_now
from ridgeline.targets.gpus import Target

# Without this cap on registers, ptxas starts all of a thread's loads at once.
_THREADS_PER_UNIT = 512


def window_launch(tiling: Tiling, target: Target) -> Launch:
    problem, threads, tiles = tiling.problem, tiling.schedule.threads, product(tiling.counts)
    grid = flat_grid(tiles.ceil_div(threads), target)

    def body(kernel: Kernel) -> None:
        dtype = index_type(tiles)
        number = flat_workgroup(kernel, grid, dtype) * threads + kernel.thread()
        with when(number < kernel.size(tiles, dtype)):
            _Thread(kernel, tiling, _tile_of(kernel, tiling, number)).work()

    written = problem.epilogue.written_buffers
    return Launch(
        body,
        problem.read_buffers,
        written,
        threads,
        grid,
        when=less(0, tiles),
        occupancy=max(_THREADS_PER_UNIT // threads, 1),
    )


def _tile_of(kernel: Kernel, tiling: Tiling, number: Value) -> list[Value]:
    """Few dynamic problems need 64 bits, in which a division takes several times as long."""
    if number.dtype == I32:
        return coordinates(kernel, number, tiling.counts)
    place = [Variable(number) for _ in tiling.counts]

    def unravel(index: Value) -> None:
        assign(place, [at.to(I64) for at in coordinates(kernel, index, tiling.counts)])

    with when(kernel.size(product(tiling.counts)) < 2**31, carry=place) as is_small:
        unravel(number.to(I32))
    with is_small.otherwise():
        unravel(number)
    return values_of(place)


class _Thread:
    def __init__(self, kernel: Kernel, tiling: Tiling, place: Sequence[Value]) -> None:
        self._kernel, self._tiling, self._problem = kernel, tiling, tiling.problem
        self._origin = [at.to(I64) * tile for at, tile in zip(place, tiling.tile, strict=True)]
        self._width = tiling.schedule.vector_width if tiling.schedule.vector_width > 1 else None

    def work(self) -> None:
        problem, runs = self._problem, self._tiling.runs
        no_taps = [constant(0, I64)] * len(problem.axes)
        first = self._points(problem.fold, [*self._origin, *no_taps])
        starts = (_moved(first, run).value(problem.start) for run in runs)
        totals = {
            run: Variable(widen(start).broadcast(self._width))
            for run, start in zip(runs, starts, strict=True)
        }
        for taps in self._rolled_taps(list(totals.values())):
            self._accumulate(totals, taps)
        self._store({run: total.value for run, total in totals.items()})

    def _rolled_taps(self, carry: Sequence[Variable]) -> Iterator[list[Value]]:
        shape = self._tiling.rolled_taps
        if math.prod(shape) == 1:
            yield [constant(0, I64)] * len(shape)
            return
        for number in loop(0, math.prod(shape), carry=carry, rolled=True):
            yield [tap.to(I64) for tap in coordinates(self._kernel, number, [*map(size, shape)])]

    def _accumulate(self, totals: dict[Offsets, Variable], taps: Sequence[Value]) -> None:
        problem, tiling = self._problem, self._tiling
        corner = [
            output * axis.stride + tap * axis.dilation
            for axis, output, tap in zip(problem.axes, self._origin, taps, strict=True)
        ]
        fold = self._points(problem.fold, [*self._origin, *taps])
        load, (along, length) = cache(partial(self._pixels, corner)), tiling.pixel_run
        for _, row in groupby(tiling.meetings, key=tiling.row_of):
            for offsets in row:
                within = offsets[along] % length
                pixel = load((*offsets[:along], offsets[along] - within, *offsets[along + 1 :]))
                pixel = pixel[within] if along == problem.channel_axis else pixel
                pixel = widen(pixel).to(carried_type(problem.padding.dtype))
                for run, tap in tiling.meetings[offsets]:
                    points = _moved(fold, (*run, *tap), pixel, totals[run].value)
                    totals[run].value = widen(points.value(problem.update)).broadcast(self._width)
            if problem.fold.reads and self._kernel.target.backend == "cuda":
                # LLVM would sink all the products past the last load, and hold every pixel.
                elements = (x for total in totals.values() for x in total.value.elements())
                compute_now([x for x in elements if x.dtype in (F32, I32)])

    def _pixels(self, corner: Sequence[Value], offsets: Offsets) -> Value:
        """Those of one load. `corner` counts from where the first window starts."""
        problem, tiling, size = self._problem, self._tiling, self._kernel.size
        along, length = tiling.pixel_run
        width = length if length > 1 else None
        exists, moves = constant(1, I1), []
        for number, (axis, offset) in enumerate(zip(problem.axes, offsets, strict=True)):
            dtype, move = index_type(axis.last - axis.start, axis.extent), axis.start + offset
            if may_precede(axis, offset):
                exists &= corner[number].to(dtype) >= size(0 - move, dtype)
            if may_follow(axis, tiling.tile[number], tiling.unrolled_taps[number], offset):
                exists &= corner[number].to(dtype) < size(axis.extent - move, dtype)
            moves.append(move)
        expression = _shifted(problem.pixels.expression, moves)
        run = Run(self._kernel, expression, corner, along, width)
        # Pixels stay in their narrowest type until all of a tile's loads are under way.
        dtype, target = problem.pixels.dtype, self._kernel.target
        if problem.pixels.read is None:
            dtype = carried_type(dtype)
        padding = round_to(constant(problem.padding.number, carried_type(dtype)), dtype, target)
        pixel = Variable(_packed(padding.broadcast(width)))
        with when(exists, carry=[pixel]):
            value = round_to(run.value(problem.pixels.step), dtype, target)
            pixel.value = _packed(value.broadcast(width))
        return pixel.value.bitcast(dtype)

    def _store(self, totals: dict[Offsets, Value]) -> None:
        problem, tiling = self._problem, self._tiling
        first = self._points(problem.epilogue, self._origin)
        # What the whole tile shares, such as a bias, is read once and outside the branches.
        for read in problem.epilogue.reads:
            if all(read.layout.strides[axis] == 0 for axis in problem.sliding_axes):
                first.read(read)
        for run, result in totals.items():
            exists = constant(1, I1)
            for axis, offset in enumerate(run):
                if tiling.may_overhang(axis, offset):
                    exists &= self._origin[axis] < self._kernel.size(problem.shape[axis] - offset)
            points = _moved(first, run, result)
            points.loaded = dict(first.loaded)
            with when(exists):
                points.store_all()

    def _points(self, expression: Expression, point: Sequence[Value]) -> SharingRun:
        return SharingRun(self._kernel, expression, point, len(self._origin) - 1, self._width)


def _moved(run: SharingRun, offsets: Offsets, *placeholders: Value) -> SharingRun:
    """A neighbour, with which it loads each element once."""
    return replace(run, expression=_shifted(run.expression, offsets), placeholders=placeholders)


def _shifted(expression: Expression, moves: Sequence[SizeLike]) -> Expression:
    """The distance goes into the layouts, and so becomes a constant of each load."""

    def shift(layout: Layout) -> Layout:
        steps = zip(layout.strides, moves, strict=False)
        return replace(layout, offset=layout.offset + total(s * move for s, move in steps))

    return expression.with_layouts(shift)


def _packed(pixels: Value) -> Value:
    is_narrow = (pixels.vector_width or 1) * pixels.dtype.bits > I32.bits > pixels.dtype.bits >= 8
    return as_words(pixels) if is_narrow else as_stored(pixels)
