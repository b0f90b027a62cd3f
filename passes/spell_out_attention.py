"""Writes attention as two products around a softmax, where IREE's CPU code for the op is wrong.

That code cuts a long or dynamic head into pieces and takes the softmax of each, and it rounds
scaled queries to their own type. The pass runs on an imported program.
"""

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import tensor

from ridgeline.ir.attention import ATTENTION
from ridgeline.ir.dtypes import F32, F64, I1
from ridgeline.kernels.builder import Value, apply, select
from ridgeline.passes.analysis.handles import DYNAMIC, children, descendants, scalar_type
from ridgeline.passes.nests import Indexed, nest
from ridgeline.passes.options import Options

NAME = "ridge-spell-out-attention"

_LONGEST_WHOLE_HEAD = 128


def run(module: ir.Operation, options: Options) -> None:
    for op in descendants(module):
        if op.name != ATTENTION or not _keeps_scores(op):
            continue
        loops = (
            [e.position for e in each.value.results] for each in op.attributes["indexing_maps"]
        )
        operands = list(map(Indexed, op.operands, loops))
        if _is_at_risk(query=operands[0], result=operands[-1]):
            with ir.InsertionPoint(op), op.location:
                op.result.replace_all_uses_with(_spelled_out(*operands).value)
            op.erase()


def _keeps_scores(op: ir.Operation) -> bool:
    """What any other region sees of a score depends on how IREE decomposes the op."""
    return list(children(op)[-1].operands) == list(op.regions[0].blocks[0].arguments)


def _is_at_risk(query: Indexed, result: Indexed) -> bool:
    axes = zip(query.loops, query.value.type.shape, strict=True)
    head = [extent for loop, extent in axes if loop not in result.loops]
    return query.dtype.bits < F32.bits or any(n == DYNAMIC or n > _LONGEST_WHOLE_HEAD for n in head)


def _spelled_out(q: Indexed, k: Indexed, v: Indexed, scale: Indexed, *rest: Indexed) -> Indexed:
    *masks, out = rest
    wide = F64 if q.dtype == F64 else F32
    lowest = float(np.finfo(f"float{wide.bits}").min)
    rows = [loop for loop in out.loops if loop in (*q.loops, *k.loops)]
    pairs = [*rows, *(loop for loop in k.loops if loop not in (*q.loops, *out.loops))]

    def multiply_add(left: Value, right: Value, total: Value) -> Value:
        return total + left.to(wide) * right.to(wide)

    def score(product: Value, mask: Value | None = None) -> Value:
        scaled = product * Value(scale.value, scalar_type(scale.value)).to(wide)
        if mask is None:
            return scaled
        if mask.dtype.is_float:
            return scaled + mask.to(wide)
        return select(mask.to(I1), scaled, -np.inf)

    def normalize(weighted: Value, total: Value) -> Value:
        return (weighted / select(total == 0.0, 1.0, total)).to(out.dtype)

    scores = nest([nest([q, k], pairs, wide, multiply_add, 0), *masks], pairs, wide, score)
    # A finite peak gives a row without keys the weights 0. A NaN stays in its own weight.
    peaks = nest([scores], rows, wide, lambda x, peak: select(x > peak, x, peak), lowest)
    weights = nest([scores, peaks], pairs, wide, lambda x, peak: apply("math.exp", wide, x - peak))
    totals = nest([weights], rows, wide, lambda x, total: total + x, 0)
    weighted = nest([weights, v], out.loops, wide, multiply_add, 0)
    result = nest([weighted, totals], out.loops, out.dtype, normalize).value
    return Indexed(tensor.CastOp(out.value.type, result).result, out.loops)
