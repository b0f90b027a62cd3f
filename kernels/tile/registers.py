"""A tile in the registers of a wave or a warpgroup, which knows what each lane holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from ridgeline.ir.dtypes import I32, DType
from ridgeline.kernels.builder import (
    Kernel,
    Operand,
    Value,
    Variable,
    as_value,
    assign,
    concatenate,
    constant,
    from_elements,
    values_of,
)
from ridgeline.kernels.builder.memory import storage_type
from ridgeline.kernels.expression.numerics import round_to
from ridgeline.kernels.hardware.matrix_cores import Instruction, LaneLayout
from ridgeline.kernels.hardware.mma import first_position
from ridgeline.kernels.tile.collectives import reduce_lanes, reduce_tree
from ridgeline.targets.gpus import Target


@dataclass(frozen=True)
class Side:
    """The rows or columns that a wave holds from `origin` on. This lane's start at `first`."""

    layout: LaneLayout
    origin: Value
    first: Value

    @staticmethod
    def of(layout: LaneLayout, lane: Value, origin: Operand = 0) -> Side:
        return Side(layout, as_value(origin), first_position(layout, lane) + origin)

    def __len__(self) -> int:
        return len(self.layout.offsets)

    @property
    def offsets(self) -> Value:
        """From `first`, as a vector."""
        return from_elements([constant(offset) for offset in self.layout.offsets])


class RegisterTile:
    """A lane has one vector for each of its `rows`, with an element for each of its `columns`.

    A quantity that belongs to a whole row, such as its maximum, is an ordinary vector with an
    element for each of the lane's rows. Like a `Variable`, a tile that is assigned must be carried.
    """

    def __init__(self, rows: Side, columns: Side, vectors: Sequence[Value]) -> None:
        self.rows, self.columns = rows, columns
        self.variables = [Variable(vector.broadcast(len(columns))) for vector in vectors]

    @staticmethod
    def zeros(rows: Side, columns: Side, dtype: DType) -> RegisterTile:
        return RegisterTile(rows, columns, [constant(0, dtype)] * len(rows))

    @staticmethod
    def of(rows: Side, columns: Side, elements: Mapping[tuple[int, int], Value]) -> RegisterTile:
        """`elements` are by their offsets."""
        down, across = rows.layout.offsets, columns.layout.offsets
        vectors = [from_elements([elements[row, column] for column in across]) for row in down]
        return RegisterTile(rows, columns, vectors)

    @property
    def vectors(self) -> list[Value]:
        return values_of(self.variables)

    def __getitem__(self, offsets: tuple[int, int]) -> Value:
        row, column = offsets
        vector = self.variables[self.rows.layout.offsets.index(row)].value
        return vector[self.columns.layout.offsets.index(column)]

    def assign(self, other: RegisterTile) -> None:
        assign(self.variables, other.vectors)

    def split(self, columns: Side) -> list[RegisterTile]:
        """From left to right, as tiles that each have these `columns`."""
        width = len(columns)
        return [
            RegisterTile(self.rows, columns, [row.slice(first, width) for row in self.vectors])
            for first in range(0, len(self.columns), width)
        ]

    def transposed(self) -> RegisterTile:
        """No element changes lanes."""
        places = product(self.rows.layout.offsets, self.columns.layout.offsets)
        return RegisterTile.of(self.columns, self.rows, {at[::-1]: self[at] for at in places})

    def map(self, function: Callable[..., Value], *by_row: Value) -> RegisterTile:
        """`function` of each row, and of that row's element of each of `by_row`."""
        rows = enumerate(self.vectors)
        vectors = [function(vector, *(each[row] for each in by_row)) for row, vector in rows]
        return RegisterTile(self.rows, self.columns, vectors)

    def __mul__(self, by_row: Value) -> RegisterTile:
        return self.map(Value.__mul__, by_row)

    def __sub__(self, by_row: Value) -> RegisterTile:
        return self.map(Value.__sub__, by_row)

    def reduce_in_lane(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Of each row, over this lane's columns. `across_lanes` completes that."""
        return from_elements([reduce_tree(combine, vector.elements()) for vector in self.vectors])

    def across_lanes(
        self, kernel: Kernel, combine: Callable[[Value, Value], Value], by_row: Value
    ) -> Value:
        """Combines the lanes that share a row, and gives all of them the result."""
        distances = [1 << bit for bit, weight in enumerate(self.columns.layout.weights) if weight]
        (total,) = reduce_lanes(
            kernel, lambda a, b: [combine(*a, *b)], [by_row], distances[0], 2 * distances[-1]
        )
        return total

    def as_operand(self, unit: Instruction, dtype: DType, target: Target) -> RegisterOperand:
        """Rounded to `dtype`. No element changes lanes, as `unit` is a chained instruction."""
        rounded = (round_to(vector, dtype, target) for vector in self.vectors)
        words = [vector.bitcast(storage_type(dtype)).bitcast(I32) for vector in rounded]
        height, run = len(unit.a_rows.offsets), unit.run * dtype.bytes // I32.bytes
        length = run * len(unit.k.offsets)

        def block(rows: Sequence[Value], first: int) -> Variable:
            starts = range(first, first + length, run)
            return Variable(concatenate([row.slice(at, run) for at in starts for row in rows]))

        slices = [
            [block(words[row : row + height], first) for row in range(0, len(words), height)]
            for first in range(0, len(self.columns) * dtype.bytes // I32.bytes, length)
        ]
        return RegisterOperand(self.rows, slices)


@dataclass(frozen=True)
class RegisterOperand:
    """Operand A. Each of its `slices` of K has one instruction's words for each block of rows."""

    rows: Side
    slices: Sequence[Sequence[Variable]]

    @property
    def variables(self) -> list[Variable]:
        return [block for blocks in self.slices for block in blocks]

    def assign(self, other: RegisterOperand) -> None:
        assign(self.variables, values_of(other.variables))
