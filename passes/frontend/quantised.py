"""The ops with which PyTorch and ONNX spell quantised weights.

Each becomes elementwise work that a gemm can take in as the formula of its operand.
"""

import re
from dataclasses import replace
from functools import reduce
from typing import Any

from iree.compiler import ir

from ridgeline.passes.analysis.handles import definer
from ridgeline.passes.frontend.onnx import matmul_integer
from ridgeline.passes.frontend.table import Op, rule, source_name
from ridgeline.passes.frontend.tensors import (
    BYTES,
    F32,
    I32,
    Tensor,
    arange,
    emit,
    from_value,
    matmul,
    where,
)

_WORDS = (*BYTES, "si16", I32)
_MOST_FIELDS = 16
_ELEMENTWISE = re.compile(
    r"torch\.(prims\.convert_element_type|aten\.(to\.dtype|floor_divide(\.Scalar)?"
    r"|(bitwise_\w+|add|sub|mul|remainder)\.(Tensor|Scalar)))"
)
# A sum of so many products of bytes less their zero points fits 32 bits.
_LONGEST_INTEGER_SUM = 2**31 // 255**2


@rule("aten.stack")
def stack(parts: list[Tensor], axis: int) -> Tensor | None:
    """Of the fields of one integer tensor. IREE would write each to memory, and then copy it.

    The tensor is repeated first, since IREE keeps each field of a constant that is no larger.
    """
    if not 1 < len(parts) <= _MOST_FIELDS or any(part.type != parts[0].type for part in parts):
        return None
    (words, *others), recipes = zip(*map(_made_from, parts), strict=True)
    if words.dtype not in _WORDS or None in words.shape or set(others) != {words}:
        return None
    axis %= words.rank + 1
    sizes = words.sizes()
    repeated = words.unsqueeze(axis).expand([*sizes[:axis], len(parts), *sizes[axis:]])
    place = arange(len(parts)).reshape([len(parts), *[1] * (words.rank - axis)])
    fields: list[Tensor] = [reduce(_redone, recipe, repeated) for recipe in recipes]
    stacked = fields[0]
    for number, field in enumerate(fields[1:], start=1):
        stacked = where(place.compare("eq", number), field, stacked)
    return stacked


@rule("aten.cat")
def cat(parts: list[Tensor], axis: int) -> Tensor | None:
    axis %= max(parts[0].rank, 1)
    stacked = stack(parts, axis)
    return stacked and stacked.flatten(axis, axis + 1)


def _made_from(x: Tensor) -> tuple[Tensor, list[ir.Operation]]:
    """A tensor, and the ops in order that make `x` of it and of scalars, element by element."""
    op = definer(x.value)
    if op is None or not _ELEMENTWISE.fullmatch(op.name):
        return x, []
    before, *others = map(from_value, op.operands)
    if not isinstance(before, Tensor) or any(isinstance(y, Tensor) and y.rank for y in others):
        return x, []
    source, recipe = _made_from(before)
    return source, [*recipe, op]


def _redone(x: Tensor, op: ir.Operation) -> Tensor:
    result = replace(from_value(op.result).type, shape=x.shape)
    (value,) = emit(source_name(op), [x, *list(op.operands)[1:]], [result.mlir])
    return Tensor(value, result)


@rule("onnx.MatMulNBits")
def matmul_n_bits(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    group_indices: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor | None:
    """`accuracy_level` only permits less accuracy."""
    if group_indices is not None or bits not in (2, 4, 8) or packed.dtype != "ui8":
        return None
    blocks = -(-K // block_size)
    fields = _fields(packed.reshape([N, blocks, block_size * bits // 8]), bits)
    if zero_points is None:
        centred = (fields - (1 << bits - 1)).to(x.dtype)
    elif zero_points.is_float:
        centred = fields.to(x.dtype) - zero_points.reshape([N, blocks, 1])
    else:
        zeros = _fields(zero_points.reshape([N, -(-blocks * bits // 8)]), bits)
        centred = (fields - zeros.slice(1, 0, blocks).unsqueeze(2)).to(x.dtype)
    weights = (centred * scales.reshape([N, blocks, 1])).flatten(1).slice(1, 0, K)
    product = matmul(x.with_rank(2), weights.transpose(0, 1), F32)
    result = product + bias.to(F32) if bias else product
    return result.squeeze(0) if x.rank == 1 else result


def _fields(packed: Tensor, bits: int) -> Tensor:
    """Lowest first, along the last axis."""
    words = packed.to(I32).unsqueeze(-1)
    shifts = (arange(8 // bits) * bits).to(I32)
    shifted = words.apply("bitwise_right_shift.Tensor", shifts, shape=(*packed.shape, 8 // bits))
    return shifted.apply("bitwise_and.Scalar", (1 << bits) - 1).flatten(-2)


@rule("onnx.MatMul")
def dequantised_matmul(left: Tensor, right: Tensor) -> Tensor | None:
    return _integer_product(left, right, is_transposed=False)


@rule("onnx.Gemm")
def dequantised_gemm(
    left: Tensor,
    right: Tensor,
    addend: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor | None:
    if transA or alpha != 1 or beta != 1:
        return None
    product = _integer_product(left, right, is_transposed=bool(transB))
    return product + addend.to(F32) if product and addend else product


def _integer_product(left: Tensor, right: Tensor, *, is_transposed: bool) -> Tensor | None:
    """Of two dequantised matrices of bytes, whose scales are constant along K."""
    a = _quantised(left, channel_axis=None)
    b = _quantised(right, channel_axis=right.rank - 1 - is_transposed)
    depth = left.shape[-1] if left.rank else None
    if not (a and b and depth and depth <= _LONGEST_INTEGER_SUM):
        return None
    weights = b[0].transpose(0, 1) if is_transposed else b[0]
    product = matmul_integer(a[0], weights, a[2], b[2])
    return product and product.to(F32) * a[1].to(F32) * b[1].to(F32)


def _quantised(x: Tensor, channel_axis: int | None) -> tuple[Tensor, Tensor, Any] | None:
    """The bytes, the scale and the zero point, of the whole tensor or along `channel_axis`."""
    if (op := definer(x.value)) is None or source_name(op) != "onnx.DequantizeLinear":
        return None
    read = Op.read(op)
    codes, scale, zero_point = (*read.arguments, None)[:3]
    if not (isinstance(codes, Tensor) and isinstance(scale, Tensor)) or codes.rank < 2:
        return None
    is_by_channel = scale.rank == 1 and read.attributes.pop("axis", 1) % codes.rank == channel_axis
    is_known = not any(value for name, value in read.attributes.items() if name != "axis")
    suits = codes.dtype in BYTES and is_known and (is_by_channel or scale.shape in ((), (1,)))
    return (codes, scale, zero_point) if suits else None
