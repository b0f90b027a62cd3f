"""Products that one wave computes by itself, on `mma.sync`, MFMA or plain `fma`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from ridgeline.ir.dtypes import F32, I32, dtype
from ridgeline.kernels.builder import (
    Operand,
    Value,
    Variable,
    concatenate,
    from_elements,
    values_of,
)
from ridgeline.kernels.builder.memory import SHARED, load_from
from ridgeline.kernels.hardware.matrix_cores import Instruction, LaneLayout
from ridgeline.kernels.hardware.mma import first_position, multiply_add
from ridgeline.kernels.hardware.nvidia.ptx import load_matrices
from ridgeline.kernels.tile.registers import RegisterOperand, RegisterTile, Side
from ridgeline.kernels.tile.shared import VECTOR_BYTES, SharedTile


@dataclass(frozen=True)
class Blocks:
    """One side of a wave's product: `count` instructions' worth, from `origin` on.

    `operand` is how they lie in that side's operand, and `result` in the accumulators.
    """

    operand: LaneLayout
    result: LaneLayout
    count: int
    origin: Operand
    lane: Value
    interleave: int = 1

    @property
    def side(self) -> Side:
        return Side.of(self.result.repeated(self.count, self.interleave), self.lane, self.origin)

    def places(self, block: int) -> list[int]:
        return [self.result.place(block, at, self.interleave) for at in self.result.offsets]


@dataclass(frozen=True)
class OperandReader:
    """Reads a wave's `blocks` of A or B from a tile in shared memory, from its own `k` on.

    A swizzled tile is read by `ldmatrix`. If another is not K-major, a lane's wide load yields
    neighbouring rows at one K, which go to the same place in several interleaved blocks.
    """

    unit: Instruction
    tile: SharedTile
    blocks: Blocks
    k: Operand = 0

    @staticmethod
    def of(unit: Instruction, tile: SharedTile, blocks: Blocks, k: Operand = 0) -> OperandReader:
        if not (tile.is_k_major or tile.is_swizzled):
            blocks = replace(
                blocks, interleave=math.gcd(blocks.count, VECTOR_BYTES // tile.element_bytes)
            )
        return OperandReader(unit, tile, blocks, k)

    def read(self, stage: Value, k: int) -> list[Value]:
        """The blocks for the instruction that starts at `k`."""
        if self.tile.is_swizzled:
            return self._read_matrices(stage, k)
        unit, tile, blocks = self.unit, self.tile, self.blocks
        rows, lane, interleave = blocks.operand, blocks.lane, blocks.interleave
        own_row = first_position(rows, lane) * interleave + blocks.origin
        own = own_row, first_position(unit.k, lane) * unit.run + self.k
        runs = [(at, k + run * unit.run) for run in unit.k.offsets for at in rows.offsets]

        def address(block: int, position: int, k: int) -> Value:
            return stage + tile.offset(own, rows.place(block, position, interleave), k)

        if tile.is_k_major:
            words = unit.run * tile.element_bytes // 4
            return [
                concatenate([load_from(address(block, *run), SHARED, I32, words) for run in runs])
                for block in range(blocks.count)
            ]
        element, read = F32 if unit.dtype == F32 else dtype(f"i{unit.dtype.bits}"), []
        for block in range(0, blocks.count, interleave):
            addresses = [address(block, at, k + i) for at, k in runs for i in range(unit.run)]
            loaded = [load_from(at, SHARED, element, interleave) for at in addresses]
            for member in range(interleave):
                own_elements = [neighbours[member] for neighbours in loaded]
                is_scalar = unit.kind == "fma"
                read.append(
                    own_elements[0] if is_scalar else from_elements(own_elements).bitcast(I32)
                )
        return read

    def _read_matrices(self, stage: Value, k: int) -> list[Value]:
        """Each `ldmatrix` reads 16 rows by 32 bytes: one block of A, or two of B."""
        blocks, tile = self.blocks, self.tile
        lane, words = blocks.lane, 2 * len(blocks.operand.offsets)
        line, first_half, second_half = lane % 8, lane // 8 % 2, lane // 16
        row_half, k_half = (first_half, second_half) if words == 4 else (second_half, first_half)
        row, own_k = row_half * 8 + blocks.origin, k_half * (self.unit.depth // 2) + self.k
        own = (row + line, own_k) if tile.is_k_major else (row, own_k + line)
        loaded = []
        for first in range(0, blocks.count * blocks.operand.extent, 16):
            at = stage + tile.offset(own, first, k)
            loaded += load_matrices(at, transposed=not tile.is_k_major)
        return [from_elements(loaded[at : at + words]) for at in range(0, len(loaded), words)]


def row_blocks(unit: Instruction, rows: int, origin: Operand, lane: Value) -> Blocks:
    return Blocks(unit.a_rows, unit.c_rows, rows // unit.m, origin, lane)


def column_blocks(unit: Instruction, columns: int, origin: Operand, lane: Value) -> Blocks:
    return Blocks(unit.b_rows, unit.c_columns, columns // unit.n, origin, lane)


class WaveProduct:
    """A sum of products, with one variable for each instruction's accumulators."""

    def __init__(
        self, unit: Instruction, rows: Blocks, columns: Blocks, addend: RegisterTile | None = None
    ) -> None:
        dtype = F32 if unit.dtype.is_float else I32
        addend = addend or RegisterTile.zeros(rows.side, columns.side, dtype)
        self._unit, self._sides = unit, (addend.rows, addend.columns)
        self._places = [
            list(product(rows.places(i), columns.places(j)))
            for i, j in product(range(rows.count), range(columns.count))
        ]
        blocks = ([addend[place] for place in places] for places in self._places)
        self.variables = [Variable(from_elements(b) if len(b) > 1 else b[0]) for b in blocks]

    def add_slice(self, a_blocks: Sequence[Value], b_blocks: Sequence[Value]) -> None:
        """Goes to and fro, so that each instruction shares an operand with the one before."""
        for i, a in enumerate(a_blocks):
            for j, b in list(enumerate(b_blocks))[:: -1 if i % 2 else 1]:
                accumulators = self.variables[i * len(b_blocks) + j]
                accumulators.value = multiply_add(self._unit, a, b, accumulators.value)

    def add(self, a: RegisterOperand, b: OperandReader, stage: Value) -> WaveProduct:
        """Adds `a` times the transpose of the tile in `stage`."""
        for number, blocks in enumerate(a.slices):
            self.add_slice(values_of(blocks), b.read(stage, number * self._unit.depth))
        return self

    @property
    def result(self) -> RegisterTile:
        elements = {
            place: accumulators.value[number]
            for accumulators, places in zip(self.variables, self._places, strict=True)
            for number, place in enumerate(places)
        }
        return RegisterTile.of(*self._sides, elements)
