"""Reads a loop nest as a sum of products: its two factors, and the work on its result.

Gemms and attention are both made of these.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from ridgeline.errors import Declined
from ridgeline.ir import bodies
from ridgeline.ir.dispatch import (
    Dispatch,
    LoopNest,
    Shape,
    Store,
    Tensor,
    as_loop,
    collapsed_shape,
    row_major_strides,
)
from ridgeline.ir.dtypes import F16, I1, I32, DType
from ridgeline.ir.indexing import Domain
from ridgeline.ir.sizes import magnitude, product, size
from ridgeline.kernels.expression.fusion import Fuser, Indices, axes, check_permutation, indices_in
from ridgeline.kernels.expression.nibbles import NibbleFuser
from ridgeline.kernels.expression.simplification import Simplifier, divides_integers
from ridgeline.kernels.expression.steps import (
    Expression,
    Layout,
    Placeholder,
    Read,
    Write,
    join_axes,
)
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.family import scratch_buffer
from ridgeline.kernels.tile.matrices import Formula, Matrix, holds_fields, largest_read

LARGEST_EXTENT = 2**31 - 2**24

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
        return any(layout.strides[loop] != 0 for layout in self.expression.layouts)

    def with_layouts(self, change: Callable[[Layout], Layout]) -> Factor:
        return Factor(self.expression.with_layouts(change), self.step)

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


def epilogue(
    dispatch: Dispatch, nest: LoopNest, *, adds_start: bool = True, paired: int | None = None
) -> Expression:
    """Everything after the reduction, over the nest's loops. A sum's initial value comes last.

    Each of the two iterations of a `paired` loop has a `Placeholder` of its own.
    """
    init = nest.inits[0]
    check_permutation(nest, init)
    loops = axes(*range(len(nest.extents)))

    def position(number: int) -> Indices:
        at = [size(number) if loop == paired else index for loop, index in enumerate(loops)]
        pairs = zip(indices_in(init, at), init.tensor.shape, strict=True)
        return tuple(size(0) if extent == 1 else index for index, extent in pairs)

    positions = position(0), position(1)

    def resolve(result: Tensor, indices: Indices) -> int:
        if result not in nest.results:
            raise Declined("it also uses a partial result in other ways")
        if indices not in positions:
            raise Declined("its epilogue reads the product at more than one position")
        return (
            with_start(fuser, nest, indices, positions.index(indices))
            if adds_start
            else fuser.add(Placeholder(result.dtype, 0))
        )

    fuser = Fuser(dispatch, len(loops), resolve)
    for store in dispatch.stores:
        fuser.write(store, _stored_indices(dispatch, store, positions[0]))
    return fuser.finish()


def paired_loop(dispatch: Dispatch, nest: LoopNest) -> int | None:
    """One of two iterations that every element of the first result takes together."""
    taken = _taken_indices(dispatch, dispatch.stores[0])
    for axis, (loop, extent) in enumerate(
        zip(nest.inits[0].loops, nest.results[0].shape, strict=True)
    ):
        if extent == 2 and {indices[axis] for indices in taken} == {size(0), size(1)}:
            return loop
    return None


def with_start(fuser: Fuser, nest: LoopNest, indices: Indices, number: int = 0) -> int:
    """An element of the nest's result: the accumulator, plus its initial value."""
    dtype = nest.results[0].dtype
    total = _add_accumulator(fuser, dtype, number)
    start = fuser.element(nest.inits[0].tensor, indices)
    if isinstance(literal := fuser.step(start), bodies.Literal) and literal.number == 0:
        return total
    name = "arith.addf" if dtype.is_float else "arith.addi"
    return fuser.add(bodies.Apply(dtype, name, (total, start)))


def _add_accumulator(fuser: Fuser, dtype: DType, number: int) -> int:
    """The accumulator as `dtype`. A narrow float is carried in f32 anyway; an integer wraps."""
    if dtype.is_float or dtype == I32:
        return fuser.add(Placeholder(dtype, number))
    name = "arith.trunci" if dtype.bits < I32.bits else "arith.extsi"
    return fuser.add(bodies.Apply(dtype, name, (fuser.add(Placeholder(I32, number)),)))


def _stored_indices(dispatch: Dispatch, store: Store, product_indices: Indices) -> Indices:
    """The element of a store that comes from the product's element at `product_indices`."""
    shape = store.value.shape
    found = {
        as_loop(index): own
        for indices in _taken_indices(dispatch, store)
        for index, own in zip(indices, product_indices, strict=True)
        if own != 0
    }
    spanned = {axis for axis, extent in enumerate(shape) if extent != 1}
    if found.keys() != spanned or set(found.values()) | {0} != set(product_indices) | {0}:
        raise Declined("one of its results is not shaped like the product")
    return tuple(found.get(axis, size(0)) for axis in range(len(shape)))


def _taken_indices(dispatch: Dispatch, store: Store) -> list[Indices]:
    """Where each element of a store takes the product, by the store's axes."""
    taken: list[Indices] = []

    def resolve(result: Tensor, indices: Indices) -> int:
        taken.append(indices)
        return probe.add(Placeholder(result.dtype, 0))

    rank = len(store.value.shape)
    probe = Fuser(dispatch, rank, resolve)
    probe.element(store.value, axes(*range(rank)))
    return taken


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
    narrowed = factor.with_layouts(lambda at: at.regroup([[loop] for loop in kept]))
    copy = narrowed.prepared(tuple(extents[loop] for loop in kept), preparation)
    strides = dict(zip(kept, copy.layout.strides, strict=True))
    layout = Layout(size(0), tuple(strides.get(loop, size(0)) for loop in range(len(extents))))
    return replace(copy, layout=layout)


def _lies_across(factor: Factor, k: list[int]) -> bool:
    """Whether it is packed with no neighbours along K, neither in memory nor within a word."""
    read = factor.packed_read
    return read is not None and bool(k) and {0, 1}.isdisjoint(read.layout.strides[at] for at in k)


def matrix(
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


def formula(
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
    expression = factor.expression.with_layouts(lambda at: at.regroup([*batches, *rows, *depth]))
    shapes = collapsed_shape(extents, rows), collapsed_shape(extents, depth)
    return Formula(expression, factor.step, *shapes)
