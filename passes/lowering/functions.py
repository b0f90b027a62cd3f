"""Corrects IREE's expansions of `math` ops, in the dispatches that stay IREE's.

It takes a power as exp(y log x), and an angle as the arc tangent of y / x. Each is given only
arguments for which that holds.
"""

import math
from collections.abc import Callable, Mapping

from iree.compiler import ir

from ridgeline.kernels.builder import Value, apply, constant, select
from ridgeline.kernels.expression.functions import copysign
from ridgeline.passes.analysis.calls import Export
from ridgeline.passes.analysis.handles import descendants, scalar_type


def fix_functions(export: Export) -> None:
    for op in descendants(export.function):
        if op.name in _WHOLE_DOMAIN and isinstance(op.result.type, ir.FloatType):
            with ir.InsertionPoint(op), op.location:
                operands = (Value(operand, scalar_type(operand)) for operand in op.operands)
                op.result.replace_all_uses_with(_WHOLE_DOMAIN[op.name](*operands).ir)
            op.erase()


def _power(x: Value, y: Value) -> Value:
    one, nan = constant(1, x.dtype), constant(math.nan, x.dtype)
    size = select((y == 0.0) | (abs(x) == 1.0), one, apply("math.powf", x.dtype, abs(x), y))
    is_whole = _floor(y) == y
    is_odd = is_whole & (_floor(y * 0.5) * 2.0 != y)
    signed = select(is_odd, copysign(size, x), size)
    return select(is_whole, signed, select((x < 0.0) & (x > -math.inf), nan, size))


def _angle(y: Value, x: Value) -> Value:
    one = constant(1, x.dtype)
    are_infinite = (abs(x) == math.inf) & (abs(y) == math.inf)
    rise = select(are_infinite, one, abs(y))
    run = select(are_infinite | ((x == 0.0) & (y == 0.0)), copysign(one, x), x)
    return copysign(apply("math.atan2", x.dtype, rise, run), y)


def _floor(x: Value) -> Value:
    return apply("math.floor", x.dtype, x)


_WHOLE_DOMAIN: Mapping[str, Callable[[Value, Value], Value]] = {
    "math.powf": _power,
    "math.atan2": _angle,
}
