"""A contraction as a batch of matrix products with an epilogue."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self, TypeVar

from ridgeline.ir.dispatch import Shape, collapsed_shape
from ridgeline.ir.dtypes import F32, I32, DType
from ridgeline.ir.sizes import Size, magnitude, product, size
from ridgeline.kernels.expression.steps import Expression, Read, join_axes
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.factors import Factor, as_matrix, as_read, formula_of
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.gemm.block_scales import ScaledBlocks
from ridgeline.kernels.families.gemm.choices import ChosenProduct
from ridgeline.kernels.tile.matrices import Epilogue, Matrix

# Scratch buffers 0 and 1 are the preparation's.
REPACKED_A, REPACKED_B, PARTIALS, ROW_CHOICES, ROW_TILES, FIRST_FREE_SCRATCH = range(2, 8)


@dataclass(frozen=True)
class BlockScales:
    """The sum over each `depth` of K is multiplied by these `steps` of `scaling`.

    Its first axis counts the blocks, where an epilogue's counts the splits.
    """

    scaling: Epilogue
    steps: tuple[int, ...]
    depth: Size


@dataclass(frozen=True)
class Choice:
    """A `step` that says which of `count` matrices to multiply by. With none, the sum is 0.

    Its axes are the batch's, or `rows`, where each row of A has a choice of its own. Only the
    estimates rely on `seems_sorted`.
    """

    expression: Expression
    step: int
    count: Size
    rows: Shape
    seems_sorted: bool

    @staticmethod
    def of(chosen: ChosenProduct, batches: list[list[int]], grouped: list[int]) -> Choice:
        index, extents = chosen.index, chosen.extents
        rows = join_axes(grouped, extents, index.expression.layouts)
        expression = index.expression.regroup(rows or batches)
        shape = collapsed_shape(extents, rows)
        return Choice(expression, index.step, extents[-1], shape, chosen.seems_sorted)


@dataclass(frozen=True)
class GemmProblem:
    """`epilogue(sum over k of a[batch, m, k] * b[batch, n, k])`.

    The epilogue's `Placeholder` is the accumulator, and its axes are the split of K, then `batch`,
    `rows` and `columns`. M is several axes where the result is laid out in pieces, such as
    attention's heads, and so is N. With `splits` above 1, each split of K is summed apart.
    `preparation` fills operands that are not matrices in memory.

    With a `choice`, the operands have one more batch axis in front, along which it chooses. If it
    `is_paired`, they have another behind, for the two products of a gated unit. The epilogue then
    has a `Placeholder` for each.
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
    block_scales: BlockScales | None = None
    choice: Choice | None = None
    is_paired: bool = False

    @staticmethod
    def of(
        extents: Shape,
        a: Factor,
        b: Factor,
        epilogue: Expression,
        parallel: list[int],
        k: list[int],
        blocks: ScaledBlocks | None = None,
        chosen: ChosenProduct | None = None,
    ) -> GemmProblem:
        """Sorts the loops into batch, M, N and K, with N along the first result's rows."""
        written = epilogue.writes[0].layout.strides
        grouped = chosen.grouped_rows(parallel) if chosen and k else []
        sides = [at for at in parallel if grouped or not (chosen and chosen.index.varies(at))]
        choices, pair = ([len(extents) - 1], [*chosen.pair]) if chosen else ([], [])
        is_across = any(written[at] == 1 and a.varies(at) and not b.varies(at) for at in sides)
        if is_across and not (grouped or pair):
            a, b = b, a
        # A factor that is copied anyway follows the other's order.
        k = max(a, b, key=lambda factor: factor.is_contiguous(k, extents)).in_memory_order(k)
        k.sort(key=lambda loop: not (blocks and loop == blocks.loop))
        m, n = (
            _side(own, [at for at in sides if own.varies(at) and not other.varies(at)], k, extents)
            for own, other in ((a, b), (b, a))
        )
        m = grouped or m
        batch = a.in_memory_order([loop for loop in parallel if loop not in (*m, *n)])

        preparation: list[ElementwiseProblem] = []
        outer = [*choices, *batch, *pair]
        # A group starts at any row, and so could start in the middle of an M-major run.
        a_read = as_read(a, extents, outer, m, k, preparation, k_major=bool(grouped))
        b_read = as_read(b, extents, outer, n, k, preparation)
        layouts = [*epilogue.layouts, *(blocks.scaling.layouts if blocks else ())]
        layouts += chosen.index.expression.layouts if chosen else ()
        batches = join_axes(batch, extents, [a_read.layout, b_read.layout, *layouts])
        rows, columns = (join_axes(side, extents, epilogue.layouts) or [[]] for side in (m, n))

        def matrix(factor: Factor, read: Read, side: list[int]) -> Matrix:
            axes = extents, [axis for axis in (choices, *batches, pair) if axis], side, k
            formula = None if grouped and factor is a else formula_of(factor, *axes)
            return replace(as_matrix(read, *axes), formula=formula)

        def scales(blocks: ScaledBlocks) -> BlockScales:
            sides = [join_axes(side, extents, blocks.scaling.layouts) or [[]] for side in (m, n)]
            groups = [[blocks.loop], *batches], *sides
            expression = blocks.scaling.regroup([*chain(*groups)])
            scaling = Epilogue(expression, *(collapsed_shape(extents, each) for each in groups))
            depth = product(extents[loop] for loop in k if loop != blocks.loop)
            return BlockScales(scaling, blocks.scales, depth)

        return GemmProblem(
            a=matrix(a, a_read, m),
            b=matrix(b, b_read, n),
            batch=collapsed_shape(extents, batches),
            rows=collapsed_shape(extents, rows),
            columns=collapsed_shape(extents, columns),
            k=product(extents[loop] for loop in k),
            epilogue=epilogue.regroup([[], *batches, *rows, *columns]),
            preparation=tuple(preparation),
            block_scales=scales(blocks) if blocks else None,
            choice=Choice.of(chosen, batches, grouped) if chosen else None,
            is_paired=bool(pair),
        )

    @property
    def m(self) -> Size:
        return product(self.rows)

    @property
    def n(self) -> Size:
        return product(self.columns)

    @property
    def batches(self) -> Size:
        return product(self.batch)

    def operand_shape(self, rows: Size) -> Shape:
        choices = [self.choice.count] if self.choice else []
        return (*choices, *self.batch, *[size(2)] * self.is_paired, rows, self.k)

    def result_columns(self, tile_columns: int) -> int:
        """Those that a tile of the product makes."""
        return tile_columns // 2 if self.is_paired else tile_columns

    @property
    def is_grouped(self) -> bool:
        """Whether each row has its own choice of B."""
        return bool(self.choice and self.choice.rows)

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
    def has_window(self) -> bool:
        return bool(self.a.window or self.b.window)

    @property
    def has_formula(self) -> bool:
        return bool(self.a.formula or self.b.formula)

    @property
    def is_packed(self) -> bool:
        return self.a.is_packed or self.b.is_packed

    @property
    def overwrites_a_formula(self) -> bool:
        """Whether a result is an input of one, which must then be prepared."""
        formulas = filter(None, (self.a.formula, self.b.formula))
        read = {buffer for formula in formulas for buffer in formula.expression.read_buffers}
        return not read.isdisjoint(self.epilogue.written_buffers)

    def prepared(self, *, computes: bool) -> list[ElementwiseProblem]:
        """The `preparation` that a kernel needs. One that `computes` needs none for a formula."""
        spared = {matrix.buffer for matrix in (self.a, self.b) if matrix.formula and computes}
        return [p for p in self.preparation if spared.isdisjoint(p.expression.written_buffers)]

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

    def transposed(self) -> Self:
        """The same work with M and N, and so the operands, changing places."""
        scales = self.block_scales
        return replace(
            self,
            a=self.b,
            b=self.a,
            rows=self.columns,
            columns=self.rows,
            epilogue=self.result.transposed().expression,
            block_scales=scales and replace(scales, scaling=scales.scaling.transposed()),
        )


Problem = TypeVar("Problem", bound=GemmProblem)


@dataclass(frozen=True)
class Extents:
    """A problem's sizes at one call.

    The rows are in so many `groups`, each with its own B, and each spread over `span` rows.
    """

    batches: int
    m: int
    n: int
    k: int
    groups: int = 1
    span: int = 0

    @staticmethod
    def expected(problem: GemmProblem, request: Request) -> Extents:
        return Extents(**{name: request.expected(s) for name, s in problem.extents.items()})

    def among(self, matrices: int, *, is_sorted: bool) -> Extents:
        """With the groups that its rows form if they choose at random."""
        groups = max(round(matrices * (1 - (1 - 1 / max(matrices, 1)) ** self.m)), 1)
        each = self.m / groups
        span = each if is_sorted else self.m * (each - 1) / (each + 1)
        return replace(self, groups=groups, span=round(span))


def _side(factor: Factor, loops: list[int], k: list[int], extents: Shape) -> list[int]:
    """The loops that make M or N: those that are one stride in memory. Others join the batch.

    A factor that has to be copied anyway gives them all.
    """
    ordered = factor.in_memory_order(loops)
    if factor.read is None or len(join_axes(k, extents, [factor.read.layout])) > 1:
        return ordered
    if k and all(factor.read.layout.strides[loop] != 1 for loop in (*loops, *k)):
        return ordered
    groups = join_axes(ordered, extents, [factor.read.layout]) or [[]]
    if groups[-1] and factor.read.layout.strides[groups[-1][-1]] == 1:
        return groups[-1]
    return max(groups, key=lambda group: magnitude(product(extents[loop] for loop in group)))
