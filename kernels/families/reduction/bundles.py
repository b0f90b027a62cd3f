"""Widens a column reduction whose lines fill no vectors, by laying several side by side."""

from dataclasses import replace

from ridgeline.ir.sizes import Size, divides, less, maximum, product
from ridgeline.kernels.expression.steps import Layout, Position, Read
from ridgeline.kernels.families.reduction.problem import (
    ReductionProblem,
)


def can_bundle(problem: ReductionProblem) -> bool:
    """Whether it is one pass down columns, whose terms cannot tell where a line ends."""
    kept = problem.kept
    if problem.sweeps > 1 or not problem.is_column_reduction or len(problem.shape) != kept + 1:
        return False
    layouts = _term_layouts(problem)
    is_forward = all(stride.low >= 0 for layout in layouts for stride in layout.strides)
    return is_forward and all(layout.joins(kept, kept - 1, problem.shape) for layout in layouts)


def bundle(problem: ReductionProblem, count: Size, vector_width: int) -> ReductionProblem:
    """Lays `count` lines side by side, so that an odd width becomes whole vectors.

    A dense `m` by `n` matrix is also one of `m // count` by `count * n`, and a few lines left over.
    The totals of that wider matrix are `count` partials for each column of the first. Only its
    terms mean anything, and only if `starts_aligned`.
    """

    def widen(layout: Layout) -> Layout:
        *batches, column, line = layout.strides
        if line == 0:
            return layout
        # Rounding changes no start that is aligned, and lets the loads rely on that.
        rounded = (stride // vector_width * vector_width for stride in batches)
        return replace(layout, strides=(*rounded, column, line * count))

    *batches, width, lines = problem.shape
    shape = (*batches, width * count, lines // count)
    return replace(problem, shape=shape, expression=problem.expression.with_layouts(widen))


def starts_aligned(problem: ReductionProblem, vector_width: int) -> Size:
    """1 where the matrices of a batch lie whole vectors apart."""
    return product(
        maximum(less(problem.shape[axis], 2), divides(vector_width, layout.strides[axis]))
        for layout in _term_layouts(problem)
        if layout.strides[-1] != 0
        for axis in range(problem.kept - 1)
    )


def _term_layouts(problem: ReductionProblem) -> list[Layout]:
    return [step.layout for step in problem.term_steps if isinstance(step, Read | Position)]
