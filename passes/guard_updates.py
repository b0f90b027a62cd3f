"""Copies the tensors that IREE would update in place although they are still needed.

IREE scatters into a caller's tensor where the program makes a new one. It returns the memory of an
argument that the program overwrites in place of its old contents. And it computes a tensor that
depends on no other, such as a fill, afresh for each update, and then merges those again.

Each copy is a dispatch, since IREE would elide a clone.
"""

from collections.abc import Iterator, Set
from itertools import count

from iree.compiler import ir
from iree.compiler.dialects import flow

from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.sizes import Symbol, size
from ridgeline.passes.analysis.aliasing import (
    Overwrite,
    borrowed_arguments,
    origin,
    readers,
    updated_operands,
)
from ridgeline.passes.analysis.calls import dynamic_dims, is_call
from ridgeline.passes.analysis.handles import (
    children,
    descendants,
    dtype_of,
    is_tensor,
    mixed_sizes,
    symbol_name,
)
from ridgeline.passes.lowering.flow_executables import build_flow_executable
from ridgeline.passes.lowering.launches import entry_point, executable_name
from ridgeline.passes.options import Options

NAME = "ridge-guard-updates"


def run(module: ir.Operation, options: Options) -> None:
    with module.context:
        for function in (
            op for op in children(module) if op.name in ("util.func", "util.initializer")
        ):
            names = _unused_names(function)
            for argument, overwrite in borrowed_arguments(function):
                if _is_at_risk(argument, overwrite):
                    copy = _copy(argument, next(names), function)
                    argument.replace_all_uses_except(copy, copy.owner.operation)
            for op in descendants(function):
                for position in updated_operands(op):
                    if _is_shared_and_recomputed(op.operands[position]):
                        op.operands[position] = _copy(op.operands[position], next(names), function)


def _is_at_risk(argument: ir.Value, overwrite: Overwrite | None) -> bool:
    if overwrite is None:
        return any(_updates(op, {argument}) for op in readers(argument))
    # Lowering can put the overwrite after a dispatch that only reads, and after nothing else.
    return not all(
        is_call(op) and op.block == overwrite.alias.block and not _updates(op, overwrite.earlier)
        for op in overwrite.other_readers
    )


def _updates(op: ir.Operation, tensors: Set[ir.Value]) -> bool:
    return any(origin(op.operands[at]) in tensors for at in updated_operands(op))


def _is_shared_and_recomputed(tensor: ir.Value) -> bool:
    source = origin(tensor)
    producer = source.owner
    if isinstance(producer, ir.Block) or not is_call(producer.operation):
        return False
    return not any(map(is_tensor, producer.operands)) and len(list(readers(source))) > 1


def _copy(tensor: ir.Value, name: str, function: ir.Operation) -> ir.Value:
    dims = dynamic_dims(tensor)
    symbols = {dim: Symbol(f"size{position}") for position, dim in enumerate(dims)}
    shape = mixed_sizes(tensor.type.shape, dims, lambda dim: size(symbols[dim]))
    element = dtype_of(tensor.type.element_type)
    source, copy = Buffer(0, element, shape, "readonly"), Buffer(1, element, shape, "writeonly")
    producer = tensor.owner.operation
    with ir.InsertionPoint(function), producer.location:
        build_flow_executable(name, (source, copy), [*symbols.values()], lambda t, _: t[source])
    with ir.InsertionPoint.after(producer), producer.location:
        entry_points = ir.ArrayAttr.get([entry_point(name)])
        op = flow.DispatchOp([tensor.type], dims, entry_points, [*symbols, tensor], dims, dims)
    return op.results[0]


def _unused_names(function: ir.Operation) -> Iterator[str]:
    stem = symbol_name(function).replace("$", "_") or "initializer"
    names = (f"{stem}_snapshot_{number}" for number in count())
    return (name for name in names if executable_name(name) not in ir.SymbolTable(function.parent))
