"""A contraction as a batch of matrix products with an epilogue.

`recognize` finds it in a dispatch by its indexing maps and its body, never by op name.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ridgeline.errors import Declined, Overwrites
from ridgeline.ir import bodies
from ridgeline.ir.dispatch import (
    Buffer,
    Dispatch,
    LoopNest,
    Opaque,
    Shape,
    Softmax,
    Store,
    Tensor,
    as_loop,
    collapsed_shape,
    row_major_strides,
)
from ridgeline.ir.dtypes import F32, I32, DType
from ridgeline.ir.sizes import Size, product, size
from ridgeline.kernels.expression.fusion import Fuser, Indices, axes, check_permutation, indices_in
from ridgeline.kernels.expression.steps import (
    Expression,
    Layout,
    Placeholder,
    Read,
    Write,
    join_axes,
)
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.family import Request, scratch_buffer
from ridgeline.kernels.tile.matrices import Epilogue, Matrix

# Scratch buffers 0 and 1 are the preparation's.
REPACKED_A, REPACKED_B, PARTIALS, FIRST_FREE_SCRATCH = range(2, 6)

_WIDENINGS = ("arith.extf", "arith.extsi")
_LARGEST_EXTENT = 2**31 - 2**24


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
    steps = _factor_steps(nest)
    if steps is None or not _indexes_by_loops(nest):
        return None
    a, b = _common_type([_Factor.of(dispatch, nest, step) for step in steps])
    loops = [loop for loop, extent in enumerate(nest.extents) if extent != 1]
    parallel = [loop for loop in loops if loop not in nest.reduction_loops]
    if not any(a.varies(loop) != b.varies(loop) for loop in parallel) and parallel:
        return None
    reduced = [loop for loop in loops if loop in nest.reduction_loops]
    if not all(a.varies(loop) and b.varies(loop) for loop in reduced):
        return None
    problem = _arrange(nest.extents, a, b, _epilogue(dispatch, nest), parallel, reduced)
    _check_accumulator_width(problem, nest.results[0].dtype)
    if {problem.a.buffer, problem.b.buffer} & set(problem.epilogue.written_buffers):
        raise Overwrites("it overwrites one of its own factors")
    if max(extent.low for extent in (problem.m, problem.n, problem.k)) > _LARGEST_EXTENT:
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


def _factor_steps(nest: LoopNest) -> tuple[int, ...] | None:
    """The two steps `x` and `y` of a body that yields `accumulator + x * y`."""
    steps = nest.body.steps
    if len(nest.results) != 1:
        return None
    accumulator = bodies.Operand(nest.results[0].dtype, len(nest.inputs))
    total = steps[nest.body.results[0]]
    if not isinstance(total, bodies.Apply) or total.name not in ("arith.addf", "arith.addi"):
        return None
    terms = [steps[operand] for operand in total.operands if steps[operand] != accumulator]
    uses = sum(steps[o] == accumulator for step in steps for o in getattr(step, "operands", ()))
    if len(terms) != 1 or uses != 1:
        return None
    term = terms[0]
    if isinstance(term, bodies.Apply) and term.name == "arith.extf":
        term = steps[term.operands[0]]
    is_product = isinstance(term, bodies.Apply) and term.name in ("arith.mulf", "arith.muli")
    return term.operands if isinstance(term, bodies.Apply) and is_product else None


def _indexes_by_loops(nest: LoopNest) -> bool:
    """False for a convolution, whose windows would have to be unrolled in memory.

    One with a 1x1 window only steps through its input, and is a gemm.
    """
    return all(
        sum(as_loop(size(symbol)) is not None for symbol in index.symbols) <= 1
        for access in (*nest.inputs, *nest.inits)
        for index in access.indices
    )


@dataclass(frozen=True)
class _Factor:
    """One side of the product: a step of an expression over the nest's loops."""

    expression: Expression
    step: int

    @staticmethod
    def of(dispatch: Dispatch, nest: LoopNest, step: int) -> _Factor:
        fuser = Fuser(dispatch, len(nest.extents))
        fused = fuser.inline(nest, axes(*range(len(nest.extents))), step)
        return _Factor(fuser.finish(), fused)

    @property
    def dtype(self) -> DType:
        return self.expression.steps[self.step].dtype

    @property
    def read(self) -> Read | None:
        step = self.expression.steps[self.step]
        return step if isinstance(step, Read) else None

    def varies(self, loop: int) -> bool:
        return any(layout.strides[loop] != 0 for layout in self.expression.layouts)

    def narrowings(self) -> list[_Factor]:
        """This factor, and the same number in each narrower type that it was widened from."""
        step = self.expression.steps[self.step]
        if isinstance(step, bodies.Apply) and step.name in _WIDENINGS:
            return [self, *_Factor(self.expression, step.operands[0]).narrowings()]
        return [self]

    def in_memory_order(self, loops: Sequence[int]) -> list[int]:
        strides = self.expression.layouts[0].strides if self.expression.layouts else None
        return sorted(loops, key=lambda loop: -_magnitude(strides[loop]) if strides else 0)


def _common_type(factors: Sequence[_Factor]) -> tuple[_Factor, _Factor]:
    pairs = ((a, b) for a in factors[0].narrowings() for b in factors[1].narrowings())
    return min((p for p in pairs if p[0].dtype == p[1].dtype), key=lambda p: p[0].dtype.bits)


def _epilogue(dispatch: Dispatch, nest: LoopNest) -> Expression:
    """Everything after the sum, over the nest's loops. The initial value is added last."""
    init = nest.inits[0]
    check_permutation(nest, init)
    loops = axes(*range(len(nest.extents)))
    own = tuple(
        size(0) if extent == 1 else index
        for index, extent in zip(indices_in(init, loops), init.tensor.shape, strict=True)
    )

    def resolve(result: Tensor, indices: Indices) -> int:
        if indices != own:
            raise Declined("its epilogue reads the product at more than one position")
        total = _add_accumulator(fuser, result.dtype)
        start = fuser.element(init.tensor, indices)
        if isinstance(literal := fuser.step(start), bodies.Literal) and literal.number == 0:
            return total
        name = "arith.addf" if result.dtype.is_float else "arith.addi"
        return fuser.add(bodies.Apply(result.dtype, name, (total, start)))

    fuser = Fuser(dispatch, len(loops), resolve)
    for store in dispatch.stores:
        fuser.write(store, _stored_indices(dispatch, store, own))
    return fuser.finish()


def _add_accumulator(fuser: Fuser, dtype: DType) -> int:
    """The accumulator as `dtype`. A narrow float is carried in f32 anyway; an integer wraps."""
    if dtype.is_float or dtype == I32:
        return fuser.add(Placeholder(dtype, 0))
    name = "arith.trunci" if dtype.bits < I32.bits else "arith.extsi"
    return fuser.add(bodies.Apply(dtype, name, (fuser.add(Placeholder(I32, 0)),)))


def _stored_indices(dispatch: Dispatch, store: Store, product_indices: Indices) -> Indices:
    """The element of a store that comes from the product's element at `product_indices`."""
    shape = store.value.shape
    found: dict[int | None, Size] = {}

    def resolve(result: Tensor, indices: Indices) -> int:
        for index, own, extent in zip(indices, product_indices, result.shape, strict=True):
            if extent != 1:
                found[as_loop(index)] = own
        return probe.add(Placeholder(result.dtype, 0))

    probe = Fuser(dispatch, len(shape), resolve)
    probe.element(store.value, axes(*range(len(shape))))
    spanned = {axis for axis, extent in enumerate(shape) if extent != 1}
    if found.keys() != spanned or set(found.values()) | {0} != set(product_indices) | {0}:
        raise Declined("one of its results is not shaped like the product")
    return tuple(found.get(axis, size(0)) for axis in range(len(shape)))


def _arrange(
    extents: Shape, a: _Factor, b: _Factor, epilogue: Expression, parallel: list[int], k: list[int]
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
    a_read = _as_read(a, extents, batch, m, k, preparation)
    b_read = _as_read(b, extents, batch, n, k, preparation)
    batches = join_axes(batch, extents, [a_read.layout, b_read.layout, *epilogue.layouts])
    rows, columns = (join_axes(side, extents, epilogue.layouts) or [[]] for side in (m, n))
    return GemmProblem(
        a=_matrix(a_read, extents, batches, m, k),
        b=_matrix(b_read, extents, batches, n, k),
        batch=collapsed_shape(extents, batches),
        rows=collapsed_shape(extents, rows),
        columns=collapsed_shape(extents, columns),
        k=product(extents[loop] for loop in k),
        epilogue=epilogue.with_layouts(lambda at: at.regroup([[], *batches, *rows, *columns])),
        preparation=tuple(preparation),
    )


def _side(factor: _Factor, loops: list[int], extents: Shape) -> list[int]:
    """The loops that make M or N: those that are one stride in memory. Others join the batch."""
    ordered = factor.in_memory_order(loops)
    if factor.read is None:
        return ordered
    groups = join_axes(ordered, extents, [factor.read.layout]) or [[]]
    if groups[-1] and factor.read.layout.strides[groups[-1][-1]] == 1:
        return groups[-1]
    return max(groups, key=lambda group: _magnitude(product(extents[loop] for loop in group)))


def _as_read(
    factor: _Factor,
    extents: Shape,
    batch: list[int],
    side: list[int],
    k: list[int],
    preparation: list[ElementwiseProblem],
) -> Read:
    """The factor as a matrix in memory, which an added `preparation` writes if it is not one."""
    if (
        (read := factor.read)
        and len(join_axes(k, extents, [read.layout])) <= 1
        and any(not run or read.layout.strides[run[-1]] == 1 for run in (side, k))
    ):
        return read
    kept = [*filter(factor.varies, batch), *side, *k]
    shape = tuple(extents[loop] for loop in kept)
    strides = dict(zip(kept, row_major_strides(shape), strict=True))
    layout = Layout(size(0), tuple(strides.get(loop, size(0)) for loop in range(len(extents))))
    buffer = scratch_buffer(len(preparation), factor.dtype, product(shape))
    expression = Expression(factor.expression.steps, (Write(factor.step, buffer, layout),))
    expression = expression.with_layouts(lambda at: at.regroup([[loop] for loop in kept]))
    preparation.append(ElementwiseProblem.of(shape, expression))
    return Read(factor.dtype, buffer, layout)


def _matrix(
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


def _magnitude(formula: Size) -> int:
    """Orders sizes. It takes a dynamic one as large, and decides speed only."""
    return formula.evaluate(lambda symbol: min(symbol.high, 1024))
