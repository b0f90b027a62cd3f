"""Writes kernel IR from Python: values with operators, loops, conditions and memory."""

from ridgeline.kernels.builder.control import (
    Variable,
    assign,
    counter,
    loop,
    loop_while,
    values_of,
    when,
)
from ridgeline.kernels.builder.kernel import Kernel, index_type
from ridgeline.kernels.builder.memory import Memory, allocate_shared, view_shared
from ridgeline.kernels.builder.values import (
    Operand,
    Value,
    add_all,
    apply,
    as_value,
    compare,
    concatenate,
    constant,
    fma,
    from_elements,
    iota,
    maximum,
    minimum,
    select,
)

__all__ = [
    "Kernel",
    "Memory",
    "Operand",
    "Value",
    "Variable",
    "add_all",
    "allocate_shared",
    "apply",
    "as_value",
    "assign",
    "compare",
    "concatenate",
    "constant",
    "counter",
    "fma",
    "from_elements",
    "index_type",
    "iota",
    "loop",
    "loop_while",
    "maximum",
    "minimum",
    "select",
    "values_of",
    "view_shared",
    "when",
]
