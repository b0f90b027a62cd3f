"""The ops that hold an op."""

from iree.compiler import ir


def enclosing_function(op: ir.Operation) -> ir.Operation:
    """The member of the nearest module that holds `op`, or is it."""
    while op.parent.name != "builtin.module":
        op = op.parent.operation
    return op


def enclosing_module(op: ir.Operation) -> ir.Operation:
    return enclosing_function(op).parent.operation
