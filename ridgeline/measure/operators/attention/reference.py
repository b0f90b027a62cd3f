"""Attention in float64, and how far from it a sound kernel may land."""

import math
from dataclasses import replace

import numpy as np

from ridgeline.ir.dtypes import F32, DType
from ridgeline.measure.checking import Expected, float_limits, sum_error
from ridgeline.measure.tensors import Tensor, Tensors

# Errors add up as a random walk, and this many root sums of their squared limits are 7 deviations.
_MARGIN = 4


def attend(
    tensors: Tensors,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    addend: Tensor | None,
    *,
    score_type: DType,
    cap: float | None,
    empty_row: float,
) -> Expected:
    """Operands are batch, head, position, depth. The program holds its scores in `score_type`.

    `addend` is the mask, in float64. Where it is -inf, K and V may hold anything.
    """
    xp, element = tensors.xp, tensors.dtype_of(q)
    q, k, v = (xp.nan_to_num(tensors.float64(x)) for x in (q, k, v))
    with np.errstate(all="ignore"):
        scores, score_error = _scores(tensors, q, k, addend, score_type, cap)
        top = xp.amax(scores, axis=-1, keepdims=True)
        is_empty = top == -math.inf
        scores = scores - xp.where(is_empty, 0.0, top)
        logs = scores - xp.log(_row_sums(tensors, xp.exp(scores)) + is_empty)
        weights = xp.exp(logs)
        value = _shared_product(weights, v)

        # A weight moves with its score and with their sum, is rounded, and is summed in f32.
        shift = score_error + _row_sums(tensors, weights * score_error)
        keys, (rounding, underflow) = k.shape[2], float_limits(element)
        relative = rounding + sum_error(keys) / 4
        error = xp.exp((logs + shift).clip(max=0)) - weights
        squares = (error + relative * weights + weights.clip(max=underflow)) ** 2
        walk = (
            _shared_product(squares, v * v) ** 0.5 + abs(value) * _row_sums(tensors, squares) ** 0.5
        )
    # Equal weights are all rounded the same way.
    return Expected(xp.where(is_empty, empty_row, value), element, _MARGIN * walk, relative)


def within_twice(tensors: Tensors, expected: Expected, theirs: Tensor) -> Expected:
    """Also limits each error to twice the largest of `theirs`.

    Theirs counts as no less than rounding the largest result may cost, since a few results can all
    be lucky.
    """
    xp, value = tensors.xp, expected.value
    errors = xp.nan_to_num(abs(tensors.float64(theirs) - value), nan=math.inf)
    their_error = float(xp.where(xp.isnan(value), 0.0, errors).max())
    _, exponent = math.frexp(float(xp.nan_to_num(abs(value)).max()))
    rounding, underflow = float_limits(expected.dtype)
    half_ulp = max(math.ldexp(rounding, exponent - 1), underflow)
    return replace(expected, limit=2 * max(their_error, half_ulp))


def _scores(
    tensors: Tensors,
    q: Tensor,
    k: Tensor,
    addend: Tensor | None,
    score_type: DType,
    cap: float | None,
) -> tuple[Tensor, Tensor]:
    """Each score, and the error that it may have."""
    xp, scale = tensors.xp, q.shape[-1] ** -0.5
    scores = _shared_product(q, k.mT) * scale
    lengths = _shared_product(_row_sums(tensors, q * q), _row_sums(tensors, k * k).mT) ** 0.5
    rounding, _ = float_limits(score_type)
    if cap:
        scores = xp.tanh(scores / cap) * cap
    error = float_limits(F32)[0] * 4 * scale * lengths + (4 if cap else 2) * rounding * abs(scores)
    if addend is None:
        return scores, error
    scores = scores + addend
    # A mask that absorbs the score even in f32 leaves it no error either.
    rounded = tensors.float64(tensors.cast(scores, F32))
    is_absorbed = (rounded == addend) & (addend < -(2**15))
    error = xp.where(is_absorbed, 0.0, error + 2 * rounding * abs(addend))
    return xp.where(is_absorbed, addend, scores), error


def _shared_product(left: Tensor, right: Tensor) -> Tensor:
    """Each head of `right` serves several neighbouring heads of `left`."""
    grouped = left.reshape(*right.shape[:2], -1, left.shape[-1])
    return (grouped @ right).reshape(*left.shape[:-1], right.shape[-1])


def _row_sums(tensors: Tensors, rows: Tensor) -> Tensor:
    return tensors.xp.sum(rows, axis=-1, keepdims=True)
