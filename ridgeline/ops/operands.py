"""The tensors of one call, on the device where they are."""

import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from ridgeline.errors import RidgelineError
from ridgeline.ir.arrays import Array, from_numpy_name, spell_shape
from ridgeline.ir.dtypes import DType
from ridgeline.ops.cache import carrier, function_for
from ridgeline.runtime import Device, DeviceTensor, open_device
from ridgeline.runtime.arguments import as_device_tensor, is_torch, read_torch, result_converter
from ridgeline.runtime.devices import open_torch_device
from ridgeline.runtime.drivers import DRIVERS, LOCAL
from ridgeline.runtime.signatures import ANY_TENSOR
from ridgeline.runtime.tensors import retyped


class Operands:
    """If any tensor is on a GPU, the op runs there, and NumPy arrays are copied to it.

    `types` is all that decides how the op runs, and is quick to make and to hash.
    """

    __slots__ = ("_given", "_reading", "names", "types", "values")

    def __init__(self, names: Sequence[str], *tensors: Any) -> None:
        self.names, self._given = names, tensors
        self.values: Sequence[Any] = tensors
        self._reading = read_torch(tensors)
        if self._reading:
            self.types = self._reading[0]
            return
        if not all(map(is_torch, tensors)):
            device = _device_of(names, tensors)
            self.values = [_on(device, *each) for each in zip(names, tensors, strict=True)]
        self.types = tuple((each.shape, each.dtype, each.device) for each in self.values)

    def array(self, position: int) -> Array:
        """A copy on the host, once the device is idle."""
        value, name = self.values[position], self.names[position]
        return _on(_device_of([name], [value]), name, value).numpy()

    def call(self, call: "Call", blocking: bool) -> Any:
        """The result has the element type of the data, which is moved as integers."""
        values, data, reading = self.values, self.values[call.data], self._reading
        if call.carriers:
            values, reading = [*values], None
            for position, integer in call.carriers:
                values[position] = _viewed(values[position], integer)
        result = function_for(call.program, call.device).call(
            (*values, *call.counts), blocking, reading
        )
        if not isinstance(result, DeviceTensor):
            return result if values[call.data] is data else result.view(data.dtype)
        return result_converter(self._given)(_viewed(result, data.dtype))


class Operand(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: DType
    place: Any

    def __str__(self) -> str:
        return f"tensor<{spell_shape(self.shape, self.dtype)}>"

    @property
    def carrier(self) -> DType:
        return carrier(self.dtype.bytes)

    def check_rank(self, rank: int) -> None:
        if len(self.shape) != rank:
            raise RidgelineError(f"{self.name} must be {rank}-D, but is {self}")

    def check_integers(self) -> None:
        self.check_rank(1)
        if self.dtype.name not in ("i32", "i64", "si32", "si64"):
            raise RidgelineError(f"{self.name} must be int32 or int64, but is {self}")

    def check_offsets(self) -> None:
        self.check_integers()
        if not self.shape[0]:
            raise RidgelineError(f"{self.name} is empty, but needs at least its leading 0")


class Call(NamedTuple):
    """`program` takes the tensors and then `counts`. `data` is the position of what it moves.

    `carriers` pairs the position of each tensor that is passed as other integers with their type.
    """

    program: str
    device: Device
    data: int
    carriers: tuple[tuple[int, DType], ...]
    counts: tuple[int, ...]
    tables: int

    @staticmethod
    def of(
        program: str, operands: Sequence[Operand], data: int, counts: Sequence[int], tables: int = 0
    ) -> "Call":
        device = max(
            (_device_at(each.place) for each in operands), key=lambda d: d.driver is not LOCAL
        )
        for each in operands:
            if _device_at(each.place) is not device:
                raise RidgelineError(f"{each.name} is on {each.place}, but the op runs on {device}")
        carriers = tuple((at, o.carrier) for at, o in enumerate(operands) if o.dtype != o.carrier)
        return Call(program, device, data, carriers, tuple(counts), tables)


def read_types(names: Sequence[str], types: Sequence[Any]) -> list[Operand]:
    def element(name: str, given: Any) -> DType:
        try:
            return given if isinstance(given, DType) else from_numpy_name(str(given).split(".")[1])
        except RidgelineError as error:
            raise RidgelineError(f"{name}: {error}") from None

    return [
        Operand(name, tuple(shape), element(name, given), place)
        for name, (shape, given, place) in zip(names, types, strict=True)
    ]


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise RidgelineError(f"{name} must be an integer, not {type(value).__name__}") from None


def check_count(name: str, number: int) -> None:
    if not 0 <= number < 2**48:
        raise RidgelineError(f"{name} must be from 0 to 2^48, but is {number}")


def _on(device: Device, name: str, tensor: Any) -> DeviceTensor:
    try:
        return as_device_tensor(device, tensor, ANY_TENSOR)
    except RidgelineError as error:
        raise RidgelineError(f"{name}: {error}") from None


def _device_of(names: Sequence[str], tensors: Sequence[Any]) -> Device:
    for name, tensor in zip(names, tensors, strict=True):
        if not hasattr(tensor, "__dlpack_device__"):
            raise RidgelineError(f"{name} must be a tensor, not {type(tensor).__name__}")
        kind, index = tensor.__dlpack_device__()
        for driver in DRIVERS.values():
            if driver is not LOCAL and driver.dlpack_device_type == kind:
                return open_device(f"{driver.name}:{index}")
    return open_device(LOCAL.name)


def _device_at(place: Any) -> Device:
    return place if isinstance(place, Device) else open_torch_device(place)


def _viewed(tensor: Any, element: DType) -> Any:
    if is_torch(tensor):
        plain = tensor.resolve_conj().resolve_neg()
        return plain.view(getattr(sys.modules["torch"], f"int{element.bits}"))
    return DeviceTensor(tensor.device, retyped(tensor.view, element), tensor.is_read_only)
