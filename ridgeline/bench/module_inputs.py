"""Makes the inputs of a function to be timed, from its signature and the user's flags."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.formats.report import Signature, ValueType
from ridgeline.ir.arrays import Array, TensorType, from_numpy, parse_shape, spell_shape, to_numpy
from ridgeline.ir.dtypes import I1, DType, dtype
from ridgeline.runtime.arguments import is_tensor
from ridgeline.runtime.signatures import ANY_TENSOR


@dataclass(frozen=True)
class Input:
    """`spelling` is how `--input` would give it. `is_zeroed` marks integers that we chose."""

    value: Array | int | float
    spelling: str
    is_zeroed: bool = False


@dataclass(frozen=True)
class InputMaker:
    """`extent` gives a dynamic dimension's size from its input's position and its axis.

    Integers may be indices, which compiled code does not check. So they are 0 unless the user
    vouches for the range below `index_limit`.
    """

    extent: Callable[[int, int], int]
    index_limit: int | None = None

    def make(self, signature: Signature, given: Sequence[str]) -> list[Input]:
        # Guessing the rest could break a tie between sizes, such as a batch that inputs share.
        if given and len(given) != len(signature.inputs):
            raise RidgelineError(
                f"--input must be given once for each of the {len(signature.inputs)} inputs of "
                f"{signature.name}, or not at all; got {len(given)}"
            )
        inputs = []
        for position, declared in enumerate(signature.inputs):
            try:
                text = given[position] if given else self._default(position, declared)
                inputs.append(self._read(text, declared, np.random.default_rng(position)))
            except (RidgelineError, MemoryError, ValueError, OverflowError) as error:
                raise RidgelineError(f"input {position} of {signature.name}: {error}") from None
        return inputs

    def _default(self, position: int, declared: ValueType) -> str:
        if declared == ANY_TENSOR:
            raise RidgelineError("the module does not record its shape; give it with --input")
        element = dtype(declared.dtype)
        if declared.shape is None:
            return "1" if element.is_float else "0"
        shape = [
            self.extent(position, axis) if extent is None else extent
            for axis, extent in enumerate(declared.shape)
        ]
        return str(TensorType(tuple(shape), element))

    def _read(self, text: str, declared: ValueType, random: np.random.Generator) -> Input:
        if not is_tensor(declared):
            element, digits = dtype(declared.dtype), text.removeprefix(f"{declared.dtype}=")
            if element.kind == "other":
                raise RidgelineError(f"a value of type {element} cannot be made")
            return Input(_number(digits, element), f"{element}={digits}")
        if text.startswith("@") or text.endswith(".npy"):
            array = _load(Path(text.removeprefix("@")), declared)
            return Input(array, spell_shape(array.shape, from_numpy(array.dtype)))
        spelling, has_values, values = text.partition("=")
        shape, element = parse_shape(spelling)
        if has_values:
            return Input(_listed(values, shape, element), text if len(text) < 40 else spelling)
        if element == I1 or element.kind not in ("integer", "index"):
            normal = random.standard_normal(shape, dtype=np.float32)
            array = np.asarray(normal > 0 if element == I1 else normal)
            return Input(array.astype(to_numpy(element), copy=False), spelling)
        if self.index_limit is None:
            # `full` touches its pages; untouched ones would all be the same page of zeros.
            return Input(np.full(shape, 0, to_numpy(element)), f"{spelling}=0", is_zeroed=True)
        limit = min(self.index_limit, np.iinfo(to_numpy(element)).max + 1)
        return Input(random.integers(0, limit, shape, dtype=to_numpy(element)), spelling)


def _number(text: str, element: DType) -> int | float:
    try:
        return float(text) if element.is_float else int(text)
    except ValueError:
        raise RidgelineError(f"{text!r} is not a number of type {element}") from None


def _listed(values: str, shape: tuple[int, ...], element: DType) -> Array:
    """One number for all elements, or one for each."""
    words = values.translate(str.maketrans("[],", "   ")).split()
    array = np.array([_number(word, element) for word in words], to_numpy(element))
    if len(words) == 1:
        return np.full(shape, array[0])
    if len(words) != math.prod(shape):
        raise RidgelineError(f"expected 1 or {math.prod(shape)} numbers, got {len(words)}")
    return array.reshape(shape)


def _load(path: Path, declared: ValueType) -> Array:
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise RidgelineError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError) as error:
        raise RidgelineError(f"{path} is not a .npy file of numbers: {error}") from None
    # NumPy saves bf16 and fp8 as raw bytes.
    if array.dtype.kind == "V" and declared.shape is not None:
        element = to_numpy(dtype(declared.dtype))
        return array.view(element) if element.itemsize == array.itemsize else array
    return array.astype(array.dtype.newbyteorder("="), copy=False)
