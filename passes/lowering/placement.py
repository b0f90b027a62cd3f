"""Keeps IREE from placing a tensor in memory that a dispatch has yet to read.

IREE places no tied tensor, and copies it instead.
"""

from iree.compiler import ir
from iree.compiler.dialects import flow

from ridgeline.dialects.nesting import enclosing_module
from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Buffer, Dispatch
from ridgeline.kernels.expression.steps import Gather
from ridgeline.kernels.families.elementwise.problem import match_elementwise
from ridgeline.passes.analysis.aliasing import (
    Overwrite,
    borrowed_arguments,
    destinations,
    history,
    is_placed_before_a_read,
    memory_of,
    updated_operands,
)
from ridgeline.passes.analysis.calls import dynamic_dims
from ridgeline.passes.analysis.handles import (
    children,
    definer,
    is_tensor,
    operand_groups,
)
from ridgeline.passes.fusion.groups import Group
from ridgeline.passes.lowering.launches import entry_point, executable_name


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
    name = "hold" if after is None else "hold_after"
    module = enclosing_module(tensor.owner.operation)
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
