"""Mends the integer arithmetic of torch and ONNX ops, also of those that the rules have written.

IREE reads an unsigned byte as signed, except in an explicit conversion, and fails on most
arithmetic whose result is a byte. So that is done in 32 bits, which wrap to the same byte. And it
negates and floor-divides integers in f32, which has only 24 bits. It has no integer powers.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from iree.compiler import ir

from ridgeline.passes.analysis.handles import descendants
from ridgeline.passes.frontend.table import Op, Replacement, op_rule, source_name
from ridgeline.passes.frontend.tensors import (
    BYTES,
    I32,
    Tensor,
    TensorType,
    elementwise,
    from_value,
    full,
    to_value,
)

# What the bytes of a program that may need this hold.
SIGNS = (b",ui8>", b",si8>", b"aten.neg", b"onnx.Neg")


def _names(namespace: str, words: str) -> set[str]:
    return {f"{namespace}.{word}" for word in words.split()}


# Of the ops that give bytes, these do more than move them or work on their bits.
_ARITHMETIC = _names(
    "aten",
    """abs add addmm amax amin aminmax bmm clamp clamp_max clamp_min div floor_divide fmod hardtanh
    matmul max max_pool1d max_pool2d max_pool2d_with_indices max_pool3d max_pool3d_with_indices
    maximum min minimum mm mul neg relu remainder rsub sgn sign sub threshold""",
) | _names(
    "onnx",
    """Abs Add ArgMax ArgMin Clip Div Greater GreaterOrEqual Less LessOrEqual Max MaxPool Min Mod
    Mul Neg ReduceMax ReduceMin Relu Sign Sub TopK""",
)
# These convert a byte rightly, or take it for a mask or for its bits.
_READ_AS_THEY_ARE = _names("aten", "_index_put_impl _to_copy index index_put masked_fill to view")
_RELATIONS = ("eq", "ge", "gt", "le", "lt", "ne")


def mend(module: ir.Operation) -> None:
    for op in descendants(module):
        if not op.name.startswith("torch.") or not (results := _result_types(op)):
            continue
        name = ".".join(source_name(op).split(".")[:2])  # Without its overload.
        with ir.InsertionPoint(op), op.location:
            if _needs_widening(op, name, results):
                _widen_operands(op, name)
                with ir.InsertionPoint.after(op):
                    _narrow_results(op, results)
            if name in _EXACT_FORMS and _is_integer(results[0]):
                _make_exact(op, name)


def _is_integer(x: Any) -> bool:
    return isinstance(x, Tensor | TensorType) and x.dtype.startswith(("si", "ui8"))


def _result_types(op: ir.Operation) -> list[TensorType]:
    """None of them, unless all are tensors."""
    types = [declared for result in op.results if (declared := TensorType.of(result))]
    return types if len(types) == len(op.results) else []


def _needs_widening(op: ir.Operation, name: str, results: list[TensorType]) -> bool:
    taken = {x.dtype for operand in op.operands for x in _tensors(operand)}
    if any(result.dtype in BYTES for result in results):
        return name in _ARITHMETIC and not taken.isdisjoint(BYTES)
    is_promotion = name.startswith("aten.") and name not in _READ_AS_THEY_ARE
    return "ui8" in taken and (is_promotion or name in _ARITHMETIC)


def _tensors(operand: ir.Value) -> list[Tensor]:
    read = from_value(operand)
    return [x for x in (read if isinstance(read, list) else [read]) if isinstance(x, Tensor)]


def _widen_operands(op: ir.Operation, name: str) -> None:
    for position, operand in enumerate(op.operands):
        is_condition = (name, position) == ("aten.where", 0)
        if not is_condition and any(x.dtype in BYTES for x in _tensors(operand)):
            op.operands[position] = to_value(_widened(from_value(operand)))


def _widened(x: Any) -> Any:
    if isinstance(x, list):
        return list(map(_widened, x))
    return x.to(I32) if isinstance(x, Tensor) and x.dtype in BYTES else x


def _narrow_results(op: ir.Operation, types: list[TensorType]) -> None:
    for result, declared in zip(op.results, types, strict=True):
        if declared.dtype in BYTES:
            wide = replace(declared, dtype=I32)
            result.set_type(wide.mlir)
            narrow = Tensor(result, wide).to(declared.dtype).value
            result.replace_all_uses_except(narrow, narrow.owner.operation)


def _make_exact(op: ir.Operation, name: str) -> None:
    first, *rest = map(from_value, op.operands)
    declared = from_value(op.result).type
    if isinstance(first, Tensor) and (exact := _EXACT_FORMS[name](first.to(declared.dtype), *rest)):
        op.result.replace_all_uses_with(exact.as_declared(declared))
        op.erase()


def _negated(x: Tensor) -> Tensor:
    return x * -1


def _floor_quotient(left: Tensor, right: Any, mode: str | None = "floor") -> Tensor | None:
    """A division by 0, or of the least integer by -1, would end the process on a CPU."""
    if mode != "floor":
        return None
    right = right.to(left.dtype) if isinstance(right, Tensor) else full([], right, left.dtype)
    body = """%zero = arith.constant 0 : {0}
        %one = arith.constant 1 : {0}
        %minus_one = arith.constant -1 : {0}
        %is_zero = arith.cmpi eq, %divisor, %zero : {0}
        %negates = arith.cmpi eq, %divisor, %minus_one : {0}
        %is_unsafe = arith.ori %is_zero, %negates : i1
        %safe = arith.select %is_unsafe, %one, %divisor : {0}
        %quotient = arith.floordivsi %x, %safe : {0}
        %opposite = arith.subi %zero, %x : {0}
        %y = arith.select %negates, %opposite, %quotient : {0}"""
    return elementwise(left, left.dtype, body.format(left.type.element), divisor=right)


_EXACT_FORMS: dict[str, Callable[..., Tensor | None]] = {
    **dict.fromkeys(("aten.neg", "onnx.Neg"), _negated),
    **dict.fromkeys(("aten.div", "aten.floor_divide"), _floor_quotient),
}


@op_rule(*(f"aten.{name}.{kind}" for name in _RELATIONS for kind in ("Scalar", "Tensor")))
def _compare_in_the_tensors_type(op: Op) -> Replacement:
    """PyTorch wraps a number, or a tensor without axes, into the type of the other operand."""
    left: Tensor = op.arguments[0]
    right, relation = op.arguments[1], op.name.split(".")[1]
    if _is_integer(left) and type(right) is int:
        count = 2 ** int(left.type.element[1:])
        least = -count // 2 if left.dtype.startswith("si") else 0
        wrapped = (right - least) % count + least
        return left.compare(relation, wrapped) if wrapped != right else None
    if _is_integer(left) and _is_integer(right) and bool(left.rank) != bool(right.rank):
        dtype = (left if left.rank else right).dtype
        return left.to(dtype).compare(relation, right.to(dtype))
    return None


@op_rule("aten.pow.Tensor_Scalar", "aten.pow.Tensor_Tensor", "aten.pow.Scalar")
def _integer_power(op: Op) -> Replacement:
    """By squaring. As in PyTorch, a negative power is 0 unless its base is 1 or -1."""
    if (result := op.results[0]) is None or not _is_integer(result):
        return None
    given = op.arguments[1]
    bits = given.bit_length() if isinstance(given, int) and given >= 0 else int(result.element[1:])
    base, exponent = (
        _widened(x.to(result.dtype) if isinstance(x, Tensor) else full([], x, result.dtype))
        for x in op.arguments
    )
    first = """%zero = arith.constant 0 : {0}
        %one = arith.constant 1 : {0}
        %product0 = arith.constant 1 : {0}
        %square0 = arith.addi %x, %zero : {0} """
    step = """%mask{1} = arith.constant {3} : {0}
        %bit{1} = arith.andi %exponent, %mask{1} : {0}
        %is_clear{1} = arith.cmpi eq, %bit{1}, %zero : {0}
        %factor{1} = arith.select %is_clear{1}, %one, %square{1} : {0}
        %product{2} = arith.muli %product{1}, %factor{1} : {0}
        %square{2} = arith.muli %square{1}, %square{1} : {0} """
    last = """%is_negative = arith.cmpi slt, %exponent, %zero : {0}
        %size = math.absi %x : {0}
        %shrinks = arith.cmpi ne, %size, %one : {0}
        %vanishes = arith.andi %is_negative, %shrinks : i1
        %y = arith.select %vanishes, %zero, %product{1} : {0}"""
    element = base.type.element
    steps = (step.format(element, at, at + 1, 1 << at) for at in range(bits))
    body = "".join((first.format(element), *steps, last.format(element, bits)))
    return elementwise(base, base.dtype, body, exponent=exponent)
