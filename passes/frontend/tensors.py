"""The torch dialect, written as PyTorch is: tensors that know their type, and Python constants.

Every function emits its ops at the current insertion point.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, TypeAlias

from iree.compiler import ir

from ridgeline.errors import Declined
from ridgeline.passes.analysis.handles import children, definer, descendants

Shape: TypeAlias = tuple[int | None, ...]
# A dynamic size is a `!torch.int`.
Extent: TypeAlias = int | ir.Value

BOOL, F32, F64, I32, I64 = "i1", "f32", "f64", "si32", "si64"
BYTES, HALVES = ("si8", "ui8"), ("f16", "bf16")

# PyTorch's numbers for its element types.
SCALAR_TYPES = {
    **dict(enumerate(("ui8", "si8", "si16", "si32", "si64", "f16", "f32", "f64"))),
    **{11: "i1", 15: "bf16", 23: "f8E5M2", 24: "f8E4M3FN", 25: "f8E5M2FNUZ", 26: "f8E4M3FNUZ"},
}
_TYPE_NUMBERS = {name: number for number, name in SCALAR_TYPES.items()}
_CONSTANTS = [f"torch.constant.{kind}" for kind in ("bool", "int", "float", "str")]
TO_THE_END = 2**63 - 1


@dataclass(frozen=True)
class TensorType:
    """A `!torch.vtensor`. A dynamic dimension is None."""

    shape: Shape
    dtype: str

    @staticmethod
    def of(value: ir.Value) -> TensorType | None:
        """None for anything but a tensor of known rank and element type."""
        return TensorType.parse(value.type)

    @staticmethod
    def parse(type_: ir.Type) -> TensorType | None:
        parts = re.fullmatch(r"!torch\.vtensor<\[([\d?,]*)\],([\w<>]+)>", str(type_))
        if parts is None or parts[2] == "unk":
            return None
        extents = filter(None, parts[1].split(","))
        return TensorType(tuple(None if n == "?" else int(n) for n in extents), parts[2])

    @property
    def mlir(self) -> ir.Type:
        return ir.Type.parse(f"!torch.vtensor<[{','.join(self._extents)}],{self.dtype}>")

    @property
    def builtin(self) -> str:
        return f"tensor<{'x'.join([*self._extents, self.element])}>"

    @property
    def element(self) -> str:
        """As a builtin tensor holds it."""
        return re.sub("^[su]i", "i", self.dtype)

    @property
    def _extents(self) -> list[str]:
        return ["?" if extent is None else str(extent) for extent in self.shape]


@dataclass(frozen=True)
class Tensor:
    """Arithmetic keeps the left operand's element type, so convert first."""

    value: ir.Value
    type: TensorType

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith(("f", "bf"))

    def size(self, axis: int) -> Extent:
        extent = self.shape[axis]
        return integer("size.int", self, axis) if extent is None else extent

    def sizes(self) -> list[Extent]:
        return [self.size(axis) for axis in range(self.rank)]

    def to_builtin(self) -> ir.Value:
        result = ir.Type.parse(self.type.builtin)
        return ir.Operation.create("torch_c.to_builtin_tensor", [result], [self.value]).result

    @staticmethod
    def from_builtin(value: ir.Value, type_: TensorType) -> Tensor:
        op = ir.Operation.create("torch_c.from_builtin_tensor", [type_.mlir], [value])
        return Tensor(op.result, type_)

    def apply(
        self, name: str, *arguments: Any, shape: Shape | None = None, dtype: str = ""
    ) -> Tensor:
        """`aten.NAME(self, ...)`, whose result has this tensor's shape and type unless told."""
        result = TensorType(self.shape if shape is None else shape, dtype or self.dtype)
        return aten(name, self, *arguments, result=result)

    def to(self, dtype: str) -> Tensor:
        if dtype == self.dtype:
            return self
        return self.apply("to.dtype", _type_number(dtype), False, False, None, dtype=dtype)

    def as_declared(self, declared: TensorType) -> ir.Value:
        """To stand for a result of that type, which may know more or fewer of its sizes."""
        converted = self.to(declared.dtype)
        if converted.type == declared:
            return converted.value
        return emit("tensor_static_info_cast", [converted], [declared.mlir])[0]

    def widened(self) -> Tensor:
        """In the type in which PyTorch computes with it."""
        return self.to(F32) if self.dtype in HALVES else self

    def reshape(self, sizes: Sequence[Extent]) -> Tensor:
        return self.apply("view", list(sizes), shape=_static(sizes))

    def flatten(self, first: int = 0, last: int = -1) -> Tensor:
        if self.rank <= 1:
            return self if self.rank else self.unsqueeze(0)
        first, stop = first % self.rank, last % self.rank + 1
        joined = self.shape[first:stop]
        count = None if None in joined else math.prod(n or 0 for n in joined)
        shape = (*self.shape[:first], count, *self.shape[stop:])
        return self.apply("flatten.using_ints", first, last, shape=shape)

    def unsqueeze(self, axis: int) -> Tensor:
        axis %= self.rank + 1
        return self.apply("unsqueeze", axis, shape=(*self.shape[:axis], 1, *self.shape[axis:]))

    def squeeze(self, axis: int) -> Tensor:
        return self.apply("squeeze.dim", axis, shape=self.reduced_shape([axis]))

    def unflatten(self, axis: int, sizes: Sequence[int]) -> Tensor:
        axis %= self.rank
        shape = (*self.shape[:axis], *sizes, *self.shape[axis + 1 :])
        return self.apply("unflatten.int", axis, list(sizes), shape=shape)

    def with_rank(self, rank: int) -> Tensor:
        """With the leading axes that broadcasting would add."""
        return self if self.rank >= rank else self.unsqueeze(0).with_rank(rank)

    def expand(self, sizes: Sequence[Extent]) -> Tensor:
        return self.apply("broadcast_to", list(sizes), shape=_static(sizes))

    def transpose(self, first: int, second: int) -> Tensor:
        shape = list(self.shape)
        shape[first], shape[second] = shape[second], shape[first]
        return self.apply("transpose.int", first, second, shape=tuple(shape))

    def slice(self, axis: int, start: int, stop: Extent | None = None) -> Tensor:
        shape, extent = list(self.shape), self.shape[axis]
        is_static = extent is not None and not isinstance(stop, ir.Value)
        shape[axis] = len(range(extent or 0)[start:stop]) if is_static else None
        stop = TO_THE_END if stop is None else stop
        return self.apply("slice.Tensor", axis, start, stop, 1, shape=tuple(shape))

    def take(self, rows: Tensor) -> Tensor:
        """`self[rows]`, for a vector of rows."""
        return self.apply("index_select", 0, rows, shape=(*rows.shape, *self.shape[1:]))

    def reduced_shape(self, axes: Sequence[int], keepdim: bool = False) -> Shape:
        gone = {axis % self.rank for axis in axes} if self.rank else set()
        extents = (1 if axis in gone else n for axis, n in enumerate(self.shape))
        return tuple(n for axis, n in enumerate(extents) if keepdim or axis not in gone)

    def sum(self, axes: Sequence[int], keepdim: bool = False) -> Tensor:
        return self._reduced("sum.dim_IntList", axes, keepdim, None)

    def amax(self, axes: Sequence[int], keepdim: bool = False) -> Tensor:
        return self._reduced("amax", axes, keepdim)

    def amin(self, axes: Sequence[int], keepdim: bool = False) -> Tensor:
        return self._reduced("amin", axes, keepdim)

    def clamp(self, low: Any = None, high: Any = None) -> Tensor:
        return self.apply("clamp", low, high)

    def compare(self, relation: str, other: Any) -> Tensor:
        """`relation` is `eq`, `ne`, `lt`, `le`, `gt` or `ge`."""
        return self._binary(relation, other, dtype=BOOL)

    def __add__(self, other: Any) -> Tensor:
        return self._binary("add", other, 1)

    def __sub__(self, other: Any) -> Tensor:
        return self._binary("sub", other, 1)

    def __mul__(self, other: Any) -> Tensor:
        return self._binary("mul", other)

    def __truediv__(self, other: Any) -> Tensor:
        return self._binary("div", other)

    def __and__(self, other: Tensor) -> Tensor:
        return self._binary("bitwise_and", other)

    def __matmul__(self, other: Tensor) -> Tensor:
        return matmul(self, other, self.dtype)

    def _reduced(self, name: str, axes: Sequence[int], keepdim: bool, *rest: Any) -> Tensor:
        """PyTorch would take no axes for all of them."""
        shape = self.reduced_shape(axes, keepdim)
        return self.apply(name, list(axes), keepdim, *rest, shape=shape) if axes else self

    def _binary(self, name: str, other: Any, *rest: Any, dtype: str = "") -> Tensor:
        if not isinstance(other, Tensor):
            return self.apply(f"{name}.Scalar", other, *rest, dtype=dtype)
        shape = broadcast(self.shape, other.shape)
        return self.apply(f"{name}.Tensor", other, *rest, shape=shape, dtype=dtype)


def broadcast(*shapes: Shape) -> Shape:
    def extent(candidates: Shape) -> int | None:
        known = set(candidates) - {1, None}
        return known.pop() if known else None if None in candidates else 1

    axes = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(map(extent, axes))[::-1]


def broadcast_size(tensors: Sequence[Tensor], axis: int) -> Extent:
    """Of tensors with one rank."""
    known = max(x.shape[axis] or 0 for x in tensors)
    return known if known > 1 else min(tensors, key=lambda x: x.shape[axis] or 0).size(axis)


def broadcast_together(tensors: Sequence[Tensor]) -> list[Tensor]:
    rank = max(x.rank for x in tensors)
    ranked = [x.with_rank(rank) for x in tensors]
    sizes = [broadcast_size(ranked, axis) for axis in range(rank)]
    return [x.expand(sizes) for x in tensors]


def _type_number(dtype: str) -> int:
    if dtype not in _TYPE_NUMBERS:
        raise Declined(f"rules do not compute with {dtype}")
    return _TYPE_NUMBERS[dtype]


def full(sizes: Sequence[Extent], number: float, dtype: str) -> Tensor:
    options = _type_number(dtype), None, None, None
    return aten("full", list(sizes), number, *options, result=TensorType(_static(sizes), dtype))


def arange(stop: Extent) -> Tensor:
    options = _TYPE_NUMBERS[I64], None, None, None
    return aten("arange", stop, *options, result=TensorType(_static([stop]), I64))


def where(condition: Tensor, chosen: Tensor, other: Tensor | float) -> Tensor:
    other = other if isinstance(other, Tensor) else full([], other, chosen.dtype)
    shape = broadcast(condition.shape, chosen.shape, other.shape)
    return condition.apply("where.self", chosen, other, shape=shape, dtype=chosen.dtype)


def cat(parts: Sequence[Tensor], axis: int) -> Tensor:
    shape, lengths = list(parts[0].shape), [part.shape[axis] for part in parts]
    shape[axis] = None if None in lengths else sum(n or 0 for n in lengths)
    return aten("cat", list(parts), axis, result=replace(parts[0].type, shape=tuple(shape)))


def matmul(left: Tensor, right: Tensor, dtype: str) -> Tensor:
    """Of operands with two axes or more."""
    shape = (*broadcast(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    return left.apply("matmul", right, shape=shape, dtype=dtype)


def elementwise(x: Tensor, dtype: str, body: str, **others: Tensor) -> Tensor:
    """For what no aten op does. `body` is MLIR that makes `%y`, a `dtype`, of the element `%x`.

    It has the elements of the `others` under their names. All are broadcast to one shape.
    """
    named = {"x": x, **others}
    operands = broadcast_together(list(named.values())) if others else [x]
    result = replace(operands[0].type, dtype=dtype)
    inputs = ", ".join(f"%in{at}" for at in range(len(operands)))
    types = ", ".join(each.type.builtin for each in operands)
    elements = ", ".join(f"%{name}: {each.type.element}" for name, each in named.items())
    return structured(
        operands,
        result,
        [(operands[0], axis) for axis in range(len(result.shape))],
        f"""linalg.map ins({inputs} : {types}) outs(%empty : {result.builtin})
          ({elements}, %_: {result.element}) {{
            {body} linalg.yield %y : {result.element}
          }}""",
    )


def structured(
    operands: Sequence[Tensor],
    result: TensorType,
    extents: Sequence[tuple[Tensor, int]],
    op: str,
    before: str = "",
) -> Tensor:
    """An op on builtin tensors, as MLIR text that takes `%in0`, `%in1`, ... and fills `%empty`.

    Each axis of the result is as long as the axis of an operand that `extents` names.
    """
    lines = [
        f"%in{at} = torch_c.to_builtin_tensor %arg{at} : {x.type.mlir} -> {x.type.builtin}"
        for at, x in enumerate(operands)
    ]
    dynamic = [axis for axis, extent in enumerate(result.shape) if extent is None]
    for axis in dynamic:
        like, its_axis = extents[axis]
        lines.append(f"%c{axis} = arith.constant {its_axis % like.rank} : index")
        source = f"%in{operands.index(like)}, %c{axis} : {like.type.builtin}"
        lines.append(f"%n{axis} = tensor.dim {source}")
    parameters = ", ".join(f"%arg{at}: {x.type.mlir}" for at, x in enumerate(operands))
    holder = ir.Module.parse(f"""
      func.func @f({parameters}) -> {result.mlir} {{
        {" ".join(lines)} {before}
        %empty = tensor.empty({", ".join(f"%n{axis}" for axis in dynamic)}) : {result.builtin}
        %out = {op}
        %result = torch_c.from_builtin_tensor %out : {result.builtin} -> {result.mlir}
        return %result : {result.mlir}
      }}""")
    function = holder.body.operations[0].operation
    for parameter, operand in zip(function.regions[0].blocks[0].arguments, operands, strict=True):
        parameter.replace_all_uses_with(operand.value)
    for nested in descendants(function):
        nested.location = ir.Location.current
    *ops, _ = children(function)
    for each in ops:
        each.move_before(ir.InsertionPoint.current.ref_operation)
    return Tensor(ops[-1].result, result)


def aten(name: str, *arguments: Any, result: TensorType) -> Tensor:
    return Tensor(emit(f"aten.{name}", arguments, [result.mlir])[0], result)


def integer(name: str, *arguments: Any) -> ir.Value:
    return emit(f"aten.{name}", arguments, [ir.Type.parse("!torch.int")])[0]


def plus(extent: Extent, amount: int) -> Extent:
    return extent + amount if isinstance(extent, int) else integer("add.int", extent, amount)


def emit(name: str, arguments: Sequence[Any], results: Sequence[ir.Type]) -> list[ir.Value]:
    operands = [to_value(argument) for argument in arguments]
    return list(ir.Operation.create(f"torch.{name}", list(results), operands).results)


def to_value(argument: Any) -> ir.Value:
    match argument:
        case Tensor():
            return argument.value
        case None:
            return _constant("none", None)
        case bool():
            return _constant("bool", ir.BoolAttr.get(argument))
        case int():
            return _constant("int", ir.IntegerAttr.get(ir.IntegerType.get_signless(64), argument))
        case float():
            return _constant("float", ir.FloatAttr.get_f64(argument))
        case str():
            return _constant("str", ir.StringAttr.get(argument))
        case list():
            element = "vtensor" if any(isinstance(item, Tensor) for item in argument) else "int"
            if any(item is None for item in argument):
                element = "optional<vtensor>"
            list_type = ir.Type.parse(f"!torch.list<{element}>")
            return emit("prim.ListConstruct", argument, [list_type])[0]
    return argument


def from_value(value: ir.Value) -> Any:
    """The inverse of `to_value`. What is neither a tensor, a list nor a constant stays a value."""
    if tensor_type := TensorType.of(value):
        return Tensor(value, tensor_type)
    if (op := definer(value)) is None:
        return value
    match op.name:
        case "torch.constant.none":
            return None
        case name if name in _CONSTANTS:
            return op.attributes["value"].value
        case "torch.prim.ListConstruct":
            return [from_value(item) for item in op.operands]
    return value


def _constant(kind: str, attribute: ir.Attribute | None) -> ir.Value:
    attributes = {} if attribute is None else {"value": attribute}
    result = ir.Type.parse(f"!torch.{kind}")
    return ir.Operation.create(f"torch.constant.{kind}", [result], attributes=attributes).result


def _static(sizes: Sequence[Extent]) -> Shape:
    return tuple(extent if isinstance(extent, int) else None for extent in sizes)
