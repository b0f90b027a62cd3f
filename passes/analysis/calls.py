"""A call site's operands and the export that it calls.

A call whose code is out of sight becomes a dispatch of one opaque op.
"""

from dataclasses import dataclass, replace

from iree.compiler import ir

from ridgeline.dialects import external
from ridgeline.ir.bodies import ScalarArgument
from ridgeline.ir.dispatch import Buffer, Dispatch, Load, Opaque, Store, Tensor
from ridgeline.ir.dtypes import INDEX
from ridgeline.passes.analysis.arithmetic import SizeOf
from ridgeline.passes.analysis.handles import (
    DYNAMIC,
    children,
    dtype_of,
    is_tensor,
    mixed_sizes,
    operand_groups,
    scalar_type,
    symbol_name,
)


@dataclass(frozen=True)
class Call:
    """Arguments and results by their position in the callee. A tied result has its argument's.

    `dims` has the dynamic dimensions of the tensor arguments, then those of the results.
    """

    operands: dict[int, ir.Value]
    results: dict[int, ir.Value]
    dims: list[ir.Value]


def read_call(op: ir.Operation) -> Call:
    """Reads a `flow.dispatch` or a `flow.call`."""
    *_, arguments, argument_dims, result_dims = operand_groups(op)
    ties = op.attributes["tied_operands"] if "tied_operands" in op.attributes else ()  # noqa: SIM401
    tied = {index: tie.value for index, tie in enumerate(ties) if tie.value >= 0}
    results, next_position = {}, len(arguments)
    for index, result in enumerate(op.results):
        results[tied.get(index, next_position)] = result
        next_position += index not in tied
    return Call(dict(enumerate(arguments)), results, argument_dims + result_dims)


def is_call(op: ir.Operation) -> bool:
    return op.name in ("flow.dispatch", "flow.call")


def dynamic_dims(tensor: ir.Value) -> list[ir.Value]:
    """The sizes of a call's result, of a caller's tensor, or of a view that `flow` made."""
    if tensor.type.has_static_shape:
        return []
    op = tensor.owner.operation
    if op.name in ("hal.tensor.import", "hal.tensor.alias", "flow.tensor.update"):
        return operand_groups(op)[1]
    # The other ops of `flow` end with the sizes of all their results.
    later = list(op.results)[ir.OpResult(tensor).result_number :]
    counts = [r.type.shape.count(DYNAMIC) for r in later if is_tensor(r)]
    return list(op.operands)[-sum(counts) :][: counts[0]]


def opaque_dispatch(
    call: Call, size_of: SizeOf, name: str, unsupported_reason: str | None
) -> Dispatch:
    """One op called `name` that reads all of each tensor argument and writes each result."""
    dims = iter(call.dims)
    buffers: dict[int, Buffer] = {}
    loads: list[Load] = []
    stores: list[Store] = []
    scalars = []
    for is_result, values in enumerate((call.operands, call.results)):
        for position, value in values.items():
            if not is_tensor(value):
                if not is_result and scalar_type(value) != INDEX:
                    scalars.append(ScalarArgument(scalar_type(value), position))
                continue
            element = dtype_of(value.type.element_type)
            shape = mixed_sizes(value.type.shape, dims, size_of)
            tensor = Tensor(len(loads) + len(stores), element, shape)
            if is_result:
                buffers.setdefault(position, Buffer(position, element, shape, "writeonly"))
                stores.append(Store(tensor, buffers[position].whole()))
            else:
                is_tied = position in call.results
                buffer = Buffer(position, element, shape, "readwrite" if is_tied else "readonly")
                buffers[position] = buffer
                loads.append(Load(tensor, buffer.whole()))
    op = Opaque(name, tuple(load.result for load in loads), tuple(store.value for store in stores))
    symbols = {symbol for b in buffers.values() for dim in b.shape for symbol in dim.symbols}
    return Dispatch(
        buffers=tuple(buffers.values()),
        scalars=tuple(scalars),
        symbols=tuple(sorted(symbols, key=str)),
        ops=(*loads, op, *stores),
        unsupported_reason=unsupported_reason,
    )


def ridge_dispatch(call: Call, size_of: SizeOf, declaration: ir.Operation) -> Dispatch:
    """The dispatch IR of a call that stands for a `ridge` op."""
    name, broadcast = external.read(declaration)
    dispatch = opaque_dispatch(call, size_of, name, unsupported_reason=None)
    sizes = tuple(size_of(value) for value in call.operands.values() if not is_tensor(value))
    *loads, op, store = dispatch.ops
    assert isinstance(op, Opaque)
    symbols = {*dispatch.symbols, *(symbol for size in sizes for symbol in size.symbols)}
    return replace(
        dispatch,
        symbols=tuple(sorted(symbols, key=str)),
        ops=(*loads, replace(op, attributes=(("broadcast", broadcast),), sizes=sizes), store),
    )


@dataclass(frozen=True)
class Export:
    """An entry point of a `flow.executable`, with its function."""

    executable: ir.Operation
    op: ir.Operation
    function: ir.Operation


def find_exports(module: ir.Operation) -> dict[tuple[str, ...], Export]:
    """The exports whose code is in the module, by the parts of the reference that names them."""
    exports: dict[tuple[str, ...], Export] = {}
    for executable in children(module):
        if executable.name != "flow.executable":
            continue
        members = children(executable)
        functions = {
            symbol_name(op): op
            for member in members
            if member.name == "builtin.module"
            for op in children(member)
            if op.regions and len(op.regions[0].blocks)
        }
        for op in members:
            if op.name == "flow.executable.export":
                function = functions.get(op.attributes["function_ref"].value)
                if function is not None:
                    key = symbol_name(executable), symbol_name(op)
                    exports[key] = Export(executable, op, function)
    return exports


def entry_points(dispatch: ir.Operation) -> list[tuple[str, ...]]:
    """A `flow.call` has none."""
    if "entry_points" not in dispatch.attributes:
        return []
    references = (reference.value for reference in dispatch.attributes["entry_points"])
    return [(parts,) if isinstance(parts, str) else tuple(parts) for parts in references]
