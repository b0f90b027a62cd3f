"""Every scalar op that kernels translate, with hard inputs and its definition in NumPy."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from ridgeline.ir.arrays import to_numpy
from ridgeline.ir.dtypes import F32, F64, I1, I64, DType, dtype
from ridgeline.measure.operators.programs import Function

ELEMENTS = 2048
_RESULTS_PER_FUNCTION = 13

WIDE_FLOATS = [dtype(name) for name in ("f16", "bf16", "f32", "f64")]
BYTE_FLOATS = [dtype(name) for name in ("f8E4M3FN", "f8E5M2", "f8E4M3FNUZ", "f8E5M2FNUZ")]
INTEGERS = [dtype(name) for name in ("i8", "i16", "i32", "i64")]


@dataclass(frozen=True)
class ScalarOp:
    """`text` defines `%r` from `%in0` and `%in1`; floats reach `define` as float64.

    The result may be `ulps` off, in the type that it is computed in. Only `valid` points count.
    """

    text: str
    result: DType
    define: Callable
    ulps: float = 0
    valid: Callable = lambda a, b: np.ones(len(a), bool)


def _unary(function):
    return lambda a, b: function(a)


def _each(function):
    return np.vectorize(function, otypes=[np.float64])


def _extremum(pick, negative):
    """-0 is below +0."""
    zero = lambda a, b: np.where(negative(np.signbit(a), np.signbit(b)), -0.0, 0.0)  # noqa: E731
    return lambda a, b: np.where((a == 0) & (b == 0), zero(a, b), pick(a, b))


def _round_half_away(x):
    return np.copysign(np.trunc(x) + np.copysign(np.abs(x - np.trunc(x)) >= 0.5, x), x)


def _float_ops(t):
    exact = {"absf": np.abs, "ceil": np.ceil, "floor": np.floor, "trunc": np.trunc}
    exact |= {"round": _round_half_away, "roundeven": np.rint}
    names = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh"
    close = {name: getattr(np, name) for name in names.split()}
    inverses = "sin cos tan sinh cosh tanh"
    close |= {f"a{name}": getattr(np, f"arc{name}") for name in inverses.split()}
    close |= {"rsqrt": lambda x: 1 / np.sqrt(x), "erf": _each(math.erf), "erfc": _each(math.erfc)}
    binary = {
        "arith.addf": (np.add, 0.5),
        "arith.subf": (np.subtract, 0.5),
        "arith.mulf": (np.multiply, 0.5),
        "arith.divf": (np.divide, 1),
        "arith.remf": (np.fmod, 0),
        "arith.maximumf": (_extremum(np.maximum, np.logical_and), 0),
        "arith.minimumf": (_extremum(np.minimum, np.logical_or), 0),
        "math.copysign": (np.copysign, 0),
        "math.powf": (np.power, 5),
        "math.atan2": (np.arctan2, 5),
    }
    yield ScalarOp(f"%r = arith.negf %in0 : {t}", t, _unary(np.negative))
    for name, function in {**exact, **close}.items():
        yield ScalarOp(f"%r = math.{name} %in0 : {t}", t, _unary(function), 5 * (name in close))
    for name, (function, ulps) in binary.items():
        # A NaN's sign is not kept when its type changes.
        valid = {"valid": lambda a, b: b == b} if name == "math.copysign" else {}
        yield ScalarOp(f"%r = {name} %in0, %in1 : {t}", t, function, ulps, **valid)
    for name, function in {"maxnumf": np.fmax, "minnumf": np.fmin}.items():
        text = f"%r = arith.{name} %in0, %in1 : {t}"
        yield ScalarOp(text, t, function, valid=lambda a, b: (a != 0) | (b != 0))
    yield ScalarOp(f"%r = math.fma %in0, %in0, %in1 : {t}", t, _square_plus, 1)
    for name in ("isnan", "isinf", "isfinite"):
        yield ScalarOp(f"%r = math.{name} %in0 : {t}", I1, _unary(getattr(np, name)))
    yield ScalarOp(f"%r = arith.cmpf ult, %in0, %in1 : {t}", I1, lambda a, b: ~(a >= b))
    text = f"%c = arith.cmpf olt, %in0, %in1 : {t}\n%r = arith.select %c, %in0, %in1 : {t}"
    yield ScalarOp(text, t, lambda a, b: np.where(a < b, a, b))
    for n in (-2, 3, 7, 2**40 + 1):
        text = f"%n = arith.constant {n} : i64\n%r = math.fpowi %in0, %n : {t}, i64"
        yield ScalarOp(text, t, lambda a, b, n=n: np.power(a, n), 5)


def _square_plus(a, b):
    return (a.astype(np.longdouble) * a + b).astype(np.float64)


def _float_casts(t):
    for to in WIDE_FLOATS + BYTE_FLOATS:
        if to.bits != t.bits:
            name = "extf" if to.bits > t.bits else "truncf"
            yield ScalarOp(f"%r = arith.{name} %in0 : {t} to {to}", to, lambda a, b: a)
    for name in ("fptosi", "fptoui"):
        for to in (*INTEGERS[:2], I64):
            low = -(2 ** (to.bits - 1)) if name == "fptosi" else 0
            text = f"%r = arith.{name} %in0 : {t} to {to}"
            yield ScalarOp(text, to, _whole, valid=_fits(low, low + 2**to.bits))


def _whole(a, b):
    """The low 64 bits of the integer part."""
    return np.where(a < 2.0**63, a, a - 2.0**64).astype(np.int64)


def _fits(low, stop):
    return lambda a, b: (np.trunc(a) >= float(low)) & (a < float(stop))


def _integer_ops(t):
    def unsigned(x):
        return x % 2**t.bits

    def toward_zero(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    total = {
        "addi": lambda a, b: a + b,
        "subi": lambda a, b: a - b,
        "muli": lambda a, b: a * b,
        "andi": lambda a, b: a & b,
        "ori": lambda a, b: a | b,
        "xori": lambda a, b: a ^ b,
        "maxsi": max,
        "minsi": min,
        "maxui": lambda a, b: max(a, b, key=unsigned),
        "minui": lambda a, b: min(a, b, key=unsigned),
    }
    for name, function in total.items():
        yield ScalarOp(f"%r = arith.{name} %in0, %in1 : {t}", t, _on_integers(function))
    divisions = {
        "divsi": toward_zero,
        "remsi": lambda a, b: a - b * toward_zero(a, b),
        "floordivsi": lambda a, b: a // b,
        "ceildivsi": lambda a, b: -(-a // b),
        "divui": lambda a, b: unsigned(a) // unsigned(b),
        "remui": lambda a, b: unsigned(a) % unsigned(b),
        "ceildivui": lambda a, b: -(-unsigned(a) // unsigned(b)),
    }
    for name, function in divisions.items():
        text = f"%one = arith.constant 1 : {t}\n%b = arith.ori %in1, %one : {t}\n"
        text += f"%r = arith.{name} %in0, %b : {t}"
        odd = _on_integers(lambda a, b, function=function: function(a, b | 1))
        yield ScalarOp(text, t, odd, valid=lambda a, b: (a != -(2 ** (t.bits - 1))) | (b | 1 != -1))
    shifts = {
        "shli": lambda a, n: a << n,
        "shrsi": lambda a, n: a >> n,
        "shrui": lambda a, n: unsigned(a) >> n,
    }
    for name, function in shifts.items():
        text = f"%most = arith.constant {t.bits - 1} : {t}\n%n = arith.andi %in1, %most : {t}\n"
        text += f"%r = arith.{name} %in0, %n : {t}"
        yield ScalarOp(text, t, _on_integers(lambda a, b, f=function: f(a, b % t.bits)))
    counts = {
        "absi": lambda a, b: abs(a),
        "ctpop": lambda a, b: unsigned(a).bit_count(),
        "ctlz": lambda a, b: t.bits - unsigned(a).bit_length(),
        "cttz": lambda a, b: (a & -a).bit_length() - 1 if a else t.bits,
    }
    for name, function in counts.items():
        yield ScalarOp(f"%r = math.{name} %in0 : {t}", t, _on_integers(function))
    below = _on_integers(lambda a, b: unsigned(a) < unsigned(b))
    yield ScalarOp(f"%r = arith.cmpi ult, %in0, %in1 : {t}", I1, below)

    for suffix, read in (("si", int), ("ui", unsigned)):
        number = _on_integers(lambda a, b, read=read: read(a))
        if t != I64:
            yield ScalarOp(f"%r = arith.ext{suffix} %in0 : {t} to i64", I64, number)
        cast = "index_cast" + suffix.removeprefix("si")
        text = f"%i = arith.{cast} %in0 : {t} to index\n%r = arith.{cast} %i : index to i64"
        yield ScalarOp(text, I64, number)
        for to in WIDE_FLOATS:
            as_float = lambda a, b, read=read: np.array([float(read(int(x))) for x in a])  # noqa: E731
            yield ScalarOp(f"%r = arith.{suffix}tofp %in0 : {t} to {to}", to, as_float, 1)
    yield ScalarOp(f"%r = arith.trunci %in0 : {t} to i1", I1, lambda a, b: a & 1)
    for to in WIDE_FLOATS + BYTE_FLOATS[:1]:
        if to.bits == t.bits:
            same_bits = lambda a, b, to=to: a.view(to_numpy(to)).astype(np.float64)  # noqa: E731
            yield ScalarOp(f"%r = arith.bitcast %in0 : {t} to {to}", to, same_bits)


def _on_integers(function):
    def define(a, b):
        exact = [function(x, y) % 2**64 for x, y in zip(a.tolist(), b.tolist(), strict=True)]
        return np.array(exact, np.uint64).view(np.int64)

    return define


def _ops_on(t):
    if t in INTEGERS:
        return list(_integer_ops(t))
    if t in BYTE_FLOATS:
        return [*_float_casts(t), ScalarOp(f"%r = arith.addf %in0, %in1 : {t}", t, np.add)]
    return [*_float_ops(t), *_float_casts(t)]


def _hard_inputs(t, random):
    """Every pair of special values, and then numbers of all sizes."""
    stored = to_numpy(t)
    if t.is_float:
        info = ml_dtypes.finfo(stored)
        sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2.5, 3, 6, info.max, np.inf]
        special = np.array([*sizes, *(-float(x) for x in sizes), np.nan], np.float64)
    else:
        low = -(2 ** (t.bits - 1))
        special = np.array([low, low + 1, -7, -2, -1, 0, 1, 2, 7, -low - 1])
    pairs = np.array(list(itertools.product(special, repeat=2))).T.astype(stored)
    any_bits = random.integers(0, 256, (2, 512 * t.bytes), np.uint8).view(stored)
    any_bits[any_bits != any_bits] = pairs[0, -1]  # No signalling NaN.
    moderate = (random.standard_normal((2, ELEMENTS)) * random.choice([1, 20], ELEMENTS)).astype(
        stored
    )
    return np.ascontiguousarray(np.concatenate([pairs, any_bits, moderate], axis=1)[:, :ELEMENTS])


def _round(exact, t):
    """ml_dtypes would round a float64 twice, by way of float32."""
    info = ml_dtypes.finfo(to_numpy(t))
    step = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant)
    return (np.rint(exact / step) * step).astype(to_numpy(t)).astype(np.float64)


@dataclass(frozen=True)
class Batch:
    """One function that applies several ops to the same inputs."""

    name: str
    operand: DType
    ops: list[ScalarOp]

    def program(self, elements=ELEMENTS):
        code = Function({"n": elements}, "")
        inputs = [code.argument("n", self.operand) for _ in range(2)]
        results = {f"%v{i}r": code.empty("n", op.result) for i, op in enumerate(self.ops)}
        body = [
            op.text.replace("%", f"%v{i}").replace(f"%v{i}in", "%in")
            for i, op in enumerate(self.ops)
        ]
        return code.finish(self.name, *code.generic_results(inputs, results, body))

    def errors(self, function):
        """What `function`, which runs `program`, gets wrong."""
        with np.errstate(all="ignore"):
            a, b = _hard_inputs(self.operand, np.random.default_rng(0))
            results = function(a, b)
            results = results if isinstance(results, tuple | list) else [results]
            if self.operand.is_float:
                a, b = a.astype(np.float64), b.astype(np.float64)
            found = []
            for op, result in zip(self.ops, results, strict=True):
                result, exact = np.asarray(result), op.define(a, b)
                for i in np.flatnonzero(op.valid(a, b) & ~_agrees(op, result, exact))[:1]:
                    found.append(f"{op.text} on {a[i]}, {b[i]} gave {result[i]}, not {exact[i]}")
            return found


def _agrees(op, result, exact):
    if not op.result.is_float:
        return result == exact.astype(np.int64).astype(result.dtype)
    result, info = result.astype(np.float64), np.finfo(to_numpy(F64 if op.result == F64 else F32))
    slack = op.ulps * np.maximum(np.abs(exact) * info.eps, info.smallest_subnormal)
    slack = np.where(np.isfinite(exact), slack, 0)
    low, nearest, high = (_round(x, op.result) for x in (exact - slack, exact, exact + slack))
    same_zero = (exact != 0) | (np.signbit(result) == np.signbit(nearest))
    both_nan = np.isnan(result) & np.isnan(nearest)
    return (low <= result) & (result <= high) & same_zero | both_nan


def batches(*types):
    found = []
    for t in types or WIDE_FLOATS + BYTE_FLOATS + INTEGERS:
        ops = _ops_on(t)
        for first in range(0, len(ops), _RESULTS_PER_FUNCTION):
            found.append(Batch(f"{t}_{first}", t, ops[first : first + _RESULTS_PER_FUNCTION]))
    return found
