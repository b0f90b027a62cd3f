"""The runs that a thread holds: how wide their loads can be, and their stay in shared memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import I32, INDEX, DType
from ridgeline.kernels.builder import (
    Kernel,
    Memory,
    Operand,
    Value,
    Variable,
    allocate_shared,
    concatenate,
    constant,
    loop,
    maximum,
    minimum,
    select,
    when,
)
from ridgeline.kernels.builder.memory import as_words, storage_type
from ridgeline.kernels.builder.unaligned import load_unaligned, skip_bytes
from ridgeline.kernels.expression.evaluation import Run, locate
from ridgeline.kernels.expression.steps import Layout, Read, Write
from ridgeline.kernels.families.reduction.schedule import Geometry
from ridgeline.kernels.hardware.nvidia.ptx import copy_async
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES


class SharedRows:
    """Moves a workgroup's short rows through shared memory, as one stretch of aligned vectors.

    It holds that workgroup's rows of each of the problem's dense accesses.
    """

    def __init__(self, kernel: Kernel, geometry: Geometry, workgroup: Value) -> None:
        self._kernel, self._schedule = kernel, geometry.schedule
        problem, index = geometry.problem, workgroup.dtype
        count = kernel.size(geometry.staged_rows, I32)
        first_row = workgroup * count
        self._first_row, self._length = first_row, kernel.size(problem.length, I32)
        rows = maximum(minimum(kernel.size(problem.rows, index) - first_row, count), 0)
        self._points = rows.to(I32) * self._length
        self._capacity = capacity = geometry.staged_points
        arrays = [allocate_shared(group[0].buffer.dtype, capacity) for group in problem.dense]
        self.arrays = {
            access: array
            for group, array in zip(problem.dense, arrays, strict=True)
            for access in group
        }

    def index(self, row: Value, column: Value) -> Value:
        # A spare workgroup repeats a row that lies before its own.
        within = maximum((row - self._first_row).to(I32), 0)
        return (within * self._length + column).to(INDEX)

    def fill(self) -> None:
        for read, array in self.arrays.items():
            if isinstance(read, Read):
                self._fill(array, self._kernel.memory(read.buffer), self._start(read))
        self._kernel.barrier()

    def drain(self) -> None:
        self._kernel.barrier()
        for write, array in self.arrays.items():
            if isinstance(write, Write):
                self._drain(array, self._kernel.memory(write.buffer), self._start(write))

    def _fill(self, array: Memory, memory: Memory, start: Value) -> None:
        width, loaded = _vector_width_of(array.dtype), []
        # All loads start before the first is waited for, and narrow elements stay packed.
        for at, is_whole in self._vectors(width):
            words = Variable(constant(0).broadcast(WIDEST_ACCESS_BYTES // I32.bytes))
            with when(is_whole, carry=[words]):
                words.value = memory.load(start + at, width).bitcast(I32)
            loaded.append((at, is_whole, words.value))
        for at in self._leftovers(width):
            array.store(at, memory.load(start + at))
        for at, is_whole, vector in loaded:
            with when(is_whole):
                array.store(at, vector.bitcast(array.dtype))

    def _drain(self, array: Memory, memory: Memory, start: Value) -> None:
        width = _vector_width_of(array.dtype)
        for at, is_whole in self._vectors(width):
            with when(is_whole):
                memory.store(start + at, array.load(at, width))
        for at in self._leftovers(width):
            memory.store(start + at, array.load(at))

    def _start(self, access: Read | Write) -> Value:
        offset = self._kernel.size(access.layout.offset, self._first_row.dtype)
        return self._first_row * self._length + offset

    def _vectors(self, width: int) -> Iterator[tuple[Value, Value]]:
        threads = self._schedule.threads
        for first in range(0, self._capacity, threads * width):
            at = self._kernel.thread() * width + first
            yield at, at + width <= self._points

    def _leftovers(self, width: int) -> Iterator[Value]:
        """The last workgroup's rows may end within a vector."""
        first = (self._points & -width) + self._kernel.thread()
        return loop(first, self._points, self._schedule.threads, rolled=True)


def _vector_width_of(dtype: DType) -> int:
    return WIDEST_ACCESS_BYTES // dtype.bytes


@dataclass
class Slot(Run):
    """A run that a thread holds. Where it is not `present`, it repeats another one's points.

    Overlapping runs are read with their neighbours, which exist unless the run `is_last`. If they
    lie along a row, their first `stale` elements belong to the run before. `is_even` says that no
    row has edges. Some reads have `copies` in shared memory, at this thread's own `place`.
    """

    geometry: Geometry = field(kw_only=True)
    present: Value | None = field(default=None, kw_only=True)
    stale: Value | None = field(default=None, kw_only=True)
    is_last: bool = field(default=True, kw_only=True)
    is_even: bool = field(default=False, kw_only=True)
    shared_rows: SharedRows | None = field(default=None, kw_only=True)
    copies: Mapping[Read, Memory] = field(default_factory=dict, kw_only=True)
    place: Operand = field(default=0, kw_only=True)

    @property
    def fresh(self) -> Sequence[Value | None]:
        """Whether each element counts, or None if it always does."""
        elements = range(self.vector_width or 1)
        if self.stale is None:
            return [None for _ in elements]
        # NVIDIA turns the bits of a byte into predicates in one instruction.
        bits = constant(-1) << self.stale
        return [bits & 1 << i != 0 for i in elements]

    def start_copies(self) -> None:
        for read, array in self.copies.items():
            start = locate(self.kernel, read.layout, self.point)
            source = self.kernel.memory(read.buffer).address(start)
            run_bytes = read.dtype.bytes * (self.vector_width or 1)
            copy_async(array.address(self.place), source, run_bytes, constant(run_bytes))

    def knowing(self, *, is_even: bool) -> "Slot":
        """A copy for one arm of a branch, whose values must not outlive that arm."""
        slot = replace(self, is_even=is_even)
        slot._values = dict(self._values)
        return slot

    def put(self, write: Write, value: Value) -> None:
        if self.shared_rows and write in self.shared_rows.arrays:
            index = self.shared_rows.index(*self.point)
            self.shared_rows.arrays[write].store(index, value.broadcast(self.vector_width), 1)
        else:
            super().put(write, value)

    def read(self, step: Read) -> Value:
        if step in self.copies:
            return self.copies[step].load(self.place, self.vector_width)
        if self.shared_rows and step in self.shared_rows.arrays:
            return self.shared_rows.arrays[step].load(
                self.shared_rows.index(*self.point), self.vector_width, 1
            )
        if self.copies and step in self.geometry.shifted_reads and not self.is_even:
            return self._cut_out(step)
        if self.vector_width and step in self.geometry.shifted_reads:
            start, alignment = locate(self.kernel, step.layout, self.point), 1
            if self.is_even:
                alignment = self.vector_width
            return load_unaligned(
                self.kernel, step.buffer, start, self.vector_width, alignment, is_inner=True
            )
        if self.is_last or not self._is_contiguous(step.layout) or not self._advances(step.layout):
            return super().read(step)
        start = locate(self.kernel, step.layout, self.point)
        return load_unaligned(
            self.kernel, step.buffer, start, self.vector_width or 1, is_inner=True
        )

    def _cut_out(self, step: Read) -> Value:
        """From two aligned vectors, even if its elements are words, since L1 is left so small."""
        width, (*outer, along) = self.geometry.schedule.vector_width, self.point
        stored, skipped = storage_type(step.dtype), along & (width - 1)
        first = locate(self.kernel, step.layout, [*outer, along - skipped])
        starts = first, first + select(skipped > 0, width, 0)
        memory = self.kernel.memory(step.buffer, stored)
        words = concatenate([memory.load(start, width).bitcast(I32) for start in starts])
        run = skip_bytes(words, skipped * stored.bytes, width * stored.bytes).bitcast(stored)
        return self.kernel.memory(step.buffer).from_storage(run)

    def _advances(self, layout: Layout) -> bool:
        """Whether a step along each other axis of the row passes all of the runs' axis."""
        problem = self.geometry.problem
        others = (axis for axis in range(problem.kept, len(problem.shape)) if axis != self.axis)
        steps = (layout.strides[axis].exact_quotient(problem.shape[self.axis]) for axis in others)
        return all(step is not None and step != 0 and step.low >= 0 for step in steps)

    def _alignment(self, layout: Layout) -> int:
        return super()._alignment(layout) if self.shared_rows else self.geometry.alignment(layout)

    def _load_run(self, buffer: Buffer, start: Value, alignment: int) -> Value:
        width, memory = self.vector_width or 1, self.kernel.memory(buffer)
        is_tiny = width * buffer.dtype.bytes < I32.bytes
        if alignment == width or is_tiny or buffer in self.expression.written_buffers:
            return super()._load_run(buffer, start, alignment)
        # Most run-time lengths are even after all, and then so is this start.
        words = Variable(constant(0).broadcast(width * buffer.dtype.bytes // I32.bytes))
        with when(start % width == 0, carry=[words]) as aligned:
            words.value = as_words(memory.load(start, width))
        with aligned.otherwise():
            words.value = as_words(load_unaligned(self.kernel, buffer, start, width, alignment))
        return memory.from_storage(words.value.bitcast(storage_type(buffer.dtype)))
