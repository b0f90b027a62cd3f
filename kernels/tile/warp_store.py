"""Stores a wgmma's result through the epilogue, a warp's 16 rows by a few columns at a time.

Straight from registers, a warp's store would touch eight rows by 16 bytes or so. So each subtile
passes through a slot of shared memory, from which TMA sends it if it can. For the same reason, an
operand of the result's shape, such as a residual, comes in through that slot.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ridgeline.ir.dtypes import I32
from ridgeline.ir.sizes import Size, divides, maximum, size
from ridgeline.kernels.builder import Kernel, Value, Variable, constant, from_elements, loop, when
from ridgeline.kernels.builder.memory import SHARED, as_stored, load_from, storage_type, store_to
from ridgeline.kernels.expression.steps import Read
from ridgeline.kernels.hardware.nvidia.ptx import load_matrices, store_matrices
from ridgeline.kernels.hardware.nvidia.synchronization import WARP, fence_for_async_reads, sync_warp
from ridgeline.kernels.hardware.nvidia.tensor_map import MOST_AXES, TensorMap, wait_for_stores
from ridgeline.kernels.tile.epilogue import EpilogueTile, Fragment
from ridgeline.kernels.tile.matrices import Epilogue, is_aligned
from ridgeline.kernels.tile.registers import RegisterTile, Side
from ridgeline.kernels.tile.shared import STAGING_ROWS, STAGING_SLOT_BYTES, VECTOR_BYTES, SharedTile

_LOADS_IN_FLIGHT = 4
# Elements of a staged read that a lane loads at once.
_VECTOR = VECTOR_BYTES // 2


def stores_by_tma(epilogue: Epilogue, tile_columns: int) -> Size:
    """1 at the run-time sizes where TMA can write the result."""
    write = epilogue.expression.writes[0]
    is_matrix = len(epilogue.rows) == len(epilogue.columns) == 1
    fits_a_map = is_matrix and len(_map_batch(epilogue)) <= MOST_AXES - 2
    if not (fits_a_map and epilogue.staging_columns(tile_columns)):
        return size(0)
    elements = 16 // write.buffer.dtype.bytes
    return is_aligned(write.layout, -1, elements) * divides(elements, epilogue.n)


def _map_batch(epilogue: Epilogue) -> list[int]:
    return [axis for axis, extent in enumerate(epilogue.batch) if extent != 1][::-1]


@dataclass(frozen=True)
class Subtile:
    """A warp's 16 rows from `row`, by `width` columns. A lane has `halves` of it in two rows.

    It has also `fetched` whole vectors of the staged reads, by their steps.
    """

    block: int
    row: Value
    column: int
    width: int
    halves: tuple[Fragment, ...]
    fetched: dict[int, list[Value]] = field(default_factory=dict)

    @property
    def tile(self) -> EpilogueTile:
        return self.halves[0].tile


class WarpStore:
    """The warp has `slot_count` slots of its own from `slots` on, so it waits for no other.

    Results leave through `map` at the sizes where `by_tma` is 1. The epilogue's other operands are
    read ahead into `spare_registers`.
    """

    def __init__(
        self,
        kernel: Kernel,
        epilogue: Epilogue,
        rows: Side,
        columns: Side,
        slots: Value,
        slot_count: int,
        map: TensorMap | None,
        by_tma: Size,
        spare_registers: int,
    ) -> None:
        self.kernel, self.epilogue, self.rows, self.columns = kernel, epilogue, rows, columns
        self.slots, self.slot_count, self.map, self.by_tma = slots, slot_count, map, by_tma
        self.lane = kernel.thread() % WARP
        self.subtiles_sent = Variable(constant(0))
        self._write = epilogue.expression.writes[0]
        self._width = epilogue.staging_columns(columns.layout.extent) or 32
        self._ahead = max(spare_registers // self._read_registers, 0)

    def begin(self, tile: EpilogueTile) -> list[Subtile]:
        """Cuts up the warp's rows, and prefetches what fits of the epilogue's other operands.

        Subtiles of the same columns follow one another, or what they share would be held and spill.
        """
        subtiles = [
            self._subtile(tile, block, column, width)
            for column, width in _cut(self.columns.layout.extent, self._width)
            for block in range(len(self.rows) // 2)
        ]
        for subtile in subtiles[: self._ahead]:
            self._prefetch(subtile)
        return subtiles

    def finish(self, subtiles: Sequence[Subtile], *results: RegisterTile) -> None:
        """`results` are the epilogue's placeholders."""
        for number, subtile in enumerate(subtiles):
            for later in subtiles[number + self._ahead :][:1]:
                self._prefetch(later)
            for row, half in enumerate(subtile.halves, start=2 * subtile.block):
                vectors = (result.vectors[row] for result in results)
                half.placeholders = [
                    v.slice(subtile.column // 4, subtile.width // 4) for v in vectors
                ]
            if self._is_staged(subtile):
                self._store_through_shared(subtile)
            else:
                for half in subtile.halves:
                    half.store_all()

    def drain(self) -> None:
        """Shared memory must outlive the stores that read it."""
        if self.map:
            wait_for_stores(pending=0)

    def build_map(self, shared_copy: Value) -> None:
        assert self.map is not None
        e, write, emit = self.epilogue, self._write, self.kernel.size
        element, batch = write.buffer.dtype.bytes, _map_batch(e)
        strides = (write.layout.strides[axis] for axis in (-2, *batch))
        with when(emit(self.by_tma, I32) != 0):
            self.map.build(
                lane=self.lane,
                shared_copy=shared_copy,
                base=self.kernel.memory(write.buffer).address(emit(write.layout.offset)),
                element_bytes=element,
                extents=[emit(n, I32) for n in (e.n, e.m, *(e.batch[axis] for axis in batch))],
                stride_bytes=[emit(maximum(stride * element, 16)) for stride in strides],
                box_length=self._width,
                box=[STAGING_ROWS, *(1 for _ in batch)],
            )

    @property
    def _read_registers(self) -> int:
        """What the reads of one subtile take."""
        registers, least_bytes = 1, 2 if self.epilogue.columns[-1].is_multiple_of(2) else 4
        for read in self.epilogue.expression.reads:
            by_row, by_column = self.epilogue.varies(read.layout)
            in_row = self._width * max(read.dtype.bytes, least_bytes) // 16 if by_column else 1
            registers += (1 + by_row) * in_row
        return registers

    def _subtile(self, tile: EpilogueTile, block: int, column: int, width: int) -> Subtile:
        rows = self.rows.layout.offsets[2 * block :][:2]
        offsets = self.columns.layout.offsets[column // 4 :][: width // 4]
        halves = (tile.fragment(self.rows.first + row, self.columns, offsets) for row in rows)
        return Subtile(block, self.rows.origin + rows[0], column, width, tuple(halves))

    def _is_staged(self, subtile: Subtile) -> bool:
        return subtile.width >= 16 and self.slot_count > 0

    def _prefetch(self, subtile: Subtile) -> None:
        tile = subtile.tile
        for step, read in enumerate(self.epilogue.expression.steps):
            if not isinstance(read, Read):
                continue
            if self._is_staged(subtile) and _has_whole_vectors(tile, read):
                places = self._vector_places(subtile)
                points = ((subtile.row + row, column + subtile.column) for row, column in places)
                subtile.fetched[step] = [tile.run(*at, _VECTOR).read(read) for at in points]
            else:
                for half in subtile.halves:
                    half.value(step)

    def _vector_places(self, subtile: Subtile) -> list[tuple[Value, Value]]:
        """The rows and columns of a lane's vectors, where neighbouring lanes have neighbours."""
        in_row = subtile.width // _VECTOR
        row, column = self.lane // in_row, self.lane % in_row * _VECTOR
        return [(row + first, column) for first in range(0, STAGING_ROWS, WARP // in_row)]

    def _hand_out(self, subtile: Subtile, step: int, slot: Value) -> None:
        """Gives each lane the elements of a staged read that go with its accumulators."""
        staged, vectors = SharedTile(STAGING_ROWS, subtile.width, 2), subtile.fetched[step]
        for place, vector in zip(self._vector_places(subtile), vectors, strict=True):
            store_to(slot + staged.offset(place), SHARED, as_stored(vector).bitcast(I32))
        sync_warp()
        rows = self._matrix_rows(slot, staged)
        words = [word for row in rows for word in load_matrices(row, transposed=False)]
        sync_warp()
        dtype = self.epilogue.expression.steps[step].dtype
        for number, half in enumerate(subtile.halves):
            own = from_elements(words[number::2]).bitcast(storage_type(dtype))
            half.given({step: own.bitcast(dtype)})

    def _matrix_rows(self, slot: Value, staged: SharedTile) -> list[Value]:
        """A lane's address for `ldmatrix` or `stmatrix`, for each 16 columns."""
        own = self.lane % 16, self.lane // 16 * 8
        return [slot + staged.offset(own, k=column) for column in range(0, staged.depth, 16)]

    def _store_through_shared(self, subtile: Subtile) -> None:
        by_tma = self.by_tma * int(subtile.width == self._width)
        slot = self.slots + self.subtiles_sent.value % self.slot_count * STAGING_SLOT_BYTES
        staged = SharedTile(STAGING_ROWS, subtile.width, self._write.buffer.dtype.bytes)
        if self.map:
            wait_for_stores(pending=self.slot_count - 1)
        sync_warp()
        for step in subtile.fetched:
            self._hand_out(subtile, step, slot)
        halves = [half.stored(self._write).broadcast(subtile.width // 4) for half in subtile.halves]
        self._fill_slot(slot, staged, halves)
        if by_tma != 0:
            self.subtiles_sent.value += 1
            with when(self.kernel.size(by_tma, I32) != 0):
                fence_for_async_reads()
                sync_warp()
                with when(self.lane == 0):
                    self._send_by_tma(subtile, slot)
        if by_tma != 1:
            with when(self.kernel.size(by_tma, I32) == 0):
                sync_warp()
                self._send_by_threads(subtile, slot, staged)

    def _fill_slot(self, slot: Value, staged: SharedTile, halves: Sequence[Value]) -> None:
        lane = self.lane
        upper, lower = (half.bitcast(storage_type(half.dtype)).bitcast(I32) for half in halves)
        if staged.element_bytes == 2:
            for n, address in enumerate(self._matrix_rows(slot, staged)):
                store_matrices(
                    address, [half[2 * n + at] for at in (0, 1) for half in (upper, lower)]
                )
        else:
            for pair in range(staged.depth // 8):
                for row, half in ((0, upper), (8, lower)):
                    offset = staged.offset((lane // 4, lane % 4 * 2), row, pair * 8)
                    store_to(slot + offset, SHARED, half.slice(2 * pair, 2))

    def _send_by_tma(self, subtile: Subtile, slot: Value) -> None:
        assert self.map is not None
        tile = subtile.tile
        batch = (tile.batch[axis] for axis in _map_batch(self.epilogue))
        self.map.store(slot, [tile.column + subtile.column, tile.row + subtile.row, *batch])

    def _send_by_threads(self, subtile: Subtile, slot: Value, staged: SharedTile) -> None:
        """Neighbouring lanes take neighbouring columns, as many each as the alignment allows."""
        tile, write = subtile.tile, self._write
        dtype, last_axis = write.buffer.dtype, len(write.layout.strides) - 1
        width = tile.widest_run(write.layout.alignment(last_axis, 16 // dtype.bytes))
        elements, per_pass = STAGING_ROWS * subtile.width, WARP * width
        per_batch = min(elements, _LOADS_IN_FLIGHT * per_pass)
        for first in loop(0, elements, per_batch, rolled=True):
            numbers = [first + at + self.lane * width for at in range(0, per_batch, per_pass)]
            places = [(number // subtile.width, number % subtile.width) for number in numbers]
            vector, stored = width if width > 1 else None, storage_type(dtype)
            values = [load_from(slot + staged.offset(at), SHARED, stored, vector) for at in places]
            for (row, column), value in zip(places, values, strict=True):
                point = subtile.row + row, column + subtile.column
                run = tile.run(*point, width)
                with when(tile.holds(*point)):
                    run.put(write, value.bitcast(dtype))


def _has_whole_vectors(tile: EpilogueTile, read: Read) -> bool:
    """Whether it is a matrix of 16-bit elements, whose rows are made of aligned vectors."""
    layout = read.layout
    is_matrix = layout.strides[-1] == 1 and tile.epilogue.varies(layout)[0]
    width = tile.widest_run(layout.alignment(len(layout.strides) - 1, _VECTOR))
    return read.dtype.bits == 16 and is_matrix and width == _VECTOR


def _cut(columns: int, widest: int) -> Iterator[tuple[int, int]]:
    """The offsets and widths of subtiles, each a power of two."""
    offset = 0
    while offset < columns:
        width = min(widest, 1 << (columns - offset).bit_length() - 1)
        yield offset, width
        offset += width
