"""Rounds the Python floats that torch ops are given, as PyTorch does.

IREE holds them as f64, and demotes that towards zero. Then `x == 0.1` never holds, and an image
that is resized from 4 pixels to 6 takes its fourth from 3 * 0.66666663, which is under 2.
"""

import numpy as np
from iree.compiler import ir

from ridgeline.passes.analysis.handles import descendants
from ridgeline.passes.frontend.tensors import F64, TensorType, to_value

# What the bytes of a program that may need this hold.
SIGNS = (b"constant.float",)

# These work out their result's size from the number, in f64.
_SIZED_BY_IT = ("arange", "linspace", "upsample", "interpolate")


def mend(module: ir.Operation) -> None:
    for constant in descendants(module):
        if constant.name != "torch.constant.float":
            continue
        number = constant.attributes["value"].value
        with np.errstate(over="ignore"):
            rounded = float(np.float32(number))
        uses = [(use.owner.operation, use.operand_number) for use in constant.result.uses]
        for op, position in uses if rounded != number else ():
            if _works_in_f32(op):
                with ir.InsertionPoint(op), op.location:
                    op.operands[position] = to_value(rounded)


def _works_in_f32(op: ir.Operation) -> bool:
    if not op.name.startswith("torch.aten.") or any(word in op.name for word in _SIZED_BY_IT):
        return False
    tensors = filter(None, map(TensorType.of, (*op.operands, *op.results)))
    return any(map(TensorType.of, op.results)) and all(x.dtype != F64 for x in tensors)
