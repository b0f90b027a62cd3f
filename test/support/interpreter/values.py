"""MLIR types and constants as NumPy data.

A scalar is an array with one entry per thread, and a vector has a row per thread. A value that is
the same in all threads keeps a single entry, which NumPy broadcasts. Integers are held signed.
"""

import math
import re

import ml_dtypes
import numpy as np
from iree.compiler import ir

from .faults import Fault, Unsupported

DTYPES = {
    "i1": np.bool_,
    "index": np.int64,
    **{f"{sign}i{bits}": f"int{bits}" for sign in ("", "s", "u") for bits in (8, 16, 32, 64)},
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
}
UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def dtype_of(mlir_type):
    """The dtype of a scalar type, or of a shaped type's elements."""
    name = str(getattr(mlir_type, "element_type", mlir_type))
    if name.startswith("!llvm.ptr"):
        name = "i64"
    if _holds_nibbles(mlir_type):
        name = "i8"
    if name not in DTYPES:
        raise Unsupported(f"the type {name} is not modelled")
    return np.dtype(DTYPES[name])


def shape_of(mlir_type, dynamic_sizes=()):
    """A type's shape, which is () for a scalar. Takes as many of `dynamic_sizes` as it needs."""
    sizes = iter(dynamic_sizes)
    shape = getattr(mlir_type, "shape", ())
    extents = tuple(uniform(next(sizes)) if size < 0 else size for size in shape)
    return (math.prod(extents) // 2,) if _holds_nibbles(mlir_type) else extents


def _holds_nibbles(mlir_type):
    """Such a tensor is held as a vector of its bytes."""
    return isinstance(mlir_type, ir.RankedTensorType) and str(mlir_type.element_type) == "i4"


def uniform(value):
    """The Python number that a scalar holds in every thread."""
    if len(value) > 1 and (value != value[0]).any():
        raise Fault("a value that must be the same in all threads is not")
    return value[0].item()


def scalar(number, dtype=np.int64):
    return np.array([number]).astype(dtype)


def unsigned(value):
    return value.view(UNSIGNED[value.itemsize])


def signed(value):
    """As a signed number, a true `i1` is -1."""
    return -value.astype(np.int8) if value.dtype == bool else value


def to_bytes(value):
    """One row of bytes per thread."""
    return np.ascontiguousarray(value).reshape(len(value), -1).view(np.uint8)


def from_bytes(rows, dtype, shape=()):
    return np.ascontiguousarray(rows).view(dtype).reshape(len(rows), *shape)


def rounded(value, dtype):
    """Converts to a float type with a single rounding to nearest."""
    if dtype.itemsize >= 4 or value.dtype == np.float32:
        return value.astype(dtype)
    # ml_dtypes goes through f32. Rounding that step to odd keeps it from making a false tie.
    exact = value.astype(np.float64)
    near = exact.astype(np.float32)
    bits = (unsigned(near) - (np.abs(near) > np.abs(exact))) | (near != exact)
    return bits.view(np.float32).astype(dtype)


def attribute(op, name, default=None):
    return op.attributes[name] if name in op.attributes else default  # noqa: SIM401 (no `get`)


def integer_attribute(op, name, default=None):
    return op.attributes[name].value if name in op.attributes else default


def keyword_attribute(op, name):
    """The `xor` of `#gpu.shuffle_mode<xor>`: the bindings cannot read dialects' enums."""
    return re.search(r"(\w+)>$", str(op.attributes[name]))[1]


def segments(op):
    """A function that splits an op's operands into its groups."""
    stops = np.cumsum(list(op.attributes["operandSegmentSizes"])).tolist()
    return lambda operands: [operands[i:j] for i, j in zip([0, *stops], stops, strict=False)]


def constant_array(constant, owner):
    """The data of a number or a dense attribute of the op `owner`, in its own shape."""
    if isinstance(constant, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr):
        dtype = np.bool_ if isinstance(constant, ir.BoolAttr) else dtype_of(constant.type)
        return scalar(constant.value, dtype).reshape(())
    is_dense = isinstance(constant, ir.DenseElementsAttr)
    if not is_dense and not str(constant).startswith("dense_resource<"):
        raise Unsupported(f"the constant {constant} is not modelled")
    dtype, shape = dtype_of(constant.type), shape_of(constant.type)
    if not is_dense:
        return np.frombuffer(_resource(constant, owner), dtype).reshape(shape)
    if constant.is_splat:
        return np.full(shape, constant_array(constant.get_splat_value(), owner))
    if dtype.type.__module__ == "numpy":
        return np.array(memoryview(constant)).astype(dtype)
    return _printed_floats(str(constant), dtype).reshape(shape)


def _printed_floats(text, dtype):
    """The bindings give no buffer for bf16 and fp8."""
    literal = text[len("dense<") : text.index(">")]
    if literal.startswith('"'):
        return np.frombuffer(bytes.fromhex(literal[3:-1]), dtype)
    bits = UNSIGNED[dtype.itemsize]
    numbers = [
        scalar(int(word, 16), bits).view(dtype) if "x" in word else scalar(float(word), dtype)
        for word in re.findall(r"[^\[\], ]+", literal)
    ]
    return np.concatenate([np.empty(0, dtype), *numbers])


def _resource(constant, owner):
    """A resource's bytes are only printed with the outermost op, after 4 bytes of alignment."""
    while owner.parent is not None:
        owner = owner.parent
    key = re.escape(re.match(r"dense_resource<(.*?)>", str(constant))[1])
    return bytes.fromhex(re.search(rf'\s{key}: "0x(\w*)"', owner.get_asm())[1])[4:]
