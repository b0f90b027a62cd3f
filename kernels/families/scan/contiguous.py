"""Scans rows that lie along memory, as one flat sequence in which each row starts afresh.

A workgroup or a cluster takes whole rows where those are short or many. Otherwise a workgroup takes
one tile, and looks back at the tiles before it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from ridgeline.ir import sizes
from ridgeline.ir.dtypes import I32, DType
from ridgeline.ir.sizes import Size, less
from ridgeline.kernels.builder import (
    Kernel,
    Variable,
    assign,
    index_type,
    loop,
    minimum,
    values_of,
    when,
)
from ridgeline.kernels.builder.kernel import flat_grid, flat_workgroup
from ridgeline.kernels.expression.numerics import carried_type
from ridgeline.kernels.families.clearing import clearing_launch
from ridgeline.kernels.families.family import Launch
from ridgeline.kernels.families.scan.flat import is_dense
from ridgeline.kernels.families.scan.look_back import LookBack
from ridgeline.kernels.families.scan.problem import ScanProblem
from ridgeline.kernels.families.scan.schedule import ScanSchedule
from ridgeline.kernels.families.scan.staging import StagedTile
from ridgeline.kernels.tile.collectives import State, scan_cluster
from ridgeline.kernels.tile.ordered_grid import ordered_workgroup
from ridgeline.kernels.tile.prefetch import prefetch_ahead
from ridgeline.targets.gpus import Target

# With this many workgroups, the last to finish leave the chip idle only briefly.
_MANY_PER_UNIT = 32
# A workgroup's last tile is partly empty, so it takes up to this many.
_MOST_TILES = 4


@dataclass(frozen=True)
class Contiguous:
    problem: ScanProblem
    schedule: ScanSchedule
    target: Target

    @property
    def workgroups(self) -> Size:
        return self._tiles if self.schedule.looks_back else self._row_groups * self.schedule.cluster

    def launches(self) -> list[Launch]:
        if not self.schedule.looks_back:
            rows = self._launch(self._scan_rows)
            return [replace(rows, host_sizes=(self._rows_each,), cluster=self.schedule.cluster)]
        tiles, table = self._launch(self._scan_one_tile), self._look_back.table
        return [
            replace(clearing_launch(table, self.target), when=tiles.when),
            replace(tiles, writes=(*tiles.writes, table), role="tiles"),
        ]

    @property
    def _tile(self) -> int:
        return self.schedule.tile

    @property
    def _points(self) -> Size:
        return self.problem.rowwise.after.points

    @property
    def _tiles(self) -> Size:
        return self._points.ceil_div(self._tile)

    @cached_property
    def _rows_each(self) -> Size:
        length = sizes.maximum(self.problem.rowwise.kept, 1)
        tiles = self._tiles // (self.target.compute_units * _MANY_PER_UNIT)
        most = 1 if sizes.size(self._tile).is_multiple_of(length) else _MOST_TILES
        room = sizes.minimum(tiles + 1, most) * self._tile
        # A first row that starts within a vector takes room for all of it.
        width = self.schedule.vector_width
        return sizes.maximum((room - (1 - sizes.divides(width, length)) * width) // length, 1)

    @property
    def _row_groups(self) -> Size:
        return self.problem.rowwise.row_count.ceil_div(self._rows_each)

    @cached_property
    def _look_back(self) -> LookBack:
        return LookBack(self._tiles, carried_type(self.problem.dtype), self.target)

    @cached_property
    def _index_type(self) -> DType:
        return index_type(*self.problem.rowwise.index_limits)

    def _launch(self, body: Callable[[Sequence[Size], Kernel], None]) -> Launch:
        rowwise, grid = self.problem.rowwise, flat_grid(self.workgroups, self.target)
        written, threads = rowwise.results.written_buffers, self.schedule.threads
        has_work = less(0, self._points)
        return Launch(
            partial(body, grid), rowwise.read_buffers, written, threads, grid, when=has_work
        )

    def _scan_rows(self, grid: Sequence[Size], kernel: Kernel) -> None:
        rowwise, dtype = self.problem.rowwise, self._index_type
        staged = StagedTile(kernel, self.problem, self.schedule)
        rows = kernel.size(rowwise.row_count, dtype)
        each = kernel.size(self._rows_each, I32).to(dtype)
        workgroup, cluster = flat_workgroup(kernel, grid, dtype), self.schedule.cluster
        first, rank = workgroup // cluster * each, workgroup % cluster
        length = kernel.size(rowwise.kept, dtype)
        begin, end = first * length, minimum(first + each, rows) * length
        carried = [Variable(value) for value in staged.serial.unused()]

        def before(own: State) -> State:
            prefix, after = scan_cluster(
                kernel, staged.serial.merge, cluster, values_of(carried), own
            )
            assign(carried, after)
            return prefix

        aligned = begin & -self.schedule.vector_width
        for start in loop(aligned, end, cluster * self._tile, carry=carried, rolled=True):
            staged.scan(start + rank * self._tile, begin, end, before)
            kernel.barrier()

    def _scan_one_tile(self, grid: Sequence[Size], kernel: Kernel) -> None:
        staged = StagedTile(kernel, self.problem, self.schedule)
        serial, dtype, look_back = staged.serial, self._index_type, self._look_back
        tile = ordered_workgroup(kernel, grid, dtype, kernel.memory(look_back.table), 0)
        start, end = tile * self._tile, kernel.size(self._points, dtype)

        def before(own: State) -> State:
            look_back.publish(kernel, serial.merge, tile, own)
            threads = self.schedule.threads
            return look_back.before(kernel, serial.merge, threads, tile, serial.unused())

        terms = self.problem.rowwise.before
        for read in terms.expression.reads:
            if is_dense(read.layout, terms.shape):
                prefetch_ahead(kernel, read, start, self._tile)
        with when(start < end):
            staged.scan(start, start, end, before)
