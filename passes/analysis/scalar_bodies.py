"""Reads scalar values: the region of a linalg op with all that it captures, and constants."""

import math
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from iree.compiler import ir

from ridgeline.ir.arrays import to_numpy
from ridgeline.ir.bodies import Apply, Body, Extract, Literal, LoopIndex, Operand, Step
from ridgeline.ir.dispatch import Tensor
from ridgeline.ir.dtypes import INDEX, DType
from ridgeline.passes.analysis.arithmetic import INTEGER_PREDICATES
from ridgeline.passes.analysis.coverage import unread_attributes
from ridgeline.passes.analysis.handles import (
    attribute_of,
    children,
    definer,
    is_tensor,
    scalar_type,
)

FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)
_PREDICATES = {"arith.cmpi": INTEGER_PREDICATES, "arith.cmpf": FLOAT_PREDICATES}
_IDENTITIES = ("util.assume.int", "iree_tensor_ext.dispatch.workload.ordinal")

_AFFINE_NAMES = {
    ir.AffineAddExpr: "arith.addi",
    ir.AffineMulExpr: "arith.muli",
    ir.AffineFloorDivExpr: "arith.floordivsi",
    ir.AffineCeilDivExpr: "arith.ceildivsi",
}

_NARROW_FLOATS = ("bf16", "f8E4M3FN", "f8E5M2")


class BodyReader:
    """Reads one body. `known` gives the step for a value that the host supplies, if it does."""

    def __init__(
        self, tensors: Mapping[ir.Value, Tensor], known: Callable[[ir.Value], Step | None]
    ) -> None:
        self._tensors = tensors
        self._known = known
        self._steps: list[Step] = []
        self._positions: dict[ir.Value, int] = {}
        self._arguments: dict[ir.Value, Operand | ir.Value] = {}

    def read_block(self, block: ir.Block, operands: Sequence[ir.Value] | None = None) -> Body:
        """`operands` stand behind the block's arguments; the scalars among them are inlined."""
        position = 0
        for index, argument in enumerate(block.arguments):
            if operands is None or is_tensor(operands[index]):
                self._arguments[argument] = Operand(scalar_type(argument), position)
                position += 1
            else:
                self._arguments[argument] = operands[index]
        *ops, terminator = (op.operation for op in block)
        for op in ops:
            self._read_op(op)
        results = tuple(map(self._position, terminator.operands))
        return Body(tuple(self._steps), results)

    def read_value(self, value: ir.Value) -> Body:
        position = self._position(value)
        return Body(tuple(self._steps), (position,))

    def _position(self, value: ir.Value) -> int:
        if value not in self._positions:
            source = self._arguments.get(value) or self._known(value)
            if isinstance(source, ir.Value):
                self._positions[value] = self._position(source)
            elif source is not None:
                self._positions[value] = self._add(source)
            elif (op := definer(value)) is not None and not is_tensor(value):
                self._read_op(op)
            else:
                self._positions[value] = self._add(Apply(scalar_type(value), "unknown", ()))
        return self._positions[value]

    def _add(self, step: Step) -> int:
        self._steps.append(step)
        return len(self._steps) - 1

    def _read_op(self, op: ir.Operation) -> None:
        for index, result in enumerate(op.results):
            self._positions[result] = self._read_result(op, index, scalar_type(result))

    def _read_result(self, op: ir.Operation, index: int, dtype: DType) -> int:
        unread = unread_attributes(op)
        # With an attribute that is not understood, it is none of the ops that are known here.
        name = None if unread else op.name
        if name == "arith.constant" and (literal := read_literal(attribute_of(op, "value"), dtype)):
            return self._add(literal)
        if name == "linalg.index":
            return self._add(LoopIndex(dtype, op.attributes["dim"].value))
        if name in _IDENTITIES:
            return self._position(op.operands[index])
        if name == "tensor.extract" and (tensor := self._tensors.get(op.operands[0])):
            indices = tuple(map(self._position, op.operands[1:]))
            return self._add(Extract(dtype, tensor.id, indices))
        operands = [self._position(operand) for operand in op.operands]
        if name == "affine.apply":
            affine_map = op.attributes["map"].value
            return self._expand(affine_map.results[0], operands, affine_map.n_dims)
        # No kernel knows an op with a region, but its work and its reads still count as cost.
        for nested in children(op):
            if nested.results:
                self._read_op(nested)
            else:
                operands += map(self._position, nested.operands)
        predicates = _PREDICATES.get(name or "")
        predicate = predicates[op.attributes["predicate"].value] if predicates else None
        return self._add(Apply(dtype, _exact_name(op, index, unread), tuple(operands), predicate))

    def _expand(self, expr: ir.AffineExpr, operands: list[int], dims: int) -> int:
        def apply(name: str, *positions: int) -> int:
            return self._add(Apply(INDEX, name, positions))

        if isinstance(expr, ir.AffineDimExpr):
            return operands[int(expr.position)]
        if isinstance(expr, ir.AffineSymbolExpr):
            return operands[dims + int(expr.position)]
        if isinstance(expr, ir.AffineConstantExpr):
            return self._add(Literal(INDEX, expr.value))
        left, right = (self._expand(side, operands, dims) for side in (expr.lhs, expr.rhs))
        if isinstance(expr, ir.AffineModExpr):
            quotient = apply("arith.floordivsi", left, right)
            return apply("arith.subi", left, apply("arith.muli", quotient, right))
        return apply(_AFFINE_NAMES[type(expr)], left, right)


def _exact_name(op: ir.Operation, index: int, unread: Sequence[str]) -> str:
    """The op's name, marked with whatever else decides its result, such as a rounding mode."""
    marks = [*unread, f"result {index}"] if len(op.results) > 1 else unread
    return f"{op.name}<{', '.join(marks)}>" if marks else str(op.name)


def read_literal(attribute: ir.Attribute | None, dtype: DType) -> Literal | None:
    """A scalar constant. Integers read as signed, except that a true `i1` is 1."""
    if isinstance(attribute, ir.FloatAttr | ir.IntegerAttr | ir.BoolAttr) and dtype.bits <= 64:
        return Literal.of(dtype, attribute.value)
    return None


def splat_literal(attribute: ir.Attribute, dtype: DType) -> Literal | None:
    """The one number that fills a constant tensor, if there is one."""
    is_splat = isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat
    is_number = dtype.kind != "other"
    return read_literal(attribute.get_splat_value(), dtype) if is_splat and is_number else None


def constant_bytes(attribute: ir.Attribute, dtype: DType) -> bytes | None:
    """The elements of a dense constant that is not a splat, if the bindings can give them."""
    if not isinstance(attribute, ir.DenseElementsAttr):
        is_resource = str(attribute).startswith("dense_resource<")
        return _from_resource(attribute, dtype) if is_resource else None
    if attribute.is_splat:
        return None
    if dtype.name in _NARROW_FLOATS:
        return _from_text(attribute, dtype)
    try:
        return np.asarray(memoryview(attribute)).tobytes()
    except (BufferError, ValueError, TypeError):
        return None


def _from_resource(attribute: ir.Attribute, dtype: DType) -> bytes | None:
    """A blob is only printed with an outermost op that uses it, after 4 bytes of alignment."""
    holder = ir.Module.create(ir.Location.unknown(attribute.context))
    holder.operation.attributes["ridge.value"] = attribute
    blob = re.search(r': "0x[0-9A-F]{8}([0-9A-F]*)"', str(holder))
    data = bytes.fromhex(blob[1]) if blob else None
    is_whole = data and len(data) == math.prod(attribute.type.shape) * dtype.bytes
    return data if is_whole else None


def _from_text(attribute: ir.Attribute, dtype: DType) -> bytes:
    """The bindings expose these types only as text: one hex string, or a list of numbers."""
    text = str(attribute).partition("<")[2].partition(">")[0]
    if text.startswith('"0x'):
        return bytes.fromhex(text[3:-1])
    numbers = [
        ir.Attribute.parse(f"{token} : {dtype.name}", attribute.context).value
        for token in re.findall(r"[^\[\], ]+", text)
    ]
    return np.array(numbers).astype(to_numpy(dtype)).tobytes()
