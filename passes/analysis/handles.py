"""Questions about operations and types that the MLIR bindings answer only indirectly."""

from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise

from iree.compiler import ir

from ridgeline.ir.dtypes import DType, dtype
from ridgeline.ir.sizes import Size, size

DYNAMIC = -(2**63)

_PLAIN_TYPES: dict[ir.TypeID, DType] = {}


def definer(value: ir.Value) -> ir.Operation | None:
    """The op whose result `value` is; None for a block's argument."""
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner.operation


def constant_integer(value: ir.Value) -> int | None:
    """The number, if an `arith.constant` gives this index or integer."""
    op = definer(value)
    return op.attributes["value"].value if op and op.name == "arith.constant" else None


def block_of(value: ir.Value) -> ir.Block:
    owner = value.owner
    return owner if isinstance(owner, ir.Block) else owner.operation.block


def children(op: ir.Operation) -> list[ir.Operation]:
    return [child.operation for region in op.regions for block in region for child in block]


def descendants(op: ir.Operation) -> list[ir.Operation]:
    """Every op inside `op`, in program order."""
    found = []

    def collect(nested: ir.Operation) -> ir.WalkResult:
        found.append(nested)
        return ir.WalkResult.ADVANCE

    op.walk(collect, ir.WalkOrder.PRE_ORDER)
    return found[1:]


def symbol_name(op: ir.Operation) -> str:
    return str(op.attributes["sym_name"].value) if "sym_name" in op.attributes else ""


def is_public(function: ir.Operation) -> bool:
    attributes = function.attributes
    return "sym_visibility" not in attributes or attributes["sym_visibility"].value == "public"


def attribute_of(op: ir.Operation, name: str) -> ir.Attribute | None:
    """None if it is absent, or one that the bindings cannot give, as dense complex numbers are."""
    try:
        return op.attributes[name]
    except (KeyError, TypeError):
        return None


def operand_groups(op: ir.Operation) -> list[list[ir.Value]]:
    """The operands of an op that has several variadic groups."""
    operands = list(op.operands)
    ends = accumulate(op.attributes["operandSegmentSizes"], initial=0)
    return [operands[start:end] for start, end in pairwise(ends)]


def is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType)


def scalar_type(value: ir.Value) -> DType:
    return dtype_of(value.type)


def dtype_of(mlir_type: ir.Type) -> DType:
    """Printing a type is slow, so those that have no parameters are printed once."""
    if isinstance(mlir_type, ir.FloatType | ir.IndexType):
        key = mlir_type.typeid
        if key not in _PLAIN_TYPES:
            _PLAIN_TYPES[key] = dtype(str(mlir_type))
        return _PLAIN_TYPES[key]
    return dtype(str(mlir_type))


def mixed_sizes(
    static: Iterable[int], dynamic: Iterable[ir.Value], size_of: Callable[[ir.Value], Size]
) -> tuple[Size, ...]:
    """`static`, with each dynamic entry taken from the next value of `dynamic`."""
    values = iter(dynamic)
    return tuple(size_of(next(values)) if entry == DYNAMIC else size(entry) for entry in static)
