"""A contraction as a batch of matrix products with an epilogue.

`recognize` finds it in a dispatch by its indexing maps and its body, never by op name.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ridgeline.errors import Declined, Overwrites
from ridgeline.ir.dispatch import (
    Buffer,
    Dispatch,
    LoopNest,
    Opaque,
    Shape,
    Softmax,
    as_loop,
    collapsed_shape,
)
from ridgeline.ir.dtypes import F32, I32, DType
from ridgeline.ir.sizes import Size, product, size
from ridgeline.kernels.expression.steps import Expression, join_axes
from ridgeline.kernels.families import contraction
from ridgeline.kernels.families.contraction import Factor
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.tile.matrices import Epilogue, Matrix

# Scratch buffers 0 and 1 are the preparation's.
REPACKED_A, REPACKED_B, PARTIALS, FIRST_FREE_SCRATCH = range(2, 6)


@dataclass(frozen=True)
class GemmProblem:
    """`epilogue(sum over k of a[batch, m, k] * b[batch, n, k])`.

    The epilogue's `Placeholder` is the accumulator, and its axes are the split of K, then `batch`,
    `rows` and `columns`. M is several axes where the result is laid out in pieces, such as
    attention's heads, and so is N. With `splits` above 1, each split of K is summed apart.
    `preparation` fills operands that are not matrices in memory.
    """

    a: Matrix
    b: Matrix
    batch: Shape
    rows: Shape
    columns: Shape
    k: Size
    epilogue: Expression
    splits: int = 1
    preparation: tuple[ElementwiseProblem, ...] = ()

    @property
    def m(self) -> Size:
        return product(self.rows)

    @property
    def n(self) -> Size:
        return product(self.columns)

    @property
    def batches(self) -> Size:
        return product(self.batch)

    @property
    def extents(self) -> Mapping[str, Size]:
        """By the fields of `Extents`. Variants follow the first that is dynamic."""
        return {"m": self.m, "n": self.n, "batches": self.batches, "k": self.k}

    @property
    def dtype(self) -> DType:
        return self.a.buffer.dtype

    @property
    def accumulator_dtype(self) -> DType:
        return F32 if self.dtype.is_float else I32

    @property
    def row_axes(self) -> range:
        """Among the epilogue's."""
        return range(1 + len(self.batch), 1 + len(self.batch) + len(self.rows))

    @property
    def column_axes(self) -> range:
        return range(self.row_axes.stop, self.row_axes.stop + len(self.columns))

    @property
    def result(self) -> Epilogue:
        return Epilogue(self.epilogue, (size(self.splits), *self.batch), self.rows, self.columns)

    @property
    def read_buffers(self) -> tuple[Buffer, ...]:
        return (self.a.buffer, self.b.buffer, *self.epilogue.read_buffers)

    def transposed(self) -> GemmProblem:
        """The same work with M and N, and so the operands, changing places."""
        order = (*range(self.row_axes.start), *self.column_axes, *self.row_axes)
        groups = [[axis] for axis in order]
        epilogue = self.epilogue.with_layouts(lambda layout: layout.regroup(groups))
        return replace(
            self, a=self.b, b=self.a, rows=self.columns, columns=self.rows, epilogue=epilogue
        )


@dataclass(frozen=True)
class Extents:
    """A problem's sizes at one call."""

    batches: int
    m: int
    n: int
    k: int

    @staticmethod
    def expected(problem: GemmProblem, request: Request) -> Extents:
        return Extents(**{name: request.expected(s) for name, s in problem.extents.items()})

    def transposed(self) -> Extents:
        return replace(self, m=self.n, n=self.m)


def recognize(dispatch: Dispatch) -> GemmProblem | None:
    """None if the dispatch is not one contraction. Raises `Declined` for one out of reach."""
    nests = [op for op in dispatch.ops if isinstance(op, LoopNest) and op.reduction_loops]
    if len(nests) != 1 or any(isinstance(op, Softmax | Opaque) for op in dispatch.ops):
        return None
    nest = nests[0]
    steps = contraction.factor_steps(nest)
    if steps is None or not _indexes_by_loops(nest):
        return None
    a, b = contraction.common_type([Factor.of(dispatch, nest, step) for step in steps])
    loops = [loop for loop, extent in enumerate(nest.extents) if extent != 1]
    parallel = [loop for loop in loops if loop not in nest.reduction_loops]
    if not any(a.varies(loop) != b.varies(loop) for loop in parallel) and parallel:
        return None
    reduced = [loop for loop in loops if loop in nest.reduction_loops]
    if not all(a.varies(loop) and b.varies(loop) for loop in reduced):
        return None
    problem = _arrange(nest.extents, a, b, contraction.epilogue(dispatch, nest), parallel, reduced)
    _check_accumulator_width(problem, nest.results[0].dtype)
    if {problem.a.buffer, problem.b.buffer} & set(problem.epilogue.written_buffers):
        raise Overwrites("it overwrites one of its own factors")
    if max(extent.low for extent in (problem.m, problem.n, problem.k)) > contraction.LARGEST_EXTENT:
        raise Declined("a side of its matrices does not fit 31 bits")
    return problem


def _check_accumulator_width(problem: GemmProblem, wanted: DType) -> None:
    """The kernels sum in 32 bits, which serves a wider integer only if they cannot overflow."""
    if wanted.bits <= problem.accumulator_dtype.bits or problem.dtype == wanted:
        return
    if wanted.is_float or problem.k.high << 2 * (problem.dtype.bits - 1) >= 2**31:
        raise Declined(
            f"it sums in {wanted}, and the gemm kernels sum in {problem.accumulator_dtype}"
        )


def _indexes_by_loops(nest: LoopNest) -> bool:
    """False for a convolution, whose windows would have to be unrolled in memory.

    One with a 1x1 window only steps through its input, and is a gemm.
    """
    return all(
        sum(as_loop(size(symbol)) is not None for symbol in index.symbols) <= 1
        for access in (*nest.inputs, *nest.inits)
        for index in access.indices
    )


def _arrange(
    extents: Shape, a: Factor, b: Factor, epilogue: Expression, parallel: list[int], k: list[int]
) -> GemmProblem:
    """Sorts the loops into batch, M, N and K, with N along the first result's rows."""
    written = epilogue.writes[0].layout.strides
    if any(written[loop] == 1 and a.varies(loop) and not b.varies(loop) for loop in parallel):
        a, b = b, a
    k = a.in_memory_order(k)
    m = _side(a, [loop for loop in parallel if a.varies(loop) and not b.varies(loop)], extents)
    n = _side(b, [loop for loop in parallel if b.varies(loop) and not a.varies(loop)], extents)
    batch = a.in_memory_order([loop for loop in parallel if loop not in (*m, *n)])

    preparation: list[ElementwiseProblem] = []
    a_read = contraction.as_read(a, extents, batch, m, k, preparation)
    b_read = contraction.as_read(b, extents, batch, n, k, preparation)
    batches = join_axes(batch, extents, [a_read.layout, b_read.layout, *epilogue.layouts])
    rows, columns = (join_axes(side, extents, epilogue.layouts) or [[]] for side in (m, n))
    return GemmProblem(
        a=contraction.matrix(a_read, extents, batches, m, k),
        b=contraction.matrix(b_read, extents, batches, n, k),
        batch=collapsed_shape(extents, batches),
        rows=collapsed_shape(extents, rows),
        columns=collapsed_shape(extents, columns),
        k=product(extents[loop] for loop in k),
        epilogue=epilogue.with_layouts(lambda at: at.regroup([[], *batches, *rows, *columns])),
        preparation=tuple(preparation),
    )


def _side(factor: Factor, loops: list[int], extents: Shape) -> list[int]:
    """The loops that make M or N: those that are one stride in memory. Others join the batch."""
    ordered = factor.in_memory_order(loops)
    if factor.read is None:
        return ordered
    groups = join_axes(ordered, extents, [factor.read.layout]) or [[]]
    if groups[-1] and factor.read.layout.strides[groups[-1][-1]] == 1:
        return groups[-1]
    return max(
        groups, key=lambda group: contraction.magnitude(product(extents[loop] for loop in group))
    )
