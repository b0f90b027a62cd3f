"""Checks Python values against a function's types, and converts them both ways."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.formats.report import ValueType
from ridgeline.ir.arrays import TensorType, spell_shape, to_numpy
from ridgeline.ir.dtypes import DType, dtype
from ridgeline.runtime.devices import Device
from ridgeline.runtime.dlpack import request_capsule
from ridgeline.runtime.signatures import ANY_TENSOR, STORAGE
from ridgeline.runtime.tensors import (
    ALIGNMENT_BYTES,
    DeviceTensor,
    borrow,
    from_hal_type,
    retyped,
    upload,
)

Sizes: TypeAlias = tuple[int, ...]
# Each tensor's shape, element type and device; and each one's address.
TorchReading: TypeAlias = tuple[tuple[Any, ...], list[int]]


def is_tensor(expected: ValueType) -> bool:
    return expected.shape is not None or expected in (ANY_TENSOR, STORAGE)


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_foreign(value: object) -> bool:
    """Whether it is another library's tensor, which is used where it lies."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray | DeviceTensor)


def as_device_tensor(device: Device, value: Any, expected: ValueType) -> DeviceTensor:
    if isinstance(value, DeviceTensor):
        if value.device is not device and value.__dlpack_device__() != device.dlpack_id:
            raise RidgelineError(f"it is on {value.device}, but the module is on {device}")
        return value
    if is_torch(value):
        return _borrow_torch(device, value)
    if isinstance(value, np.ndarray | np.generic):
        return upload(device, np.asarray(value))
    if hasattr(value, "__dlpack__"):
        return borrow(device, request_capsule(value, device.driver.default_stream))
    if isinstance(value, int | float) and expected.shape == ():
        element = dtype(expected.dtype)
        return upload(device, np.asarray(_number(value, element)).astype(to_numpy(element)))
    raise RidgelineError(f"expected {describe(expected)}, got {type(value).__name__}")


def packer(device: Device, expected: ValueType) -> Callable[[Any, Any], Sizes]:
    """A function that checks a value, adds it to the VM's argument list and gives its sizes."""
    check = lru_cache(maxsize=64)(partial(check_tensor, expected))

    def pack_tensor(inputs: Any, value: Any) -> Sizes:
        view = as_device_tensor(device, value, expected).writable().view
        shape = tuple(view.shape)
        relabel = check(shape, view.element_type)
        inputs.push_ref(view if relabel is None else retyped(view, relabel))
        return shape

    def pack_storage(inputs: Any, value: Any) -> Sizes:
        inputs.push_ref(as_device_tensor(device, value, expected).writable().view.get_buffer())
        return ()

    def pack_scalar(inputs: Any, value: Any) -> Sizes:
        word = scalar_word(value, expected)
        if isinstance(word, float):
            inputs.push_float(word)
            return ()
        inputs.push_int(word)
        return (word,)

    if expected == STORAGE:
        return pack_storage
    return pack_tensor if is_tensor(expected) else pack_scalar


def scalar_number(value: Any, expected: ValueType) -> int | float:
    element = dtype(expected.dtype)
    if element.kind == "other":
        raise RidgelineError(f"values of type {element} cannot be passed from Python")
    return _number(value, element)


def scalar_word(value: Any, expected: ValueType) -> int | float:
    """The number as the VM holds it."""
    element = dtype(expected.dtype)
    number = scalar_number(value, expected)
    if _is_vm_float(element):
        return number
    if element.is_float:
        return int(np.asarray(number, to_numpy(element)).view(f"u{element.bytes}"))
    return number - 2**64 if number >= 2**63 else number


def read_scalar(number: int | float, declared: ValueType) -> int | float:
    element = dtype(declared.dtype)
    if _is_vm_float(element) or element.bits not in (1, 8, 16, 32, 64):
        return number
    bits = np.asarray(int(number) % 2**element.bits, f"u{element.bytes}")
    value: int | float = bits.view(to_numpy(element)).item()
    return value


def result_converter(arguments: tuple[Any, ...]) -> Callable[[DeviceTensor], Any]:
    """Results are PyTorch's if an argument is; else they stay on the device if an argument is."""
    convert: Callable[[DeviceTensor], Any] = DeviceTensor.numpy
    for argument in arguments:
        if is_torch(argument):
            return _to_torch
        if hasattr(argument, "__dlpack__") and not isinstance(argument, np.ndarray):
            convert = _unchanged
    return convert


def describe(value_type: ValueType) -> str:
    if value_type == ANY_TENSOR:
        return "a tensor"
    if value_type.shape is None:
        return value_type.dtype
    return f"tensor<{TensorType(value_type.shape, dtype(value_type.dtype))}>"


def check_tensor(expected: ValueType, shape: Sizes, code: int) -> DType | None:
    """The element type to pass the tensor under, where that is not its own."""
    if expected.shape is None:
        return None
    actual, wanted = from_hal_type(int(code)), dtype(expected.dtype)
    if (
        len(shape) != len(expected.shape)
        or any(e is not None and e != a for a, e in zip(shape, expected.shape, strict=True))
        or not _accepts(wanted, actual)
    ):
        got = f"tensor<{spell_shape(shape, actual)}>"
        raise RidgelineError(f"expected {describe(expected)}, got {got}")
    return None if wanted == actual or wanted.kind == "index" else wanted


def _accepts(wanted: DType, actual: DType) -> bool:
    """A signless integer takes either signedness."""
    if wanted == actual or (wanted.name.startswith("i") and actual.name == f"u{wanted}"):
        return True
    return to_numpy(wanted) == to_numpy(actual)


def _is_vm_float(element: DType) -> bool:
    """Narrower floats travel as their bits."""
    return element.is_float and element.bits >= 32


def _number(value: Any, element: DType) -> int | float:
    try:
        if isinstance(value, str | bytes) or getattr(value, "ndim", 0) > 0:
            raise TypeError
        if element.is_float:
            return float(value)
        number = operator.index(int(value) if isinstance(value, np.bool_) else value)
    except (TypeError, OverflowError):
        raise RidgelineError(f"expected {element}, got {type(value).__name__}") from None
    low = 0 if element.name.startswith("u") else -(2 ** (element.bits - 1))
    if not low <= number < 2 ** (element.bits - element.name.startswith("s")):
        raise RidgelineError(f"{number} does not fit in {element}")
    return number


def read_torch(tensors: Sequence[Any]) -> TorchReading | None:
    """None unless all are PyTorch's, and compiled code can use their memory as it is."""
    try:
        addresses = list(map(sys.modules["torch"].Tensor.data_ptr, tensors))
    except (KeyError, TypeError, RuntimeError):
        return None  # The last is for one that is sparse, or has no memory.
    types = [
        (each.shape, each.dtype, each.device)
        for each in tensors
        if each.is_contiguous() and not (each.is_conj() or each.is_neg())
    ]
    is_ready = len(types) == len(tensors) > 0 and not math.gcd(*addresses) % ALIGNMENT_BYTES
    return (tuple(types), addresses) if is_ready else None


class TorchReader:
    """`read_torch` for one function. Dynamo's guards quickly recognise tensors like the last.

    The caller vouches that the first `settled` never change their shapes, strides and types.
    """

    def __init__(self, settled: int = 0) -> None:
        self._settled = settled
        self._last: tuple[Callable[..., bool], Any, tuple[Any, ...]] = lambda *_: False, None, ()

    def read(self, tensors: Sequence[Any]) -> TorchReading | None:
        are_alike, address, types = self._last
        if are_alike(*tensors[self._settled :]):
            addresses = list(map(address, tensors))
            return None if math.gcd(*addresses) % ALIGNMENT_BYTES else (types, addresses)
        if reading := read_torch(tensors):
            torch = sys.modules["torch"]
            guards = torch._C._dynamo.guards.TensorGuards(
                *tensors[self._settled :], dynamic_dims_sizes=None, dynamic_dims_strides=None
            )
            self._last = guards.check, torch.Tensor.data_ptr, reading[0]
        return reading


def readied(device: Device, tensor: Any, *, wait: bool) -> Any:
    """A PyTorch tensor, or a dense copy. With `wait`, any stream may have been writing it."""
    torch = sys.modules["torch"]
    if read_torch([tensor]) or tensor.layout is not torch.strided:
        return tensor
    if wait:
        with device.native:
            device.native.synchronize()
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _borrow_torch(device: Device, tensor: Any) -> DeviceTensor:
    torch = sys.modules["torch"]
    place = tensor.device
    if place.type != device.driver.torch_device_type or (place.index or 0) != device.index:
        raise RidgelineError(f"it is on {place}, but the module is on {device}")
    if tensor.layout is not torch.strided:
        raise RidgelineError(f"its layout is {tensor.layout}; call to_dense() on it")
    tensor = readied(device, tensor, wait=True)
    capsule = torch.utils.dlpack.to_dlpack(tensor)
    # Only empty tensors and 8-bit floats need the slower, general way.
    if tensor.itemsize == 1 or not tensor.numel():
        return borrow(device, capsule)
    device.is_shared = True
    return DeviceTensor(device, device.hal.from_dlpack_capsule(capsule))


def _unchanged(tensor: DeviceTensor) -> DeviceTensor:
    return tensor


def _to_torch(tensor: DeviceTensor) -> Any:
    return sys.modules["torch"].utils.dlpack.from_dlpack(tensor.__dlpack__())
