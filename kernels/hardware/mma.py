"""Emits matrix instructions. An operand is a lane's bits: a vector of `i32`, or one `f32`."""

from collections import defaultdict
from fractions import Fraction

from ridgeline.dialects.lazy import amdgpu
from ridgeline.ir.dtypes import F32
from ridgeline.kernels.builder import Value, add_all, apply
from ridgeline.kernels.hardware.matrix_cores import Instruction, LaneLayout
from ridgeline.kernels.hardware.nvidia.ptx import mma_sync


def first_position(layout: LaneLayout, lane: Value) -> Value:
    """Bits that move by the same distance move together."""
    masks: dict[Fraction, int] = defaultdict(int)
    for bit, weight in enumerate(layout.weights):
        masks[Fraction(weight, 1 << bit)] |= 1 << bit
    return add_all([(lane & m) // by.denominator * by.numerator for by, m in masks.items() if by])


def multiply_add(instruction: Instruction, a: Value, b: Value, accumulators: Value) -> Value:
    if instruction.is_transposed:
        a, b = b, a
    match instruction.kind:
        case "fma":
            return apply("math.fma", F32, a, b, accumulators)
        case "mfma":
            left, right = (operand.bitcast(instruction.dtype).ir for operand in (a, b))
            op = amdgpu.MFMAOp(
                instruction.m, instruction.n, instruction.depth, left, right, accumulators.ir
            )
            return Value(op.result, accumulators.dtype, accumulators.vector_width)
        case "mma.sync":
            return mma_sync(instruction.dtype, instruction.depth, a, b, accumulators)
