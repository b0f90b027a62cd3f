"""PyTorch's attention ops, as `iree_linalg_ext.attention`.

IREE's own import takes only masks of the query's rank and one dynamic batch axis. It also rounds
the scale to the query's type, and copies masks and shared keys for every head.
"""

import math
from collections.abc import Sequence

from ridgeline.passes.frontend.table import Replacement, rule
from ridgeline.passes.frontend.tensors import (
    Tensor,
    TensorType,
    arange,
    broadcast,
    full,
    structured,
    where,
)

_SCALE = 3  # Its place among the operands.


@rule("aten.scaled_dot_product_attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor | None:
    if dropout != 0 or not isinstance(scale, float | None) or not isinstance(is_causal, bool):
        return None
    if is_causal:
        visible = arange(query.size(-2)).unsqueeze(1).compare("ge", arange(key.size(-2)))
        if mask is not None:
            return None
        mask = visible
    rank = max(query.rank, key.rank, value.rank)
    query, key, value = (x.with_rank(rank) for x in (query, key, value))
    mask = mask and mask.with_rank(rank)
    if not enable_gqa or query.shape[-3] == key.shape[-3]:
        return _attend(query, key, value, mask, scale)
    heads, shared_heads = query.shape[-3], key.shape[-3]
    if not heads or not shared_heads or shared_heads != value.shape[-3]:
        return None
    groups = shared_heads, heads // shared_heads
    mask = mask and mask.unflatten(-3, (1, 1) if mask.shape[-3] == 1 else groups)
    grouped = _attend(
        query.unflatten(-3, groups), key.unsqueeze(-3), value.unsqueeze(-3), mask, scale
    )
    return grouped.flatten(-4, -3)


@rule("aten._scaled_dot_product_flash_attention_for_cpu")
def flash_attention_for_cpu(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float,
    is_causal: bool,
    mask: Tensor | None,
    scale: float | None,
) -> Replacement:
    return attention(query, key, value, mask, dropout, is_causal, scale, enable_gqa=True), None


def capped_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None, cap: float
) -> Tensor | None:
    """Of operands with four axes. It is spelled out, since IREE's op has no soft cap."""
    (_, heads, _, depth), shared_heads = query.shape, key.shape[1]
    if not (heads and shared_heads and depth):
        return None

    def repeated(x: Tensor) -> Tensor:
        batch, _, *matrix = x.sizes()
        return (
            x.unsqueeze(2)
            .expand([batch, shared_heads, heads // shared_heads, *matrix])
            .flatten(1, 2)
        )

    scores = (query @ repeated(key).transpose(2, 3)).widened()
    scores = (scores * ((depth**-0.5 if scale is None else scale) / cap)).apply("tanh") * cap
    if mask is not None:
        is_added = mask.is_float
        scores = scores + mask.to(scores.dtype) if is_added else where(mask, scores, -math.inf)
    weights = scores.apply("softmax.int", -1, None)
    weights = where(scores.compare("eq", -math.inf), full([], 0.0, scores.dtype), weights)
    return weights.to(value.dtype) @ repeated(value)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None
) -> Tensor:
    """The operands have one rank. The map of broadcast keys or masks leaves that axis out."""
    query = _with_batch_of(query, [key, value, *filter(None, [mask])])
    key, value = _with_batch_of(key, [value]), _with_batch_of(value, [key])
    batch = [f"b{axis}" for axis in range(query.rank - 2)]
    axes = [*batch, "query", "depth", "key", "width"]
    sources = [(query, [*batch, "query", "depth"])]
    sources.append(_unbroadcast(key, [*batch, "key", "depth"], query.shape[:-2]))
    sources.append(_unbroadcast(value, [*batch, "key", "width"], query.shape[:-2]))
    if mask is not None:
        if mask.shape[-1] == 1:
            mask = mask.expand([*mask.sizes()[:-1], key.size(-2)])
        sources.append(_unbroadcast(mask, [*batch, "query", "key"], query.shape[:-1]))

    operands, indices = [x for x, _ in sources], [names for _, names in sources]
    result = TensorType((*query.shape[:-1], value.shape[-1]), query.dtype)
    names, types = [f"%in{at}" for at in range(len(operands))], [x.type.builtin for x in operands]
    indices.insert(_SCALE, [])
    names.insert(_SCALE, "%scale")
    types.insert(_SCALE, "f32")
    indices.append([*batch, "query", "width"])
    maps = ", ".join(f"affine_map<({', '.join(axes)}) -> ({', '.join(each)})>" for each in indices)
    return structured(
        operands,
        result,
        [*((query, axis) for axis in range(query.rank - 1)), (operands[2], -1)],
        f"""iree_linalg_ext.attention <indexing_maps = [{maps}]>
          ins({", ".join(names)} : {", ".join(types)}) outs(%empty : {result.builtin}) {{
            ^bb0(%score: f32): iree_linalg_ext.yield %score : f32
          }} -> {result.builtin}""",
        before=_scale(query, scale),
    )


def _scale(query: Tensor, scale: float | None) -> str:
    """By default, 1 over the root of the head size."""
    if scale is None and (depth := query.shape[-1]):
        scale = depth**-0.5
    if scale is not None:
        return f"%scale = arith.constant {scale:.9e} : f32"
    return f"""%last = arith.constant {query.rank - 1} : index
      %depth = tensor.dim %in0, %last : {query.type.builtin}
      %whole = arith.index_cast %depth : index to i64
      %real = arith.sitofp %whole : i64 to f32
      %scale = math.rsqrt %real : f32"""


def _with_batch_of(x: Tensor, others: Sequence[Tensor]) -> Tensor:
    batch = broadcast(x.shape[:-2], *(other.shape[:-2] for other in others))
    if not (spread := [axis for axis, extent in enumerate(batch) if x.shape[axis] == 1 != extent]):
        return x
    sizes = x.sizes()
    for axis in spread:
        sizes[axis] = next(other for other in others if other.shape[axis] != 1).size(axis)
    return x.expand(sizes)


def _unbroadcast(
    x: Tensor, axes: list[str], extents: Sequence[int | None]
) -> tuple[Tensor, list[str]]:
    """Without the leading axes along which it is broadcast to `extents`."""
    for axis in reversed(range(len(extents))):
        if x.shape[axis] == 1 != extents[axis]:
            x, axes = x.squeeze(axis), [*axes[:axis], *axes[axis + 1 :]]
    return x, axes
