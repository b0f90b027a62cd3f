"""Makes the padding of each convolution and pool a dispatch of its own, on an imported program.

IREE would have the op before it store into the padded tensor. A mere copy can be fused into the
window that reads it, so that the padding is never in memory.
"""

from iree.compiler import ir
from iree.compiler.dialects import flow, tensor

from ridgeline.passes.analysis.handles import definer, descendants, operand_groups
from ridgeline.passes.layout.axes import COLLAPSE, EXPAND, slides, tied_tensors
from ridgeline.passes.nests import dynamic_extents, extent, split_mixed
from ridgeline.passes.options import Options

NAME = "ridge-isolate-padding"


def run(module: ir.Operation, options: Options) -> None:
    for window in [op for op in descendants(module) if slides(op) and tied_tensors(op)]:
        user, op = window, definer(window.operands[0])
        while op is not None and op.name in (EXPAND, COLLAPSE):
            user, op = op, definer(op.operands[0])
        if op is None or (value := _padding_value(op)) is None:
            continue
        with ir.InsertionPoint.after(op), op.location:
            user.operands[0] = _as_dispatch(op, value)


def _padding_value(op: ir.Operation) -> ir.Value | None:
    """A transposed convolution inserts its image into a filled tensor, with gaps."""
    if op.name == "tensor.pad" and tied_tensors(op):
        return op.regions[0].blocks[0].operations[0].operands[0]
    if op.name == "tensor.insert_slice" and tied_tensors(op):
        fill = definer(op.operands[1])
        if fill is not None and fill.name == "linalg.fill":
            is_cast = fill.operands[0].type != op.result.type.element_type
            return None if is_cast else fill.operands[0]
    return None


def _as_dispatch(op: ir.Operation, value: ir.Value) -> ir.Value:
    padded, is_pad = op.result.type, op.name == "tensor.pad"
    dims = dynamic_extents(op.result if is_pad else op.operands[1])
    blank = flow.TensorSplatOp(padded, value, dims).result
    region = flow.DispatchRegionOp([padded], dims, [])
    with ir.InsertionPoint(region.body.blocks.append()):
        insert = _as_insert(op, blank) if is_pad else op.clone()
        insert.operands[1] = blank
        flow.ReturnOp([insert.result])
    return region.results[0]


def _as_insert(pad: ir.Operation, blank: ir.Value) -> ir.OpView:
    (source,), low, _ = operand_groups(pad)
    rank = source.type.rank
    dynamic, sizes = split_mixed([extent(source, axis) for axis in range(rank)])
    offsets = pad.attributes["static_low"]
    return tensor.InsertSliceOp(source, blank, low, dynamic, [], offsets, sizes, [1] * rank)
