"""Keeps IREE from placing a tensor where it would do harm.

That is in memory which a dispatch has yet to read, or off the 16-byte boundary that our kernels
rely on. IREE places no tied tensor, and copies it instead.
"""

import re

from iree.compiler import ir
from iree.compiler.dialects import flow, util

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Buffer, Dispatch
from ridgeline.ir.dtypes import INDEX
from ridgeline.ir.sizes import Size, product, size, total
from ridgeline.kernels.builder import Value, constant
from ridgeline.kernels.expression.steps import Gather
from ridgeline.kernels.families.elementwise.problem import match_elementwise
from ridgeline.passes.analysis.aliasing import (
    SAME_MEMORY,
    Overwrite,
    borrowed_arguments,
    destinations,
    history,
    is_placed_before_a_read,
    memory_of,
    origin,
    updated_operands,
)
from ridgeline.passes.analysis.calls import dynamic_dims
from ridgeline.passes.analysis.handles import (
    DYNAMIC,
    attribute_of,
    children,
    definer,
    descendants,
    dtype_of,
    is_tensor,
    mixed_sizes,
    operand_groups,
)
from ridgeline.passes.analysis.host_sizes import HostSizes
from ridgeline.passes.fusion.groups import Group
from ridgeline.passes.lowering.launches import entry_point, executable_name
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES

_SLICE, _UPDATE = "flow.tensor.slice", "flow.tensor.update"
# IREE may yet fold these away, and what passes through them is not followed.
_CONTROL_FLOW = ("scf.", "cf.", "arith.select")


def placed_over_operands(group: Group) -> frozenset[int]:
    """The ids of the results that must be tied."""
    operands = {b: group.operands[b.id] for b in group.dispatch.buffers if b.access == "readonly"}
    at_risk = set()
    for at, result in group.results.items():
        places = {place for target in destinations(result) for place in history(target)}
        for buffer, operand in operands.items() if places else ():
            sources = (op.name for op in map(definer, history(operand)) if op is not None)
            if places & memory_of(operand) and (
                "flow.tensor.slice" in sources or not _is_pointwise(group.dispatch, buffer)
            ):
                at_risk.add(at)
        if is_placed_before_a_read(result):
            at_risk.add(at)
    return frozenset(at_risk)


def put_off_placing(result: ir.Value) -> None:
    """For a dispatch that stays IREE's, whose results cannot be tied without changing its code."""
    with ir.InsertionPoint.after(result.owner.operation), result.location:
        held = _hold(result, dynamic_dims(result))
    result.replace_all_uses_except(held, held.owner.operation)


def overwrite_arguments_in_place(function: ir.Operation) -> None:
    for old, overwrite in borrowed_arguments(function):
        if overwrite:
            _overwrite_last(function, overwrite)
            _respell_sizes(old, overwrite.alias)
    _await_without_copies(function)


def _overwrite_last(function: ir.Operation, overwrite: Overwrite) -> None:
    """IREE takes an argument's old and new contents for unrelated tensors, free to race."""
    if not overwrite.other_readers:
        return
    alias = overwrite.alias
    (new,), dims, *_ = operand_groups(alias)
    ancestors = _ancestors(new)
    with ir.InsertionPoint(alias), alias.location:
        for op in (op for op in children(function) if op in overwrite.other_readers):
            if op not in ancestors and op.results and op.is_before_in_block(alias):
                alias.operands[0] = _hold(alias.operands[0], dims, after=op.results[0])


def _respell_sizes(old: ir.Value, alias: ir.Operation) -> None:
    """Gives an overwrite the very values that size the tensor which was updated in place.

    With values that are only equal, IREE copies it onto itself, which the runtime refuses.
    """
    if old in (versions := history(alias.operands[0])):
        sized = next(v for v in versions if not updated_operands(v.owner.operation))
        if sized.type == versions[0].type:
            for position, dim in enumerate(dynamic_dims(sized), start=1):
                alias.operands[position] = dim


def _await_without_copies(function: ir.Operation) -> None:
    """IREE copies the whole of an overwritten argument that a barrier joins, even to no use.

    So the barrier joins a byte that is held until the overwrite is done.
    """
    for barrier in (op for op in children(function) if op.name == "hal.tensor.barrier"):
        joined = list(barrier.operands)[:-1]
        unused = [
            at
            for at, (tensor, result) in enumerate(zip(joined, barrier.results, strict=True))
            if (op := definer(tensor)) and op.name == "hal.tensor.alias" and not any(result.uses)
        ]
        with ir.InsertionPoint(barrier), barrier.location:
            for at in unused:
                byte = flow.TensorAllocaOp(ir.Type.parse("tensor<1xi8>"), []).result
                barrier.operands[at] = _hold(byte, [], after=joined[at])
                barrier.results[at].set_type(byte.type)


def _ancestors(value: ir.Value) -> set[ir.Operation]:
    found, pending = set[ir.Operation](), [value]
    while pending:
        if (op := definer(pending.pop())) is not None and op not in found:
            found.add(op)
            pending += filter(is_tensor, op.operands)
    return found


def _hold(tensor: ir.Value, dims: list[ir.Value], after: ir.Value | None = None) -> ir.Value:
    """`tensor`, tied through a dispatch with an empty grid, which is ordered but not launched."""
    operands = [tensor] if after is None else [tensor, after]
    name, module = "hold" if after is None else "hold_after", tensor.owner.operation
    while module.name != "builtin.module":
        module = module.parent.operation
    if executable_name(name) not in ir.SymbolTable(module):
        bindings = ", ".join(f"%{at}: !stream.binding" for at in range(len(operands)))
        template = ir.Module.parse(f"""
          stream.executable private @{executable_name(name)} {{
            stream.executable.export public @{name} workgroups() -> (index, index, index) {{
              %none = arith.constant 0 : index
              stream.return %none, %none, %none : index, index, index
            }}
            builtin.module {{ func.func @{name}({bindings}) {{ return }} }}
          }}""")
        start = ir.InsertionPoint.at_block_begin(module.regions[0].blocks[0])
        template.body.operations[0].operation.clone(ip=start)
    return flow.DispatchOp(
        [tensor.type],
        [],
        ir.ArrayAttr.get([entry_point(name)]),
        operands,
        dims if after is None else [*dims, *dynamic_dims(after)],
        dims,
        tied_operands=ir.ArrayAttr.get([ir.IntegerAttr.get(ir.IndexType.get(), 0)]),
    ).results[0]


def _is_pointwise(dispatch: Dispatch, read: Buffer) -> bool:
    """Whether the only result can lie over `read`, as each point reads only what it overwrites."""
    try:
        problem = match_elementwise(dispatch) if len(dispatch.stores) == 1 else None
    except Declined:
        return False
    if problem is None:
        return False
    expression, (write,) = problem.expression, problem.expression.writes
    return (
        (read.dtype, read.elements) == (write.buffer.dtype, write.buffer.elements)
        and all(step.layout == write.layout for step in expression.reads if step.buffer == read)
        and not any(
            isinstance(step, Gather) and step.view.buffer == read for step in expression.steps
        )
    )


class Misalignments:
    """The slices and updates of one module whose offsets are not known to be aligned.

    IREE binds a `flow.tensor.slice` where it lies, and has a dispatch write straight into the
    target of a `flow.tensor.update`, at any offset.
    """

    def __init__(self, module: ir.Operation) -> None:
        self._ops = set[ir.Operation]()
        for function in (op.operation for op in module.regions[0].blocks[0]):
            ops = [] if function.name.endswith(".executable") else descendants(function)
            if windows := [op for op in ops if op.name in (_SLICE, _UPDATE)]:
                host = HostSizes(function, ops)
                self._ops.update(op for op in windows if not _is_aligned(op, host))

    def at_risk(self, group: Group) -> frozenset[int]:
        """The ids of the buffers that must be tied."""
        if not self._ops:
            return frozenset()
        read = (at for at, value in group.operands.items() if self._may_be_window(value))
        written = (at for at, value in group.results.items() if self._may_be_placed(value))
        return frozenset((*read, *written))

    def _may_be_window(self, value: ir.Value) -> bool:
        while (op := definer(value)) is not None and op.name in SAME_MEMORY:
            if op in self._ops:
                return True
            value = op.operands[0]
        if op is None:
            return is_tensor(value) and not _is_function(value.owner.owner.operation)
        return str(op.name).startswith(_CONTROL_FLOW)

    def _may_be_placed(self, value: ir.Value) -> bool:
        aliases = [value]
        for alias in aliases:
            for user in (use.owner.operation for use in alias.uses):
                is_part = user.name == _UPDATE and alias in operand_groups(user)[3]
                if (is_part and user in self._ops) or user.name.startswith(_CONTROL_FLOW):
                    return True
                # A part may turn out to be the whole.
                if is_part or user.name in SAME_MEMORY:
                    aliases.append(user.result)
        return False


def packs_loosely(module: ir.Operation) -> bool:
    """Whether it, or one of its functions, lets IREE start any tensor off the boundary."""
    configs = (attribute_of(op, "stream.resources") for op in (module, *children(module)))
    # The bindings have no accessors for this attribute.
    alignments = re.findall(r"min_buffer_offset_alignment = (\d+)", "".join(map(str, configs)))
    return any(int(alignment) % WIDEST_ACCESS_BYTES for alignment in alignments)


def _is_function(op: ir.Operation) -> bool:
    return op.name in ("util.func", "func.func") and len(op.regions[0].blocks) == 1


def _is_aligned(window: ir.Operation, host: HostSizes) -> bool:
    """The operands of both ops start with the whole tensor, its dynamic sizes and the corner."""
    (whole,), dynamic_sizes, corner, *_ = operand_groups(window)

    def formula(value: ir.Value) -> Size:
        return host.read(value).formula

    shape = mixed_sizes(whole.type.shape, dynamic_sizes, formula)
    offset = total(formula(at) * product(shape[axis + 1 :]) for axis, at in enumerate(corner))
    element_bits = size(dtype_of(whole.type.element_type).bits)
    return (offset * element_bits).is_multiple_of(8 * WIDEST_ACCESS_BYTES)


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
