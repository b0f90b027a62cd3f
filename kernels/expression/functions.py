"""Floating-point functions, in forms that are short enough to hide behind a memory access.

On NVIDIA, `f32` division, `erf` and `tanh` are built here from the special function unit's
reciprocal and power of two, without branches. The rest are calls to the vendors' libraries,
which IREE links in: NVIDIA's libdevice and AMD's OCML.

IREE would replace most `math` ops by polynomials that are longer, and wrong at the ends of their
range: its `powf` fails on a negative base, and its `sin` on a large angle.
"""

import math
from collections.abc import Sequence
from functools import reduce

from iree.compiler import ir

from ridgeline.dialects.lazy import llvm, nvvm, rocdl
from ridgeline.dialects.nesting import enclosing_module
from ridgeline.ir.dtypes import F32, F64, I64
from ridgeline.kernels.builder import Value, apply, compare, constant, fma, select
from ridgeline.kernels.builder.values import each_element, mlir_type
from ridgeline.kernels.expression.steps import MOST_FACTORS
from ridgeline.targets.gpus import Target

# Minimax fits, lowest power first. Each errs by less than 2^-23 of the function's value.
_ERF_SPLIT = 0.75
_ERF_BELOW = (0.12837909, -0.3761193, 0.11273734, -0.026360212, 0.00415879)
_LOG2_ERFC_ABOVE = (-0.0013973137, -1.6210794, -0.9314573, -0.13676083, 0.024335848, -0.0020581174)
_TANH_SPLIT = 0.55
_TANH_BELOW = (-0.33332947, 0.13320725, -0.052671757, 0.016437469)
# For all x >= 0, erfc(x) is within 2^-24 of 2 to the power of x times this.
_LOG2_ERFC = (
    *(-1.6279114, -0.91836834, -0.14874326, 0.028895797),
    *(-0.001578249, -0.0009612974, 0.00027335645, -2.3589382e-05),
)
LOG2_E = 1 / math.log(2)

_SAME_NAME = """
    sqrt rsqrt cbrt exp exp2 expm1 log log2 log10 log1p erf erfc round
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
"""
LIBRARY_FUNCTIONS = {
    **{f"math.{name}": name for name in _SAME_NAME.split()},
    "math.powf": "pow",
    "math.roundeven": "rint",
    "arith.remf": "fmod",
}

# IREE lowers every other op to the same call itself, and must be left to: it cannot link its own
# declaration of a function with one of ours.
_REPLACED_BY_IREE = {
    ("cuda", F32): set(LIBRARY_FUNCTIONS.values()) - {"rsqrt", "log10", "erfc", "round", "fmod"},
    ("cuda", F64): {"exp2", "tan", "sinh", "cosh", "asinh", "acosh", "atanh", "pow", "rint"},
    ("hip", F32): {"sqrt", "exp", "log", "erf", "round", "rint"},
    ("hip", F64): {"sqrt", "round", "rint"},
}

# These give +0 for -0.
_LOSE_NEGATIVE_ZERO = {("hip", F32): {"expm1"}, ("hip", F64): {"expm1", "log1p"}}


def exp(x: Value, target: Target) -> Value:
    return call_library("math.exp", target, x)


def exp2_flushed(x: Value, target: Target) -> Value:
    """The hardware's own power of two in `f32`, which gives 0 for a subnormal result."""
    if target.backend == "cuda":
        return _exp2(x)
    return each_element(lambda scalar: rocdl.ROCDLExp2(scalar.ir.type, scalar.ir).result, x)


def divide(dividend: Value, divisor: Value, target: Target) -> Value:
    """Within an ulp, and exact where the quotient is representable, so `floor(6 / 3)` is 2.

    Most of the work is on the divisor, and is done once if that is a scalar.
    """
    if not _is_built_here(divisor, target):
        return dividend / divisor
    # The unit takes and gives no subnormal number.
    size, one = abs(divisor), constant(1, F32)
    scale = select(size > 2.0**126, 0.25, select(size < 2.0**-126, 2.0**24, one))
    dividend, divisor = dividend * scale, divisor * scale
    inverse = _reciprocal(divisor)
    estimate = dividend * inverse
    refined = fma(fma(-divisor, estimate, dividend), inverse, estimate)
    # Refining turns an infinity into NaN, and can lose the sign of a zero.
    return select(compare("one", refined, 0.0), refined, estimate)


def erf(x: Value, target: Target) -> Value:
    if not _is_built_here(x, target):
        return call_library("math.erf", target, x)
    size = abs(x)
    below = fma(_polynomial(_ERF_BELOW, x * x), size, size)
    above = 1.0 - _exp2(_polynomial(_LOG2_ERFC_ABOVE, size))
    return copysign(select(size < _ERF_SPLIT, below, above), x)


def tanh(x: Value, target: Target) -> Value:
    if not _is_built_here(x, target):
        return call_library("math.tanh", target, x)
    size, square = abs(x), x * x
    below = fma(_polynomial(_TANH_BELOW, square) * square, size, size)
    above = fma(_reciprocal(_exp2(size * (2 * LOG2_E)) + 1.0), -2.0, 1.0)
    return copysign(select(size < _TANH_SPLIT, below, above), x)


def one_plus_erf(x: Value, target: Target) -> Value:
    size = abs(x)
    tail = exp2_flushed(_polynomial(_LOG2_ERFC, size) * size, target)
    return select(x < 0.0, tail, 2.0 - tail)


def one_plus_tanh(x: Value, target: Target) -> Value:
    return _inverse(fma(exp2_flushed(x * (-2 * LOG2_E), target), 0.5, 0.5), target)


def logistic(x: Value, target: Target) -> Value:
    return _inverse(exp2_flushed(x * -LOG2_E, target) + 1.0, target)


def scaled_exp(x: Value, target: Target) -> Value:
    """256 times `exp(x)`, within 2^-16. The factor keeps bf16's subnormal numbers from a flush."""
    return exp2_flushed(fma(x, LOG2_E, 8.0), target)


def _inverse(x: Value, target: Target) -> Value:
    """Of a number that is not tiny. A subnormal result may be 0."""
    return _reciprocal(x) if _is_built_here(x, target) else constant(1, F32) / x


def power(base: Value, exponent: Value, target: Target) -> Value:
    """`exponent` is a float or an integer. A small whole constant becomes products."""
    number = exponent.known
    if number is not None and abs(number) <= MOST_FACTORS and number == int(number):
        one = constant(1, base.dtype)
        factor = base if number >= 0 else divide(one, base, target)
        return _product(factor, abs(int(number))) if number else one
    if exponent.dtype.is_float:
        return call_library("math.powf", target, base, exponent)
    # A large integer loses its parity as a float.
    size = call_library("math.powf", target, abs(base), exponent.to(base.dtype))
    return select((exponent.to(I64) & 1) == 0, size, copysign(size, base))


def _product(factor: Value, count: int) -> Value:
    if count == 1:
        return factor
    half = _product(factor, count // 2)
    return half * half * factor if count % 2 else half * half


def _is_built_here(x: Value, target: Target) -> bool:
    return target.backend == "cuda" and x.dtype == F32


def _polynomial(coefficients: Sequence[float], x: Value) -> Value:
    highest, *rest = reversed(coefficients)
    return reduce(lambda total, next_: fma(total, x, next_), rest, constant(highest, x.dtype))


def copysign(size: Value, sign: Value) -> Value:
    return apply("math.copysign", size.dtype, size, sign)


def _exp2(x: Value) -> Value:
    return each_element(lambda scalar: nvvm.Ex2Op(scalar.ir, ftz=True).result, x)


def _reciprocal(x: Value) -> Value:
    return each_element(lambda scalar: nvvm.RcpApproxFtzF32Op(scalar.ir).result, x)


def call_library(op: str, target: Target, *operands: Value) -> Value:
    """What the MLIR op `op` computes, on `f32` or `f64`."""
    x, result = operands[0], _call(op, target, *operands)
    if LIBRARY_FUNCTIONS[op] in _LOSE_NEGATIVE_ZERO.get((target.backend, x.dtype), ()):
        return select(x == 0.0, x, result)
    return result


def _call(op: str, target: Target, *operands: Value) -> Value:
    dtype, name = operands[0].dtype, LIBRARY_FUNCTIONS[op]
    if name not in _REPLACED_BY_IREE[target.backend, dtype]:
        return each_element(lambda *scalars: apply(op, dtype, *scalars).ir, *operands)
    if target.backend == "hip":
        symbol = f"__ocml_{name}_{dtype}"
    elif (name, dtype) == ("sqrt", F32):
        symbol = "__nv_fsqrt_rn"  # `__nv_sqrtf` is only approximate.
    else:
        symbol = f"__nv_{name}{'f' if dtype == F32 else ''}"
    _declare(symbol, f"!llvm.func<{dtype} ({', '.join(dtype.name for _ in operands)})>")

    def call(*scalars: Value) -> ir.Value:
        arguments = [scalar.ir for scalar in scalars]
        return llvm.CallOp(mlir_type(dtype), arguments, [], [], callee=symbol).result

    return each_element(call, *operands)


def _declare(symbol: str, signature: str) -> None:
    module = enclosing_module(ir.InsertionPoint.current.block.owner.operation)
    if symbol not in ir.SymbolTable(module):
        with ir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]):
            function_type = ir.TypeAttr.get(ir.Type.parse(signature))
            llvm.LLVMFuncOp(symbol, function_type, sym_visibility="private")
