"""Moves the coordinates that `index_put` computes into their scatter's dispatch, after the import.

In memory, where all the layers of a model would share them, a kernel cannot see that some of them
only count along an axis, as over the heads of a KV cache.
"""

from iree.compiler import ir
from iree.compiler.dialects import flow

from ridgeline.ir.dispatch import SCATTER
from ridgeline.passes.analysis.handles import children, definer, descendants
from ridgeline.passes.nests import dynamic_extents
from ridgeline.passes.options import Options

NAME = "ridge-inline-indices"

_REGION = "flow.dispatch.region"


def run(module: ir.Operation, options: Options) -> None:
    for op in [op for op in descendants(module) if op.name == SCATTER]:
        if (nest := _lone_nest(op.operands[1])) is None or not len(op.results):
            continue
        with ir.InsertionPoint(op), op.location:
            region = flow.DispatchRegionOp([op.result.type], dynamic_extents(op.operands[-1]), [])
            with ir.InsertionPoint(region.body.blocks.append()):
                own, scatter = nest.clone(), op.clone()
                scatter.operands[1] = own.result
                flow.ReturnOp([scatter.result])
        op.result.replace_all_uses_with(region.results[0])
        op.erase()


def _lone_nest(value: ir.Value) -> ir.Operation | None:
    """The loop nest that computes it, if that is all of a dispatch."""
    region = definer(value)
    if region is None or region.name != _REGION or len(region.results) != 1:
        return None
    nest, *rest = children(region)
    is_returned = nest.name == "linalg.generic" and list(rest[0].operands) == list(nest.results)
    return nest if is_returned and len(rest) == 1 else None
