"""Products on wgmma, which a warpgroup starts and later waits for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ridgeline.ir.dtypes import I64, DType
from ridgeline.kernels.builder import Value, Variable, assign, fma, values_of
from ridgeline.kernels.hardware.matrix_cores import WGMMA_PART, LaneLayout
from ridgeline.kernels.hardware.nvidia.wgmma import (
    BLOCK_ROWS,
    DEPTH_BYTES,
    Term,
    Wgmma,
    descriptor,
    wait_for_products,
)
from ridgeline.kernels.tile.registers import RegisterOperand, RegisterTile, Side
from ridgeline.kernels.tile.shared import SharedTile

_PART_ROWS, _PART_COLUMNS = WGMMA_PART.c_rows, WGMMA_PART.c_columns


def warpgroup_rows(count: int, origin: Value, warp: Value, lane: Value) -> Side:
    """A warp has 16 rows of each block of 64."""
    blocks = range(0, count, BLOCK_ROWS)
    offsets = tuple(block + at for block in blocks for at in _PART_ROWS.offsets)
    layout = LaneLayout(_PART_ROWS.weights, offsets)
    return Side.of(layout, lane, origin + warp % 4 * _PART_ROWS.extent)


def warpgroup_columns(count: int, lane: Value) -> Side:
    return Side.of(_PART_COLUMNS.repeated(count // _PART_COLUMNS.extent), lane)


@dataclass(frozen=True)
class SharedOperand:
    """The first `depth` of K of a tile in shared memory."""

    tile: SharedTile
    dtype: DType
    depth: int
    descriptor: Value

    @staticmethod
    def at(address: Value, tile: SharedTile, dtype: DType, depth: int) -> SharedOperand:
        fields = descriptor(address, tile.pitch_bytes, tile.slab_bytes, tile.is_k_major)
        return SharedOperand(tile, dtype, depth, fields)

    def moved(self, count: Value, step_bytes: int) -> SharedOperand:
        """Such as to another stage."""
        return replace(self, descriptor=self.descriptor + (count * (step_bytes // 16)).to(I64))

    def slices(self, rows: int) -> list[list[Value]]:
        """For each instruction's worth of K, the descriptor of each block of `rows`."""
        blocks = range(0, rows, BLOCK_ROWS)
        return [
            [self.descriptor + self.tile.start(row, k) // 16 for row in blocks]
            for k in range(0, self.depth, DEPTH_BYTES // self.dtype.bytes)
        ]


class WarpgroupProduct:
    """A sum of products, which may be in flight. It has no registers until its first term."""

    def __init__(self, rows: Side, columns: Side) -> None:
        self._rows, self._columns = rows, columns
        self.variables: list[Variable] = []

    @staticmethod
    def onto(addend: RegisterTile) -> WarpgroupProduct:
        product = WarpgroupProduct(addend.rows, addend.columns)
        product._assign([addend[place] for place in product._places])
        return product

    def add(self, a: SharedOperand | RegisterOperand, b: SharedOperand) -> WarpgroupProduct:
        """Starts adding `a` times the transpose of `b`, as one group for `wait`."""
        if isinstance(a, SharedOperand):
            slices, is_k_major = a.slices(self._rows.layout.extent), a.tile.is_k_major
        else:
            slices, is_k_major = [values_of(each) for each in a.slices], True
        terms = [
            Term(number, block, right)
            for blocks, (right,) in zip(slices, b.slices(1), strict=True)
            for number, block in enumerate(blocks)
        ]
        unit = Wgmma(b.dtype, self._columns.layout.extent, is_k_major, b.tile.is_k_major)
        self._assign(unit.start(terms, self._values or None))
        return self

    def add_scaled(self, term: WarpgroupProduct, scales: RegisterTile) -> None:
        """Adds a finished product, each element of it times its scale, in true f32."""
        parts = zip(term._values, self._places, self._values, strict=True)
        self._assign([fma(value, scales[place], total) for value, place, total in parts])

    def wait(self, pending: int) -> WarpgroupProduct:
        """For all of the warpgroup's groups but the last `pending`."""
        self._assign(wait_for_products(pending, self._values))
        return self

    @property
    def result(self) -> RegisterTile:
        """Once all that was added to it has been waited for."""
        elements = dict(zip(self._places, self._values, strict=True))
        return RegisterTile.of(self._rows, self._columns, elements)

    @property
    def _places(self) -> list[tuple[int, int]]:
        """Each register's offsets, in the instruction's order."""
        return [
            (block + row, first + column)
            for block in range(0, self._rows.layout.extent, BLOCK_ROWS)
            for first in range(0, self._columns.layout.extent, _PART_COLUMNS.extent)
            for row in _PART_ROWS.offsets
            for column in _PART_COLUMNS.offsets
        ]

    @property
    def _values(self) -> list[Value]:
        return values_of(self.variables)

    def _assign(self, values: Sequence[Value]) -> None:
        self.variables = self.variables or [Variable(value) for value in values]
        assign(self.variables, values)
