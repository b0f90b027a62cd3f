"""Embedding bags as segments. The items are the indices, with one more for the end of each bag.

So a tile of long bags and one of empty bags are about the same work.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ridgeline.ir.dtypes import I32, I64
from ridgeline.ir.sizes import less
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    allocate_shared,
    compare,
    constant,
    index_type,
    loop_while,
    maximum,
    minimum,
    select,
    values_of,
    when,
)
from ridgeline.kernels.builder.memory import as_stored
from ridgeline.kernels.expression.evaluation import Run
from ridgeline.kernels.expression.functions import divide
from ridgeline.kernels.expression.numerics import carried_type, round_to, stored_zero, widen
from ridgeline.kernels.families.bag.problem import Bags, Operand
from ridgeline.kernels.families.segmented.segments import NONE, Item, Segments
from ridgeline.kernels.tile.collectives import State, first_thread_where


@dataclass(frozen=True)
class BagSegments(Segments):
    bags: Bags

    @staticmethod
    def of(bags: Bags) -> "BagSegments":
        count = (bags.lookups + bags.count) * less(0, bags.count)
        return BagSegments(
            count,
            bags.width,
            bags.vector_width,
            bags.table.dtype,
            combiner="arith.maximumf" if bags.mode == "max" else "arith.addf",
            counts=bags.mode != "sum",
            index_type=index_type(count, *bags.table.shape),
            reads=bags.reads,
            writes=bags.result.written_buffers,
            bags=bags,
        )

    def items(self, kernel: Kernel, threads: int, first: Value, capacity: int) -> list[Item]:
        first_bag = self._first_to_end(kernel, threads, first)
        slots = [kernel.thread() + step for step in range(0, capacity, threads)]
        bags, ends = kernel.size(self.bags.count, first.dtype), allocate_shared(I32, capacity)
        for slot in slots:
            end = self._end(kernel, minimum(first_bag + slot, bags - 1)) - first
            end = select(first_bag + slot < bags, minimum(maximum(end, -1), capacity), capacity)
            ends.store(slot, end.to(I32))
        kernel.barrier()

        positions, closed = [], []
        for slot in slots:
            earlier = constant(0)
            for bit in reversed(range(capacity.bit_length() - 1)):
                earlier += select(ends.load(earlier + ((1 << bit) - 1)) < slot, 1 << bit, 0)
            bag, is_end = first_bag + earlier, ends.load(earlier) == slot
            positions.append(select(is_end, NONE, first + slot - bag))
            closed.append(select(is_end, bag, NONE))
        looked_up = self._look_up(kernel, positions)
        return [
            Item(row, end, *weight) for (row, *weight), end in zip(looked_up, closed, strict=True)
        ]

    def read(self, kernel: Kernel, source: Value, column: Value) -> Value:
        table, width = self.bags.table, self.run_width
        if table.shape[0].low > 0:
            return _element(kernel, table, source, column, width=width)
        run = Variable(stored_zero(self.dtype).broadcast(width))
        with when(kernel.size(table.shape[0]) > 0, carry=[run]):
            run.value = as_stored(_element(kernel, table, source, column, width=width))
        return run.value.bitcast(self.dtype)

    def finisher(self, kernel: Kernel, end: Value, column: Value) -> Callable[[State], None]:
        def finish(state: State) -> None:
            total, mode = state[0], self.bags.mode
            if mode == "mean":
                count = maximum(state[1], 1).to(total.dtype)
                total = divide(total, count, kernel.target)
            # A sum starts from -0.
            total = select(state[1] > 0, total, 0.0) if mode == "max" else total + 0.0
            pooled = round_to(total, self.dtype, kernel.target)
            point = end.to(I64), column
            run = Run(kernel, self.bags.result, point, -1, self.run_width, placeholders=[pooled])
            run.store_all()

        return finish

    def _first_to_end(self, kernel: Kernel, threads: int, item: Value) -> Value:
        """The first bag that ends at `item` or later. In each round, each thread probes one."""
        low = Variable(constant(0, item.dtype))
        high = Variable(kernel.size(self.bags.count, item.dtype))
        for _ in loop_while(lambda: low.value < high.value, carry=[low, high]):
            step = (high.value - low.value).ceil_div(threads)
            probe = low.value + (kernel.thread() + 1) * step - 1
            is_late = self._end(kernel, minimum(probe, high.value - 1)) >= item
            nearest = first_thread_where(kernel, threads, is_late | (probe >= high.value))
            low.value = minimum(low.value + nearest * step, high.value)
            high.value = minimum(low.value + step - 1, high.value)
        return low.value

    def _end(self, kernel: Kernel, bag: Value) -> Value:
        """The item that ends a bag."""
        lookups, offsets = kernel.size(self.bags.lookups), self.bags.offsets
        last = kernel.size(offsets.shape[0], bag.dtype) - 1
        following = _element(kernel, offsets, minimum(bag + 1, last)).to(I64)
        stop = select(bag < last, minimum(maximum(following, 0), lookups), lookups)
        return stop.to(bag.dtype) + bag

    def _look_up(self, kernel: Kernel, positions: list[Value]) -> list[list[Value]]:
        """For each position among the indices, its row and perhaps its weight."""
        bags, dtype = self.bags, self.index_type
        blank = [constant(NONE, dtype)]
        blank += [constant(0, carried_type(self.dtype))] if bags.weights else []
        found = [[Variable(value) for value in blank] for _ in positions]
        lookups = kernel.size(bags.lookups, dtype)
        with when(lookups > 0, carry=[each for item in found for each in item]):
            start = maximum(_element(kernel, bags.offsets, constant(0, dtype)).to(I64), 0)
            for position, (row, *weight) in zip(positions, found, strict=True):
                at = minimum(maximum(position, 0), lookups - 1)
                index = _element(kernel, bags.indices, at).to(I64)
                counts = (position >= start) & (position < lookups)
                counts &= compare("ult", index, kernel.size(bags.table.shape[0]))
                if bags.padding is not None:
                    counts &= index != kernel.size(bags.padding)
                row.value = select(counts, index.to(dtype), NONE)
                if bags.weights:
                    weight[0].value = widen(_element(kernel, bags.weights, at)).to(blank[1].dtype)
        return [values_of(item) for item in found]


def _element(kernel: Kernel, operand: Operand, *point: Value, width: int | None = None) -> Value:
    limits = (buffer.elements for buffer in operand.expression.read_buffers)
    dtype = index_type(*operand.shape, *limits)
    run = Run(kernel, operand.expression, [each.to(dtype) for each in point], -1, width)
    return round_to(run.value(operand.step), operand.dtype, kernel.target).broadcast(width)
