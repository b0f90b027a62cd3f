"""Finishes a tile. Where its keys were split, it leaves a partial, and one more launch merges them.

A partial is a row's weighted sum, with the peak and the total of its weights. They are merged in a
fixed order, so the bits do not depend on which split finishes first.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce

from ridgeline.ir import sizes
from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import F32, I32, I64
from ridgeline.ir.sizes import Size, less, product, size
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    assign,
    constant,
    from_elements,
    loop,
    minimum,
    select,
    values_of,
    when,
)
from ridgeline.kernels.builder.kernel import coordinates
from ridgeline.kernels.expression.evaluation import Run
from ridgeline.kernels.families.attention.schedule import PARTIALS, STATISTICS, Tiling
from ridgeline.kernels.families.attention.softmax import (
    LOWEST,
    OnlineSoftmax,
    larger,
    normalizer,
    relative_weight,
)
from ridgeline.kernels.families.attention.tiles import Tile
from ridgeline.kernels.families.epilogues import stored_as_it_is
from ridgeline.kernels.families.family import Launch, scratch_buffer
from ridgeline.kernels.hardware.nvidia import synchronization as sync
from ridgeline.kernels.tile.collectives import State, reduce_lanes
from ridgeline.kernels.tile.epilogue import EpilogueTile
from ridgeline.kernels.tile.matrices import Epilogue
from ridgeline.kernels.tile.registers import RegisterTile

_THREADS = 128
# A thread merges so many columns, which are one sector of a partial.
_RUN = 8
_MOST_LANES = 32
_AT_ONCE = 4


def start(kernel: Kernel, tiling: Tiling) -> None:
    """A merge that started early would be crowded onto the first compute units to fall free."""
    if kernel.target.can_start_early:
        sync.wait_for_earlier_kernels()
        with when(kernel.size(tiling.splits, I32) == 1):
            sync.let_next_kernel_start()


def finish(
    tile: Tile,
    softmax: OnlineSoftmax,
    accumulators: RegisterTile,
    store: Callable[[EpilogueTile, RegisterTile], None],
    carry: list[Variable],
) -> None:
    """`store` writes a result through the epilogue, and may change what is in `carry`."""
    kernel, tiling = tile.kernel, tile.tiling
    total = accumulators.across_lanes(kernel, operator.add, softmax.total.value)
    is_whole = kernel.size(tiling.splits, I32) == 1
    if tiling.splits.low <= 1:
        with when(is_whole, carry=carry):
            result = accumulators * normalizer(kernel, tiling.problem, total)
            store(tile.of(tiling.result, accumulators.columns.layout.extent), result)
    if tiling.splits != 1:
        with when(~is_whole):
            Partials(tiling).store(tile, accumulators, softmax.peak.value, total)


@dataclass(frozen=True)
class Partials:
    tiling: Tiling

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        if self.tiling.splits == 1:
            return ()
        return (
            *self._sums.expression.written_buffers,
            *self._statistics.expression.written_buffers,
        )

    def store(self, tile: Tile, accumulators: RegisterTile, peak: Value, total: Value) -> None:
        tile.of(self._sums, accumulators.columns.layout.extent).store(accumulators)
        statistics, first = tile.of(self._statistics, 2), constant(0)
        for number, offset in enumerate(accumulators.rows.layout.offsets):
            row = accumulators.rows.first + offset
            with when(statistics.holds(row, first) & (accumulators.columns.first == 0)):
                run = statistics.run(row, first, 2)
                run.placeholders = [from_elements([peak[number], total[number]])]
                run.store_all()

    def merge_launch(self) -> Launch:
        epilogue = self.tiling.problem.epilogue
        return Launch(
            self._merge,
            reads=(*self.buffers, *epilogue.read_buffers),
            writes=epilogue.written_buffers,
            threads=_THREADS,
            grid=((self._runs * self._lanes).ceil_div(_THREADS),),
            role="merge",
            # Left to itself, ptxas saves registers by waiting for each load in turn.
            occupancy=4,
            when=self._is_split,
            host_sizes=(self.tiling.splits, self._lanes),
        )

    def _merge(self, kernel: Kernel) -> None:
        """Several lanes share out the splits of one run, so that all its loads are in flight."""
        tiling, (sums, statistics) = self.tiling, map(kernel.memory, self.buffers)
        lanes, runs, splits = (
            kernel.size(n, I32) for n in (self._lanes, self._runs, tiling.splits)
        )
        thread = kernel.workgroup() * _THREADS + kernel.thread()
        apart = constant(_MOST_LANES) // lanes
        own_run = thread // _MOST_LANES * apart + thread % apart
        run, lane = minimum(own_run, runs - 1), thread % _MOST_LANES // apart
        per_row = tiling.problem.width // _RUN

        def load(split: Value) -> State:
            at = minimum(split, splits - 1) * runs + run
            peak, total = statistics.load(at // per_row * 2, 2).elements()
            return select(split < splits, peak, -math.inf), total, sums.load(at * _RUN, _RUN)

        def merge(ours: State, theirs: State) -> State:
            peak = larger(ours[0], theirs[0])
            a, b = (relative_weight(kernel, each[0], peak) for each in (ours, theirs))
            return peak, ours[1] * a + theirs[1] * b, ours[2] * a + theirs[2] * b

        nothing = constant(LOWEST, F32), constant(0, F32), constant(0, F32).broadcast(_RUN)
        state = [Variable(value) for value in nothing]
        for first in loop(lane, splits, lanes * _AT_ONCE, carry=state, rolled=True):
            partials = [load(first + lanes * ahead) for ahead in range(_AT_ONCE)]
            assign(state, reduce(merge, partials, values_of(state)))
        _, total, merged = reduce_lanes(kernel, merge, values_of(state), apart, _MOST_LANES)

        with when((lane == 0) & (own_run < runs)):
            shape = (*tiling.batch, *tiling.rows, size(per_row))
            *row, column = (at.to(I64) for at in coordinates(kernel, run, shape))
            result = Run(kernel, tiling.result.expression, [*row, column * _RUN], vector_width=_RUN)
            result.placeholders = [merged * normalizer(kernel, tiling.problem, total)]
            result.store_all()

    @cached_property
    def _sums(self) -> Epilogue:
        return self._matrices(PARTIALS, self.tiling.problem.width)

    @cached_property
    def _statistics(self) -> Epilogue:
        return self._matrices(STATISTICS, 2)

    def _matrices(self, scratch: int, columns: int) -> Epilogue:
        tiling = self.tiling
        batch = (tiling.splits, *tiling.batch)
        shape = (*batch, *tiling.rows, size(columns))
        # Tiles are split only until they fill the GPU, which bounds the partials at every size.
        most = tiling.schedule.split_rounds * tiling.workers * tiling.schedule.tile_m * columns
        buffer = scratch_buffer(scratch, F32, min(product(shape).high, most))
        return Epilogue(stored_as_it_is(buffer, shape), batch, tiling.rows, shape[-1:])

    @property
    def _is_split(self) -> Size:
        return less(1, self.tiling.splits)

    @property
    def _runs(self) -> Size:
        tiling = self.tiling
        return product((*tiling.batch, *tiling.rows)) * (tiling.problem.width // _RUN)

    @cached_property
    def _lanes(self) -> Size:
        """A power of two, with which no lane loads twice where there are so many."""
        halves = (1 << bit for bit in range(_MOST_LANES.bit_length() - 1))
        return 1 + sizes.total(less(half * _AT_ONCE, self.tiling.splits) * half for half in halves)
