"""Ops that rearrange registers: one-dimensional vectors and LLVM structs."""

import numpy as np

from .decoding import pure
from .faults import Unsupported
from .values import dtype_of, from_bytes, shape_of, to_bytes


def _length(vector):
    shape = shape_of(vector.type)
    if len(shape) != 1:
        raise Unsupported(f"{vector.type} is not one-dimensional")
    return shape[0]


@pure("vector.broadcast")
def _broadcast(op):
    length = _length(op.result)
    return lambda x: x.reshape(len(x), -1).repeat(length * len(x) // x.size, axis=1)


@pure("vector.extract")
def _extract(op):
    _length(op.operands[0])
    if len(op.operands) > 1:
        raise Unsupported("a dynamic position in a vector is not modelled")
    position = op.attributes["static_position"][0]
    return lambda vector: vector[:, position]


def stacked(*elements):
    """The vector of these scalars."""
    result = np.empty((max(map(len, elements)), len(elements)), elements[0].dtype)
    for position, element in enumerate(elements):
        result[:, position] = element
    return result


@pure("vector.from_elements")
def _from_elements(op):
    _length(op.result)
    return stacked


@pure("vector.extract_strided_slice")
def _extract_slice(op):
    start = op.attributes["offsets"][0].value
    stop = start + _length(op.result)
    return lambda vector: vector[:, start:stop]


@pure("vector.shuffle")
def _shuffle(op):
    _length(op.result)
    picks = list(op.attributes["mask"])

    def shuffle(a, b):
        rows = max(len(a), len(b))
        return np.concatenate([x.repeat(rows // len(x), axis=0) for x in (a, b)], axis=1)[:, picks]

    return shuffle


@pure("vector.bitcast", "llvm.bitcast")
def _bitcast(op):
    dtype, shape = dtype_of(op.result.type), shape_of(op.result.type)
    if np.bool_ in (dtype, dtype_of(op.operands[0].type)):
        raise Unsupported("bit casts of i1 are not modelled")
    return lambda value: from_bytes(to_bytes(value), dtype, shape)


@pure("llvm.extractvalue")
def _extract_field(op):
    (position,) = op.attributes["position"]
    return lambda struct: struct[position]
