"""Scans rows that lie side by side in memory, as the columns of a matrix do.

A workgroup walks down a strip of them. Where strips are too few to fill the chip, they are cut into
chunks: one launch totals each chunk, the next scans those totals, and the last starts from them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from ridgeline.ir import sizes
from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import DType
from ridgeline.ir.sizes import Size, less, size
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    assign,
    index_type,
    loop,
    minimum,
    values_of,
    when,
)
from ridgeline.kernels.builder.kernel import coordinates, flat_grid, flat_workgroup
from ridgeline.kernels.expression.evaluation import Run
from ridgeline.kernels.expression.numerics import carried_type
from ridgeline.kernels.expression.steps import Expression, Layout, Placeholder, Read, Write
from ridgeline.kernels.families.family import Launch, scratch_buffer
from ridgeline.kernels.families.rowwise import Rowwise
from ridgeline.kernels.families.scan.problem import ScanProblem
from ridgeline.kernels.families.scan.schedule import ScanSchedule
from ridgeline.kernels.families.scan.serial import Serial, Term
from ridgeline.kernels.families.scratch import SCAN_SCRATCH
from ridgeline.kernels.tile.collectives import State, scan_tile
from ridgeline.targets.gpus import Target

_CHUNKS_PER_UNIT = 4
# One workgroup scans this many tiles in less time than two more launches take.
_TILES_IN_ONE_LAUNCH = 4


@dataclass(frozen=True)
class Strided:
    problem: ScanProblem
    schedule: ScanSchedule
    target: Target
    may_cut: bool = True

    @cached_property
    def chunks(self) -> Size:
        return sizes.choose(self._is_cut, self._tiles.ceil_div(self._tiles_each), 1)

    @property
    def workgroups(self) -> Size:
        return self.chunks * self._strips

    def launches(self) -> list[Launch]:
        rowwise = self.problem.rowwise
        scan = self._launch(rowwise.results.written_buffers, only_totals=False)
        if self._is_cut == 0:
            return [scan]
        totals = self._launch((self._totals,), only_totals=True)
        (carries,) = Strided(self._of_totals, self.schedule, self.target, may_cut=False).launches()
        return [
            replace(totals, when=totals.when * self._is_cut, role="totals"),
            replace(carries, when=totals.when * self._is_cut, role="carries"),
            replace(scan, reads=(*scan.reads, self._carries)),
        ]

    @property
    def _tile(self) -> int:
        """Its length along the rows."""
        return self.schedule.threads // self.schedule.columns * self.schedule.unroll

    @property
    def _tiles(self) -> Size:
        return self.problem.rowwise.length.ceil_div(self._tile)

    @cached_property
    def _strips(self) -> Size:
        rows_each = self.schedule.columns * self.schedule.vector_width
        return self.problem.rowwise.row_count.ceil_div(rows_each)

    @cached_property
    def _is_cut(self) -> Size:
        if not (self.may_cut and self.problem.combiner.is_associative):
            return size(0)
        are_few = less(self._strips, self.target.compute_units)
        return are_few * less(_TILES_IN_ONE_LAUNCH, self._tiles)

    @cached_property
    def _tiles_each(self) -> Size:
        wanted = self.target.compute_units * _CHUNKS_PER_UNIT
        cut = (self._tiles * self._strips).ceil_div(wanted)
        return sizes.maximum(sizes.choose(self._is_cut, cut, self._tiles), 1)

    def _by_chunk(self, number: int) -> Buffer:
        """A value for each row of each chunk."""
        count = self._is_cut * self.chunks * self.problem.rowwise.row_count
        return scratch_buffer(SCAN_SCRATCH + number, carried_type(self.problem.dtype), count)

    @property
    def _totals(self) -> Buffer:
        return self._by_chunk(1)

    @property
    def _carries(self) -> Buffer:
        return self._by_chunk(2)

    @property
    def _of_totals(self) -> ScanProblem:
        dtype, rows = self._totals.dtype, self.problem.rowwise.row_count
        layout = Layout(size(0), (size(1), rows))
        source = Expression((Read(dtype, self._totals, layout),), ())
        results = Expression((Placeholder(dtype, 0),), (Write(0, self._carries, layout),))
        rowwise = Rowwise((rows,), (self.chunks,), self.chunks, source, (0,), results)
        return replace(self.problem, rowwise=rowwise)

    @cached_property
    def _index_type(self) -> DType:
        return index_type(*self.problem.rowwise.index_limits)

    def _launch(self, written: tuple[Buffer, ...], *, only_totals: bool) -> Launch:
        rowwise, grid = self.problem.rowwise, flat_grid(self.workgroups, self.target)
        body, threads = partial(self._body, grid, only_totals), self.schedule.threads
        has_work = less(0, rowwise.after.points)
        return Launch(body, rowwise.read_buffers, written, threads, grid, when=has_work)

    def _body(self, grid: Sequence[Size], only_totals: bool, kernel: Kernel) -> None:
        rowwise, dtype, thread = self.problem.rowwise, self._index_type, kernel.thread()
        serial, columns, width = Serial(kernel, self.problem), self.schedule.columns, self._width
        workgroup, strips = flat_workgroup(kernel, grid, dtype), kernel.size(self._strips, dtype)
        chunk, rows = workgroup // strips, kernel.size(rowwise.row_count, dtype)
        row = (workgroup % strips * columns + thread % columns) * width
        span = kernel.size(self._tiles_each, dtype) * self._tile
        end = minimum(chunk * span + span, kernel.size(rowwise.length, dtype))

        with when(chunk * span < end):
            carried = [Variable(value) for value in serial.unused(width)]
            if not only_totals and self._is_cut != 0:
                with when(chunk > 0, carry=carried):
                    at = (chunk - 1) * rows + minimum(row, rows - width)
                    carried[0].value = kernel.memory(self._carries).load(at, width)
            for start in loop(chunk * span, end, self._tile, carry=carried, rolled=True):
                before = values_of(carried)
                if only_totals:
                    # A chunk's total starts with its first term, as a row's does.
                    after = self._scan_tile(serial, row, start, before, restart=chunk * span)
                else:
                    after = self._scan_tile(serial, row, start, before)
                assign(carried, after)
            if only_totals:
                with when((row < rows) & (thread < columns)):
                    kernel.memory(self._totals).store(chunk * rows + row, carried[0].value)

    @property
    def _width(self) -> int:
        return self.schedule.vector_width

    def _scan_tile(
        self, serial: Serial, row: Value, start: Value, before: State, restart: Value | None = None
    ) -> State:
        """With a position at which to `restart`, it stores no results."""
        kernel, rowwise, schedule = serial.kernel, self.problem.rowwise, self.schedule
        rows, length = (kernel.size(n, row.dtype) for n in (rowwise.row_count, rowwise.length))
        across = coordinates(kernel, minimum(row, rows - self._width), rowwise.rows)
        first = start + kernel.thread() // schedule.columns * schedule.unroll
        positions = [first + step for step in range(schedule.unroll)]

        def run(expression: Expression, position: Value) -> Run:
            return Run(kernel, expression, [*across, position], -2, self._width)

        sources = [run(rowwise.source, minimum(at, length - 1)) for at in positions]
        for source in sources:
            source.prefetch()
        operands = [serial.operands(source, self._width) for source in sources]
        terms = [Term(x[0], at == 0, *x[1:]) for at, x in zip(positions, operands, strict=True)]

        is_alone = schedule.columns == schedule.threads
        if restart is not None or not is_alone:
            value, has_start = serial.total(terms)
            total = [value, has_start if restart is None else first == restart]
            (before,), after = scan_tile(
                kernel, serial.merge, schedule.threads, [total], lambda _: before, schedule.columns
            )
            if restart is not None:
                return after
        results, own_after = serial.scan(before, terms)
        for position, result in zip(positions, results, strict=True):
            with when((row < rows) & (position < length)):
                replace(run(rowwise.results, position), placeholders=[result]).store_all()
        return own_after if is_alone else after
