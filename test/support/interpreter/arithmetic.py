"""The `arith` and `math` dialects and `affine.apply`, on scalars and vectors alike.

Undefined behaviour (division by zero) is a fault. Poison (too long a shift, a float that does not
fit an integer) is just a useless value, since a program may compute it and then discard it.
"""

import math
import operator
import re

import numpy as np
from iree.compiler import ir

from .decoding import effect, pure, structured
from .faults import Fault, Unsupported
from .tensors import held, is_tensor
from .values import constant_array, dtype_of, rounded, scalar, signed, unsigned

_POISON = 0xA5A5A5A5A5A5A5A5


def _as_unsigned(function):
    return lambda a, b: function(unsigned(a), unsigned(b)).view(a.dtype)


def _shift(function):
    def shift(a, b):
        too_long = unsigned(b) >= 8 * a.itemsize
        return np.where(too_long, np.array(_POISON).astype(a.dtype), function(a, b))

    return shift


def _funnel_shift(high, low, bits):
    pair = high.astype(np.int64) << 32 | unsigned(low)
    return (pair >> (bits & 31)).astype(np.int32)


def _extremum(pick, merge_signs):
    """NumPy returns either zero, but -0 is below +0."""
    return lambda a, b: np.where(a == b, _as_unsigned(merge_signs)(a, b), pick(a, b))


def _in_f64(function):
    def compute(*operands):
        return rounded(function(*(x.astype(np.float64) for x in operands)), operands[0].dtype)

    return compute


def _per_element(function):
    return lambda x: np.frompyfunc(function, 1, 1)(x).astype(np.float64)


def _fma(a, b, c):
    wide = np.longdouble if a.itemsize == 8 else np.float64
    return rounded(a.astype(wide) * b.astype(wide) + c.astype(wide), a.dtype)


def _count_ones(x):
    return np.bitwise_count(unsigned(x)).astype(x.dtype)


def _count_leading_zeros(x):
    smeared = unsigned(x)
    for distance in (1, 2, 4, 8, 16, 32):
        smeared = smeared | (smeared >> distance)
    return _count_ones(~smeared).astype(x.dtype)


def _multiply_extended(interpret):
    def multiply(a, b):
        wide = object if a.itemsize == 8 else np.int64
        high = interpret(a).astype(wide) * interpret(b).astype(wide) >> 8 * a.itemsize
        return a * b, (high & (256**a.itemsize - 1)).astype(np.uint64).astype(a.dtype)

    return multiply


def _select(condition, a, b):
    return np.where(condition[:, None] if condition.ndim < a.ndim else condition, a, b)


_FLOAT_FUNCTIONS = {
    **{
        name: getattr(np, name)
        for name in (
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt"),
            *("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc"),
        )
    },
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": _per_element(math.erf),
    "erfc": _per_element(math.erfc),
    "powf": np.power,
    "fpowi": np.power,
    "roundeven": np.rint,
    "round": lambda x: np.trunc(x) + np.copysign(np.abs(x - np.trunc(x)) >= 0.5, x),
    "clampf": np.clip,
}

ELEMENTWISE = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": _shift(np.left_shift),
    "arith.shrsi": _shift(np.right_shift),
    "arith.shrui": _shift(_as_unsigned(np.right_shift)),
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.maxui": _as_unsigned(np.maximum),
    "arith.minui": _as_unsigned(np.minimum),
    "arith.addui_extended": lambda a, b: (a + b, unsigned(a + b) < unsigned(a)),
    "arith.mulsi_extended": _multiply_extended(signed),
    "arith.mului_extended": _multiply_extended(unsigned),
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "arith.maximumf": _extremum(np.maximum, np.bitwise_and),
    "arith.minimumf": _extremum(np.minimum, np.bitwise_or),
    "llvm.intr.maximum": _extremum(np.maximum, np.bitwise_and),
    "llvm.intr.minimum": _extremum(np.minimum, np.bitwise_or),
    "llvm.intr.fshr": _funnel_shift,
    "arith.maxnumf": _extremum(np.fmax, np.bitwise_and),
    "arith.minnumf": _extremum(np.fmin, np.bitwise_or),
    "arith.select": _select,
    "math.absf": np.abs,
    "math.absi": np.abs,
    "math.copysign": np.copysign,
    "math.fma": _fma,
    "math.ctpop": _count_ones,
    "math.ctlz": _count_leading_zeros,
    "math.cttz": lambda x: _count_ones(~x & (x - 1)),
    "math.ipowi": lambda a, b: np.where((b < 0) & (np.abs(a) != 1), 0, a ** np.abs(b)),
    "math.isnan": np.isnan,
    "math.isinf": np.isinf,
    "math.isfinite": np.isfinite,
    "math.sincos": lambda x: (_in_f64(np.sin)(x), _in_f64(np.cos)(x)),
    **{f"math.{name}": _in_f64(function) for name, function in _FLOAT_FUNCTIONS.items()},
}

# On `i1`, sums wrap and true is the smaller signed value.
_ON_BITS = {
    "arith.addi": np.bitwise_xor,
    "arith.subi": np.bitwise_xor,
    "arith.maxsi": np.bitwise_and,
    "arith.minsi": np.bitwise_or,
}


@pure(*ELEMENTWISE)
def _elementwise(op):
    if op.name == "arith.select" and is_tensor(op.result.type):
        return lambda condition, a, b: a if condition[0] else b
    is_on_bits = dtype_of(op.results[0].type) == np.bool_ and op.name in _ON_BITS
    return (_ON_BITS if is_on_bits else ELEMENTWISE)[op.name]


_DIVISIONS = {
    "arith.divui": _as_unsigned(np.floor_divide),
    "arith.remui": _as_unsigned(np.remainder),
    "arith.ceildivui": _as_unsigned(lambda a, b: a // b + (a % b != 0)),
    "arith.divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "arith.remsi": np.fmod,
    "arith.floordivsi": np.floor_divide,
    "arith.ceildivsi": lambda a, b: a // b + (a % b != 0),
}


@effect(*_DIVISIONS)
def _division(op):
    function = _DIVISIONS[op.name]

    def divide(threads, a, b):
        if not b.all() and not threads.active(b).all():
            raise Fault("integer division by zero")
        return function(a, b)

    return divide


_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)


@pure("arith.cmpi")
def _compare_integers(op):
    predicate = op.attributes["predicate"].value
    if predicate < 2:
        return (operator.eq, operator.ne)[predicate]
    compare, interpret = _ORDERINGS[(predicate - 2) % 4], signed if predicate < 6 else unsigned
    return lambda a, b: compare(interpret(a), interpret(b))


# In the order of the predicates: false, oeq, ogt, oge, olt, ole, one, ord.
_ORDERED = (
    lambda a, b: (a < b) & (a > b),
    *(operator.eq, operator.gt, operator.ge, operator.lt, operator.le),
    lambda a, b: (a < b) | (a > b),
    lambda a, b: (a == a) & (b == b),
)
# The ordered predicate that each of ueq, ugt, uge, ult, ule, une, uno and true negates.
_NEGATED = (6, 5, 4, 3, 2, 1, 7, 0)


@pure("arith.cmpf")
def _compare_floats(op):
    predicate = op.attributes["predicate"].value
    if predicate < 8:
        return _ORDERED[predicate]
    return lambda a, b: ~_ORDERED[_NEGATED[predicate - 8]](a, b)


def _resized(value, dtype):
    return (value & 1 if dtype == np.bool_ else value).astype(dtype)


_CASTS = {
    "arith.trunci": _resized,
    "arith.extsi": lambda x, to: signed(x).astype(to),
    "arith.extui": lambda x, to: unsigned(x).astype(to),
    "arith.index_cast": lambda x, to: _resized(signed(x), to),
    "arith.index_castui": lambda x, to: _resized(unsigned(x), to),
    "arith.extf": lambda x, to: x.astype(np.float32).astype(to, copy=False),
    "arith.truncf": rounded,
    "arith.sitofp": lambda x, to: rounded(signed(x), to),
    "arith.uitofp": lambda x, to: rounded(unsigned(x), to),
    "arith.fptosi": lambda x, to: _resized(x.astype(np.float64).astype(np.int64), to),
    "arith.fptoui": lambda x, to: _resized(x.astype(np.float64).astype(np.uint64), to),
    "arith.bitcast": lambda x, to: x.view(to),
    "llvm.inttoptr": lambda x, to: unsigned(x).astype(to),
    "llvm.ptrtoint": _resized,
}


@pure(*_CASTS)
def _cast(op):
    if "roundingmode" in op.attributes and op.attributes["roundingmode"].value != 0:
        raise Unsupported("only rounding to nearest even is modelled")
    cast, dtype = _CASTS[op.name], dtype_of(op.results[0].type)
    return lambda value: cast(value, dtype)


@structured("arith.constant", "flow.tensor.constant", "flow.tensor.dynamic_constant")
def _constant(op, decoder):
    decoder.define_constant(
        op.result, held(constant_array(op.attributes["value"], op), op.result.type)
    )


_AFFINE_OPERATORS = {
    ir.AffineAddExpr: operator.add,
    ir.AffineMulExpr: operator.mul,
    ir.AffineModExpr: operator.mod,
    ir.AffineFloorDivExpr: operator.floordiv,
    ir.AffineCeilDivExpr: lambda a, b: -(-a // b),
}


def _affine_function(expression, dimensions):
    if isinstance(expression, ir.AffineConstantExpr):
        value = scalar(expression.value)
        return lambda operands: value
    if isinstance(expression, ir.AffineDimExpr):
        return operator.itemgetter(expression.position)
    if isinstance(expression, ir.AffineSymbolExpr):
        return operator.itemgetter(dimensions + expression.position)
    combine = _AFFINE_OPERATORS[type(expression)]
    left, right = (_affine_function(side, dimensions) for side in (expression.lhs, expression.rhs))
    return lambda operands: combine(left(operands), right(operands))


@pure("affine.apply", "affine.min", "affine.max")
def _affine(op):
    affine_map = op.attributes["map"].value
    functions = [_affine_function(result, affine_map.n_dims) for result in affine_map.results]
    pick = np.min if op.name == "affine.min" else np.max
    return lambda *operands: pick(np.broadcast_arrays(*(f(operands) for f in functions)), axis=0)


@effect("util.assume.int")
def _assume(op):
    promises = [
        [dict(re.findall(r"(\w+) = (\d+)", str(alternative))) for alternative in alternatives]
        for alternatives in op.attributes["assumptions"]
    ]

    def holds(number, umin=0, umax=2**64, udiv=1):
        return int(umin) <= number <= int(umax) and number % int(udiv) == 0

    def assume(threads, *values):
        for value, alternatives in zip(values, promises, strict=True):
            for number in set(unsigned(threads.active(value)).tolist()):
                if alternatives and not any(holds(number, **bounds) for bounds in alternatives):
                    raise Fault(f"{number} breaks the assumption {alternatives}")
        return values[0] if len(values) == 1 else values

    return assume
