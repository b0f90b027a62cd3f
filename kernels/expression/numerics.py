"""Translates scalar ops under the project's rounding rules.

Arithmetic on narrow floats is carried in f32, so a value's type may be wider than its step's. It
is rounded by a `truncf`, which an expression also has before each discrete op, or for its bits.
"""

import math
from collections.abc import Callable, Mapping, Sequence

from ridgeline.ir.bodies import Apply
from ridgeline.ir.dtypes import BF16, F16, F32, F64, I8, I16, I32, DType
from ridgeline.kernels.builder import Value, apply, compare, constant, from_elements, select
from ridgeline.kernels.builder.memory import storage_type
from ridgeline.kernels.builder.values import unify
from ridgeline.kernels.expression import functions
from ridgeline.kernels.expression.floats import FP8_FORMATS, decode_fp8, encode_fp8
from ridgeline.kernels.expression.steps import LOGISTIC, ONE_PLUS_ERF, ONE_PLUS_TANH, SCALED_EXP
from ridgeline.kernels.hardware.nvidia.ptx import pack_halves
from ridgeline.targets.gpus import Target

TO_FLOAT = ("arith.sitofp", "arith.uitofp")
_FUNCTIONS: Mapping[str, Callable[..., Value]] = {
    "arith.divf": functions.divide,
    "math.erf": functions.erf,
    "math.tanh": functions.tanh,
    ONE_PLUS_ERF: functions.one_plus_erf,
    ONE_PLUS_TANH: functions.one_plus_tanh,
    LOGISTIC: functions.logistic,
    SCALED_EXP: functions.scaled_exp,
    "math.powf": functions.power,
    "math.fpowi": functions.power,
    # IREE cannot lower these for AMD.
    "math.isnan": lambda x, _: compare("uno", x, x),
    "math.isinf": lambda x, _: abs(x) == math.inf,
    "math.isfinite": lambda x, _: abs(x) < math.inf,
}


def carried_type(dtype: DType) -> DType:
    return F32 if dtype.is_float and dtype.bits < 32 else dtype


def stored_zero(dtype: DType) -> Value:
    """As `as_stored` would give it."""
    return constant(0, storage_type(dtype) if dtype.is_float else dtype)


def widen(value: Value) -> Value:
    """`value` in the type that its arithmetic is carried in."""
    if value.dtype == BF16 and value.parts:
        return from_elements([widen(part) for part in value.parts])
    if value.dtype == BF16 and (value.vector_width or 1) % 2 == 0:
        # Element by element, ptxas takes three instructions for the upper half of a word.
        words = value.bitcast(I16).bitcast(I32).elements()
        return from_elements([x for w in words for x in (w << 16, w & ~0xFFFF)]).bitcast(F32)
    if value.dtype == BF16:
        return (value.bitcast(I16).to_unsigned(I32) << 16).bitcast(F32)
    if value.dtype in FP8_FORMATS:
        return decode_fp8(value)
    return value.to(carried_type(value.dtype))


def round_to(value: Value, dtype: DType, target: Target) -> Value:
    """`value` as exactly `dtype`, rounded to nearest even."""
    if value.dtype == dtype:
        return value
    value = widen(value)
    if value.dtype == F64 and dtype.bits < F32.bits:
        value = _round_to_odd(value)
    if dtype in FP8_FORMATS:
        return encode_fp8(value, dtype)
    if dtype == BF16 and target.backend == "cuda":
        return _round_in_pairs(value, dtype)
    return value.to(dtype)


def translate(
    step: Apply, operands: Sequence[Value], declared: Sequence[DType], target: Target
) -> Value:
    """The result of `step`. `declared` are its operands' types in the program."""
    match step.name:
        case "arith.truncf":
            is_halved = (operands[0].dtype, step.dtype) == (F32, F16)
            if is_halved and operands[0].vector_width and target.backend == "cuda":
                # ptxas serialises the wgmmas whose accumulators are rounded one by one.
                return _round_in_pairs(operands[0], F16)
            return round_to(operands[0], step.dtype, target)
        case "arith.extf":
            return widen(operands[0]).to(carried_type(step.dtype))
        case "arith.bitcast":
            return round_to(operands[0], declared[0], target).bitcast(step.dtype)
        case "arith.fptoui" if step.dtype.bits < I32.bits and target.backend == "hip":
            # LLVM packs narrow results unmasked, so one out of range would spoil its neighbour.
            return apply(step.name, I32, widen(operands[0])).to(step.dtype)
        case "arith.select" if operands[1].dtype == operands[2].dtype:
            return _select(*operands)
        case "arith.addi" | "arith.subi" if step.dtype == I8 and _fill_words(operands):
            return _add_bytes(operands[0], operands[1], subtract=step.name == "arith.subi")
    wide = [widen(operand) for operand in operands]
    if step.predicate is not None:
        return compare(step.predicate, *wide)
    if step.name in _FUNCTIONS:
        return _FUNCTIONS[step.name](*wide, target)
    if step.name in functions.LIBRARY_FUNCTIONS:
        return functions.call_library(step.name, target, *wide)
    result = apply(step.name, carried_type(step.dtype), *wide)
    return round_to(result, step.dtype, target) if step.name in TO_FLOAT else result


def _select(condition: Value, if_true: Value, if_false: Value) -> Value:
    """Keeps every bit, even of a float that the back end has no type for."""
    dtype, stored = if_true.dtype, storage_type(if_true.dtype)
    if not dtype.is_float:
        return select(condition, if_true, if_false)
    return select(condition, if_true.bitcast(stored), if_false.bitcast(stored)).bitcast(dtype)


def _fill_words(operands: Sequence[Value]) -> bool:
    width = max(operand.vector_width or 1 for operand in operands)
    return width % I32.bytes == 0


def _add_bytes(left: Value, right: Value, *, subtract: bool) -> Value:
    """Four at a time. Each byte's top bit is kept out of the sum, so no carry leaves a byte."""
    a, b = (operand.bitcast(I32) for operand in unify(left, right))
    tops = 0x80808080
    if subtract:
        return ((a | tops) - (b & ~tops) ^ (a ^ ~b) & tops).bitcast(I8)
    return ((a & ~tops) + (b & ~tops) ^ (a ^ b) & tops).bitcast(I8)


def _round_to_odd(value: Value) -> Value:
    """An `f32` that rounds to any narrower float as the `f64` itself would."""
    nearest = value.to(F32)
    size, exact = abs(nearest.to(F64)), abs(value)
    toward_zero = nearest.bitcast(I32) - (size > exact).to(I32)
    return (toward_zero | compare("one", size, exact).to(I32)).bitcast(F32)


def _round_in_pairs(value: Value, dtype: DType) -> Value:
    """The hardware does two in one instruction. IREE would round to bf16 in integer code."""
    elements = value.elements()
    pairs = zip(elements[0::2], [*elements, elements[-1]][1::2], strict=False)
    words = [pack_halves(low, high, dtype) for low, high in pairs]
    halves = from_elements(words).bitcast(I16)
    bits = halves[0] if value.vector_width is None else halves.slice(0, value.vector_width)
    return bits.bitcast(dtype)
