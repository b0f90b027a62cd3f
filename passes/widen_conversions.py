"""Converts floats to bytes by way of `i32`. It runs on an imported program.

IREE imports a conversion to unsigned bytes as `arith.fptosi`, which is undefined from 128 up. Some
CPUs wrap around there, as the program means, and others saturate.
"""

from iree.compiler import ir

from ridgeline.ir.dtypes import I8, I32
from ridgeline.kernels.builder import Value
from ridgeline.passes.analysis.handles import descendants, scalar_type
from ridgeline.passes.options import Options

NAME = "ridge-widen-conversions"


def run(module: ir.Operation, options: Options) -> None:
    for op in descendants(module):
        if op.name == "arith.fptosi" and str(op.result.type) == I8.name:
            with ir.InsertionPoint(op), op.location:
                real = Value(op.operands[0], scalar_type(op.operands[0]))
                op.result.replace_all_uses_with(real.to(I32).to(I8).ir)
            op.erase()
