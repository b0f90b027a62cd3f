"""Arguments for a dispatch that no operator describes, and how closely its results must agree."""

from collections.abc import Sequence

import numpy as np

from ridgeline.formats.pack import Argument
from ridgeline.ir.arrays import parse_shape, to_numpy
from ridgeline.ir.dtypes import I1
from ridgeline.measure.checking import Expected
from ridgeline.measure.tensors import Tensor, Tensors

# Schedules add in different orders. This share of a typical element allows for that and for TF32,
# and still notices 16 missing terms in a sum of 16,384.
_TOLERANCE = 2**-7


def make_argument(tensors: Tensors, argument: Argument) -> Tensor | int:
    if argument.fill == "number":
        return argument.value
    shape, element = parse_shape(argument.type)
    if element.is_float:
        return tensors.random(shape, element)
    if argument.fill == "ramp":
        count = int(np.prod(shape))
        values = (np.arange(count) * argument.value // max(count - 1, 1)).reshape(shape)
    else:
        limit = 2 if element == I1 else min(argument.value, 2 ** (element.bits - 1))
        values = tensors.host_random.integers(0, max(limit, 1), shape)
    return tensors.put(np.asarray(values).astype(to_numpy(element)))


def close_to(tensors: Tensors, results: Sequence[Tensor]) -> list[Expected]:
    """Integers must be equal."""
    expected = []
    for result in results:
        element = tensors.dtype_of(result)
        if not element.is_float:
            expected.append(Expected(result, element))
            continue
        value = tensors.float64(result)
        typical = float(tensors.xp.nan_to_num(abs(value), posinf=0.0).mean())
        expected.append(Expected(value, element, _TOLERANCE * typical, _TOLERANCE))
    return expected
