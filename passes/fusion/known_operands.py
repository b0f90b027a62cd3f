"""Turns what is known of a mask's operands back into formulas, from which a band can be derived.

IREE evaluates `arange(n) - window` as it compiles, and passes a difference of sizes as any number.
"""

from collections.abc import Set
from dataclasses import replace

import numpy as np
from iree.compiler import ir

from ridgeline.dialects.nesting import enclosing_module
from ridgeline.ir.arrays import to_numpy
from ridgeline.ir.bodies import (
    Apply,
    Body,
    Extract,
    Literal,
    LoopIndex,
    SizeValue,
    Step,
)
from ridgeline.ir.dispatch import (
    ConstantTensor,
    Load,
    LoopNest,
    Op,
    Shape,
    View,
    generated,
    unused_ids,
)
from ridgeline.ir.dtypes import I1, I32, I64, INDEX, DType
from ridgeline.ir.sizes import Size
from ridgeline.passes.analysis.aliasing import before_reshapes
from ridgeline.passes.analysis.handles import attribute_of, definer
from ridgeline.passes.analysis.scalar_bodies import constant_bytes, splat_literal
from ridgeline.passes.fusion.groups import Group

_MOST_ELEMENTS = 2**24


def with_known_sizes(group: Group) -> Group:
    """Its integer arguments, as formulas of the host's sizes."""
    integers = (scalar for scalar in group.dispatch.scalars if scalar.dtype == I64)
    known = {scalar: group.leader.host.read(group.operands[scalar.position]) for scalar in integers}
    sizes = {scalar: each for scalar, each in known.items() if _is_of_sizes(each.formula)}
    swaps: dict[Step, Step] = {at: SizeValue(I64, each.formula) for at, each in sizes.items()}
    ops = (
        replace(op, body=replace(op.body, steps=tuple(swaps.get(s, s) for s in op.body.steps)))
        if isinstance(op, LoopNest)
        else op
        for op in group.dispatch.ops
    )
    added = {s: each.values[s] for each in sizes.values() for s in each.formula.symbols}
    every = tuple(sorted({*group.dispatch.symbols, *added}, key=str))
    dispatch = replace(group.dispatch, ops=tuple(ops), symbols=every)
    values = {**added, **group.symbols}
    return replace(group, dispatch=dispatch, symbols={symbol: values[symbol] for symbol in every})


def _is_of_sizes(formula: Size) -> bool:
    return all(symbol.low >= 0 for symbol in formula.symbols)


class Constants:
    """Finds the formulas of constant tensors, once for each."""

    def __init__(self) -> None:
        self._bodies: dict[tuple[ir.Attribute, View], Body | None] = {}

    def folded_into(self, group: Group, buffers: Set[int]) -> Group:
        """It no longer loads those of these buffers that have a formula."""
        dispatch = group.dispatch
        ids = unused_ids(dispatch)
        steps = (step for nest in dispatch.nests for step in nest.body.steps)
        gathered = {step.tensor_id for step in steps if isinstance(step, Extract)}
        ops: list[Op] = []
        for op in dispatch.ops:
            if isinstance(op, Load | ConstantTensor) and op.result.id not in gathered:
                if isinstance(op, ConstantTensor):
                    body = _fitted(op.data, op.result.dtype, op.result.shape)
                else:
                    body = self._body(group, op.view) if op.view.buffer.id in buffers else None
                ops += generated(op.result, next(ids), body) if body else [op]
            else:
                ops.append(op)
        return replace(group, dispatch=replace(dispatch, ops=tuple(ops)))

    def _body(self, group: Group, view: View) -> Body | None:
        if (attribute := _constant_behind(group.operands[view.buffer.id])) is None:
            return None
        if (attribute, view) not in self._bodies:
            self._bodies[attribute, view] = _formula(attribute, view)
        return self._bodies[attribute, view]


def _constant_behind(value: ir.Value) -> ir.Attribute | None:
    """The initial value of a global that nothing, not even an initializer, stores to."""
    op = definer(before_reshapes(value))
    if op is None or op.name != "util.global.load":
        return None
    variable = ir.SymbolTable(enclosing_module(op))[op.attributes["global"].value].operation
    return None if "is_mutable" in variable.attributes else attribute_of(variable, "initial_value")


def _formula(attribute: ir.Attribute, view: View) -> Body | None:
    dtype = view.dtype
    if (literal := splat_literal(attribute, dtype)) is not None:
        return Body((literal,), (0,))
    if not view.is_dense or not 0 < view.buffer.elements.high <= _MOST_ELEMENTS:
        return None
    data = constant_bytes(attribute, dtype)
    return None if data is None else _fitted(data, dtype, view.shape)


def _fitted(data: bytes, dtype: DType, shape: Shape) -> Body | None:
    array = np.frombuffer(data, to_numpy(dtype)).reshape([extent.high for extent in shape])
    steps = _ramp(array, dtype) or _banded(array, dtype)
    return Body(tuple(steps), (len(steps) - 1,)) if steps else None


def _ramp(array: np.ndarray, dtype: DType) -> list[Step] | None:
    """Integers that rise or fall evenly along each axis."""
    if dtype not in (I32, I64) or not array.size:
        return None
    steps: list[Step] = [Literal.of(dtype, array.flat[0])]
    for axis in (axis for axis, extent in enumerate(array.shape) if extent > 1):
        rises = np.diff(array, axis=axis)
        if (rises != rises.flat[0]).any():
            return None
        at = len(steps)
        steps += [
            LoopIndex(INDEX, axis),
            Apply(dtype, "arith.index_cast", (at,)),
            Literal.of(dtype, rises.flat[0]),
            Apply(dtype, "arith.muli", (at + 1, at + 2)),
            Apply(dtype, "arith.addi", (at - 1, at + 3)),
        ]
    return steps


def _banded(array: np.ndarray, dtype: DType) -> list[Step] | None:
    """A matrix with one value on some neighbouring diagonals, and another elsewhere."""
    axes = [axis for axis, extent in enumerate(array.shape) if extent > 1]
    if len(axes) != 2:
        return None
    matrix = array.squeeze()
    bits = matrix.view(f"u{matrix.itemsize}")
    if (bits[1:, 1:] != bits[:-1, :-1]).any():
        return None
    diagonals = np.concatenate([bits[:0:-1, 0], bits[0]])
    edges = np.flatnonzero(diagonals[1:] != diagonals[:-1]) + 1
    if len(edges) not in (1, 2) or len(set(diagonals)) != 2:
        return None
    low, stop = (int(edge) - (len(matrix) - 1) for edge in [*edges, len(diagonals)][:2])
    outside, inside = diagonals[[0, edges[0]]].view(matrix.dtype)
    return [
        *(LoopIndex(INDEX, axis) for axis in axes),
        Apply(INDEX, "arith.subi", (1, 0)),
        *(Literal(INDEX, bound) for bound in (low, stop)),
        Apply(I1, "arith.cmpi", (2, 3), "sge"),
        Apply(I1, "arith.cmpi", (2, 4), "slt"),
        Apply(I1, "arith.andi", (5, 6)),
        *(Literal.of(dtype, number) for number in (inside, outside)),
        Apply(dtype, "arith.select", (7, 8, 9)),
    ]
