"""The matrices that a kernel reads and writes in global memory, as plain data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ridgeline.ir.bodies import Apply
from ridgeline.ir.dispatch import Buffer, Shape
from ridgeline.ir.dtypes import BF16, F16, FP8, DType
from ridgeline.ir.sizes import Size, choose, divides, magnitude, product, size
from ridgeline.ir.windows import WindowAxis
from ridgeline.kernels.expression.steps import Expression, Layout, Read
from ridgeline.targets.gpus import Target


@dataclass(frozen=True)
class Window:
    """A row for each output of the `axes`. Its K is all their taps, by contiguous `channels`.

    Both go in row-major order, and padding is zero. Each tap's channels start and end on 4 bytes.
    Neighbouring pixels lie `pitches` apart.
    """

    axes: tuple[WindowAxis, ...]
    pitches: Shape
    channels: int

    def spread(self, rows: int) -> int:
        """How far apart the starts of so many neighbouring rows can lie."""
        outer, *inner = (axis.outputs for axis in self.axes)
        crossed = min(rows // max(product(inner).low, 1) + 1, outer.high)
        steps = zip((crossed, *(each.high for each in inner)), self.axes, self.pitches, strict=True)
        return sum(n * axis.stride * max(pitch.high, -pitch.low) for n, axis, pitch in steps)


@dataclass(frozen=True)
class Formula:
    """An operand's elements as a `step` over the batch, the `rows` and K's axes, the `depth`."""

    expression: Expression
    step: int
    rows: Shape
    depth: Shape

    @cached_property
    def anchor(self) -> Read:
        return largest_read(self.expression)

    @cached_property
    def is_packed(self) -> bool:
        """Whether it unpacks narrow numbers into 16-bit floats, as quantised weights need."""
        return self.expression.steps[self.step].dtype in (F16, BF16) and holds_fields(
            self.anchor.dtype
        )

    @cached_property
    def field_axes(self) -> dict[int, int]:
        """Those along which elements share one of the anchor's, from the end, with extents."""
        shape, strides = (*self.rows, *self.depth), self.anchor.layout.strides
        extents = {axis: shape[axis].static or 0 for axis in range(-len(shape), 0)}
        bits = self.anchor.dtype.bits
        return {at: n for at, n in extents.items() if strides[at] == 0 and n and bits % n == 0}

    @property
    def bits_per_element(self) -> float:
        return self.anchor.dtype.bits / math.prod(self.field_axes.values())

    @property
    def lies_along_k(self) -> bool:
        return 1 in self.anchor.layout.strides[-len(self.depth) :]

    def instructions(self, target: Target) -> float:
        """About how many one element takes, if it `is_packed`. Pairs take half as many."""
        steps = (self.expression.steps[at] for at in self.expression.needed_for(self.step))
        floats = [s.dtype for s in steps if isinstance(s, Apply) and s.dtype.is_float]
        in_pairs = target.backend == "cuda" and all(dtype.bits == 16 for dtype in floats)
        unpacking = 7 if self.anchor.dtype.is_float else 2.5
        return (unpacking + len(floats)) / 2 if in_pairs else unpacking + len(floats) + 2


def largest_read(expression: Expression) -> Read:
    return max(expression.reads, key=lambda read: magnitude(read.buffer.elements))


def holds_fields(dtype: DType) -> bool:
    """Whether quantised numbers are stored so."""
    return dtype in FP8 or (dtype.kind == "integer" and 4 <= dtype.bits <= 32)


def run_extents(shape: Sequence[Size], longest: int) -> tuple[int, ...]:
    """The box of the most consecutive points, a divisor of `longest`, that tiles `shape`."""
    extents = []
    for extent in reversed(shape):
        extents.append(math.gcd(extent.divisor, longest))
        longest = longest // extents[-1] if extent == extents[-1] else 1
    return tuple(reversed(extents))


@dataclass(frozen=True)
class Matrix:
    """An operand. The axes of `layout` are the batch's, then its rows (M or N), then K.

    One of the last two strides is 1. With a `window`, which places the rows, they are 0 and 1.
    With a `formula`, it is scratch that a kernel may do without by computing the elements itself.
    """

    buffer: Buffer
    layout: Layout
    window: Window | None = None
    formula: Formula | None = None

    @property
    def is_k_major(self) -> bool:
        return self.layout.strides[-1] == 1

    @property
    def is_packed(self) -> bool:
        return self.formula is not None and self.formula.is_packed

    @property
    def leading_stride(self) -> Size:
        """From one contiguous run to the next."""
        return self.layout.strides[-2 if self.is_k_major else -1]

    @property
    def batch_strides(self) -> Shape:
        return self.layout.strides[:-2]

    @property
    def alignment_bytes(self) -> int:
        """What is known to divide the address of every contiguous run, up to 16."""
        run_axis = len(self.layout.strides) - (1 if self.is_k_major else 2)
        element = self.buffer.dtype.bytes
        alignment = self.layout.alignment(run_axis, 16 // element)
        if self.window:
            pitches = (pitch.divisor for pitch in self.window.pitches)
            alignment = math.gcd(alignment, self.window.channels, *pitches)
        return alignment * element

    @property
    def rereads(self) -> int:
        """About how many of its elements are the same one in memory."""
        return math.prod(-(-a.taps // a.stride) for a in self.window.axes) if self.window else 1

    def unpacked_run(self, rows: int, depth: int, threads: int) -> int | None:
        """How many neighbours a thread unpacks together, where `threads` share such a tile."""
        if not (self.formula and self.formula.is_packed):
            return None
        axes, length = (self.formula.depth, depth) if self.is_k_major else (self.formula.rows, rows)
        longest = math.gcd(length, max(rows * depth // threads, 8), 32)
        run = math.prod(run_extents(axes, longest))
        return run if run > 1 else None

    def runs(self, rows: Size, depth: Size) -> tuple[Size, Size]:
        """The length of a contiguous run, and their number, in a matrix of this shape."""
        return (depth, rows) if self.is_k_major else (rows, depth)


def is_aligned(layout: Layout, run_axis: int, elements: int) -> Size:
    """1 at the sizes where every run along `run_axis` starts on a multiple of `elements`."""
    others = (s for axis, s in enumerate(layout.strides) if axis != run_axis % len(layout.strides))
    return product(divides(elements, part) for part in {layout.offset, *others})


@dataclass(frozen=True)
class Source:
    """An operand of `shape` (batch, rows, K) where the kernel finds it.

    That is `packed`, a copy whose runs start on 16 bytes, at the sizes where `is_packed` is 1.
    """

    matrix: Matrix
    shape: Shape
    packed: Matrix | None = None
    is_packed: Size = field(default_factory=lambda: size(0))

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return (self.matrix.buffer, *([self.packed.buffer] if self.packed else []))

    def inputs(self, *, computes: bool) -> tuple[Buffer, ...]:
        """What a kernel reads for it. One that `computes` reads the inputs of its formula."""
        formula = self.matrix.formula
        return formula.expression.read_buffers if formula and computes else self.buffers

    @property
    def is_k_major(self) -> bool:
        return (self.packed or self.matrix).is_k_major

    @property
    def element_bytes(self) -> int:
        return self.matrix.buffer.dtype.bytes

    @property
    def alignment_bytes(self) -> int:
        return 16 if self.packed else self.matrix.alignment_bytes

    @property
    def runs(self) -> tuple[Size, Size]:
        return (self.packed or self.matrix).runs(*self.shape[-2:])

    @property
    def batch_axes(self) -> list[int]:
        """Those along which it is not broadcast, innermost first."""
        return [axis for axis, s in enumerate(self.matrix.batch_strides) if s != 0][::-1]

    def stride_bytes(self, axis: int) -> Size:
        packed, own = (
            each.layout.strides[axis] for each in (self.packed or self.matrix, self.matrix)
        )
        return choose(self.is_packed, packed, own) * self.element_bytes

    @property
    def run_stride_bytes(self) -> Size:
        return self.stride_bytes(-2 if self.is_k_major else -1)


@dataclass(frozen=True)
class Epilogue:
    """What becomes of a batch of products: `expression`, whose `Placeholder` is the accumulator.

    Its axes are `batch`, `rows` and `columns`. A side is several axes where it is laid out in
    pieces.
    """

    expression: Expression
    batch: Shape
    rows: Shape
    columns: Shape

    @property
    def m(self) -> Size:
        return product(self.rows)

    @property
    def n(self) -> Size:
        return product(self.columns)

    def varies(self, layout: Layout) -> tuple[bool, bool]:
        """Whether `layout` changes along the rows, and along the columns."""
        moves = [stride != 0 for stride in layout.strides[len(self.batch) :]]
        return any(moves[: len(self.rows)]), any(moves[len(self.rows) :])

    def transposed(self) -> "Epilogue":
        rows = range(len(self.batch), len(self.batch) + len(self.rows))
        order = (*range(rows.start), *range(rows.stop, rows.stop + len(self.columns)), *rows)
        expression = self.expression.regroup([[n] for n in order])
        return Epilogue(expression, self.batch, self.columns, self.rows)

    def staging_columns(self, tile_columns: int) -> int | None:
        """The widest subtiles in which the result can pass through shared memory, if any."""
        write, *others = self.expression.writes
        element = write.buffer.dtype.bytes
        if others or write.layout.strides[-1] != 1 or element not in (2, 4) or tile_columns < 16:
            return None
        return min(1 << tile_columns.bit_length() - 1, 128 // element)
