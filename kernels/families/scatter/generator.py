"""A scatter that overwrites: one kernel writes the windows, and two settle claims to places."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import I1
from ridgeline.ir.sizes import Size, product, size
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    constant,
    index_type,
    loop,
    minimum,
    when,
)
from ridgeline.kernels.builder.atomics import atomic
from ridgeline.kernels.builder.kernel import unravel
from ridgeline.kernels.expression.evaluation import Run, locate
from ridgeline.kernels.families.family import Launch, scratch_buffer
from ridgeline.kernels.families.scatter.places import Place, launch_by_update, place_of
from ridgeline.kernels.families.scatter.problem import ScatterProblem
from ridgeline.kernels.families.scatter.schedule import ScatterSchedule
from ridgeline.kernels.tile.collectives import reduce_wave
from ridgeline.targets.gpus import Target

# Each lane loads this many indices before it waits for one.
_RIVALS_IN_FLIGHT = 8


@dataclass(frozen=True)
class Scatter:
    problem: ScatterProblem
    schedule: ScatterSchedule
    target: Target

    @property
    def searches(self) -> bool:
        return self.problem.has_rivals and not self.schedule.claims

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

    @property
    def _claims(self) -> Buffer:
        """For each place that is updated, the number of an update."""
        return scratch_buffer(0, index_type(self.problem.count), self.problem.places)

    def _launch(
        self, work: Callable[[Kernel, Value, Value], None], per_update: Size, written: Buffer
    ) -> Launch:
        threads = self.schedule.threads
        return launch_by_update(self.problem, work, per_update, written, threads, self.target)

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

        place = place_of(kernel, self.problem, update)
        with when(self._is_last(kernel, update, place)):
            for number, run, value in zip(numbers, runs, values, strict=True):
                with when(number < count):
                    start = place.offset + locate(kernel, write.layout, run.point)
                    kernel.memory(write.buffer).store(start, value, problem.alignment)

    def _is_last(self, kernel: Kernel, update: Value, place: Place) -> Value:
        """Whether the place exists, and no later update goes there."""
        if self.searches:
            return place.exists & ~self._has_rival(kernel, update, place)
        if not self.schedule.claims:
            return place.exists
        is_last = Variable(place.exists)
        with when(place.exists, carry=[is_last]):
            is_last.value = kernel.memory(self._claims).load(place.number) == update
        return is_last.value

    def _has_rival(self, kernel: Kernel, update: Value, place: Place) -> Value:
        wave, found = self.target.wave_size, Variable(constant(0, I1))
        count = kernel.size(self.problem.count, update.dtype)
        steps = range(0, min(self.problem.count.high, _RIVALS_IN_FLIGHT * wave), wave)
        first = update + 1 + kernel.thread() % wave
        for later in loop(first, count, len(steps) * wave, carry=[found]):
            for step in steps:
                other = place_of(kernel, self.problem, minimum(later + step, count - 1))
                found.value |= other.exists & (other.number == place.number)
        return reduce_wave(kernel, operator.or_, found.value)

    def _claim(self, kernel: Kernel, update: Value, _: Value) -> None:
        """Any of a place's updates may win this race."""
        place = place_of(kernel, self.problem, update)
        with when(place.exists):
            kernel.memory(self._claims).store(place.number, update.to(self._claims.dtype))

    def _settle(self, kernel: Kernel, update: Value, _: Value) -> None:
        """Atomics on a hot place take turns, so only an update that has lost its claim uses one."""
        place, claims = place_of(kernel, self.problem, update), kernel.memory(self._claims)
        with when(place.exists), when(claims.load(place.number) < update):
            atomic(kernel, "max", claims, place.number, update)
