"""Scans a tile of the flat sequence by way of shared memory.

Global memory wants neighbouring threads on neighbouring vectors, and a scan takes fewest shuffles
where each thread has one long *stretch*. Shared memory also holds more terms than registers do,
while they wait for a look-back.
"""

import math
from collections.abc import Callable, Iterator
from functools import reduce

from ridgeline.ir.bodies import Apply
from ridgeline.ir.dtypes import BF16, F16, F32, I1, I32, DType
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    allocate_shared,
    compare,
    constant,
    counter,
    from_elements,
    loop,
    maximum,
    minimum,
    select,
    when,
)
from ridgeline.kernels.expression.evaluation import Run
from ridgeline.kernels.expression.numerics import carried_type, round_to, widen
from ridgeline.kernels.expression.steps import Placeholder, Read
from ridgeline.kernels.families.scan.flat import FlatVector
from ridgeline.kernels.families.scan.problem import ScanProblem
from ridgeline.kernels.families.scan.schedule import ScanSchedule
from ridgeline.kernels.families.scan.serial import Serial, Term
from ridgeline.kernels.tile.collectives import State, scan_tile


def staged_type(problem: ScanProblem) -> DType:
    """Holds the terms, and the results as exactly as they are needed.

    A 16-bit float that is only widened, scanned and rounded again takes half the room.
    """
    rowwise = problem.rowwise
    buffers = *rowwise.read_buffers, *rowwise.results.written_buffers
    stored, *others = {buffer.dtype for buffer in buffers}
    casts = ("arith.extf", F32), ("arith.truncf", stored)
    is_plain = not (others or problem.is_exclusive) and all(
        (x.name, x.dtype) in casts if isinstance(x, Apply) else isinstance(x, Read | Placeholder)
        for x in (*rowwise.source.steps, *rowwise.results.steps)
    )
    return stored if is_plain and stored in (F16, BF16) else carried_type(problem.dtype)


class StagedTile:
    def __init__(self, kernel: Kernel, problem: ScanProblem, schedule: ScanSchedule) -> None:
        self._kernel, self._problem, self._schedule = kernel, problem, schedule
        self.serial = Serial(kernel, problem)
        dtype = staged_type(problem)
        self._pitch = schedule.pitch(dtype)
        self._memory = allocate_shared(dtype, schedule.threads * self._pitch)

    def scan(
        self, start: Value, begin: Value, end: Value, before: Callable[[State], State]
    ) -> None:
        """Stores the results that lie from `begin` up to `end`.

        `before` gives the state before the tile, and is told the tile's own.
        """
        kernel, serial, threads = self._kernel, self.serial, self._schedule.threads
        self._load(start, end)
        first = start + kernel.thread() * self._schedule.stretch
        flags, has_start = self._row_starts(first)
        kernel.barrier()
        total, _ = reduce(serial.merge, (serial.total(terms) for _, terms in self._stretch(flags)))
        (state,), _ = scan_tile(kernel, serial.merge, threads, [[total, has_start]], before)
        # Flags that were kept would be spilled from the few predicate registers, bit by bit.
        flags, _ = self._row_starts(first)
        for slot, terms in self._stretch(flags):
            earlier, (results, state) = state[0], serial.scan(state, terms)
            shifted = [earlier, *results[:-1]] if self._problem.is_exclusive else results
            self._stage(slot, from_elements(shifted))
        kernel.barrier()
        self._store(start, maximum(begin, start), minimum(end, start + self._schedule.tile))

    def _load(self, start: Value, end: Value) -> None:
        kernel, schedule, thread = self._kernel, self._schedule, self._kernel.thread()
        width, points = schedule.vector_width, self._problem.rowwise.before.points
        count = kernel.size(points, start.dtype)
        whole, places = count & -width, range(0, schedule.tile, schedule.threads * width)
        with when(whole > 0) as has_vector:
            # A vector past the end loads the last one again, so that no branch parts the loads.
            last = minimum(end, whole) - 1 & -width
            starts = (minimum(start + (thread * width + place), last) for place in places)
            vectors = [FlatVector(kernel, self._problem, at, width) for at in starts]
            sources = [vector.source() for vector in vectors]
            for source in sources:
                source.prefetch()
            for place, vector, source in zip(places, vectors, sources, strict=True):
                self._stage(self._slot(thread * width + place), self._terms(vector, source))
        if points.low < width:
            with has_vector.otherwise():
                for at in loop(thread * width, schedule.tile, places.step, rolled=True):
                    self._stage(self._slot(at), constant(0, self._memory.dtype).broadcast(width))
        if points.is_multiple_of(width):
            return
        # The thread that has just staged a stand-in for the last elements corrects it.
        is_here = compare("ult", whole - start, schedule.tile)
        with when(is_here & ((whole - start).to(I32) // width % schedule.threads == thread)):
            for at in loop(whole, count, rolled=True):
                edge = FlatVector(kernel, self._problem, at, None)
                self._stage(self._slot((at - start).to(I32)), self._terms(edge, edge.source()))

    def _terms(self, vector: FlatVector, source: Run) -> Value:
        """An exclusive scan's start joins its row's first term."""
        if self._memory.dtype != carried_type(self._problem.dtype):
            # They are staged as they were read, so widening them would only be undone.
            expression = source.expression
            raw = source.value(expression.steps.index(expression.reads[0]))
            return raw.broadcast(vector.width)
        values, *start = self.serial.operands(source, vector.width)
        return self.serial.state(Term(values, vector.starts_row(), *start))[0] if start else values

    def _row_starts(self, first: Value) -> tuple[list[Value], Value]:
        """Whether a row starts at each element of the stretch from `first` on, and at any."""
        rowwise, stretch = self._problem.rowwise, self._schedule.stretch
        never = constant(0, I1)
        if rowwise.row_count == 1:
            return [first == 0, *[never] * (stretch - 1)], first == 0
        length = self._kernel.size(rowwise.kept, first.dtype)
        position, period = first % length, minimum(length, stretch).to(I32)
        nearest = select(position == 0, 0, minimum(length - position, stretch).to(I32))
        # With a plain start, IREE would take two of these loops for one.
        masks = [counter(constant(0)) for _ in range(0, stretch, I32.bits)]
        for at in loop(nearest, stretch, period, carry=masks, rolled=True):
            for number, mask in enumerate(masks):
                mask.value |= (at // I32.bits == number).to(I32) << at % I32.bits
        spacing = math.gcd(rowwise.kept.divisor, stretch)
        return [
            never if i % spacing else masks[i // I32.bits].value & 1 << i % I32.bits != 0
            for i in range(stretch)
        ], nearest < stretch

    def _stretch(self, flags: list[Value]) -> Iterator[tuple[Value, list[Term]]]:
        """The slot and the terms of each vector of this thread's stretch."""
        width = self._schedule.vector_width
        for first in range(0, self._schedule.stretch, width):
            slot = self._kernel.thread() * self._pitch + first
            values = widen(self._memory.load(slot, width, self._pitch))
            yield slot, [Term(values[i], flags[first + i]) for i in range(width)]

    def _store(self, start: Value, low: Value, high: Value) -> None:
        width, thread = self._schedule.vector_width, self._kernel.thread()
        low, high = (low - start).to(I32), (high - start).to(I32)
        inner_low = minimum(low + (width - 1) & -width, high)
        inner_high = maximum(high & -width, inner_low)
        step = self._schedule.threads * width
        for place in loop(inner_low + thread * width, inner_high, step, rolled=True):
            self._store_vector(start, place, width)
        if self._problem.is_ragged(width):
            is_leading = thread < width
            edge = select(is_leading, low, inner_high - width) + thread
            with when(edge < select(is_leading, inner_low, high)):
                self._store_vector(start, edge, None)

    def _store_vector(self, start: Value, place: Value, width: int | None) -> None:
        vector = FlatVector(self._kernel, self._problem, start + place, width)
        value = self._memory.load(self._slot(place), width, self._pitch)
        if self._problem.is_exclusive:
            first = widen(vector.source().value(self._problem.rowwise.operands[1]))
            value = select(vector.starts_row(), first, value)
        results = vector.results()
        results.placeholders = [value]
        results.store_all()

    def _slot(self, place: Value) -> Value:
        stretch = self._schedule.stretch
        return place + place // stretch * (self._pitch - stretch)

    def _stage(self, slot: Value, value: Value) -> None:
        staged = round_to(value, self._memory.dtype, self._kernel.target)
        self._memory.store(slot, staged, self._pitch)
