"""Splits the loops of a dispatch, so that it meets a neighbour across a reshape.

Any axis can be split, in loops, tensors and strides alike, while only some can be joined. So the
two sides of a reshape meet at the coarsest shape that splits both.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import TypeAlias

from ridgeline.ir.bodies import Apply, Body, Extract, Literal, LoopIndex, SizeValue, Step
from ridgeline.ir.dispatch import (
    Access,
    Dispatch,
    Load,
    LoopNest,
    Op,
    Opaque,
    Shape,
    Softmax,
    Store,
    Tensor,
    View,
    loop_symbol,
    row_major_strides,
)
from ridgeline.ir.dtypes import INDEX
from ridgeline.ir.sizes import Size, size

# The extents that each axis becomes. An axis of extent 1 becomes none.
Factoring: TypeAlias = tuple[Shape, ...]

# An axis of the tensor with some id, or a loop of the nest at some position.
_Axis: TypeAlias = tuple[type[Tensor] | type[LoopNest], int, int]


def common_factorings(left: Shape, right: Shape) -> tuple[Factoring, Factoring] | None:
    """How each shape splits into one and the same. There is no way for 4x6 and 6x4."""
    factors: list[list[Shape]] = [[() for _ in shape] for shape in (left, right)]
    rests = [[(axis, n) for axis, n in enumerate(shape) if n != 1] for shape in (left, right)]
    while all(rests):
        innermost = [rest.pop() for rest in rests]
        (_, a), (_, b) = innermost
        factor = b if a.exact_quotient(b) is not None else a
        for own, rest, (axis, extent) in zip(factors, rests, innermost, strict=True):
            outer = size(1) if extent == factor else extent.exact_quotient(factor)
            if outer is None:
                return None
            own[axis] = (factor, *own[axis])
            if outer != 1:
                rest.append((axis, outer))
    return None if any(rests) else (tuple(factors[0]), tuple(factors[1]))


def split_axes(
    dispatch: Dispatch, tensor: Tensor, factoring: Factoring, *, reindexes: bool = False
) -> Dispatch | None:
    """The same work, with `tensor` split so, and with it each axis and loop that walks in step.

    None if that would split an axis in two ways, or reach one whose index is used as a number.
    If it `reindexes`, a body works such a number out from the new loops.
    """
    neighbours: dict[_Axis | None, list[_Axis | None]] = defaultdict(list)
    for position, op in enumerate(dispatch.ops):
        for one, other in _axis_pairs(dispatch, position, op):
            neighbours[one].append(other)
            neighbours[other].append(one)
        if isinstance(op, LoopNest) and not reindexes:
            for step in (step for step in op.body.steps if isinstance(step, LoopIndex)):
                neighbours[LoopNest, position, step.loop].append(None)
    factors: dict[_Axis, Shape] = {}
    for own, wanted in zip(_axes_of(tensor), factoring, strict=True):
        reached: list[_Axis | None] = [own]
        while reached:
            axis = reached.pop()
            if axis is None:
                if len(wanted) != 1:
                    return None
            elif axis not in factors:
                factors[axis] = wanted
                reached += neighbours[axis]
            elif factors[axis] != wanted:
                return None
    splitter = _Splitter(factors)
    return replace(dispatch, ops=tuple(splitter.op(*each) for each in enumerate(dispatch.ops)))


def _axes_of(tensor: Tensor) -> list[_Axis]:
    return [(Tensor, tensor.id, axis) for axis in range(len(tensor.shape))]


def _axis_pairs(dispatch: Dispatch, position: int, op: Op) -> Iterator[tuple[_Axis, _Axis | None]]:
    """The pairs of axes that walk in step. One that cannot be split is paired with None."""
    fixed: list[_Axis] = []
    if isinstance(op, Softmax):
        yield from zip(_axes_of(op.input), _axes_of(op.result), strict=True)
        fixed.append(_axes_of(op.input)[op.axis])
    if isinstance(op, Opaque):
        fixed += [axis for tensor in (*op.operands, *op.results) for axis in _axes_of(tensor)]
    if isinstance(op, LoopNest):
        loops: list[_Axis] = [(LoopNest, position, loop) for loop in range(len(op.extents))]
        for init, result in zip(op.inits, op.results, strict=True):
            yield from zip(_axes_of(init.tensor), _axes_of(result), strict=True)
        for access in (*op.inputs, *op.inits):
            for axis, loop, index in zip(
                _axes_of(access.tensor), access.loops, access.indices, strict=True
            ):
                if loop is not None:
                    yield axis, loops[loop]
                else:
                    fixed += [axis, *(at for at in loops if loop_symbol(at[2]) in index.symbols)]
    for step in op.body.steps if isinstance(op, LoopNest | Opaque) and op.body else ():
        if isinstance(step, Extract):
            fixed += _axes_of(dispatch.tensor(step.tensor_id))
    yield from ((axis, None) for axis in fixed)


class _Splitter:
    """Rewrites ops, given the factors of each axis that is split."""

    def __init__(self, factors: dict[_Axis, Shape]) -> None:
        self._factors = factors

    def op(self, position: int, op: Op) -> Op:
        match op:
            case LoopNest():
                return self._nest(position, op)
            case Load():
                return Load(self._tensor(op.result), self._view(op.view, op.result))
            case Store():
                return Store(self._tensor(op.value), self._view(op.view, op.value))
            case Softmax():
                axis = sum(map(len, self._factoring(op.input, op.input.shape)[: op.axis]))
                return Softmax(self._tensor(op.result), self._tensor(op.input), axis)
            case Opaque():
                return op
        return replace(op, result=self._tensor(op.result))

    def _nest(self, position: int, nest: LoopNest) -> LoopNest:
        factoring = [
            self._factors.get((LoopNest, position, loop), (extent,))
            for loop, extent in enumerate(nest.extents)
        ]
        first = [0, *accumulate(map(len, factoring))]
        parts = [range(first[loop], first[loop + 1]) for loop in range(len(factoring))]
        renamed = {loop_symbol(loop): loop_symbol(first[loop]) for loop in range(len(factoring))}

        def access(old: Access) -> Access:
            indices = (
                [index.substitute(renamed)]
                if loop is None
                else [size(loop_symbol(part)) for part in parts[loop]]
                for loop, index in zip(old.loops, old.indices, strict=True)
            )
            return Access(self._tensor(old.tensor), _joined([*indices]))

        return replace(
            nest,
            extents=_joined(factoring),
            reduction_loops=frozenset(at for loop in nest.reduction_loops for at in parts[loop]),
            inputs=tuple(map(access, nest.inputs)),
            inits=tuple(map(access, nest.inits)),
            results=tuple(map(self._tensor, nest.results)),
            body=_reindexed(nest.body, parts, factoring),
        )

    def _tensor(self, tensor: Tensor) -> Tensor:
        return replace(tensor, shape=_joined(self._factoring(tensor, tensor.shape)))

    def _view(self, view: View, tensor: Tensor) -> View:
        factoring = self._factoring(tensor, view.shape)
        strides = [
            [stride * step for step in row_major_strides(factors)]
            for stride, factors in zip(view.strides, factoring, strict=True)
        ]
        return replace(view, shape=_joined(factoring), strides=_joined(strides))

    def _factoring(self, tensor: Tensor, shape: Shape) -> list[Shape]:
        pairs = zip(_axes_of(tensor), shape, strict=True)
        return [self._factors.get(axis, (extent,)) for axis, extent in pairs]


def _reindexed(body: Body, parts: Sequence[range], factoring: Sequence[Shape]) -> Body:
    """Each loop has become the loops `parts`, with the extents in `factoring`."""
    steps: list[Step] = []
    placed: list[int] = []

    def add(step: Step) -> int:
        steps.append(step)
        return len(steps) - 1

    for step in body.steps:
        if isinstance(step, LoopIndex):
            loops = parts[step.loop]
            index = add(replace(step, loop=loops[0]) if loops else Literal(INDEX, 0))
            for loop, extent in zip(loops[1:], factoring[step.loop][1:], strict=True):
                start = add(Apply(INDEX, "arith.muli", (index, add(SizeValue(INDEX, extent)))))
                index = add(Apply(INDEX, "arith.addi", (start, add(replace(step, loop=loop)))))
            placed.append(index)
        elif isinstance(step, Apply | Extract):
            placed.append(add(replace(step, operands=tuple(placed[at] for at in step.operands))))
        else:
            placed.append(add(step))
    return Body(tuple(steps), tuple(placed[result] for result in body.results))


def _joined(parts: Sequence[Sequence[Size]]) -> Shape:
    return tuple(extent for part in parts for extent in part)
