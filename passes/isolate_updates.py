"""Computes a scatter's operands beforehand where they come from its own target, after the import.

IREE would fuse that work into the scatter, which then reads rows that it has already overwritten.
"""

from iree.compiler import ir

from ridgeline.ir.dispatch import SCATTER
from ridgeline.passes.analysis.handles import children, definer, descendants, is_tensor
from ridgeline.passes.nests import Indexed, before_views, in_own_dispatch, nest
from ridgeline.passes.options import Options

NAME = "ridge-isolate-updates"


def run(module: ir.Operation, options: Options) -> None:
    for op in [op for op in descendants(module) if op.name == SCATTER]:
        op.operands[1] = _passed_through(op.operands[1])
        *sources, target = op.operands
        target = before_views(target)
        for position, source in enumerate(sources):
            if is_tensor(source) and _may_be_fused_with(source, target):
                with ir.InsertionPoint(op), op.location:
                    op.operands[position] = _copy(source)


def _passed_through(value: ir.Value) -> ir.Value:
    """Where the coordinates are the indices as they stand, the import has emptied the dispatch."""
    region = definer(value)
    if region is None or region.name != "flow.dispatch.region" or len(ops := children(region)) > 1:
        return value
    return ops[0].operands[ir.OpResult(value).result_number]


def _may_be_fused_with(value: ir.Value, target: ir.Value) -> bool:
    """Whether only views and loop nests lie between them. A nest's body may gather from it."""
    seen, pending = set[ir.Value](), [value]
    while pending and target not in seen:
        seen.add(value := pending.pop())
        op = definer(value)
        if op is not None and (op.name.startswith("tensor.") or op.name == "linalg.generic"):
            used = (each for inner in (op, *descendants(op)) for each in inner.operands)
            pending += (each for each in used if is_tensor(each) and each not in seen)
    return target in seen


def _copy(value: ir.Value) -> ir.Value:
    source = Indexed(value, range(value.type.rank))
    return in_own_dispatch(nest([source], source.loops, source.dtype, lambda x: x).value)
