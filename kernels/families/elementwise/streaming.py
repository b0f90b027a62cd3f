"""The streaming kernel: each thread loads a few runs, computes, and stores them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property

from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import I1, I32, INDEX, DType
from ridgeline.ir.sizes import product
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    constant,
    from_elements,
    loop,
    minimum,
    select,
    when,
)
from ridgeline.kernels.builder.kernel import flat_grid, flat_workgroup, unravel
from ridgeline.kernels.builder.memory import as_stored, storage_type
from ridgeline.kernels.builder.unaligned import load_unaligned
from ridgeline.kernels.expression.evaluation import Load, Run, locate
from ridgeline.kernels.expression.steps import Gather, Layout
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.elementwise.schedule import ElementwiseSchedule, Lines
from ridgeline.kernels.families.family import Launch
from ridgeline.kernels.hardware.nvidia.ptx import hidden_zero
from ridgeline.targets.gpus import Target

# A wave that holds both kinds of run pays for both, so in short rows all runs are of one kind.
_LONG_ROW_RUNS = 48
# So many threads on a unit have registers for 16 vectors each.
_INTERPOLATING_THREADS = 768


def streaming_launch(
    problem: ElementwiseProblem, schedule: ElementwiseSchedule, target: Target, dtype: DType
) -> Launch:
    """`dtype` is that of the indices."""
    lines, expression = Lines(problem, schedule), problem.expression
    grid = flat_grid(lines.workgroups, target)

    def body(kernel: Kernel) -> None:
        thread = flat_workgroup(kernel, grid, dtype) * schedule.threads + kernel.thread()
        shape = (*lines.outer, lines.threads_per_line)
        is_exact = len(grid) == 1 and not lines.outer
        with nullcontext() if is_exact else when(thread < kernel.size(product(shape), dtype)):
            *line, slot = unravel(kernel, thread, shape)
            _Line(kernel, lines, line).work(slot)

    # ptxas has a thread's lookups in flight together only if told that registers are to spare.
    is_capped = problem.interpolates and schedule.unroll > 1 and target.backend == "cuda"
    occupancy = _INTERPOLATING_THREADS // schedule.threads if is_capped else 0
    buffers = expression.read_buffers, expression.written_buffers
    return Launch(body, *buffers, schedule.threads, grid, occupancy=occupancy or None)


@dataclass(frozen=True)
class _Line:
    """The line at the coordinates `outer`."""

    kernel: Kernel
    lines: Lines
    outer: Sequence[Value]

    def work(self, slot: Value) -> None:
        """The work of the line's thread number `slot`."""
        lines, schedule = self.lines, self.lines.schedule
        length = self.kernel.size(lines.length, slot.dtype)
        threads = self.kernel.size(lines.threads_per_line, slot.dtype)
        head = self._head(length)
        runs = (length - head) // schedule.vector_width

        if lines.outer:
            numbers = [slot + threads * step for step in range(schedule.unroll)]
        else:
            first = slot + (slot - slot % schedule.threads) * (schedule.unroll - 1)
            numbers = [first + schedule.threads * step for step in range(schedule.unroll)]
        with when(numbers[0] < runs):
            # A run past the end loads the thread's first again, so that no branch parts the loads.
            present = [number < runs for number in numbers]
            numbers = [select(p, n, numbers[0]) for p, n in zip(present, numbers, strict=True)]
            self._compute_runs(
                [self._point(head + n * schedule.vector_width) for n in numbers], present
            )

        if lines.have_edges:
            covered = runs * schedule.vector_width
            for edge in loop(threads - 1 - slot, length - covered, threads, rolled=True):
                point = self._point(select(edge < head, edge, edge + covered))
                Run(self.kernel, lines.problem.expression, point).store_all()

    def _head(self, length: Value) -> Value:
        """The number of points before the first aligned one."""
        zero = constant(0, length.dtype)
        if self.lines.start_aligned:
            return zero
        origin = [*self.outer, *(zero for _ in self.lines.inner)]
        start = locate(self.kernel, self.lines.problem.anchor, origin)
        return minimum(-start & self.lines.schedule.vector_width - 1, length)

    def _point(self, along: Value) -> list[Value]:
        return [*self.outer, *unravel(self.kernel, along, self.lines.inner)]

    def _compute_runs(self, starts: Sequence[list[Value]], present: Sequence[Value]) -> None:
        width, row = self.lines.schedule.vector_width, self.lines.problem.shape[-1]
        long_row = _LONG_ROW_RUNS * width
        if not self.lines.may_wrap:
            self._stream(AnchoredRun, starts, present)
        elif row.static is not None and row.static < long_row:
            self._stream(WrappingRun, starts, present)
        else:
            extent = self.kernel.size(row, starts[0][-1].dtype)
            within_rows = (extent >= long_row) | (extent % width == 0)
            for start in starts:
                within_rows &= start[-1] + width <= extent
            with when(within_rows) as branch:
                self._stream(AnchoredRun, starts, present)
            with branch.otherwise():
                self._stream(WrappingRun, starts, present)

    def _stream(
        self, kind: type[AnchoredRun], starts: Sequence[list[Value]], present: Sequence[Value]
    ) -> None:
        problem, width = self.lines.problem, self.lines.schedule.width_or_scalar
        runs = [
            kind(self.kernel, problem.expression, s, vector_width=width, problem=problem)
            for s in starts
        ]
        for run in runs:
            run.prefetch()
        for run in runs:
            for write in problem.expression.writes:
                run.value(write.step)
        for run, is_present in zip(runs, present, strict=True):
            with when(is_present):
                run.store_all()


@dataclass
class AnchoredRun(Run):
    """A run within one row. Its start in the first result is a multiple of `vector_width`."""

    problem: ElementwiseProblem = field(kw_only=True)

    def _alignment(self, layout: Layout) -> int:
        anchor = self.problem.anchor
        strides = (a - b for a, b in zip(layout.strides, anchor.strides, strict=True))
        distance = Layout(layout.offset - anchor.offset, tuple(strides))
        return super()._alignment(distance)

    def _load_run(self, buffer: Buffer, start: Value, alignment: int) -> Value:
        if self.vector_width is None or buffer in self.expression.written_buffers:
            return super()._load_run(buffer, start, alignment)
        return load_unaligned(self.kernel, buffer, start, self.vector_width, alignment)

    def _load_if(
        self, is_inside: Value, step: Gather, start: Value, length: int, load: Load
    ) -> Value:
        """ptxas turns this branch into a predicate, which is cheaper than selecting the zeros."""
        count, rest = divmod(length * step.dtype.bytes, I32.bytes)
        if self.kernel.target.backend != "cuda" or length == 1 or rest or step.dtype in (I1, INDEX):
            return super()._load_if(is_inside, step, start, length, load)
        # With a plain zero LLVM would widen the run in the branch, and wait for it there.
        words = Variable(hidden_zero().broadcast(count))
        with when(is_inside, carry=[words]):
            words.value = as_stored(load(start)).bitcast(I32)
        return words.value.bitcast(storage_type(step.dtype)).bitcast(step.dtype)


@dataclass
class WrappingRun(AnchoredRun):
    """A run that may pass the ends of rows.

    Tensors that follow the result's memory still move as vectors. The others, such as a bias, are
    read point by point.
    """

    def position(self, layout: Layout) -> Value:
        if self.problem.follows_lines(layout):
            return super().position(layout)
        return from_elements([locate(self.kernel, layout, point) for point in self._points])

    def _is_contiguous(self, layout: Layout) -> bool:
        return super()._is_contiguous(layout) and self.problem.follows_lines(layout)

    @cached_property
    def _points(self) -> list[Sequence[Value]]:
        points = [self.point]
        while len(points) < (self.vector_width or 1):
            points.append(self._after(points[-1]))
        return points

    def _after(self, point: Sequence[Value]) -> list[Value]:
        """Counts on like an odometer, which costs less than a division for each point."""
        following, carry = list(point), constant(1, I1)
        outermost, *inner = self.problem.line_axes
        for axis in reversed(inner):
            moved = point[axis] + carry
            carry = moved == self.kernel.size(self.problem.shape[axis], moved.dtype)
            following[axis] = select(carry, 0, moved)
        following[outermost] = point[outermost] + carry
        return following
