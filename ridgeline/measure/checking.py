"""Judges results against a reference, element by element."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import ml_dtypes
import numpy as np

from ridgeline.ir.arrays import spell_shape, to_numpy
from ridgeline.ir.dtypes import DType
from ridgeline.measure.tensors import Tensor, Tensors

# Other software rounds between the steps of a fused computation, a few times at most.
_PEER_ROUNDINGS = 8


@dataclass(frozen=True)
class Sample:
    """Some `positions` along an `axis` that has `extent` of them.

    Elsewhere, no element may be larger than `bound`, which shows up poison and NaN.
    """

    axis: int
    positions: list[int]
    extent: int
    bound: float

    def of(self, whole: Tensor) -> Tensor:
        return whole[(*[slice(None)] * self.axis, self.positions)]


@dataclass(frozen=True)
class Expected:
    """One result, whose elements have type `dtype`.

    A `value` of that type must be matched bit for bit. A float64 `value` may be missed by one
    rounding to `dtype`, plus `absolute + relative * |value|` for the arithmetic before it.
    No error of ours may pass `limit`. With a `sample`, `value` is only that part of the result.
    """

    value: Tensor
    dtype: DType
    absolute: float | Tensor = 0.0
    relative: float = 0.0
    limit: float = math.inf
    sample: Sample | None = None

    @property
    def shape(self) -> list[int]:
        """Of the whole result."""
        shape = list(self.value.shape)
        if self.sample:
            shape[self.sample.axis] = self.sample.extent
        return shape


def float_limits(element: DType) -> tuple[float, float]:
    """The relative error of one rounding, and the smallest number."""
    limits = ml_dtypes.finfo(to_numpy(element))  # type: ignore[no-untyped-call]
    return float(limits.eps) / 2, float(limits.smallest_subnormal)


def sum_error(terms: int) -> float:
    """What a sum of products in f32 may lose, where its result has a deviation of 1.

    Matrix units truncate once for every 16 terms, and rounding errors add up as a random walk.
    """
    return 2**-22 * (terms / 16 + 4 * math.sqrt(terms) + 16)


def find_error(
    tensors: Tensors, results: Sequence[Tensor], expected: Sequence[Expected], *, ours: bool
) -> str | None:
    """Says what is wrong with `results`, if anything. Only ours are held to a single rounding."""
    if len(results) != len(expected):
        return f"gave {len(results)} results in place of {len(expected)}"
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        found_type = spell_shape(result.shape, tensors.dtype_of(result))
        wanted_type = spell_shape(wanted.shape, wanted.dtype)
        if found_type != wanted_type:
            return f"result {number} is {found_type}, not {wanted_type}"
        found = wanted.sample.of(result) if wanted.sample else result
        if found.dtype == wanted.value.dtype != tensors.xp.float64:
            wrong = tensors.bits(found) != tensors.bits(wanted.value)
        else:
            wrong = _out_of_tolerance(tensors, tensors.float64(found), wanted, ours)
        if wrong.any():
            where = _describe(tensors, wrong, found, wanted.value, wanted.sample)
            return f"result {number}: {where}"
        if wanted.sample and (stray := _find_stray(tensors, result, wanted.value, wanted.sample)):
            return f"result {number}: {stray}"
    return None


def find_difference(
    tensors: Tensors, first: Sequence[Tensor], second: Sequence[Tensor]
) -> str | None:
    """Says where two runs on the same inputs differ in any bit."""
    for number, (before, after) in enumerate(zip(first, second, strict=True)):
        changed = tensors.bits(before) != tensors.bits(after)
        if changed.any():
            where = _describe(tensors, changed, after, before)
            return f"result {number} changed on a second run: {where}"
    return None


class Verifier:
    """`find_error` for many candidates. Bits that were right once need no second look."""

    def __init__(self, tensors: Tensors, expected: Sequence[Expected], *, ours: bool) -> None:
        self._find_error = partial(find_error, tensors, expected=expected, ours=ours)
        self._find_difference = partial(find_difference, tensors)
        self._right: Sequence[Tensor] | None = None

    def __call__(self, results: Sequence[Tensor]) -> str | None:
        if self._right is not None and not self._find_difference(self._right, results):
            return None
        fault = self._find_error(results)
        if fault is None:
            self._right = results
        return fault


def _out_of_tolerance(tensors: Tensors, found: Tensor, wanted: Expected, ours: bool) -> Tensor:
    xp, value = tensors.xp, wanted.value
    rounding, underflow = float_limits(wanted.dtype) if wanted.dtype.is_float else (0.0, 0.0)
    # A NaN or an infinity in the reference earns no tolerance: it has to be matched.
    magnitude = xp.nan_to_num(xp.abs(value), posinf=0.0)
    allowed = magnitude * (rounding + wanted.relative) + (wanted.absolute + underflow)
    if ours and wanted.limit < math.inf:
        allowed = allowed.clip(max=wanted.limit)
    if not ours and 0 not in value.shape:
        allowed = allowed + _PEER_ROUNDINGS * rounding * (magnitude + magnitude.mean())
    with np.errstate(invalid="ignore"):
        close = xp.abs(found - value) <= allowed
    return ~(close | (found == value) | (xp.isnan(found) & xp.isnan(value)))


def _find_stray(tensors: Tensors, whole: Tensor, wanted: Tensor, sample: Sample) -> str | None:
    """NaN is in order where the sample has some too."""
    magnitude = abs(whole)
    with np.errstate(invalid="ignore"):
        expects_nan = tensors.xp.isnan(wanted).any()
        stray = magnitude > sample.bound if expects_nan else ~(magnitude <= sample.bound)
    if not stray.any():
        return None
    index = _first(tensors, stray)
    return f"the element at {list(index)} is {whole[index].item():.9g}, beyond ±{sample.bound:.3g}"


def _first(tensors: Tensors, flags: Tensor) -> tuple[int, ...]:
    first = int(tensors.bits(flags).reshape(-1).argmax())
    return tuple(int(i) for i in np.unravel_index(first, tuple(flags.shape)))


def _describe(
    tensors: Tensors, wrong: Tensor, found: Tensor, wanted: Tensor, sample: Sample | None = None
) -> str:
    index = _first(tensors, wrong)
    place = list(index)
    if sample:
        place[sample.axis] = sample.positions[index[sample.axis]]
    return (
        f"{int(wrong.sum())} of {len(wrong.reshape(-1))} elements differ; the first, at "
        f"{place}, is {found[index].item():.9g} and not {wanted[index].item():.9g}"
    )
