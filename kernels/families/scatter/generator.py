"""The scatter's kernels: one that writes the windows, and two that settle claims to places."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from iree.compiler.dialects import arith, memref

from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import I1, I64, INDEX, DType
from ridgeline.ir.sizes import Size, less, product, size
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    add_all,
    compare,
    constant,
    index_type,
    loop,
    minimum,
    when,
)
from ridgeline.kernels.builder.kernel import flat_grid, flat_workgroup, unravel
from ridgeline.kernels.expression.evaluation import Run, locate
from ridgeline.kernels.families.family import Launch, scratch_buffer
from ridgeline.kernels.families.scatter.problem import ScatterProblem
from ridgeline.kernels.families.scatter.schedule import ScatterSchedule
from ridgeline.kernels.tile.collectives import reduce_lanes
from ridgeline.targets.gpus import Target

# Each lane loads this many indices before it waits for one.
_RIVALS_IN_FLIGHT = 8


@dataclass(frozen=True)
class _Place:
    """Where an update goes: its `number` among the places, and its `offset` in the target."""

    exists: Value
    number: Value
    offset: Value


@dataclass(frozen=True)
class Scatter:
    problem: ScatterProblem
    schedule: ScatterSchedule
    target: Target

    @property
    def searches(self) -> bool:
        return self.problem.count.high > 1 and not self.schedule.claims

    @cached_property
    def threads_per_update(self) -> Size:
        """The lanes of a wave search together, so they all have the same update."""
        threads = self._runs.ceil_div(self.schedule.unroll)
        return threads.round_up(self.target.wave_size) if self.searches else threads

    def launches(self) -> list[Launch]:
        written = self.problem.write.buffer
        write = self._launch(self._write, self.threads_per_update, written)
        if not self.schedule.claims:
            return [write]
        return [
            replace(self._launch(self._claim, size(1), self._claims), role="claim"),
            replace(self._launch(self._settle, size(1), self._claims), role="settle"),
            replace(write, reads=(*write.reads, self._claims)),
        ]

    @property
    def _runs(self) -> Size:
        return product(self.problem.window) // self.problem.vector_width

    @cached_property
    def _index_type(self) -> DType:
        threads = self.problem.count * self.threads_per_update
        return index_type(threads, self.problem.places, *self.problem.elementwise.index_limits)

    @property
    def _claims(self) -> Buffer:
        """For each place that is updated, the number of an update."""
        return scratch_buffer(0, index_type(self.problem.count), self.problem.places)

    def _launch(
        self, work: Callable[[Kernel, Value, Value], None], per_update: Size, written: Buffer
    ) -> Launch:
        """`work` gets an update's number, and the thread's among those of that update."""
        problem, threads, dtype = self.problem, self.schedule.threads, self._index_type
        shape = problem.count, per_update
        grid = flat_grid(product(shape).ceil_div(threads), self.target)

        def body(kernel: Kernel) -> None:
            thread = flat_workgroup(kernel, grid, dtype) * threads + kernel.thread()
            with when(thread < kernel.size(product(shape), dtype)):
                work(kernel, *unravel(kernel, thread, shape))

        has_work = less(0, problem.elementwise.points)
        reads = problem.expression.read_buffers
        return Launch(body, reads, (written,), threads, grid, when=has_work)

    def _write(self, kernel: Kernel, update: Value, slot: Value) -> None:
        problem, width, write = self.problem, self.problem.vector_width, self.problem.write
        count = kernel.size(self._runs, slot.dtype)
        threads = kernel.size(self.threads_per_update, slot.dtype)
        numbers = [slot + threads * step for step in range(self.schedule.unroll)]
        outer = unravel(kernel, update, problem.updates)
        # A run past the end loads the last one again, so that no branch parts the loads.
        starts = (unravel(kernel, minimum(n, count - 1) * width, problem.window) for n in numbers)
        vector_width = width if width > 1 else None
        runs = [Run(kernel, problem.expression, [*outer, *s], -1, vector_width) for s in starts]
        for run in runs:
            run.prefetch()
        values = [run.stored(write).broadcast(vector_width) for run in runs]

        place = self._place(kernel, update)
        with when(self._is_last(kernel, update, place)):
            for number, run, value in zip(numbers, runs, values, strict=True):
                with when(number < count):
                    start = place.offset + locate(kernel, write.layout, run.point)
                    kernel.memory(write.buffer).store(start, value, problem.alignment)

    def _place(self, kernel: Kernel, update: Value) -> _Place:
        problem, dtype = self.problem, update.dtype
        zero = constant(0, dtype)
        point = [*unravel(kernel, update, problem.updates), *(zero for _ in problem.window)]
        run = Run(kernel, problem.expression, point)
        exists, number, offsets = constant(1, I1), zero, []
        for index in problem.indices:
            coordinate = run.value(index.step).to(I64)
            exists &= compare("ult", coordinate, kernel.size(index.extent))
            number = number * kernel.size(index.extent, dtype) + coordinate.to(dtype)
            offsets.append(coordinate.to(dtype) * kernel.size(index.stride, dtype))
        return _Place(exists, number, add_all(offsets, dtype))

    def _is_last(self, kernel: Kernel, update: Value, place: _Place) -> Value:
        """Whether the place exists, and no later update goes there."""
        if self.searches:
            return place.exists & ~self._has_rival(kernel, update, place)
        if not self.schedule.claims:
            return place.exists
        is_last = Variable(place.exists)
        with when(place.exists, carry=[is_last]):
            is_last.value = kernel.memory(self._claims).load(place.number) == update
        return is_last.value

    def _has_rival(self, kernel: Kernel, update: Value, place: _Place) -> Value:
        wave, found = self.target.wave_size, Variable(constant(0, I1))
        count = kernel.size(self.problem.count, update.dtype)
        steps = range(0, min(self.problem.count.high, _RIVALS_IN_FLIGHT * wave), wave)
        first = update + 1 + kernel.thread() % wave
        for later in loop(first, count, len(steps) * wave, carry=[found]):
            for step in steps:
                other = self._place(kernel, minimum(later + step, count - 1))
                found.value |= other.exists & (other.number == place.number)
        return reduce_lanes(kernel, lambda a, b: [a[0] | b[0]], [found.value], 1, wave)[0]

    def _claim(self, kernel: Kernel, update: Value, _: Value) -> None:
        """Any of a place's updates may win this race."""
        place = self._place(kernel, update)
        with when(place.exists):
            kernel.memory(self._claims).store(place.number, update.to(self._claims.dtype))

    def _settle(self, kernel: Kernel, update: Value, _: Value) -> None:
        """MLIR's atomics come with a fence, so only an update that has lost its claim uses one."""
        place, claims = self._place(kernel, update), kernel.memory(self._claims)
        with when(place.exists), when(claims.load(place.number) < update):
            kind, own = arith.AtomicRMWKind.maxs, update.to(claims.dtype)
            memref.AtomicRMWOp(kind, own.ir, claims.memref, [place.number.to(INDEX).ir])
