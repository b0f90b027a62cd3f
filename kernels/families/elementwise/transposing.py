"""The transposing kernel: inputs that lie across the results' rows pass through shared memory.

Global memory sees only aligned vectors, whatever the sizes. Shared memory is read an element at a
time, which both transposes the tile and absorbs the misalignment of either side.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ridgeline.ir.dtypes import I32, DType
from ridgeline.ir.sizes import choose, less, product
from ridgeline.kernels.builder import (
    Kernel,
    Memory,
    Value,
    Variable,
    allocate_shared,
    constant,
    from_elements,
    iota,
    loop,
    maximum,
    minimum,
    select,
    when,
)
from ridgeline.kernels.builder.kernel import flat_grid, flat_workgroup, unravel
from ridgeline.kernels.builder.memory import storage_type
from ridgeline.kernels.expression.evaluation import locate
from ridgeline.kernels.expression.steps import Layout, Read
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.elementwise.schedule import ElementwiseSchedule, SharedTile, Tiles
from ridgeline.kernels.families.elementwise.streaming import AnchoredRun
from ridgeline.kernels.families.family import Launch
from ridgeline.targets.gpus import Target

# Eight runs fill a cache line. The rest of a wave takes the next rows, which lie in other banks.
_RUNS_SIDE_BY_SIDE = 8


def transposing_launch(
    problem: ElementwiseProblem, schedule: ElementwiseSchedule, target: Target, dtype: DType
) -> Launch:
    """`dtype` is that of the indices."""
    tiles, expression = Tiles(problem, schedule), problem.expression
    grid = flat_grid(product(tiles.counts), target)

    def body(kernel: Kernel) -> None:
        shared = [
            allocate_shared(storage_type(s.read.dtype), s.elements) for s in tiles.shared_tiles
        ]
        number = flat_workgroup(kernel, grid, dtype)
        with when(number < kernel.size(product(tiles.counts), dtype)):
            corner = _place_of(kernel, tiles, number)
            corner[tiles.row_axis] *= schedule.tile_rows
            corner[-1] = corner[-1] * schedule.tile_columns - tiles.overhang
            tile = _Tile(kernel, tiles, corner, dict(zip(tiles.shared_tiles, shared, strict=True)))
            for shared_tile in tiles.shared_tiles:
                tile.load(shared_tile)
            kernel.barrier()
            tile.compute()

    buffers = expression.read_buffers, expression.written_buffers
    return Launch(body, *buffers, schedule.threads, grid)


def _place_of(kernel: Kernel, tiles: Tiles, number: Value) -> list[Value]:
    """Tiles go along a matrix's shorter side, so those that share cache lines run together."""
    *others, across = tiles.counts
    down = others.pop(tiles.row_axis)
    is_wide = less(down, across)
    sides = choose(is_wide, across, down), choose(is_wide, down, across)
    *place, slow, fast = unravel(kernel, number, (*others, *sides))
    goes_down = kernel.size(is_wide, I32) != 0
    place.insert(tiles.row_axis, select(goes_down, fast, slow))
    return [*place, select(goes_down, slow, fast)]


@dataclass
class _StagedRun(AnchoredRun):
    staged: Mapping[Read, Value] = field(kw_only=True)

    def read(self, step: Read) -> Value:
        return self.staged[step] if step in self.staged else super().read(step)


class _Tile:
    """Rows and columns are `i32`s that count from `corner`, which may lie before column 0."""

    def __init__(
        self,
        kernel: Kernel,
        tiles: Tiles,
        corner: Sequence[Value],
        shared: Mapping[SharedTile, Memory],
    ) -> None:
        self._kernel, self._tiles, self._corner, self._shared = kernel, tiles, corner, shared
        self._schedule = tiles.schedule
        self._rows = self._remaining(tiles.row_axis, self._schedule.tile_rows)
        self._first_column = maximum(-corner[-1], 0).to(I32)
        self._columns = self._remaining(-1, tiles.overhang + self._schedule.tile_columns)

    def load(self, shared_tile: SharedTile) -> None:
        """Copies the aligned chunks that hold the tile. All loads are issued before any store."""
        buffer, width, shared = (
            shared_tile.read.buffer,
            shared_tile.width,
            self._shared[shared_tile],
        )
        memory = self._kernel.memory(buffer, shared.dtype)
        # Bytes that cross a branch would each take a register.
        packed = I32 if width * shared.dtype.bytes >= I32.bytes else shared.dtype
        whole = self._kernel.size(buffer.elements, self._corner[-1].dtype) & -width
        has_partial_chunk = not buffer.elements.is_multiple_of(width)

        loaded = []
        for is_needed, source, place in self._chunks(shared_tile):
            is_whole = is_needed & (source < whole) if has_partial_chunk else is_needed
            chunk = Variable(constant(0, shared.dtype).broadcast(width).bitcast(packed))
            with when(is_whole, carry=[chunk]):
                chunk.value = memory.load(source, width).bitcast(packed)
            loaded.append((is_whole, place, chunk.value))
        for is_whole, place, value in loaded:
            with when(is_whole):
                shared.store(place, value.bitcast(shared.dtype), shared_tile.pitch)
        if has_partial_chunk:
            self._load_partial_chunk(shared_tile, memory, whole)

    def compute(self) -> None:
        """A thread's runs are whole granules apart, so it works out their misalignment once."""
        schedule, tiles, thread = self._schedule, self._tiles, self._kernel.thread()
        width, runs = schedule.vector_width, schedule.tile_columns // schedule.vector_width
        across = min(_RUNS_SIDE_BY_SIDE, runs, schedule.threads // tiles.granule)
        down = min(schedule.tile_rows, schedule.threads // across)
        first_row = thread // across % down
        first_run = thread // (across * down) * across + thread % across
        start = constant(tiles.overhang)
        if tiles.overhang:
            start -= self._misalignment(tiles.problem.anchor, first_row, start, tiles.granule)
        start += first_run * width
        first_places = {s: self._place(s, start + iota(width)) for s in self._shared}

        for step in loop(0, runs - first_run, schedule.threads // down, rolled=True):
            column = start + step * width
            with when(self._has_columns(column, width)) as is_whole:
                places = {s: at + step * s.run_pitch for s, at in first_places.items()}
                for row in loop(first_row, self._rows, down, rolled=True):
                    self._compute_run(row, column, places, width)
            if tiles.have_edges:
                with is_whole.otherwise():
                    last = minimum(column + width, self._columns)
                    for single in loop(maximum(column, self._first_column), last, rolled=True):
                        places = {s: self._place(s, single) for s in self._shared}
                        for row in loop(first_row, self._rows, down, rolled=True):
                            self._compute_run(row, single, places, None)

    def _chunks(self, shared_tile: SharedTile) -> Iterator[tuple[Value, Value, Value]]:
        """For each chunk of this thread: whether it is needed, its source and its place.

        They lie in columns whose distance keeps the misalignment, so each is the last one plus a
        constant.
        """
        thread, threads, first = self._kernel.thread(), self._schedule.threads, 0
        stride = self._kernel.size(shared_tile.read.layout.strides[-1], self._corner[-1].dtype)
        while first < shared_tile.chunks:
            most = min(
                shared_tile.chunks - first,
                threads // max(shared_tile.width, shared_tile.vector_width),
            )
            across = 1 << most.bit_length() - 1
            column, within = thread // across, (thread % across + first) * shared_tile.width
            row = within - self._skipped(shared_tile, column)
            source = locate(self._kernel, shared_tile.read.layout, self._point(row, column))
            place = _column_start(shared_tile, column) + within
            for ahead in range(0, shared_tile.columns, threads // across):
                is_needed = (row < self._rows) & self._has_columns(column + ahead, 1)
                distance = ahead // shared_tile.vector_width * shared_tile.run_pitch
                yield is_needed, source + stride * ahead, place + distance
            first += across

    def _load_partial_chunk(self, shared_tile: SharedTile, memory: Memory, start: Value) -> None:
        """Copies what the tile needs of the buffer's last chunk, which is cut short at `start`."""
        kernel, layout = self._kernel, shared_tile.read.layout
        ends = (self._first_column, self._columns - 1)
        highest = maximum(*(locate(kernel, layout, self._point(self._rows, c)) for c in ends))
        with when(highest > start):
            first = self._first_column + kernel.thread()
            for column in loop(first, self._columns, self._schedule.threads, rolled=True):
                top = locate(kernel, layout, self._point(constant(0), column))
                first_row = minimum(maximum(start - top, 0), self._rows).to(I32)
                for row in loop(first_row, self._rows, rolled=True):
                    place = self._place(shared_tile, column) + row
                    self._shared[shared_tile].store(place, memory.load(top + row))

    def _compute_run(
        self, row: Value, column: Value, places: Mapping[SharedTile, Value], width: int | None
    ) -> None:
        staged = {}
        for shared_tile, place in places.items():
            elements = [self._shared[shared_tile].load(each + row) for each in place.elements()]
            value = elements[0] if width is None else from_elements(elements)
            staged[shared_tile.read] = self._kernel.memory(shared_tile.read.buffer).from_storage(
                value
            )
        problem, point = self._tiles.problem, self._point(row, column)
        _StagedRun(
            self._kernel,
            problem.expression,
            point,
            vector_width=width,
            problem=problem,
            staged=staged,
        ).store_all()

    def _place(self, shared_tile: SharedTile, column: Value) -> Value:
        """Where row 0 of a column lies in shared memory."""
        return _column_start(shared_tile, column) + self._skipped(shared_tile, column)

    def _skipped(self, shared_tile: SharedTile, column: Value) -> Value:
        if shared_tile.is_aligned:
            return constant(0)
        return self._misalignment(shared_tile.read.layout, constant(0), column, shared_tile.width)

    def _misalignment(self, layout: Layout, row: Value, column: Value, width: int) -> Value:
        """Only the low bits matter, so 32 will do for any tensor."""
        point = [coordinate.to(I32) for coordinate in self._point(row, column)]
        return locate(self._kernel, layout, point) & width - 1

    def _point(self, row: Value, column: Value) -> list[Value]:
        point = list(self._corner)
        point[self._tiles.row_axis] += row
        point[-1] += column
        return point

    def _has_columns(self, first: Value, count: int) -> Value:
        return (first >= self._first_column) & (first + count <= self._columns)

    def _remaining(self, axis: int, limit: int) -> Value:
        start = self._corner[axis]
        extent = self._kernel.size(self._tiles.problem.shape[axis], start.dtype)
        return minimum(extent - start, limit).to(I32)


def _column_start(shared_tile: SharedTile, column: Value) -> Value:
    return column * shared_tile.pitch + column // shared_tile.vector_width * shared_tile.padding
