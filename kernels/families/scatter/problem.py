"""Recognises a scatter, with the work that computes its updates and indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ridgeline.errors import Declined, Overwrites
from ridgeline.ir.bodies import Apply, Body, Literal, Operand, SizeValue, is_cast
from ridgeline.ir.dispatch import Dispatch, Load, Opaque, Shape, Store, as_loop, collapsed_shape
from ridgeline.ir.dtypes import I1, I64, INDEX
from ridgeline.ir.indexing import Domain
from ridgeline.ir.sizes import Size, minimum, product, size
from ridgeline.kernels.expression.fusion import Fuser, axes
from ridgeline.kernels.expression.simplification import Simplifier, pruned
from ridgeline.kernels.expression.steps import Expression, Layout, Position, Write, join_axes
from ridgeline.kernels.families.combining import Combiner
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem, match_elementwise
from ridgeline.kernels.families.family import OpForm
from ridgeline.kernels.families.parts import storing
from ridgeline.kernels.families.rowwise import ops_named
from ridgeline.kernels.families.segmented.schedule import run_length
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES

SCATTER_FORM = OpForm(
    "iree_linalg_ext.scatter",
    tensors=(3, 4),
    # PyTorch's programs claim `unique_indices` whatever theirs are, so it is never believed.
    attributes=("dimension_map", "unique_indices"),
    has_body=True,
)


@dataclass(frozen=True)
class Index:
    """The expression's `step` is a coordinate on an axis of the target."""

    step: int
    extent: Size
    stride: Size


@dataclass(frozen=True)
class ScatterProblem:
    """Each update writes a window of the target, at the place that its `indices` give.

    `expression` is over the axes of `updates`, then those of `window`. Its write's layout lacks
    the indices. The updates of one place are applied by the `combiner`, or else the last counts.
    It takes an update, and then the old element. An update out of range is dropped.
    Where the target is not updated in place, `start` first gives it its old contents.
    """

    updates: Shape
    window: Shape
    expression: Expression
    indices: tuple[Index, ...]
    start: ElementwiseProblem | None
    combiner: Combiner | None = None

    @property
    def write(self) -> Write:
        return self.expression.writes[0]

    @property
    def count(self) -> Size:
        return product(self.updates)

    @property
    def places(self) -> Size:
        return product(index.extent for index in self.indices)

    @property
    def has_rivals(self) -> bool:
        """Whether two updates may differ, so that it matters which of them is the last."""
        moving = self.expression.moving_axes[self.write.step]
        return self.count.high > 1 and not moving.isdisjoint(range(len(self.updates)))

    @property
    def line_axes(self) -> list[int]:
        """Those of `updates` that a coordinate counts along. No place is in two lines."""
        counted = {_counted_axis(self.expression, index.step) for index in self.indices}
        return [axis for axis in range(len(self.updates)) if axis in counted]

    def with_lines_first(self) -> ScatterProblem:
        """The same work. Each place's updates keep their order."""
        rank, lines = len(self.updates), self.line_axes
        order = [[axis] for axis in dict.fromkeys((*lines, *range(rank + len(self.window))))]
        expression = self.expression.regroup(order)
        return replace(
            self, updates=collapsed_shape(self.updates, order[:rank]), expression=expression
        )

    @cached_property
    def place_numbers(self) -> tuple[Expression, int]:
        """Over the axes of `updates`, a step with each one's place, or else `places`."""
        outer = [[axis] for axis in range(len(self.updates))]
        expression = self.expression.regroup(outer)
        steps = Simplifier(Domain(self.updates))
        number, exists = steps.add(Literal(I64, 0)), steps.true
        for index in self.indices:
            at, extent = steps.copy(expression, index.step), steps.add(SizeValue(I64, index.extent))
            if (dtype := steps.steps[at].dtype) != I64:
                at = steps.apply("index_cast" if dtype == INDEX else "extsi", I64, at)
            exists = steps.both(exists, steps.apply("cmpi", I1, at, extent, predicate="ult"))
            number = steps.apply("addi", I64, steps.apply("muli", I64, number, extent), at)
        nowhere = steps.add(SizeValue(I64, self.places))
        numbers, (step,) = steps.extract(steps.select(exists, number, nowhere))
        return numbers, step

    @property
    def elementwise(self) -> ElementwiseProblem:
        """The same work, if every index were 0."""
        return ElementwiseProblem((*self.updates, *self.window), self.expression)

    @property
    def vector_width(self) -> int:
        """The longest runs that cover a window's rows exactly."""
        if self.write.layout.strides[-1] != 1:
            return 1
        if self.combiner:
            return run_length(self.write.buffer.dtype, self.window[-1])
        widest = WIDEST_ACCESS_BYTES // self.write.buffer.dtype.bytes
        return math.gcd(widest, self.window[-1].divisor)

    @property
    def alignment(self) -> int:
        """What divides the start of every run in the target."""
        layout = self.write.layout
        within = layout.alignment(len(layout.strides) - 1, self.vector_width)
        return math.gcd(within, *(index.stride.divisor for index in self.indices))


def scatters_in(dispatch: Dispatch) -> list[Opaque]:
    return ops_named(dispatch, (SCATTER_FORM.name,))


def match_scatter(dispatch: Dispatch) -> ScatterProblem | None:
    if not (scatters := scatters_in(dispatch)):
        return None
    op, store = scatters[0], dispatch.stores[0]
    if len(scatters) > 1 or [each.value for each in dispatch.stores] != list(op.results):
        raise Declined("it stores more than the result of one scatter")
    if any(mask.dtype != I1 for mask in op.operands[2:-1]):
        raise Declined("its scatter's mask is not of i1")
    assert op.body
    mapped = dict(op.attributes)["dimension_map"]
    assert isinstance(mapped, tuple)
    shape, target = op.operands[0].shape, store.view
    batch_rank = len(shape) - (len(target.shape) - len(mapped))
    expression, (value, *coordinates) = _fused(dispatch, op, batch_rank, len(mapped))
    if target.buffer in expression.read_buffers:
        raise Overwrites("it computes its updates from the tensor that it updates")

    # By the updates' axis, the target's axis that goes with it.
    along = dict(enumerate(range(len(mapped), len(target.shape)), start=batch_rank))
    indices = []
    for axis, step in zip(mapped, coordinates, strict=True):
        if (own := _walked_axis(expression, step, coordinates)) is None:
            indices.append(Index(step, target.shape[axis], target.strides[axis]))
        else:
            along[own] = axis
    # A caller's sizes may disagree, and a window must not reach past the target even then.
    shape = tuple(
        minimum(n, target.shape[along[axis]]) if axis in along else n
        for axis, n in enumerate(shape)
    )
    strides = (target.strides[along[a]] if a in along else size(0) for a in range(len(shape)))
    write = Write(value, target.buffer, Layout(target.offset, tuple(strides)))
    expression = replace(expression, writes=(write,))

    outer = [axis for axis in range(len(shape)) if axis not in along]
    updates, window = (
        join_axes(some, shape, expression.layouts) or [[]]
        for some in (outer, sorted(along, key=along.__getitem__))
    )
    return ScatterProblem(
        collapsed_shape(shape, updates),
        collapsed_shape(shape, window),
        expression.regroup([*updates, *window]),
        tuple(indices),
        _start(dispatch, Store(op.operands[-1], target)),
        _combiner(dispatch, op.body),
    )


def _combiner(dispatch: Dispatch, body: Body) -> Combiner | None:
    (result,) = body.results
    if body.steps[result] == Operand(body.steps[result].dtype, 0):
        return None
    return Combiner.of(dispatch, body)


def _fused(
    dispatch: Dispatch, op: Opaque, batch_rank: int, depth: int
) -> tuple[Expression, list[int]]:
    """Over the axes of the updates: the step of an element, then those of its coordinates."""
    updates, indices, *masks, _ = op.operands
    point = axes(*range(len(updates.shape)))
    fuser = Fuser(dispatch, len(point))
    steps = [fuser.element(updates, point)]
    for column in range(depth):
        # With one coordinate, the axis that counts them may be left out.
        at = (*point[:batch_rank], size(column))[: len(indices.shape)]
        steps.append(fuser.element(indices, at))
    for mask in masks:
        # An update that is masked off goes out of range.
        dtype, kept = indices.dtype, fuser.element(mask, point[:batch_rank])
        steps[1] = fuser.add(
            Apply(dtype, "arith.select", (kept, steps[1], fuser.add(Literal(dtype, -1))))
        )
    return pruned(fuser.finish(), Domain(updates.shape), *steps)


def _walked_axis(expression: Expression, step: int, coordinates: Sequence[int]) -> int | None:
    """The axis whose position this coordinate is, if no other coordinate changes along it."""
    axis, others = _counted_axis(expression, step), [each for each in coordinates if each != step]
    if axis is None or coordinates.count(step) > 1:
        return None
    moving = expression.moving_axes
    return None if any(axis in moving[other] for other in others) else axis


def _counted_axis(expression: Expression, step: int) -> int | None:
    cast = expression.steps[step]
    if not (isinstance(cast, Apply) and is_cast(cast)) or cast.dtype.bits < 32:
        return None
    position = expression.steps[cast.operands[0]]
    return as_loop(position.layout.formula) if isinstance(position, Position) else None


def _start(dispatch: Dispatch, original: Store) -> ElementwiseProblem | None:
    if dispatch.producer(original.value.id) == Load(original.value, original.view):
        return None
    problem = match_elementwise(storing(dispatch, original))
    if problem is None:
        raise Declined("it scatters into the result of a reduction")
    return problem
