"""The host's tensors: immutable values that know which of their bytes have been written."""

import math
from dataclasses import dataclass

import numpy as np
from iree.compiler import ir

from .decoding import pure
from .faults import Fault
from .memory import GARBAGE
from .values import dtype_of, scalar, segments, shape_of, uniform


@dataclass(frozen=True)
class Tensor:
    """`written` has the array's shape and then a flag per byte, or is None if all are set."""

    array: np.ndarray
    written: np.ndarray | None = None

    @staticmethod
    def empty(shape, dtype):
        if min(shape, default=0) < 0:
            raise Fault(f"a tensor has the shape {shape}")
        data = np.full(math.prod(shape) * dtype.itemsize, GARBAGE, np.uint8)
        return Tensor(data.view(dtype).reshape(shape), np.zeros((*shape, dtype.itemsize), bool))

    def copy(self):
        return Tensor(self.array.copy(), None if self.written is None else self.written.copy())

    def flat(self):
        """Views of the bytes and of their flags."""
        flags = None if self.written is None else self.written.reshape(-1)
        return np.ascontiguousarray(self.array).reshape(-1).view(np.uint8), flags

    def flags(self):
        shape = (*self.array.shape, self.array.itemsize)
        return np.ones(shape, bool) if self.written is None else self.written

    def reinterpreted(self, shape, dtype):
        data, flags = self.flat()
        if math.prod(shape) * dtype.itemsize != len(data):
            raise Fault(f"a tensor of shape {self.array.shape} is used with the shape {shape}")
        flags = None if flags is None else flags.reshape(*shape, dtype.itemsize)
        return Tensor(data.view(dtype).reshape(shape), flags)

    def window(self, starts, lengths):
        for start, length, size in zip(starts, lengths, self.array.shape, strict=True):
            if not 0 <= start <= start + length <= size:
                raise Fault(f"out-of-bounds slice: {length} from {start} of a dimension of {size}")
        return (*(slice(i, i + n) for i, n in zip(starts, lengths, strict=True)), ...)

    def sliced(self, starts, lengths):
        window = self.window(starts, lengths)
        flags = None if self.written is None else self.written[window]
        return Tensor(self.array[window], flags).copy()

    def contents(self, what):
        """The array, which must be whole."""
        if self.written is not None and not self.written.all():
            missing = np.argwhere(~self.written.all(axis=-1))
            raise Fault(
                f"{what} has {len(missing)} unwritten elements of {self.array.size}, "
                f"the first at {missing[0].tolist()}"
            )
        if self.array.dtype == np.bool_ and (self.flat()[0] > 1).any():
            raise Fault(f"{what} holds an i1 that is neither 0 nor 1")
        return self.array


def is_tensor(mlir_type):
    return isinstance(mlir_type, ir.RankedTensorType) or str(mlir_type) == "!hal.buffer_view"


def held(array, mlir_type):
    """An array as the interpreter holds a value of this type."""
    return Tensor(array) if is_tensor(mlir_type) else array[None]


def _integers(values):
    return [uniform(value) for value in values]


@pure("hal.tensor.import")
def _import(op):
    tensor_type = op.result.type
    encoding = op.attributes["target_encoding"].value
    dtype = dtype_of(tensor_type)

    def import_(tensor, *sizes):
        given, shape = tensor.array, shape_of(encoding, sizes)
        same_integers = given.dtype.kind == "u" and f"i{given.itemsize}" == dtype_of(encoding)
        if given.shape != shape or not (given.dtype == dtype_of(encoding) or same_integers):
            raise Fault(f"an input of {given.dtype} and shape {given.shape} is no {encoding}")
        return tensor.reinterpreted(shape_of(tensor_type, sizes), dtype)

    return import_


@pure("hal.tensor.export")
def _export(op):
    encoding = op.attributes["source_encoding"].value
    dtype = dtype_of(encoding)
    if str(encoding.element_type).startswith("ui"):
        dtype = np.dtype(f"u{dtype.itemsize}")
    return lambda tensor, *sizes: tensor.reinterpreted(shape_of(encoding, sizes), dtype)


@pure("hal.tensor.barrier", "util.optimization_barrier")
def _barrier(op):
    count = len(op.results)
    return lambda *operands: operands[0] if count == 1 else operands[:count]


@pure("flow.tensor.clone", "flow.tensor.barrier", "flow.tensor.transfer", "hal.tensor.alias")
def _same_tensor(op):
    return lambda tensor, *_: tensor


@pure("hal.buffer_view.dim")
def _buffer_dimension(op):
    axis = op.attributes["index"].value

    def dimension(tensor):
        if axis >= tensor.array.ndim:
            raise Fault(f"an input of shape {tensor.array.shape} has no dimension {axis}")
        return scalar(tensor.array.shape[axis])

    return dimension


@pure("tensor.dim")
def _dimension(op):
    return lambda tensor, axis: scalar(tensor.array.shape[uniform(axis)])


@pure("flow.tensor.empty", "flow.tensor.alloca")
def _empty(op):
    tensor_type = op.result.type
    return lambda *sizes: Tensor.empty(shape_of(tensor_type, sizes), dtype_of(tensor_type))


@pure("flow.tensor.splat")
def _splat(op):
    tensor_type = op.result.type
    return lambda value, *sizes: Tensor(np.full(shape_of(tensor_type, sizes), value[0]))


@pure("flow.tensor.reshape", "flow.tensor.bitcast")
def _reshape(op):
    tensor_type, split = op.result.type, segments(op)

    def reshape(*operands):
        (tensor,), _, sizes = split(operands)
        return tensor.reinterpreted(shape_of(tensor_type, sizes), dtype_of(tensor_type))

    return reshape


@pure("flow.tensor.slice")
def _slice(op):
    split = segments(op)

    def slice_(*operands):
        (tensor,), _, starts, lengths, _ = split(operands)
        return tensor.sliced(_integers(starts), _integers(lengths))

    return slice_


@pure("flow.tensor.update")
def _update(op):
    split = segments(op)

    def update(*operands):
        (target,), _, starts, (part,), _ = split(operands)
        window = target.window(_integers(starts), part.array.shape)
        result = Tensor(target.array, target.flags()).copy()
        result.array[window], result.written[window] = part.array, part.flags()
        return result

    return update


@pure("flow.tensor.load")
def _load(op):
    split = segments(op)

    def load(*operands):
        (tensor,), _, indices = split(operands)
        element = tensor.sliced(_integers(indices), [1] * len(indices))
        return element.contents("a tensor that the host reads").reshape(1)

    return load
