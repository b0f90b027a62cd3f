"""Entries in a kernel: how they compare, and where they come from and go."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import DType
from ridgeline.ir.dtypes import dtype as dtype_named
from ridgeline.ir.sizes import Size, SizeLike
from ridgeline.kernels.builder import (
    Kernel,
    Memory,
    Operand,
    Value,
    Variable,
    allocate_shared,
    compare,
    constant,
    index_type,
    minimum,
    select,
    when,
)
from ridgeline.kernels.builder.kernel import coordinates
from ridgeline.kernels.builder.memory import as_stored
from ridgeline.kernels.expression.evaluation import Run
from ridgeline.kernels.expression.floats import MANTISSA_BITS
from ridgeline.kernels.expression.numerics import round_to
from ridgeline.kernels.expression.steps import Placeholder
from ridgeline.kernels.families.family import scratch_buffer
from ridgeline.kernels.families.scratch import SORT_SCRATCH
from ridgeline.kernels.families.sort.comparators import Order
from ridgeline.kernels.families.sort.problem import SortProblem
from ridgeline.kernels.families.sort.schedule import Packing, SortSchedule, word_for
from ridgeline.kernels.tile.collectives import either

Entry: TypeAlias = Sequence[Value]


def precedes(first: Entry, second: Entry) -> Value:
    is_less = compare("ult", first[0], second[0])
    if len(first) == 1:
        return is_less
    return is_less | (first[0] == second[0]) & precedes(first[1:], second[1:])


def last_entry(packing: Packing) -> list[Value]:
    """None comes after it, so it serves as padding."""
    return [constant(-1, word) for word in packing.words]


@dataclass(frozen=True)
class EntryArray:
    """An array for each word."""

    words: Sequence[Memory]

    @staticmethod
    def shared(packing: Packing, count: int) -> EntryArray:
        return EntryArray([allocate_shared(word, count) for word in packing.words])

    def load(self, index: Operand) -> list[Value]:
        return [memory.load(index) for memory in self.words]

    def store(self, index: Operand, entry: Entry) -> None:
        for memory, word in zip(self.words, entry, strict=True):
            memory.store(index, word)


@dataclass(frozen=True)
class Scratch:
    """Rows of entries between two launches: one `layer` of so many `layers`."""

    packing: Packing
    rows: Size
    stride: Size
    layer: SizeLike = 0
    layers: int = 1

    @property
    def read_buffers(self) -> tuple[Buffer, ...]:
        words = enumerate(self.packing.words, start=SORT_SCRATCH)
        return tuple(scratch_buffer(*word, self.layers * self.rows * self.stride) for word in words)

    written_buffers = read_buffers

    def load(self, kernel: Kernel, row: Value, position: Value) -> list[Value]:
        return self._array(kernel).load(self._start(kernel, row) + position)

    def store(self, kernel: Kernel, row: Value, rank: Value, entry: Entry) -> None:
        self._array(kernel).store(self._start(kernel, row) + rank, entry)

    def _start(self, kernel: Kernel, row: Value) -> Value:
        rows_before = kernel.size(self.rows * self.layer, row.dtype) + row
        return rows_before * kernel.size(self.stride, row.dtype)

    def _array(self, kernel: Kernel) -> EntryArray:
        return EntryArray([kernel.memory(buffer) for buffer in self.read_buffers])


@dataclass(frozen=True)
class Operands:
    """The problem's own tensors: entries are made of its keys, and turned into its results."""

    problem: SortProblem
    schedule: SortSchedule

    @cached_property
    def packing(self) -> Packing:
        longest = min(self.problem.rowwise.length.high, self.schedule.longest_row)
        return Packing(self.problem.order.bits, max((longest - 1).bit_length(), 1))

    @cached_property
    def row_type(self) -> DType:
        return index_type(*self.problem.rowwise.index_limits)

    @property
    def read_buffers(self) -> tuple[Buffer, ...]:
        return self.problem.rowwise.read_buffers

    @property
    def written_buffers(self) -> tuple[Buffer, ...]:
        return self.problem.rowwise.results.written_buffers

    def load(self, kernel: Kernel, row: Value, position: Value) -> list[Value]:
        words = self.packing.words
        code = _encode(self._key(self._source(kernel, row, position)), self.problem.order)
        code = code.to(words[0]) << words[0].bits - code.dtype.bits
        place = position.to_unsigned(words[-1]) << self.packing.position_shift
        return [code | place] if len(words) == 1 else [code, place]

    def store(self, kernel: Kernel, row: Value, rank: Value, entry: Entry) -> None:
        rowwise, order, packing = self.problem.rowwise, self.problem.order, self.packing
        position = entry[-1] >> packing.position_shift & 2**packing.position_bits - 1
        position = position.to(self.schedule.position_type)
        word = word_for(order.bits)
        key, is_exact = _decode((entry[0] >> entry[0].dtype.bits - word.bits).to(word), order)
        if is_exact is not None and Placeholder(order.dtype, 0) in rowwise.results.steps:
            bits = Variable(as_stored(key))
            with when(~is_exact, carry=[bits]):
                bits.value = as_stored(self._key(self._source(kernel, row, position)))
            key = bits.value.bitcast(order.dtype)
        others = map(self._source(kernel, row, position).value, rowwise.operands[1:])
        point = [*coordinates(kernel, row, rowwise.rows), rank]
        Run(kernel, rowwise.results, point, placeholders=[key, *others]).store_all()

    def _source(self, kernel: Kernel, row: Value, position: Value) -> Run:
        rowwise = self.problem.rowwise
        outer = coordinates(kernel, row, rowwise.rows)
        return Run(kernel, rowwise.source, [*outer, *coordinates(kernel, position, rowwise.along)])

    def _key(self, source: Run) -> Value:
        value = source.value(self.problem.rowwise.operands[0])
        return round_to(value, self.problem.order.dtype, source.kernel.target)


Rows: TypeAlias = Operands | Scratch


def load_padded(
    kernel: Kernel, rows: Rows, row: Value, positions: Sequence[Value], end: Value
) -> list[list[Value]]:
    """From `end` on, a position loads the last entry again, so that no branch parts the loads."""
    loaded = [rows.load(kernel, row, minimum(position, end - 1)) for position in positions]
    padding = last_entry(rows.packing)
    return [either(at < end, entry, padding) for at, entry in zip(positions, loaded, strict=True)]


def _encode(key: Value, order: Order) -> Value:
    """A word whose highest bits, as an unsigned number, ascend in this order."""
    word = word_for(order.bits)
    if order.dtype.is_float:
        key = key.bitcast(dtype_named(f"i{order.bits}"))
    code = key.to(word) << word.bits - order.bits
    if order.dtype.is_float:
        magnitude = code & ~_sign(word)
        signed = select(code < 0, -magnitude, magnitude)
        code = select(magnitude > _infinity(order), _nan(order), signed)
    return code ^ _flipped_bits(order)


def _decode(code: Value, order: Order) -> tuple[Value, Value | None]:
    """The key, and for a float whether that is exact: zeros share one code, and so do NaNs."""
    word, spare = code.dtype, code.dtype.bits - order.bits
    code = (code ^ _flipped_bits(order)) & -(1 << spare)
    if not order.dtype.is_float:
        return (code >> spare).to(order.dtype), None
    bits = (abs(code) | code & _sign(word)) >> spare
    key = bits.to(dtype_named(f"i{order.bits}")).bitcast(order.dtype)
    return key, (code != 0) & (code != _nan(order))


def _sign(word: DType) -> int:
    return 1 << word.bits - 1


def _highest(order: Order, bits: int) -> int:
    """So many ones, at the top of a key's word."""
    return (1 << bits) - 1 << word_for(order.bits).bits - bits


def _flipped_bits(order: Order) -> int:
    sign = _highest(order, int(not order.is_unsigned))
    return sign ^ _highest(order, order.bits * order.is_descending)


def _infinity(order: Order) -> int:
    return _highest(order, order.bits - 1 - MANTISSA_BITS[order.dtype]) >> 1


def _nan(order: Order) -> int:
    return _highest(order, order.bits - 1) >> 1
