"""The factors of a sum of products, and how each becomes a matrix in memory or a formula."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from ridgeline.ir import bodies
from ridgeline.ir.dispatch import Dispatch, LoopNest, Shape, collapsed_shape, row_major_strides
from ridgeline.ir.dtypes import F16, I1, DType
from ridgeline.ir.indexing import Domain
from ridgeline.ir.sizes import magnitude, product, size
from ridgeline.kernels.expression.fusion import axes
from ridgeline.kernels.expression.nibbles import NibbleFuser
from ridgeline.kernels.expression.simplification import Simplifier, divides_integers, pruned
from ridgeline.kernels.expression.steps import Expression, Layout, Read, Write, join_axes
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.family import scratch_buffer
from ridgeline.kernels.tile.matrices import Formula, Matrix, holds_fields, largest_read

WIDENINGS = ("arith.extf", "arith.extsi")


@dataclass(frozen=True)
class Factor:
    """One side of the product: a step of an expression over the nest's loops."""

    expression: Expression
    step: int

    @staticmethod
    def of(dispatch: Dispatch, nest: LoopNest, step: int) -> Factor:
        fuser = NibbleFuser(dispatch, len(nest.extents))
        fused = fuser.inline(nest, axes(*range(len(nest.extents))), step)
        fuser.check_widened(fused)
        return Factor(fuser.finish(), fused)

    @property
    def dtype(self) -> DType:
        return self.expression.steps[self.step].dtype

    @property
    def read(self) -> Read | None:
        step = self.expression.steps[self.step]
        return step if isinstance(step, Read) else None

    def varies(self, loop: int) -> bool:
        return self.expression.varies(loop)

    def with_layouts(self, change: Callable[[Layout], Layout]) -> Factor:
        return Factor(self.expression.with_layouts(change), self.step)

    def regroup(self, groups: Sequence[Sequence[int]]) -> Factor:
        return Factor(self.expression.regroup(groups), self.step)

    def pruned(self, extents: Shape) -> Factor:
        expression, (step,) = pruned(self.expression, Domain(extents), self.step)
        return Factor(expression, step)

    def simplified(self, extents: Shape) -> tuple[Factor, list[tuple[int, int]]]:
        """Without the divisions of its loops that can go, and the splits that would remove more."""
        if not divides_integers(self.expression):
            return self, []
        simplifier = Simplifier(Domain(extents))
        expression, (step,) = simplifier.extract(simplifier.copy(self.expression, self.step))
        return Factor(expression, step), simplifier.divided

    @property
    def packed_read(self) -> Read | None:
        """Its largest input, if it works that out to floats as quantised weights are."""
        if self.read or not (self.expression.reads and self.dtype.is_float):
            return None
        largest = largest_read(self.expression)
        return largest if holds_fields(largest.dtype) else None

    def is_contiguous(self, loops: Sequence[int], extents: Shape) -> bool:
        """Whether it lies in memory, with these loops as one axis."""
        read, ordered = self.read, self.in_memory_order(loops)
        return read is not None and len(join_axes(ordered, extents, [read.layout])) <= 1

    def prepared(
        self, shape: Shape, preparation: list[ElementwiseProblem], strides: Shape = ()
    ) -> Read:
        """A copy over its axes, row-major or with gaps, which an added `preparation` writes."""
        elements = shape[0] * strides[0] if strides else product(shape)
        buffer = scratch_buffer(len(preparation), self.dtype, elements)
        write = Write(self.step, buffer, Layout(size(0), strides or row_major_strides(shape)))
        preparation.append(
            ElementwiseProblem.of(shape, Expression(self.expression.steps, (write,)))
        )
        return Read(self.dtype, buffer, write.layout)

    def narrowings(self) -> list[Factor]:
        """This factor, and the same number in each narrower type that it was widened from."""
        step = self.expression.steps[self.step]
        if isinstance(step, bodies.Apply) and step.name in WIDENINGS:
            narrower = Factor(self.expression, step.operands[0])
            # With its sign extended a true `i1` is -1, where kernels take it for 1.
            return [self] if narrower.dtype == I1 else [self, *narrower.narrowings()]
        return [self]

    def widened(self, dtype: DType) -> Factor:
        steps = (*self.expression.steps, bodies.Apply(dtype, "arith.extf", (self.step,)))
        return Factor(replace(self.expression, steps=steps), len(steps) - 1)

    def in_memory_order(self, loops: Sequence[int]) -> list[int]:
        strides = self.expression.layouts[0].strides if self.expression.layouts else None
        return sorted(loops, key=lambda loop: -magnitude(strides[loop]) if strides else 0)


def common_type(
    factors: Sequence[Factor], missing_fp8: Collection[DType] = ()
) -> tuple[Factor, Factor]:
    """The narrowest. A format that the chip lacks becomes f16, which holds each of its values."""
    pairs = ((a, b) for a in factors[0].narrowings() for b in factors[1].narrowings())
    a, b = min((p for p in pairs if p[0].dtype == p[1].dtype), key=lambda p: p[0].dtype.bits)
    return (a.widened(F16), b.widened(F16)) if a.dtype in missing_fp8 else (a, b)


def as_read(
    factor: Factor,
    extents: Shape,
    batch: list[int],
    side: list[int],
    k: list[int],
    preparation: list[ElementwiseProblem],
    *,
    k_major: bool = False,
) -> Read:
    """The factor as a matrix in memory, which an added `preparation` writes if it is not one."""
    runs = [k] if k_major else [side, k]
    if (
        (read := factor.read)
        and all(map(factor.varies, (*side, *k)))
        and all(len(join_axes(run, extents, [read.layout])) <= 1 for run in (side, k))
        and any(not run or read.layout.strides[run[-1]] == 1 for run in runs)
    ):
        return read
    kept = [
        *filter(factor.varies, batch),
        *((*k, *side) if _lies_across(factor, k) and not k_major else (*side, *k)),
    ]
    narrowed = factor.regroup([[loop] for loop in kept])
    copy = narrowed.prepared(tuple(extents[loop] for loop in kept), preparation)
    strides = dict(zip(kept, copy.layout.strides, strict=True))
    layout = Layout(size(0), tuple(strides.get(loop, size(0)) for loop in range(len(extents))))
    return replace(copy, layout=layout)


def _lies_across(factor: Factor, k: list[int]) -> bool:
    """Whether it is packed with no neighbours along K, neither in memory nor within a word."""
    read = factor.packed_read
    return read is not None and bool(k) and {0, 1}.isdisjoint(read.layout.strides[at] for at in k)


def as_matrix(
    read: Read, extents: Shape, batches: list[list[int]], side: list[int], k: list[int]
) -> Matrix:
    layout = read.layout.regroup([*batches, side, k])
    *outer, side_stride, k_stride = layout.strides
    # An axis of extent 1 can stand as the contiguous one.
    if 1 not in (side_stride, k_stride):
        side_stride, k_stride = (size(1), k_stride) if k else (side_stride, size(1))
    # A lone run is aligned only if it ends so, or a wide copy would reach past the buffer.
    if k_stride == 0:
        k_stride = product(extents[loop] for loop in side)
    if side_stride == 0:
        side_stride = product(extents[loop] for loop in k)
    return Matrix(read.buffer, Layout(layout.offset, (*outer, side_stride, k_stride)))


def formula_of(
    factor: Factor, extents: Shape, batches: list[list[int]], side: list[int], k: list[int]
) -> Formula | None:
    """Of a factor that is packed, or else is computed from a largest input that lies along K."""
    layouts, reads = factor.expression.layouts, factor.expression.reads
    if factor.read or not (reads and k) or product(extents[loop] for loop in k).low == 0:
        return None
    suits = factor.packed_read or largest_read(factor.expression).layout.strides[k[-1]] == 1
    if not suits or any(len(join_axes(b, extents, layouts)) > 1 for b in batches):
        return None
    rows, depth = (join_axes(loops, extents, layouts) for loops in (side, k))
    expression = factor.expression.regroup([*batches, *rows, *depth])
    shapes = collapsed_shape(extents, rows), collapsed_shape(extents, depth)
    return Formula(expression, factor.step, *shapes)
