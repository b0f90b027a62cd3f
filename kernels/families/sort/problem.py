"""Recognises a sort or a top-k, with the work that computes its keys and uses its results."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ridgeline.errors import Declined
from ridgeline.ir.bodies import Apply, Literal, SizeValue
from ridgeline.ir.dispatch import SORT, TOP_K, Buffer, Dispatch, Empty, LoopNest, Opaque, Shape
from ridgeline.ir.dtypes import FP8, I1, I64, INDEX, DType
from ridgeline.ir.sizes import Size, minimum, product, size
from ridgeline.kernels.expression.steps import (
    Expression,
    Layout,
    Placeholder,
    Position,
    Step,
    Write,
)
from ridgeline.kernels.families.family import OpForm
from ridgeline.kernels.families.rowwise import Rowwise, fuse_around, ops_named
from ridgeline.kernels.families.sort.comparators import Order, read_comparator

SORT_FORMS = (
    # As many inputs as outputs.
    OpForm(SORT, tensors=range(2, 17, 2), attributes=("dimension", "is_stable"), has_body=True),
    *(
        OpForm(name, tensors=(3,), attributes=("dimension", "is_sorted"), has_body=True)
        for name in TOP_K
    ),
)


@dataclass(frozen=True)
class SortProblem:
    """The first operand is the key. Result `i` is operand `i` in the stable order of the keys.

    Where there is a `limit`, no key is above it.
    """

    rowwise: Rowwise
    order: Order
    limit: Size | None = None

    @staticmethod
    def of_indices(
        shape: Shape,
        expression: Expression,
        step: int,
        limit: Size,
        keys: Buffer,
        positions: Buffer,
        row_axes: int = 0,
    ) -> SortProblem:
        """Sorts the integer `step` at all points of `shape`, into two buffers.

        Each point of the leading `row_axes` is a row of its own.
        An index that is negative or above `limit` counts as `limit`.
        """
        steps = list(expression.with_layouts(_in_one_row).steps)
        steps.append(SizeValue(I64, limit))
        operands = len(steps) - 1, _cast(steps, step, I64)
        steps.append(Apply(I64, "arith.minui", operands))
        key = _cast(steps, len(steps) - 1, keys.dtype)
        steps.append(Position(INDEX, _in_one_row(Layout.dense(shape))))
        position = _cast(steps, len(steps) - 1, positions.dtype)

        rows, along = (size(1), *shape[:row_axes]), shape[row_axes:]
        count = product(along)
        dense = Layout.dense((*rows, count))
        results = Expression(
            (Placeholder(keys.dtype, 0), Placeholder(positions.dtype, 1)),
            (Write(0, keys, dense), Write(1, positions, dense)),
        )
        source = Expression(tuple(steps), ())
        bits = min(max(limit.high.bit_length(), 1), keys.dtype.bits)
        return SortProblem(
            Rowwise(rows, along, count, source, (key, position), results),
            Order(keys.dtype, bits, is_unsigned=True),
            limit,
        )


def match_sort(dispatch: Dispatch) -> SortProblem | None:
    if not (ops := ops_named(dispatch, (SORT, *TOP_K))):
        return None
    op = ops[0]
    assert op.body
    inputs = op.operands[: len(op.results)] if op.name == SORT else op.operands[:1]
    if inputs[0].dtype in FP8:
        raise Declined(f"it sorts {inputs[0].dtype}; convert the keys to a wider type first")
    order, tie_breaker = read_comparator(op.body, inputs[0].dtype)
    rowwise = fuse_around(dispatch, op, inputs, op.results)
    if op.name in TOP_K:
        rowwise = _with_positions(rowwise, op.results[-1].dtype)
        _check_start(dispatch, op, order)
    if tie_breaker is not None and not _is_position(rowwise, rowwise.operands[tie_breaker]):
        raise Declined("its comparator has a second key, which is not the position along the axis")
    return SortProblem(replace(rowwise, kept=minimum(rowwise.kept, rowwise.length)), order)


def _in_one_row(layout: Layout) -> Layout:
    return Layout(layout.offset, (size(0), *layout.strides))


def _cast(steps: list[Step], step: int, dtype: DType) -> int:
    source = steps[step].dtype
    if source == dtype:
        return step
    widening = "arith.extui" if source == I1 else "arith.extsi"
    name = "arith.trunci" if dtype.bits < source.bits else widening
    steps.append(Apply(dtype, "arith.index_cast" if source == INDEX else name, (step,)))
    return len(steps) - 1


def _along_the_row(rowwise: Rowwise) -> Position:
    return Position(INDEX, Layout(size(0), (*(size(0) for _ in rowwise.rows), size(1))))


def _with_positions(rowwise: Rowwise, dtype: DType) -> Rowwise:
    steps = [*rowwise.source.steps, _along_the_row(rowwise)]
    operands = (*rowwise.operands, _cast(steps, len(steps) - 1, dtype))
    return replace(rowwise, source=Expression(tuple(steps), ()), operands=operands)


def _is_position(rowwise: Rowwise, operand: int) -> bool:
    step = rowwise.source.steps[operand]
    if isinstance(step, Apply) and step.name == "arith.index_cast" and step.dtype.bits >= 32:
        step = rowwise.source.steps[step.operands[0]]
    return step == _along_the_row(rowwise) or rowwise.length.high <= 1


def _check_start(dispatch: Dispatch, op: Opaque, order: Order) -> None:
    """What a top-k's result starts as competes with the elements, unless it is the last of all."""
    half = 2 ** (order.bits - 1)
    ends = (0, -1) if order.is_unsigned else (-half, half - 1)
    last = ((-math.inf, math.inf) if order.dtype.is_float else ends)[not order.is_descending]
    match dispatch.producer(op.operands[1].id):
        case Empty():
            return
        case LoopNest(body=body) if body.steps[body.results[0]] == Literal.of(order.dtype, last):
            return
    raise Declined(f"its top-k starts from earlier results; fill them with {last} instead")
