"""Where each segment lies, and which pieces of segments make a workgroup's tile.

Every offset is clamped as it is read, so none leads out of a buffer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import I32, DType
from ridgeline.ir.sizes import Size
from ridgeline.kernels.builder import (
    Kernel,
    Operand,
    Value,
    Variable,
    allocate_shared,
    constant,
    loop,
    loop_while,
    maximum,
    minimum,
    select,
    when,
)
from ridgeline.kernels.families.reorder.problem import ReorderProblem
from ridgeline.kernels.families.reorder.schedule import Tiling
from ridgeline.kernels.tile.collectives import workgroup_total

# Probes any closer would cost more misses than the segments that they save listing.
_FINEST_STRIDE = 16


@dataclass(frozen=True)
class Segment:
    """Fills `start` up to `stop` of the result from the `length` elements at `source`.

    One that has no source elements is padding, and is filled with zeros.
    """

    start: Value
    stop: Value
    source: Value
    length: Value


def clamp(value: Value, low: Operand, high: Operand) -> Value:
    return minimum(maximum(value, low), high)


class Segments:
    """Numbers the segments in the result's order. There must be at least one to read any."""

    def __init__(
        self,
        problem: ReorderProblem,
        size: Callable[[Size], Value],
        load: Callable[[Buffer, Value], Value],
    ) -> None:
        self._problem, self._size, self._load = problem, size, load
        self._tables = size(problem.tables)
        self._slots = size(problem.slots)
        self.count = size(problem.segments)

    @staticmethod
    def in_kernel(kernel: Kernel, problem: ReorderProblem, index_type: DType) -> "Segments":
        size = partial(kernel.size, dtype=index_type)
        return Segments(problem, size, lambda buffer, at: kernel.memory(buffer).load(at))

    def start(self, number: Value) -> Value:
        """Number `count` starts where the last one stops."""
        table, request = self._place(number)
        return self._result_position(table, self._ads_before(request))

    def read(self, number: Value) -> Segment:
        problem, requests = self._problem, self._size(self._problem.requests)
        table, request = self._place(number)
        first_ad = self._ads_before(request)
        last_ad = maximum(self._ads_before(minimum(request + 1, requests)), first_ad)
        if problem.broadcast:
            first_list = self._tables * request + table
            last_list = first_list + 1
        else:
            first_list = self._tables * first_ad + table * (last_ad - first_ad)
            last_list = first_list + (last_ad - first_ad)
        if problem.is_padded:
            last_ad = select(request == requests, self._slots, last_ad)
        source, source_stop = (
            self._position(problem.source_offsets, problem.source, list_number)
            for list_number in (first_list, last_list)
        )
        start, stop = (self._result_position(table, ad) for ad in (first_ad, last_ad))
        return Segment(start, stop, source, maximum(source_stop - source, 0))

    def _place(self, number: Value) -> tuple[Value, Value]:
        per_table = maximum(self._size(self._problem.segments_per_table), 1)
        table = number // per_table
        return table, number - table * per_table

    def _ads_before(self, request: Value) -> Value:
        return self._offset(self._problem.batch_offsets, request, self._problem.ads)

    def _result_position(self, table: Value, ad: Value) -> Value:
        list_number = minimum(table * self._slots + ad, self._tables * self._slots)
        return self._position(self._problem.result_offsets, self._problem.result, list_number)

    def _position(self, offsets: Buffer | None, data: Buffer, list_number: Value) -> Value:
        if offsets is None:
            return list_number
        row = self._offset(offsets, list_number, data.shape[0])
        return row * self._size(self._problem.row_width)

    def _offset(self, buffer: Buffer, index: Value, limit: Size) -> Value:
        return clamp(self._load(buffer, index), 0, self._size(limit)).to(self.count.dtype)


@dataclass(frozen=True)
class Piece:
    """A segment's share of a tile: from `begin` up to `end`, counted from the tile's origin.

    `source` is negative for padding. Only a broadcast has a `cycle`, of three more indices.
    """

    begin: Value
    end: Value
    source: Value
    cycle: tuple[Value, ...] = ()

    def holds(self, position: Value, count: int = 1) -> Value:
        return (position >= self.begin) & (position + count <= self.end)


class Tile:
    """Finds the segments of a workgroup's tile, and lists their pieces in shared memory.

    Lay the segments end to end, each behind a fixed `segment_cost`. Segment `s` then begins at
    the cost `start(s) + segment_cost * s`, which rises with `s`, and a tile is a range of costs.

    Entry `i` of the list is segment `first_segment + i`. Positions are `i32`, and count the
    result's elements from `origin`.
    """

    def __init__(self, kernel: Kernel, tiling: Tiling, number: Value) -> None:
        self._kernel, self._tiling = kernel, tiling
        self._segments = Segments.in_kernel(kernel, tiling.problem, tiling.index_type)
        self._index_type = tiling.index_type
        self._most_entries = tiling.schedule.entries
        self._segment_cost = kernel.size(tiling.segment_cost, I32)
        self._span = self._segment_cost * tiling.capacity
        indices = [self._index_type] * (4 if tiling.problem.broadcast else 1)
        # An array for each field puts neighbouring entries in different banks.
        self._fields = [allocate_shared(each, self._most_entries) for each in (I32, I32, *indices)]

        cost = number.to(self._index_type) * self._span
        self._first_segment, self._entries = self._search(cost)
        self.origin = cost - (self._first_segment + 1 + self._most_entries) * self._segment_cost

    def list_pieces(self, cut: Callable[[Segment, Value, Value], Piece]) -> tuple[Value, Value]:
        """Gives the first and last entries in the tile. `cut` gets a segment and its positions."""
        threads, lookups = self._tiling.schedule.threads, self._tiling.schedule.lookups
        final, votes = self._entries - 1, Variable(constant(0))
        bounds = self._kernel.thread(), self._entries, threads * lookups
        for base in loop(*bounds, carry=[votes], rolled=True):
            entries = [base + step * threads for step in range(lookups)]
            segments = self._read([self._first_segment + minimum(e, final) for e in entries])
            for entry, segment in zip(entries, segments, strict=True):
                with when(entry <= final, carry=[votes]):
                    votes.value += self._list(entry, segment, cut)
        first, last = self._count(votes.value)
        return minimum(first, final), minimum(last, final)

    def piece(self, entry: Value) -> Piece:
        begin, end, source, *cycle = (field.load(entry) for field in self._fields)
        return Piece(begin, end, source, tuple(cycle))

    def entries_at(self, positions: Sequence[Value], first: Value, last: Value) -> list[Value]:
        """Bisects for all the positions in step, so that their reads overlap."""
        begins = self._fields[0]
        entries, remaining = [Variable(first) for _ in positions], Variable(last - first + 1)
        for _ in loop_while(lambda: remaining.value > 1, carry=[*entries, remaining]):
            half = remaining.value >> 1
            for entry, position in zip(entries, positions, strict=True):
                middle = entry.value + half
                entry.value = select(begins.load(middle) <= position, middle, entry.value)
            remaining.value -= half
        return [entry.value for entry in entries]

    def _list(
        self, entry: Value, segment: Segment, cut: Callable[[Segment, Value, Value], Piece]
    ) -> Value:
        """Votes on whether the segment stops before the tile's beginning, and before its end."""
        start, stop = (
            clamp(
                position - self.origin, 0, self._segment_cost * self._most_entries + self._span
            ).to(I32)
            for position in (segment.start, segment.stop)
        )
        # Each segment's cost on the way moves the tile's ends back in the result.
        low = (self._most_entries - entry) * self._segment_cost
        begin, high = maximum(start, low), low + self._span
        piece = cut(segment, begin, maximum(minimum(stop, high), begin))
        values = piece.begin, piece.end, piece.source, *piece.cycle
        for field, value in zip(self._fields, values, strict=True):
            field.store(entry, value)
        return _votes(stop <= low, stop < high)

    def _read(self, numbers: Sequence[Value]) -> list[Segment]:
        """After the real segments comes one of padding, which reaches to the result's end."""
        count = self._segments.count
        rows = [[Variable(constant(0, self._index_type)) for _ in range(4)] for _ in numbers]
        with when(count > 0, carry=[field for row in rows for field in row]):
            for number, row in zip(numbers, rows, strict=True):
                real = self._segments.read(minimum(number, count - 1))
                for field, value in zip(row, vars(real).values(), strict=True):
                    field.value = value
        size = self._kernel.size(self._tiling.problem.result.elements, self._index_type)
        segments = []
        for number, row in zip(numbers, rows, strict=True):
            start, stop, source, length = (field.value for field in row)
            is_real = number < count
            start, stop = select(is_real, start, stop), select(is_real, stop, size)
            segments.append(Segment(start, stop, source, select(is_real, length, 0)))
        return segments

    def _search(self, cost: Value) -> tuple[Value, Value]:
        """A run of segments that covers the tile. In each round, every thread probes one."""
        probes, slack = self._tiling.schedule.threads, self._tiling.slack
        rank = (self._kernel.thread() + 1).to(self._index_type)
        first = Variable(constant(0, self._index_type))
        candidates, limit = (Variable(self._segments.count + 1) for _ in range(2))

        def is_too_long() -> Value:
            is_vague = candidates.value > slack
            return is_vague & (limit.value - first.value > min(probes, self._most_entries))

        for _ in loop_while(is_too_long, carry=[first, candidates, limit]):
            stride = maximum(candidates.value.ceil_div(probes), min(_FINEST_STRIDE, slack))
            number = first.value + rank * stride
            probed = (
                self._segments.start(minimum(number, limit.value - 1)) + number * self._segment_cost
            )
            is_open = number < limit.value
            votes = _votes(is_open & (probed <= cost), is_open & (probed < cost + self._span))
            before, not_after = self._count(votes)
            beyond = minimum(first.value + (not_after + 1) * stride, limit.value)
            limit.value = select(not_after < probes, beyond, limit.value)
            first.value += before * stride
            candidates.value = stride
        return first.value, clamp(limit.value - first.value, 1, self._most_entries).to(I32)

    def _count(self, votes: Value) -> tuple[Value, Value]:
        total = workgroup_total(self._kernel, self._tiling.schedule.threads, votes)
        return total & 0xFFFF, total >> 16


def _votes(one: Value, other: Value) -> Value:
    """Two conditions in a word, so that one sum counts both."""
    return one.to(I32) | other.to(I32) << 16
