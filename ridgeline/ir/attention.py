"""Spells IREE's attention op out as two products around a softmax, as eager models write it.

From there on attention has one form, which can be merged, matched or cut up like any loop nests.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from ridgeline.ir.bodies import Apply, Body, Literal, Operand, Step
from ridgeline.ir.dispatch import (
    Access,
    Dispatch,
    Empty,
    LoopNest,
    Op,
    Opaque,
    Softmax,
    Tensor,
    live_ops,
    loop_symbol,
    unused_ids,
)
from ridgeline.ir.dtypes import F32, I1, DType
from ridgeline.ir.sizes import size

ATTENTION = "iree_linalg_ext.attention"

# Stands for the loop that IREE drops where there is only one key.
_LONE_KEY = -1
_IDENTITY = Body((Operand(F32, 0),), (0,))


def has_attention_op(dispatch: Dispatch) -> bool:
    return any(isinstance(op, Opaque) and op.name == ATTENTION for op in dispatch.ops)


@lru_cache(maxsize=1024)
def spell_out(dispatch: Dispatch) -> Dispatch:
    """An op with a part that is not understood stays as it is."""
    if not has_attention_op(dispatch):
        return dispatch
    ids = unused_ids(dispatch)
    ops: list[Op] = []
    for op in dispatch.ops:
        spelled = _spelled(op, ids) if isinstance(op, Opaque) and op.name == ATTENTION else None
        ops += spelled or [op]
    return replace(dispatch, ops=live_ops(ops))


def _spelled(op: Opaque, ids: Iterator[int]) -> list[Op] | None:
    # What a region sees of a score depends on how IREE decomposes the op.
    if op.unread or op.attributes or op.body != _IDENTITY or len(op.maps) != len(op.operands):
        return None
    accesses = list(map(Access, op.operands, op.maps))
    if any(None in access.loops for access in accesses):
        return None
    q, k, v, scale, *masks, out = (_Over(a.tensor, _loops(a)) for a in accesses)
    keys = [loop for loop in k.loops if loop not in (*q.loops, *out.loops)] or [_LONE_KEY]
    rows = [loop for loop in out.loops if loop in (*q.loops, *k.loops)]
    is_mask_known = all(
        {*mask.loops} <= {*rows, *keys} and (mask.dtype == I1 or _fits_f32(mask.dtype))
        for mask in masks
    )
    if len(keys) != 1 or not is_mask_known or not all(_fits_f32(x.dtype) for x in (q, k, v, out)):
        return None

    writer = _Writer([q, k, v, out], ids)
    products = writer.contraction(q, k, [*rows, *keys])
    scores = writer.nest([products, scale, *masks], products.loops, _score(scale, masks))
    softmax = replace(scores, tensor=replace(scores.tensor, id=next(ids)))
    writer.ops.append(Softmax(softmax.tensor, scores.tensor, len(rows)))
    weights = writer.nest([softmax, scores], scores.loops, _weight(v.dtype))
    sums = writer.contraction(weights, v, out.loops)
    steps: list[Step] = [Operand(F32, 0)]
    _convert(steps, 0, out.dtype)
    writer.nest([sums], out.loops, steps, result=op.results[0])
    return writer.ops


def _fits_f32(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits <= F32.bits


def _loops(access: Access) -> list[int]:
    return [loop for loop in access.loops if loop is not None]


@dataclass(frozen=True)
class _Over:
    """A tensor, and the loop of the attention op that each of its axes follows."""

    tensor: Tensor
    loops: Sequence[int]

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype


def _score(scale: _Over, masks: Sequence[_Over]) -> list[Step]:
    steps: list[Step] = [Operand(F32, 0), Operand(scale.dtype, 1)]
    score = _add(steps, Apply(F32, "arith.mulf", (0, _convert(steps, 1, F32))))
    for mask in masks:
        element = _add(steps, Operand(mask.dtype, 2))
        if mask.dtype == I1:
            hidden = _add(steps, Literal.of(F32, -math.inf))
            _add(steps, Apply(F32, "arith.select", (element, score, hidden)))
        else:
            _add(steps, Apply(F32, "arith.addf", (score, _convert(steps, element, F32))))
    return steps


def _weight(dtype: DType) -> list[Step]:
    """A hidden key has none, even where all are hidden and the softmax is NaN."""
    steps: list[Step] = [Operand(F32, 0), Operand(F32, 1), Literal.of(F32, -math.inf)]
    is_hidden = _add(steps, Apply(I1, "arith.cmpf", (1, 2), "oeq"))
    zero = _add(steps, Literal.of(F32, 0))
    _convert(steps, _add(steps, Apply(F32, "arith.select", (is_hidden, zero, 0))), dtype)
    return steps


def _add(steps: list[Step], step: Step) -> int:
    steps.append(step)
    return len(steps) - 1


def _convert(steps: list[Step], position: int, dtype: DType) -> int:
    if (own := steps[position].dtype) == dtype:
        return position
    name = "arith.extf" if own.bits < dtype.bits else "arith.truncf"
    return _add(steps, Apply(dtype, name, (position,)))


class _Writer:
    """Collects loop nests, each over some of the attention op's loops."""

    def __init__(self, operands: Sequence[_Over], ids: Iterator[int]) -> None:
        self.ops: list[Op] = []
        self._ids = ids
        self._extents = {_LONE_KEY: size(1)}
        for operand in operands:
            for loop, extent in zip(operand.loops, operand.tensor.shape, strict=True):
                if loop not in self._extents or extent.static is not None:
                    self._extents[loop] = extent

    def contraction(self, left: _Over, right: _Over, loops: Sequence[int]) -> _Over:
        steps: list[Step] = [Operand(left.dtype, 0), Operand(right.dtype, 1), Operand(F32, 2)]
        factors = _convert(steps, 0, F32), _convert(steps, 1, F32)
        _add(steps, Apply(F32, "arith.addf", (2, _add(steps, Apply(F32, "arith.mulf", factors)))))
        zeros = self.nest([], loops, [Literal.of(F32, 0)])
        return self.nest([left, right], loops, steps, start=zeros.tensor)

    def nest(
        self,
        inputs: Sequence[_Over],
        loops: Sequence[int],
        steps: Sequence[Step],
        start: Tensor | None = None,
        result: Tensor | None = None,
    ) -> _Over:
        """It yields the last step over `loops`, and reduces the other loops of its inputs."""
        order = list(dict.fromkeys([*loops, *(loop for each in inputs for loop in each.loops)]))
        extents = tuple(self._extents[loop] for loop in order)

        def access(over: _Over) -> Access:
            return Access(over.tensor, tuple(size(loop_symbol(order.index(n))) for n in over.loops))

        result = result or Tensor(next(self._ids), steps[-1].dtype, extents[: len(loops)])
        if start is None:
            start = replace(result, id=next(self._ids))
            self.ops.append(Empty(start))
        self.ops.append(
            LoopNest(
                name="linalg.generic",
                extents=extents,
                reduction_loops=frozenset(range(len(loops), len(order))),
                inputs=tuple(map(access, inputs)),
                inits=(access(_Over(start, loops)),),
                results=(result,),
                body=Body(tuple(steps), (len(steps) - 1,)),
            )
        )
        return _Over(result, loops)
