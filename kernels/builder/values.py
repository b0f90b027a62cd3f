"""Scalars and vectors of kernel IR, with Python's operators.

Each operation emits ops at the current insertion point. A Python number or a scalar takes the
type and the vector width of the other operand, and the narrower of two integers is sign-extended.
`//`, `%` and `>>` are for non-negative integers; comparisons are signed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeAlias

from iree.compiler import ir
from iree.compiler.dialects import arith, vector

from ridgeline.dialects.lazy import llvm
from ridgeline.ir.dtypes import I1, I32, I64, INDEX, DType
from ridgeline.ir.sizes import Atom, Size, Symbol

Number: TypeAlias = int | float
Operand: TypeAlias = "Value | int | float"

# IREE lowers these two to the instructions that drop a NaN.
_KEEPS_NAN = {"arith.maximumf": "llvm.intr.maximum", "arith.minimumf": "llvm.intr.minimum"}
# The right operand with which an op on integers gives its left one.
_NEUTRAL = {"muli": 1, "divui": 1} | dict.fromkeys(("addi", "subi", "shli", "shrui"), 0)

# For the ops that are emitted most, since a dialect's own class takes three times as long.
_create = ir.Operation.create


@dataclass
class _Pool:
    types: dict[tuple[DType, int | None], ir.Type] = field(default_factory=dict)
    constants: dict[tuple[DType, str], Value] = field(default_factory=dict)


_POOL = ContextVar[_Pool | None]("pool", default=None)


@contextmanager
def pooling(entry: ir.Block) -> Iterator[None]:
    """Makes each type and constant once, for the function that starts with `entry`.

    Constants would be a quarter of its ops.
    """
    token = _POOL.set(pool := _Pool())
    try:
        yield
    finally:
        _POOL.reset(token)
    first = entry.operations[0]
    for op in (value.ir.owner for value in pool.constants.values()):
        if op != first:
            op.move_before(first)


def mlir_type(dtype: DType, width: int | None = None) -> ir.Type:
    known = pool.types if (pool := _POOL.get()) else {}
    if (dtype, width) not in known:
        element = ir.Type.parse(dtype.name)
        known[dtype, width] = element if width is None else ir.VectorType.get([width], element)
    return known[dtype, width]


def _arithmetic(
    on_integers: str | None, on_floats: str | None = None, *, reflected: bool = False
) -> Callable[[Value, Operand], Value]:
    neutral = None if reflected else _NEUTRAL.get(on_integers or "")

    def method(self: Value, other: Operand) -> Value:
        if isinstance(other, int) and other == neutral and not self.dtype.is_float:
            return self
        left, right = unify(other, self) if reflected else unify(self, other)
        name = on_floats if left.dtype.is_float else on_integers
        if name is None:
            raise TypeError(f"arith.{on_integers or on_floats} does not apply to {left.dtype}")
        result = _create(f"arith.{name}", [left.ir.type], [left.ir, right.ir]).result
        return Value(result, left.dtype, left.vector_width)

    return method


def _comparison(on_integers: str, on_floats: str) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        return compare(on_floats if self.dtype.is_float else on_integers, self, other)

    return method


@dataclass(eq=False, slots=True)
class Value:
    """A scalar, or a vector of `vector_width` elements, which may have been built from `parts`."""

    ir: ir.Value
    dtype: DType
    vector_width: int | None = None
    parts: Sequence[Value] = ()

    __add__ = __radd__ = _arithmetic("addi", "addf")
    __mul__ = __rmul__ = _arithmetic("muli", "mulf")
    __sub__ = _arithmetic("subi", "subf")
    __rsub__ = _arithmetic("subi", "subf", reflected=True)
    __truediv__ = _arithmetic(None, "divf")
    __rtruediv__ = _arithmetic(None, "divf", reflected=True)
    __floordiv__ = _arithmetic("divui")
    __mod__ = _arithmetic("remui")
    __lshift__ = _arithmetic("shli")
    __rshift__ = _arithmetic("shrui")
    __and__ = __rand__ = _arithmetic("andi")
    __or__ = __ror__ = _arithmetic("ori")
    __xor__ = __rxor__ = _arithmetic("xori")
    __lt__ = _comparison("slt", "olt")
    __le__ = _comparison("sle", "ole")
    __gt__ = _comparison("sgt", "ogt")
    __ge__ = _comparison("sge", "oge")
    __eq__ = _comparison("eq", "oeq")  # type: ignore[assignment]
    __ne__ = _comparison("ne", "une")  # type: ignore[assignment]

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return apply("arith.negf", self.dtype, self) if self.dtype.is_float else 0 - self

    def __abs__(self) -> Value:
        return apply("math.absf" if self.dtype.is_float else "math.absi", self.dtype, self)

    def __bool__(self) -> bool:
        raise TypeError("a kernel value is known only at run time; use `when` or `select`")

    def __getitem__(self, index: int) -> Value:
        """One element. A scalar stands for every element."""
        if self.vector_width is None:
            return self
        if self.parts:
            return self.parts[index]
        position = {"static_position": ir.DenseI64ArrayAttr.get([index])}
        op = _create("vector.extract", [mlir_type(self.dtype)], [self.ir], position)
        return Value(op.result, self.dtype)

    @property
    def known(self) -> Number | None:
        """The number, if this is a scalar constant."""
        op = self.ir.owner
        return (
            op.value.value
            if self.vector_width is None and isinstance(op, arith.ConstantOp)
            else None
        )

    def elements(self) -> list[Value]:
        return [self[i] for i in range(self.vector_width or 1)]

    def slice(self, start: int, width: int) -> Value:
        if self.vector_width in (None, width):
            return self
        sliced = mlir_type(self.dtype, width)
        op = vector.ExtractStridedSliceOp(sliced, self.ir, [start], [width], [1])
        return Value(op.result, self.dtype, width)

    def broadcast(self, width: int | None) -> Value:
        if self.vector_width == width:
            return self
        if self.vector_width is not None:
            raise TypeError(f"a vector of {self.vector_width} elements meets one of {width}")
        op = vector.BroadcastOp(mlir_type(self.dtype, width), self.ir)
        return Value(op.result, self.dtype, width)

    def ceil_div(self, divisor: Operand) -> Value:
        return (self + divisor - 1) // divisor

    def to(self, dtype: DType) -> Value:
        """Converts by value. Integers are signed, except that a true `i1` is 1."""
        source = self.dtype
        if source == dtype:
            return self
        if source.is_float and dtype.is_float:
            name = "extf" if dtype.bits > source.bits else "truncf"
        elif source.is_float or dtype.is_float:
            name = "fptosi" if source.is_float else "uitofp" if source == I1 else "sitofp"
        elif INDEX in (source, dtype):
            name = "index_castui" if source == I1 else "index_cast"
        else:
            name = "trunci" if dtype.bits < source.bits else "extui" if source == I1 else "extsi"
        return apply(f"arith.{name}", dtype, self)

    def to_unsigned(self, dtype: DType) -> Value:
        """Converts an integer that is read as unsigned."""
        return apply("arith.extui", dtype, self) if dtype.bits > self.dtype.bits else self.to(dtype)

    def bitcast(self, dtype: DType) -> Value:
        """The same bits as another type. Between types of different widths it gives a vector."""
        if dtype.bits == self.dtype.bits:
            return self if dtype == self.dtype else apply("arith.bitcast", dtype, self)
        source = self.broadcast(self.vector_width or 1)
        width = (self.vector_width or 1) * self.dtype.bits // dtype.bits
        if not (dtype.is_float or self.dtype.is_float):
            # IREE rewrites the sign extension of a `vector.bitcast` into a zero extension.
            return Value(llvm.BitcastOp(mlir_type(dtype, width), source.ir).res, dtype, width)
        return Value(vector.BitCastOp(mlir_type(dtype, width), source.ir).result, dtype, width)


def constant(number: Number, dtype: DType = I32) -> Value:
    known = pool.constants if (pool := _POOL.get()) else {}
    key = dtype, repr(number)  # As numbers, 0.0 and -0.0 are equal.
    if key not in known:
        known[key] = _constant(number, dtype)
    return known[key]


def _constant(number: Number, dtype: DType) -> Value:
    element = mlir_type(dtype)
    if dtype.is_float:
        attribute = ir.FloatAttr.get(element, float(number))
    else:
        half = 1 << (dtype.bits - 1)
        attribute = ir.IntegerAttr.get(element, (int(number) + half) % (2 * half) - half)
    return Value(_create("arith.constant", [element], None, {"value": attribute}).result, dtype)


def as_value(operand: Operand, dtype: DType = I32) -> Value:
    """`operand` itself, or a constant of `dtype`."""
    return operand if isinstance(operand, Value) else constant(operand, dtype)


def unify(*operands: Operand) -> list[Value]:
    """The operands at one type and one vector width."""
    match operands:
        # Nearly all calls are one of these two.
        case Value(vector_width=None) as scalar, int() | float() as number:
            return [scalar, constant(number, scalar.dtype)]
        case Value() as a, Value() as b if a.dtype == b.dtype and a.vector_width == b.vector_width:
            return [a, b]
    values = [operand for operand in operands if isinstance(operand, Value)]
    dtype = max((value.dtype for value in values), key=lambda t: t.bits, default=I32)
    if any(v.dtype != dtype and (v.dtype.is_float or dtype.is_float) for v in values):
        raise TypeError(f"convert explicitly between {[value.dtype for value in values]}")
    width = _common_width(values)
    return [as_value(operand, dtype).to(dtype).broadcast(width) for operand in operands]


def apply(name: str, dtype: DType, *operands: Value, **attributes: ir.Attribute) -> Value:
    """The elementwise MLIR op `name`, with a result of `dtype`."""
    width = _common_width(operands)
    widened = [operand.broadcast(width).ir for operand in operands]
    op = _create(_KEEPS_NAN.get(name, name), [mlir_type(dtype, width)], widened, attributes)
    return Value(op.result, dtype, width)


def compare(predicate: str, left: Operand, right: Operand) -> Value:
    """`arith.cmpi` or `arith.cmpf`, with the predicate as MLIR spells it."""
    a, b = unify(left, right)
    if a.dtype.is_float:
        spelling = {"false": "AlwaysFalse", "true": "AlwaysTrue"}.get(predicate, predicate.upper())
        name, number = "arith.cmpf", arith.CmpFPredicate[spelling]
    else:
        name, number = "arith.cmpi", arith.CmpIPredicate[predicate]
    return apply(name, I1, a, b, predicate=ir.IntegerAttr.get(mlir_type(I64), number))


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    a, b = unify(if_true, if_false)
    return apply("arith.select", a.dtype, condition, a, b)


def minimum(left: Operand, right: Operand) -> Value:
    a, b = unify(left, right)
    return apply("arith.minimumf" if a.dtype.is_float else "arith.minsi", a.dtype, a, b)


def maximum(left: Operand, right: Operand) -> Value:
    a, b = unify(left, right)
    return apply("arith.maximumf" if a.dtype.is_float else "arith.maxsi", a.dtype, a, b)


def fma(left: Value, right: Operand, addend: Operand) -> Value:
    return apply("math.fma", left.dtype, *unify(left, right, addend))


def add_all(terms: Sequence[Operand], dtype: DType = I32) -> Value:
    return reduce(operator.add, [as_value(term, dtype) for term in terms or [0]])


def from_elements(elements: Sequence[Value]) -> Value:
    dtype, width = elements[0].dtype, len(elements)
    op = _create("vector.from_elements", [mlir_type(dtype, width)], [each.ir for each in elements])
    return Value(op.result, dtype, width, tuple(elements))


def unpack(struct: ir.Value, dtypes: Sequence[DType]) -> list[Value]:
    """The fields of an LLVM struct of scalars."""
    fields = []
    for index, dtype in enumerate(dtypes):
        position = {"position": ir.DenseI64ArrayAttr.get([index])}
        op = _create("llvm.extractvalue", [mlir_type(dtype)], [struct], position)
        fields.append(Value(op.result, dtype))
    return fields


def each_element(emit: Callable[..., ir.Value], *operands: Value) -> Value:
    """An op that takes only scalars, element by element. It gives the first operand's type."""
    dtype, width = operands[0].dtype, _common_width(operands)
    results = [Value(emit(*(x[i] for x in operands)), dtype) for i in range(width or 1)]
    return results[0] if width is None else from_elements(results)


def concatenate(parts: Sequence[Value]) -> Value:
    """One vector of all the parts' elements, in order."""
    if len(parts) == 1 and parts[0].vector_width:
        return parts[0]
    if any(part.vector_width is None for part in parts):
        return from_elements([element for part in parts for element in part.elements()])
    left, right = concatenate(parts[: len(parts) // 2]), concatenate(parts[len(parts) // 2 :])
    width = (left.vector_width or 1) + (right.vector_width or 1)
    return Value(vector.ShuffleOp(left.ir, right.ir, list(range(width))).result, left.dtype, width)


def iota(width: int, dtype: DType = I32) -> Value:
    """The vector 0, 1, 2, ..."""
    return from_elements([constant(i, dtype) for i in range(width)])


def _common_width(values: Sequence[Value]) -> int | None:
    for value in values:
        if value.vector_width is not None:
            return value.vector_width
    return None


def emit_size(formula: Size, symbols: Mapping[Symbol, Value], dtype: DType) -> Value:
    """Computes `formula` in `dtype`, which must be wide enough for each of its parts."""
    known: dict[Atom, Value] = {}

    def polynomial(size: Size) -> Value:
        terms = []
        for monomial, coefficient in size.terms:
            scale = [] if coefficient == 1 and monomial else [constant(coefficient, dtype)]
            terms.append(reduce(operator.mul, [*map(atom_value, monomial), *scale]))
        return add_all(terms, dtype)

    def atom_value(atom: Atom) -> Value:
        if atom not in known:
            known[atom] = compute(atom)
        return known[atom]

    def compute(atom: Atom) -> Value:
        if isinstance(atom, Symbol):
            return symbols[atom].to(dtype)
        left, right = polynomial(atom.left), polynomial(atom.right)
        match atom.function:
            case "floordiv" | "mod":
                # The host computes sizes for empty tensors too, and must not divide by zero.
                divisor = right if atom.right.low > 0 else maximum(right, 1)
                return left // divisor if atom.function == "floordiv" else left % divisor
            case "min":
                return minimum(left, right)
            case "max":
                return maximum(left, right)
            case "less":
                return (left < right).to(dtype)

    return polynomial(formula)
