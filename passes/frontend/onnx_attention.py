"""ONNX's attention ops, by way of PyTorch's. A rule takes its op's attributes by name."""

import math

from ridgeline.passes.frontend.attention import attention, capped_attention
from ridgeline.passes.frontend.table import Replacement, rule
from ridgeline.passes.frontend.tensors import BOOL, F32, Tensor, arange, cat, full, where

_ONNX_DOUBLE = 11


@rule("onnx.Attention")
def onnx_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    qk_matmul_output_mode: int = 0,
) -> Replacement:
    """The softmax is in f32. A program that uses the scores keeps its op."""
    q, k, v = _heads(query, q_num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    if not (q and k and v) or softmax_precision == _ONNX_DOUBLE or q.dtype != v.dtype:
        return None
    k, v = _after(past_key, k), _after(past_value, v)
    if mask is not None:
        # ONNX pads a mask that is too short, and says nothing of what an integer mask means.
        lengths = {mask.shape[-1], k.shape[-2]}
        is_short = mask.shape[-1] == 1 != k.shape[-2] or len(lengths - {None}) > 1
        if is_short or not (mask.is_float or mask.dtype == BOOL):
            return None
    if is_causal:
        mask = _causal(q, k, past_key, mask)
    if softcap > 0:
        result = capped_attention(q, k, v, mask, scale, softcap)
    else:
        result = attention(q, k, v, mask, 0.0, False, scale, enable_gqa=True)
    return result and (result if query.rank == 4 else _joined(result), k, v, None)


@rule("onnx.MultiHeadAttention")
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    padding: Tensor | None = None,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> Replacement:
    """Of `com.microsoft`, with separate operands and a padding mask of the keys, if any."""
    if key is None or value is None or query.rank != 3 or (padding and padding.rank != 2):
        return None
    if bias is not None:
        if key.rank != 3 or not (width := query.shape[-1]):
            return None
        query, key = query + bias.slice(0, 0, width), key + bias.slice(0, width, 2 * width)
        value = value + bias.slice(0, 2 * width)
    q, k, v = (_heads(x, num_heads) for x in (query, key, value))
    if not (q and k and v):
        return None
    # ONNX Runtime's back ends disagree on causal attention to another sequence.
    if unidirectional and (key.rank == 4 or q.shape[2] != k.shape[2]):
        return None
    k, v = _after(past_key, k), _after(past_value, v)
    if padding is not None:
        is_token = padding.compare("gt", 0).unsqueeze(1).unsqueeze(1)
        filtered = where(is_token, full([], 0.0, F32), mask_filter_value)
        mask = filtered if mask is None else mask.to(F32) + filtered
    if unidirectional:
        mask = _causal(q, k, past_key, mask)
    result = attention(q, k, v, mask, 0.0, False, scale or None, enable_gqa=False)
    return result and (_joined(result), k, v, None)


def _heads(x: Tensor, count: int) -> Tensor | None:
    """By batch, head, position and element."""
    if x.rank == 4:
        return x
    if x.rank != 3 or not count or not (width := x.shape[-1]):
        return None
    return x.unflatten(-1, (count, width // count)).transpose(1, 2)


def _joined(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).flatten(2)


def _after(past: Tensor | None, new: Tensor) -> Tensor:
    return new if past is None else cat([past, new], 2)


def _causal(query: Tensor, key: Tensor, past: Tensor | None, mask: Tensor | None) -> Tensor:
    """`mask`, hiding too the keys that come after each query."""
    positions = arange(query.size(2)).unsqueeze(1) + (0 if past is None else past.size(2))
    is_visible = positions.compare("ge", arange(key.size(2)))
    if mask is None:
        return is_visible
    return is_visible & mask if mask.dtype == BOOL else where(is_visible, mask, -math.inf)
