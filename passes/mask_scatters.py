"""Has a scatter drop the updates that are out of range, as our kernels do, after the import.

It is for programs that leave a scatter to IREE, whose code would write outside the tensor.
"""

from functools import reduce
from operator import and_

from iree.compiler import ir
from iree.compiler.dialects import flow, linalg, tensor, util

from ridgeline.ir.dispatch import SCATTER
from ridgeline.ir.dtypes import I1, I64
from ridgeline.kernels.builder.values import Value, compare, mlir_type
from ridgeline.passes.analysis.handles import definer, descendants, scalar_type
from ridgeline.passes.nests import (
    as_index,
    before_views,
    dynamic_extents,
    extent,
    in_own_dispatch,
)
from ridgeline.passes.options import Options

NAME = "ridge-mask-scatters"

_UNMASKED_OPERANDS = 3


def run(module: ir.Operation, options: Options) -> None:
    for op in [op for op in descendants(module) if op.name == SCATTER]:
        if len(op.operands) != _UNMASKED_OPERANDS or not len(op.results):
            continue
        *sources, target = op.operands
        attributes = {name: op.attributes[name] for name in op.attributes}
        with ir.InsertionPoint(op), op.location:
            operands = [*map(_unfused, sources), in_own_dispatch(_mask(op)), target]
            masked = ir.Operation.create(op.name, [target.type], operands, attributes, regions=1)
        op.regions[0].blocks[0].append_to(masked.regions[0])
        op.result.replace_all_uses_with(masked.result)
        op.erase()


def _unfused(value: ir.Value) -> ir.Value:
    """IREE's code for a scatter fails, or is wrong, with most work that it would fuse into it."""
    op = definer(before_views(value))
    if op is None or not op.name.startswith("linalg."):
        return value
    hidden = util.OptimizationBarrierOp([value.type], [value]).result
    return flow.TensorTieShapeOp(hidden, dynamic_extents(value)).result


def _mask(scatter: ir.Operation) -> ir.Value:
    """For each update, whether all its coordinates are in range."""
    updates, indices, target = scatter.operands
    mapped = list(scatter.attributes["dimension_map"])
    rank = updates.type.rank - target.type.rank + len(mapped)
    limits = [as_index(extent(target, axis)).to(I64) for axis in mapped]
    loops = [ir.AffineDimExpr.get(loop) for loop in range(rank)]
    # With one coordinate, the axis that counts them may be left out.
    columns = ([*loops, ir.AffineConstantExpr.get(at)] for at in range(len(mapped)))
    maps = [ir.AffineMap.get(rank, 0, column[: indices.type.rank]) for column in columns]
    maps.append(ir.AffineMap.get_identity(rank))
    init = tensor.EmptyOp([extent(indices, axis) for axis in range(rank)], mlir_type(I1)).result
    op = linalg.GenericOp([init.type], [indices] * len(mapped), [init], maps, ["parallel"] * rank)
    block = op.regions[0].blocks.append(*(x.type.element_type for x in op.operands))
    with ir.InsertionPoint(block):
        pairs = zip(block.arguments, limits, strict=False)
        fits = (compare("ult", Value(x, scalar_type(x)).to(I64), limit) for x, limit in pairs)
        linalg.YieldOp([reduce(and_, fits).ir])
    return op.result
