"""Split K: each split writes a partial to scratch, and one more launch reduces them.

The partials are added in a fixed order, so the bits do not depend on which finishes first.
"""

from dataclasses import replace

import numpy as np

from ridgeline.ir.bodies import Apply
from ridgeline.ir.dispatch import row_major_strides
from ridgeline.ir.dtypes import I64
from ridgeline.ir.sizes import product, size
from ridgeline.kernels.builder import (
    Kernel,
    add_all,
    allocate_shared,
    constant,
    minimum,
    select,
    when,
)
from ridgeline.kernels.builder.kernel import flat_grid, flat_workgroup, unravel
from ridgeline.kernels.expression.evaluation import Run
from ridgeline.kernels.expression.steps import (
    Expression,
    Layout,
    Placeholder,
    Read,
    Step,
    renumbered,
)
from ridgeline.kernels.families.elementwise.family import default_launch
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.epilogues import stored_as_it_is
from ridgeline.kernels.families.estimates import Floats
from ridgeline.kernels.families.family import Launch, scratch_buffer
from ridgeline.kernels.families.gemm.problem import PARTIALS, GemmProblem, Problem
from ridgeline.targets.gpus import Target

_THREADS_PER_ELEMENT = 16
_ELEMENTS = 32


def split_k(problem: Problem, splits: int) -> Problem:
    """A product that writes each split's accumulators as a partial."""
    dtype, shape = problem.accumulator_dtype, (size(splits), *problem.batch, problem.m, problem.n)
    partials = scratch_buffer(PARTIALS, dtype, product(shape))
    raw = stored_as_it_is(partials, shape)
    return replace(problem, rows=(problem.m,), columns=(problem.n,), epilogue=raw, splits=splits)


def reduce_partials(problem: GemmProblem, split: GemmProblem, target: Target) -> Launch:
    """Applies `problem`'s epilogue to the sum of the partials that `split` wrote."""
    if split.splits > _THREADS_PER_ELEMENT:
        return _reduce_many(problem, split, target)
    return default_launch(_reduce_few(problem, split), target)


def partials_in_turn(splits: Floats) -> Floats:
    """How many one thread reads, for each of these numbers of splits."""
    is_many = splits > _THREADS_PER_ELEMENT
    return np.where(is_many, splits / _THREADS_PER_ELEMENT, splits * (splits > 1))


def _reduce_few(problem: GemmProblem, split: GemmProblem) -> ElementwiseProblem:
    """Each thread adds all the partials of its elements."""
    dtype, (partials,) = problem.accumulator_dtype, split.epilogue.written_buffers
    shape = (size(1), *problem.batch, *problem.rows, *problem.columns)
    strides = (size(0), *row_major_strides(shape[1:]))
    starts = (product(shape) * number for number in range(split.splits))
    steps: list[Step] = [Read(dtype, partials, Layout(start, strides)) for start in starts]
    name, total = "arith.addf" if dtype.is_float else "arith.addi", 0
    for number in range(1, split.splits):
        steps.append(Apply(dtype, name, (total, number)))
        total = len(steps) - 1
    return ElementwiseProblem.of(shape, _with_placeholder(steps, problem.epilogue))


def _with_placeholder(steps: list[Step], epilogue: Expression) -> Expression:
    """`epilogue`, with the last of `steps` for its `Placeholder`."""
    steps, total, placed = list(steps), len(steps) - 1, list[int]()
    for step in epilogue.steps:
        if not isinstance(step, Placeholder):
            steps.append(renumbered(step, placed))
        placed.append(total if isinstance(step, Placeholder) else len(steps) - 1)
    return Expression(tuple(steps), tuple(replace(w, step=placed[w.step]) for w in epilogue.writes))


def _reduce_many(problem: GemmProblem, split: GemmProblem, target: Target) -> Launch:
    """A workgroup takes 32 elements, with 16 groups of threads.

    Each group adds every 16th partial, and the first adds the groups' totals.
    """
    (partials,) = split.epilogue.written_buffers
    shape, dtype = (*problem.batch, *problem.rows, *problem.columns), problem.accumulator_dtype
    grid = flat_grid(product(shape).ceil_div(_ELEMENTS), target)

    def body(kernel: Kernel) -> None:
        thread, count = kernel.thread(), kernel.size(product(shape))
        group = thread // _ELEMENTS
        element = flat_workgroup(kernel, grid, I64) * _ELEMENTS + thread % _ELEMENTS
        totals, terms = allocate_shared(dtype, _THREADS_PER_ELEMENT * _ELEMENTS), []
        for first in range(0, split.splits, _THREADS_PER_ELEMENT):
            number = minimum(group + first, split.splits - 1)
            term = kernel.memory(partials).load(number * count + minimum(element, count - 1))
            terms.append(select(group + first < split.splits, term, 0))
        totals.store(thread, add_all(terms))
        kernel.barrier()
        with when((group == 0) & (element < count)):
            total = add_all(
                [totals.load(thread + each * _ELEMENTS) for each in range(_THREADS_PER_ELEMENT)]
            )
            point = [constant(0, I64), *unravel(kernel, element, shape)]
            Run(kernel, problem.epilogue, point, placeholders=[total]).store_all()

    reads = (partials, *problem.epilogue.read_buffers)
    return Launch(
        body, reads, problem.epilogue.written_buffers, _THREADS_PER_ELEMENT * _ELEMENTS, grid
    )
