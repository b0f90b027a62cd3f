"""Copies a tensor by way of scratch memory, where IREE would confuse it with another."""

from iree.compiler import ir
from iree.compiler.dialects import flow, util

from ridgeline.ir.dtypes import INDEX
from ridgeline.kernels.builder import Value, constant
from ridgeline.passes.analysis.aliasing import (
    origin,
)
from ridgeline.passes.analysis.calls import dynamic_dims
from ridgeline.passes.analysis.handles import (
    DYNAMIC,
    children,
    definer,
    descendants,
    is_tensor,
    operand_groups,
)


def separate_self_copies(module: ir.Operation) -> None:
    """Keeps IREE from copying a part of a tensor straight onto that tensor.

    It folds a `flow.tensor.slice` and the `flow.tensor.update` that takes it into one copy, and
    then drops the clone that kept their memories apart. The runtime refuses a copy whose ranges
    overlap. So such a part goes by way of a scratch tensor.
    """
    for function in children(module):
        for op in () if function.name.endswith(".executable") else descendants(function):
            if op.name == "flow.tensor.update":
                (target,), _, corner, (part,), dynamic_sizes = operand_groups(op)
                if corner and origin(part) == origin(target):
                    position = len(op.operands) - len(dynamic_sizes) - 1
                    with ir.InsertionPoint(op), op.location:
                        op.operands[position] = _copy_of(part, dynamic_sizes)


def hide_carried_offsets(function: ir.Operation) -> None:
    """Keeps IREE from losing the offset of a tensor that a loop or a branch hands on.

    It packs tensors at offsets that `util.align` rounds up, for which its analysis has no range at
    unbounded sizes. Where such an offset meets a constant one, it takes both for the constant. A
    barrier hides the offset, but also what else shares the memory, so it gets a copy.
    """
    ops = descendants(function)
    edges = [op for op in ops if op.name.startswith(("scf.", "cf."))]
    if not edges or all(r.type.has_static_shape for op in ops for r in op.results if is_tensor(r)):
        return
    for op in edges:
        for position, operand in enumerate(op.operands):
            if is_tensor(operand) and _has_known_sizes(operand):
                with ir.InsertionPoint(op), op.location:
                    copy = _copy_of(operand, dynamic_dims(operand))
                    op.operands[position] = util.optimization_barrier([copy.type], [copy])


def _has_known_sizes(tensor: ir.Value) -> bool:
    """Others come straight from a loop or a branch, and so from behind a barrier."""
    op = definer(tensor)
    is_sized = op is not None and op.name.startswith(("flow.", "hal.tensor.import"))
    return bool(is_sized or tensor.type.has_static_shape)


def _copy_of(part: ir.Value, dynamic_sizes: list[ir.Value]) -> ir.Value:
    """The scratch has a row to spare, since an update of a whole tensor would be folded away."""
    if not part.type.rank:
        row = ir.RankedTensorType.get([1], part.type.element_type)
        copy = _copy_of(flow.TensorReshapeOp(row, part, [], []).result, [])
        return flow.TensorReshapeOp(part.type, copy, [], []).result
    shape, sizes = part.type.shape, iter(dynamic_sizes)
    lengths = [next(sizes) if n == DYNAMIC else constant(n, INDEX).ir for n in shape]
    corner = [constant(0, INDEX).ir] * len(shape)
    if shape[0] == DYNAMIC:
        padded, padded_sizes = shape, [(Value(lengths[0], INDEX) + 1).ir, *dynamic_sizes[1:]]
    else:
        padded, padded_sizes = [shape[0] + 1, *shape[1:]], dynamic_sizes
    scratch_type = ir.RankedTensorType.get(padded, part.type.element_type)
    scratch = flow.TensorAllocaOp(scratch_type, padded_sizes).result
    filled = flow.TensorUpdateOp(scratch, padded_sizes, corner, part, dynamic_sizes).result
    return flow.TensorSliceOp(
        part.type, filled, padded_sizes, corner, lengths, dynamic_sizes
    ).result
