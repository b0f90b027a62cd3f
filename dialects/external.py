"""A `ridge` op as it crosses IREE's first half: a `flow.call` of a `flow.func` that has no body.

    flow.func private @f(...) -> ... attributes {ridge.op = "ridge.complete_cumsum"}

The call takes the op's tensors and then its numbers. For a reorder those are the number of ads and
the length of a padded table. An embedding bag crosses in the same way, with any padding index.
"""

from iree.compiler import ir

from ridgeline.dialects.nesting import enclosing_module

_OP = "ridge.op"
_BROADCAST = "ridge.broadcast"


def declare(name: str, signature: ir.FunctionType, op: str, *, broadcast: bool) -> None:
    attributes = {
        "sym_name": ir.StringAttr.get(name),
        "sym_visibility": ir.StringAttr.get("private"),
        "function_type": ir.TypeAttr.get(signature),
        _OP: ir.StringAttr.get(op),
        **({_BROADCAST: ir.UnitAttr.get()} if broadcast else {}),
    }
    ir.Operation.create("flow.func", attributes=attributes, regions=1)


def is_declaration(op: ir.Operation) -> bool:
    return op.name == "flow.func" and _OP in op.attributes


def callee(op: ir.Operation) -> ir.Operation | None:
    """The declaration, if `op` is the call that stands for a `ridge` op."""
    if op.name != "flow.call":
        return None
    function = ir.SymbolTable(enclosing_module(op))[op.attributes["callee"].value].operation
    return function if is_declaration(function) else None


def read(declaration: ir.Operation) -> tuple[str, bool]:
    """The op's name, and whether it broadcasts."""
    return declaration.attributes[_OP].value, _BROADCAST in declaration.attributes
