"""PyTorch's scatters. They drop an update whose index is out of range, as -1 is in most."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ridgeline.passes.analysis.handles import definer
from ridgeline.passes.frontend.index_put import can_scatter, put, put_along
from ridgeline.passes.frontend.table import Replacement, rule
from ridgeline.passes.frontend.tensors import (
    BOOL,
    F32,
    F64,
    I64,
    TO_THE_END,
    Extent,
    Tensor,
    broadcast,
    from_value,
    full,
    plus,
    where,
)

# Scatters values, which it broadcasts, into a target at fixed indices.
_Putter: TypeAlias = Callable[[Tensor, Tensor, str | None], Tensor]

_LEGACY_NAMES = {None: None, "add": "sum", "multiply": "prod"}


@rule("aten.index_put", "aten.index_put.hacked_twin", "aten._unsafe_index_put")
def index_put(
    target: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor | None:
    given = {axis: index for axis, index in enumerate(indices) if index}
    if not isinstance(accumulate, bool) or not given or len(indices) > target.rank:
        return None
    if not can_scatter(target, *given.values()):
        return None
    return put(target, given, values, "sum" if accumulate else None, wraps=True)


@rule("aten.slice_scatter")
def whole_slice_scatter(
    target: Tensor, source: Tensor, dim: int, start: Any, stop: Any, step: Any
) -> Tensor | None:
    """Each `:` before an index leaves one of these, and at a dynamic size IREE copies for it."""
    is_whole = not start and (stop is None or stop == TO_THE_END) and step == 1
    return source if is_whole and source.rank == target.rank else None


@rule("aten.index_add")
def index_add(
    target: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1
) -> Tensor | None:
    return index_reduce(target, dim, index, source if alpha == 1 else source * alpha, "sum", True)


@rule("aten.index_reduce")
def index_reduce(
    target: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor | None:
    if not can_scatter(target, index) or not isinstance(dim, int):
        return None
    given = {dim % max(target.rank, 1): index.flatten()}

    def putter(into: Tensor, values: Tensor, reduce: str | None) -> Tensor:
        return put(into, given, values, reduce)

    alike = [axis for axis in range(target.rank) if axis not in given]
    return _reduced(putter, target, source, reduce, include_self, alike)


@rule("aten.scatter.src", "aten.scatter.value", "aten.scatter.reduce", "aten.scatter.value_reduce")
def scatter(
    target: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None
) -> Tensor | None:
    source = source if isinstance(source, Tensor) else full([], source, target.dtype)
    return scatter_reduce(target, dim, index, source, _LEGACY_NAMES[reduce], True)


@rule("aten.scatter_add")
def scatter_add(target: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor | None:
    return scatter_reduce(target, dim, index, source, "sum", True)


@rule("aten.scatter_reduce.two")
def scatter_reduce(
    target: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str | None, include_self: bool
) -> Tensor | None:
    if not can_scatter(target, index) or not isinstance(dim, int):
        return None
    dim, index = dim % max(target.rank, 1), index.with_rank(1)
    compact = _before_broadcast(index)

    def putter(into: Tensor, values: Tensor, reduce: str | None) -> Tensor:
        sizes = [1 if a != dim and n == 1 else index.size(a) for a, n in enumerate(into.shape)]
        for axis, extent in enumerate(values.shape):
            if extent is None or extent != sizes[axis]:
                values = values.slice(axis, 0, sizes[axis])
        return put_along(
            into, dim, compact, values if values.rank else values.expand(sizes), reduce
        )

    spanned = (a for a, n in enumerate(target.shape) if a != dim and n and n == index.shape[a])
    alike = [axis for axis in spanned if compact.shape[axis] == 1]
    return _reduced(putter, target, source, reduce, include_self, alike)


def _before_broadcast(index: Tensor) -> Tensor:
    """An index that is expanded along rows scatters whole rows."""
    op = definer(index.value)
    if op is None or op.name not in ("torch.aten.expand", "torch.aten.broadcast_to"):
        return index
    source = from_value(op.operands[0])
    return _before_broadcast(source).with_rank(index.rank) if isinstance(source, Tensor) else index


def _reduced(
    putter: _Putter,
    target: Tensor,
    source: Tensor,
    reduce: str | None,
    include_self: bool,
    alike: list[int],
) -> Tensor:
    """Along the axes that are `alike`, all the elements of `target` get as many updates."""
    if target.rank == 0:
        return _reduced(putter, target.flatten(), source, reduce, include_self, []).squeeze(0)
    if reduce and not include_self:
        target = putter(target, full([], _identity(reduce, target), target.dtype), None)
    if reduce != "mean":
        return putter(target, source, reduce)
    sizes = [1 if axis in alike else target.size(axis) for axis in range(target.rank)]
    counts = putter(full(sizes, int(include_self), I64), full([], 1, I64), "sum").clamp(1)
    sums = putter(target, source, "sum").widened()
    return sums.apply("div.Tensor_mode", counts.to(sums.dtype), None if sums.is_float else "floor")


def _identity(reduce: str, like: Tensor) -> float:
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    if like.is_float or like.dtype == BOOL:
        low, high = (-math.inf, math.inf) if like.is_float else (0, 1)
    else:
        limits = np.iinfo(like.dtype.replace("si", "int").replace("ui", "uint"))
        low, high = limits.min, limits.max
    return low if reduce == "amax" else high


@rule("aten._unsafe_masked_index_put_accumulate")
def masked_index_add(
    target: Tensor, mask: Tensor, indices: list[Tensor | None], values: Tensor
) -> Tensor | None:
    added = where(mask, values, 0).widened()
    return index_put(target.widened(), indices, added, True)


@rule("aten._unsafe_masked_index")
def masked_index(
    source: Tensor, mask: Tensor, indices: list[Tensor | None], fill: float
) -> Replacement:
    """An index that is masked out may be anything. A negative one counts from the end."""
    given = [index for index in indices if index]
    if len(given) != len(indices):
        return None
    shape = (*broadcast(*(index.shape for index in given)), *source.shape[len(given) :])
    inside = [
        where(index.compare("lt", 0), index + extent, index).clamp(0, plus(extent, -1))
        for index, extent in zip(given, source.sizes(), strict=False)
    ]
    return where(mask, source.apply("index.Tensor", inside, shape=shape), fill)


@rule("aten.embedding_dense_backward")
def embedding_backward(
    gradient: Tensor, indices: Tensor, count: Extent, padding_idx: int, scale_by_frequency: bool
) -> Tensor:
    if padding_idx != -1:
        indices = where(indices.compare("ne", padding_idx), indices, -1)
    sums = put(full([count, gradient.size(-1)], 0, gradient.dtype), {0: indices}, gradient, "sum")
    if not scale_by_frequency:
        return sums
    sums = sums.widened()
    return sums / _counts(indices, count).clamp(1).to(sums.dtype).unsqueeze(1)


@rule("aten.histc")
def histc(source: Tensor, bins: int, low: float, high: float) -> Tensor:
    x = source.flatten().to(F64 if source.dtype == F64 else F32)
    first, last = full([], low, x.dtype), full([], high, x.dtype)
    if low == high:
        first, last = x.amin([0]), x.amax([0])
        margin = first.compare("eq", last).to(x.dtype)
        first, last = first - margin, last + margin
    is_inside = x.compare("ge", first) & x.compare("le", last)
    position = where(is_inside, (x - first) * bins / (last - first), -1).to(I64)
    return _counts(position.clamp(high=bins - 1), bins)


def _counts(indices: Tensor, length: Extent) -> Tensor:
    """How often each number below `length` is among the indices."""
    return put(full([length], 0, I64), {0: indices}, full([], 1, I64), "sum")
