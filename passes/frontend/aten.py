"""PyTorch's ops. A rule takes the op's arguments in the order of its schema."""

from dataclasses import replace
from functools import partial
from typing import Any

from ridgeline.passes.frontend.table import Op, Replacement, op_rule, rule
from ridgeline.passes.frontend.tensors import (
    BOOL,
    F32,
    F64,
    HALVES,
    I64,
    Extent,
    Tensor,
    TensorType,
    arange,
    aten,
    cat,
    elementwise,
    emit,
    full,
    integer,
    matmul,
    plus,
    where,
)

# Python's operators, which IREE knows under their other names.


def _bitwise(name: str, op: Op) -> Replacement:
    left, right = op.arguments
    if (result := op.results[0]) is None:
        return None
    left = left.to(result.dtype)
    if name.endswith("shift") and isinstance(right, int):
        bits = int(result.element[1:])
        # PyTorch shifts every bit out, where LLVM leaves the result undefined.
        if not 0 <= right < bits:
            if name == "left_shift" or result.dtype == "ui8":
                return full(left.sizes(), 0, result.dtype)
            right = bits - 1
    right = right if isinstance(right, Tensor) else full([], right, result.dtype)
    return aten(f"bitwise_{name}.Tensor", left, right.to(result.dtype), result=result)


for _operator, _name, _overload in (
    *((name, name, "Scalar") for name in ("and", "or", "xor")),
    ("lshift", "left_shift", "Tensor_Scalar"),
    ("rshift", "right_shift", "Tensor_Scalar"),
):
    op_rule(
        f"aten.__{_operator}__.Tensor",
        f"aten.__{_operator}__.Scalar",
        f"aten.bitwise_{_name}.{_overload}",
    )(partial(_bitwise, _name))


# PyTorch computes these in f32, and IREE in the 16-bit type, where a sum stalls or overflows.


@op_rule("aten.sum", "aten.sum.dim_IntList", "aten.mean", "aten.mean.dim")
@op_rule("aten.var.correction", "aten.std.correction", "aten.var_mean.correction")
@op_rule("aten.layer_norm", "aten.native_layer_norm", "aten.group_norm", "aten.rms_norm")
@op_rule("aten.softmax.int", "aten._softmax", *(f"aten.avg_pool{rank}d" for rank in "123"))
def _in_f32(op: Op) -> Replacement:
    source: Tensor = op.arguments[0]
    results = [result for result in op.results if result]
    if "softmax" in op.name and source.rank == 0:
        return (source - source).to(results[0].dtype) + 1  # IREE would never end.
    if source.dtype not in HALVES or results[0].dtype not in HALVES:
        return None
    has_dtype = op.name.startswith(("aten.sum", "aten.mean", "aten.softmax"))
    arguments = [x.widened() if isinstance(x, Tensor) else x for x in op.arguments]
    if has_dtype:
        arguments[-1] = None
    wide = [replace(result, dtype=F32) for result in results]
    values = emit(op.name, arguments, [result.mlir for result in wide])
    return [Tensor(*pair) for pair in zip(values, wide, strict=True)]


@op_rule(*(f"aten.{name}.Scalar" for name in ("add", "sub", "rsub", "mul", "div")))
def _with_a_wide_number(op: Op) -> Replacement:
    """IREE rounds the number to the tensor's type, in which 1e5 may be infinite and 1e-8 zero."""
    number = op.arguments[1]
    is_safe = isinstance(number, int | float) and (number == 0 or 2**-14 <= abs(number) <= 65504)
    return None if is_safe else _in_f32(op)


@op_rule("aten.arange", "aten.arange.start", "aten.arange.start_step")
def _arange(op: Op) -> Replacement:
    """IREE counts in the result's type."""
    if (result := op.results[0]) is None or result.dtype not in HALVES:
        return None
    numbers, name = op.arguments[:-4], op.name.removeprefix("aten.")
    return aten(name, *numbers, None, None, None, None, result=replace(result, dtype=F32))


@rule(*(f"aten.adaptive_avg_pool{rank}d" for rank in "123"))
def adaptive_avg_pool(image: Tensor, sizes: list[Extent]) -> Tensor:
    """On a GPU, IREE's own form divides most windows by zero."""
    x = image.widened()
    kept = x.rank - len(sizes)
    tiled: list[Extent] = x.sizes()[:kept]
    for axis, windows in enumerate(sizes, start=kept):
        extent = x.size(axis)
        if isinstance(windows, int) and windows == 1:
            tiled += [1, extent]
        elif isinstance(windows, int) and isinstance(extent, int) and extent % windows == 0:
            tiled += [windows, extent // windows]
        else:
            x = _mean_of_uneven_windows(x.transpose(0, axis), windows).transpose(0, axis)
            tiled += [windows, 1]
    tiles = x.reshape(tiled)
    axes = list(range(kept + 1, len(tiled), 2))
    return tiles.apply("mean.dim", axes, False, None, shape=tiles.reduced_shape(axes))


def _mean_of_uneven_windows(x: Tensor, windows: Extent) -> Tensor:
    """Along the first axis. Each window is gathered at the longest length, and masked."""
    extent = x.size(0)
    is_static = isinstance(extent, int) and isinstance(windows, int)
    longest = plus(extent // windows if is_static else integer("floordiv.int", extent, windows), 2)
    edges = arange(windows).unsqueeze(1) * extent
    starts = edges.apply("div.Scalar_mode", windows, "floor")
    stops = (edges + extent + plus(windows, -1)).apply("div.Scalar_mode", windows, "floor")
    rows = starts + arange(longest)
    gathered = x.take(rows.clamp(None, plus(extent, -1)).flatten())
    gathered = gathered.reshape([windows, longest, *x.sizes()[1:]])
    is_inside, counts = rows.compare("lt", stops), (stops - starts).to(x.dtype).squeeze(1)
    for _ in range(x.rank - 1):
        is_inside, counts = is_inside.unsqueeze(-1), counts.unsqueeze(-1)
    return where(is_inside, gathered, 0).sum([1]) / counts


# Products


@rule("aten.addmm", "aten.baddbmm")
def addmm(addend: Tensor, left: Tensor, right: Tensor, beta: Any, alpha: Any) -> Replacement:
    """PyTorch rounds once, at the end. IREE rounds the product too, and lets NaN past `beta=0`."""
    if left.dtype not in HALVES and beta != 0:
        return None
    product = _accumulated(left, right)
    product = product if alpha == 1 else product * alpha
    if beta == 0:
        return product
    # Converted apart, a constant bias would be kept in f32.
    return product + (addend if beta == 1 else addend.widened() * beta)


@rule("aten.addmv")
def addmv(addend: Tensor, matrix: Tensor, vector: Tensor, beta: Any, alpha: Any) -> Replacement:
    column = addmm(addend.unsqueeze(-1), matrix, vector.unsqueeze(1), beta, alpha)
    return column.squeeze(1) if isinstance(column, Tensor) else None


@rule("aten.linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Replacement:
    """Given a batch of one, IREE would keep a transposed copy of the weights for each function."""
    if weight.rank != 2 or (bias and bias.rank > 1):
        return None
    rows = x.with_rank(2)
    while rows.rank > 2 and rows.shape[0] == 1:
        rows = rows.squeeze(0)
    product = _accumulated(rows, weight.transpose(0, 1))
    result = product + bias if bias else product
    return result.squeeze(0) if x.rank == 1 else result.with_rank(x.rank)


def _accumulated(left: Tensor, right: Tensor) -> Tensor:
    return matmul(left, right, F32 if left.dtype in HALVES else left.dtype)


@rule("aten._scaled_mm")
def scaled_mm(
    left: Tensor,
    right: Tensor,
    left_scale: Tensor,
    right_scale: Tensor,
    bias: Tensor | None,
    result_scale: Tensor | None,
    _out_dtype: int | None,
    _use_fast_accum: bool,
) -> Replacement:
    """With one scale for each tensor, or for each row and column."""
    is_by_block = left_scale.with_rank(2).shape[1] != 1 or right_scale.with_rank(2).shape[0] != 1
    if is_by_block or result_scale is not None:
        return None
    result = matmul(left, right, F32) * left_scale * right_scale
    return result if bias is None else result + bias.to(F32)


@rule("aten._weight_norm")
def weight_norm(direction: Tensor, magnitude: Tensor, dim: int) -> Tensor:
    """A `dim` of -1 stands for none, and so for the norm of the whole tensor."""
    wide = direction.widened()
    axes = [axis for axis in range(wide.rank) if dim == -1 or axis != dim % wide.rank]
    norm = (wide * wide).sum(axes, keepdim=True).apply("sqrt")
    return wide * (magnitude.widened() / norm)


# Along an axis


@rule("aten.diff")
def diff(
    x: Tensor, order: int, dim: int, before: Tensor | None, after: Tensor | None
) -> Replacement:
    parts = [part for part in (before, x, after) if part]
    if any(part.dtype != x.dtype for part in parts):
        return None
    x = cat(parts, dim) if len(parts) > 1 and order else x
    for _ in range(order):
        later, earlier = x.slice(dim, 1), x.slice(dim, 0, -1)
        x = later.compare("ne", earlier) if x.dtype == "i1" else later - earlier
    return x


def _position(extremum: str, x: Tensor, dim: int | None, keepdim: bool) -> Tensor | None:
    """PyTorch takes the first NaN for the extremum, and IREE passes over it."""
    if not x.is_float or x.rank == 0:
        return None
    x = x if x.dtype == F64 else x.to(F32)
    bits = int(x.dtype[1:])
    largest = 2 ** (bits - 1) - 1
    # A float's sign and magnitude, as an integer, order as the float does. Both zeros give 0.
    ordered = elementwise(
        x,
        f"si{bits}",
        f"""%zero = arith.constant 0 : i{bits}
        %largest = arith.constant {largest} : i{bits}
        %winner = arith.constant {largest if extremum == "max" else -largest} : i{bits}
        %bits = arith.bitcast %x : {x.dtype} to i{bits}
        %magnitude = arith.andi %bits, %largest : i{bits}
        %negated = arith.subi %zero, %magnitude : i{bits}
        %is_negative = arith.cmpi slt, %bits, %zero : i{bits}
        %number = arith.select %is_negative, %negated, %magnitude : i{bits}
        %is_nan = arith.cmpf uno, %x, %x : {x.dtype}
        %y = arith.select %is_nan, %winner, %number : i{bits}""",
    )
    shape = x.reduced_shape(range(x.rank) if dim is None else [dim], keepdim)
    return aten(f"arg{extremum}", ordered, dim, keepdim, result=TensorType(shape, I64))


def _extremum_and_position(extremum: str, x: Tensor, dim: int, keepdim: bool) -> Replacement:
    position = _position(extremum, x, dim, keepdim)
    return position and (x.apply(f"a{extremum}", [dim], keepdim, shape=position.shape), position)


for _name in ("max", "min"):
    rule(f"aten.arg{_name}")(partial(_position, _name))
    rule(f"aten.{_name}.dim")(partial(_extremum_and_position, _name))


@op_rule("aten.div.Tensor_mode", "aten.div.Scalar_mode")
@op_rule("aten.floor_divide", "aten.floor_divide.Scalar")
def _floor_divide(op: Op) -> Replacement:
    """IREE takes the floor of the rounded quotient, which is one too many for 1 // 0.1."""
    if op.arguments[2:] not in ([], ["floor"]) or (operands := _float_operands(op)) is None:
        return None
    (left, right), wide = operands, operands[0].dtype
    # Signs are compared, since the excess over a large divisor would underflow.
    body = """%zero = arith.constant 0.0 : {0}
        %one = arith.constant 1.0 : {0}
        %minus = arith.negf %a : {0}
        %is_zero = arith.cmpf oeq, %x, %zero : {0}
        %finite = arith.select %is_zero, %zero, %b : {0}
        %excess = math.fma %x, %finite, %minus : {0}
        %opposite = arith.negf %excess : {0}
        %is_negative = arith.cmpf olt, %b, %zero : {0}
        %over = arith.select %is_negative, %opposite, %excess : {0}
        %is_over = arith.cmpf ogt, %over, %zero : {0}
        %less = arith.subf %x, %one : {0}
        %floor = arith.select %is_over, %less, %x : {0}
        %nan_if_infinite = arith.subf %a, %a : {0}
        %is_not_finite = arith.cmpf uno, %nan_if_infinite, %zero : {0}
        %divides = arith.cmpf one, %b, %zero : {0}
        %has_no_floor = arith.andi %is_not_finite, %divides : i1
        %y = arith.select %has_no_floor, %nan_if_infinite, %floor : {0}"""
    return elementwise((left / right).apply("floor"), wide, body.format(wide), a=left, b=right)


@op_rule("aten.fmod.Tensor", "aten.fmod.Scalar")
def _fmod(op: Op) -> Replacement:
    """IREE subtracts a multiple of the rounded quotient, which leaves little of a large number."""
    if (operands := _float_operands(op)) is None:
        return None
    left, right = operands
    return elementwise(left, left.dtype, f"%y = arith.remf %x, %b : {left.dtype}", b=right)


def _float_operands(op: Op) -> tuple[Tensor, Tensor] | None:
    """The first two, in the type that PyTorch computes in, if that is a float."""
    (left, right, *_), result = op.arguments, op.results[0]
    if result is None or result.dtype not in (*HALVES, F32, F64):
        return None
    wide = F64 if result.dtype == F64 else F32
    return left.to(wide), right.to(wide) if isinstance(right, Tensor) else full([], right, wide)


_FILL_VALUE_AT = {"aten.full": 1, "aten.full_like": 1, "aten.new_full": 2, "aten.scalar_tensor": 0}


@op_rule(*_FILL_VALUE_AT)
def _fill_with_a_flag(op: Op) -> Replacement:
    """IREE keeps only the number's lowest bit."""
    arguments, at, result = list(op.arguments), _FILL_VALUE_AT[op.name], op.results[0]
    if result is None or result.dtype != BOOL or type(arguments[at]) not in (int, float):
        return None
    arguments[at] = int(bool(arguments[at]))
    return aten(op.name.removeprefix("aten."), *arguments, result=result)


@rule("aten.eq.Tensor")
def equal(left: Tensor, right: Tensor) -> Replacement:
    """IREE takes a tensor to equal itself, so that `isfinite` would hold for NaN."""
    if left.type != right.type or left.dtype not in (*HALVES, F32, F64):
        return None
    return left.compare("ne", right).apply("logical_not")


@rule("aten.reciprocal")
def reciprocal(x: Tensor) -> Replacement:
    """IREE asserts that no element is zero, which keeps even an unused one in the program."""
    return full([], 1.0, x.dtype) / x if x.is_float else None


@rule("aten.matmul")
def vector_product(left: Tensor, right: Tensor) -> Replacement:
    """IREE does not multiply a vector and a batch of matrices."""
    if left.rank == 1 and right.rank > 2:
        return (left.unsqueeze(0) @ right).squeeze(-2)
    return (left @ right.unsqueeze(1)).squeeze(-1) if right.rank == 1 and left.rank > 2 else None
