"""Rows that lie along memory, as one flat sequence. So vectors are aligned at any row length."""

from dataclasses import dataclass, field

from ridgeline.ir.dispatch import Shape, row_major_strides
from ridgeline.kernels.builder import Kernel, Value, from_elements, iota, select
from ridgeline.kernels.builder.kernel import coordinates
from ridgeline.kernels.expression.evaluation import Run
from ridgeline.kernels.expression.steps import Expression, Layout, Read, Write
from ridgeline.kernels.families.scan.problem import ScanProblem


@dataclass(frozen=True)
class FlatVector:
    """`width` neighbours from `start` on, or with None one element. All of them exist."""

    kernel: Kernel
    problem: ScanProblem
    start: Value
    width: int | None

    def source(self) -> Run:
        return self._run(self.problem.rowwise.source, self.problem.rowwise.before.shape)

    def results(self) -> Run:
        return self._run(self.problem.rowwise.results, self.problem.rowwise.after.shape)

    def starts_row(self) -> Value:
        _, position = self._coordinates()
        return (position if self._is_ragged or not self.width else position + iota(self.width)) == 0

    @property
    def _is_ragged(self) -> bool:
        return self.width is not None and self.problem.is_ragged(self.width)

    def _coordinates(self) -> tuple[Value, Value]:
        """A row and a position in it. Where rows are ragged, each element has its own."""
        rowwise = self.problem.rowwise
        row, position = coordinates(self.kernel, self.start, (rowwise.row_count, rowwise.kept))
        if not (self.width and self._is_ragged):
            return row, position
        rows, positions, last = [row], [position], self.kernel.size(rowwise.kept - 1, row.dtype)
        for _ in range(self.width - 1):
            wraps = positions[-1] == last
            rows.append(rows[-1] + wraps)
            positions.append(select(wraps, 0, positions[-1] + 1))
        return from_elements(rows), from_elements(positions)

    def _run(self, expression: Expression, shape: Shape) -> Run:
        row, position = self._coordinates()
        point = [*coordinates(self.kernel, row, shape[:-1]), position]
        if self._is_ragged:
            return _RaggedRun(self.kernel, expression, point, shape=shape, start=self.start)
        return Run(self.kernel, expression, point, -1, self.width)


@dataclass
class _RaggedRun(Run):
    """Its coordinates are vectors. A tensor that is dense over `shape` still moves in vectors."""

    shape: Shape = field(kw_only=True)
    start: Value = field(kw_only=True)

    def read(self, step: Read) -> Value:
        if not is_dense(step.layout, self.shape):
            return super().read(step)
        memory, width = self.kernel.memory(step.buffer), self.point[-1].vector_width
        return memory.load(self._first(step.layout), width, step.layout.offset.divisor)

    def put(self, write: Write, value: Value) -> None:
        memory, layout = self.kernel.memory(write.buffer), write.layout
        value = value.broadcast(self.point[-1].vector_width)
        if is_dense(layout, self.shape):
            memory.store(self._first(layout), value, layout.offset.divisor)
            return
        for index, element in zip(self.position(layout).elements(), value.elements(), strict=True):
            memory.store(index, element)

    def _first(self, layout: Layout) -> Value:
        return self.kernel.size(layout.offset, self.start.dtype) + self.start


def is_dense(layout: Layout, shape: Shape) -> bool:
    axes = zip(shape, layout.strides, row_major_strides(shape), strict=True)
    return all(extent == 1 or stride == dense for extent, stride, dense in axes)
