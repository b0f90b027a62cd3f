"""The ops that reach the compiler as they are, and the table by which PyTorch expands the rest.

Every op that is kept is one more lowering to trust, so they are few: Core ATen, the ops that the
front end has a rule for, and a few whose expansions would hide what they do.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._export.utils import _is_cia_op, _is_preservable_cia_op
from torch._ops import OpOverload

from ridgeline.passes import rewrite_ops  # noqa: F401  It fills the table.
from ridgeline.passes.frontend.table import RULES
from ridgeline.torch.layouts import is_empty

aten = torch.ops.aten

_ALSO_KEPT = {
    *("aten.max_pool1d", "aten.max_pool2d", "aten.max_pool3d"),
    *("aten.silu", "aten.hardswish", "aten.hardsigmoid", "aten.tril", "aten.triu", "aten.roll"),
    *("aten._unsafe_view", "aten.transpose.int", "aten.split.Tensor", "aten.lift_fresh_copy"),
    *("aten.zeros", "aten.ones", "aten.to.dtype"),
    *("aten.empty_like", "aten.zeros_like", "aten.ones_like", "aten.full_like"),
    *("aten.new_empty", "aten.new_zeros", "aten.new_ones", "aten.new_full"),
    *("aten.max", "aten.min", "aten.sym_size.int", "aten._safe_softmax"),
    "prims.convert_element_type",
}
# IREE lacks these, or imports them with another meaning.
_EXPANDED = [
    *(aten._native_batch_norm_legit, aten._native_batch_norm_legit_functional),
    *(aten._native_batch_norm_legit_no_training, aten._batch_norm_no_update),
    *(aten.native_batch_norm, aten.native_batch_norm_backward),
    *(aten.native_layer_norm, aten.native_layer_norm_backward),
    *(aten.native_group_norm, aten.native_group_norm_backward),
    *(aten._adaptive_avg_pool2d, aten._log_softmax, aten.grid_sampler_2d),
    *(aten.upsample_nearest1d, aten.upsample_nearest2d, aten.upsample_nearest3d),
    *(aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d),
    *(aten.reflection_pad1d, aten.reflection_pad2d, aten.reflection_pad3d),
    *(aten.replication_pad1d, aten.replication_pad2d, aten.replication_pad3d),
    *(aten.select_scatter, aten.take),
]


def op_name(op: Any) -> str:
    """As the front end spells it."""
    return str(op).removesuffix(".default") if isinstance(op, OpOverload) else str(op.__name__)


def is_kept(op: OpOverload) -> bool:
    name = op_name(op)
    is_core = torch.Tag.core in op.tags and "backward" not in name
    return is_core or name in RULES or name in _ALSO_KEPT


@cache
def kept_composites() -> list[OpOverload]:
    """The dispatcher expands these before any table is consulted, unless it is told not to."""
    return [op for op in _named([*RULES, *sorted(_ALSO_KEPT)]) if _is_preservable_cia_op(op)]


@cache
def table() -> dict[OpOverload, Callable[..., Any]]:
    """For the ops that are not composite."""
    usual = _core_aten_decompositions_post_autograd()
    return {
        **{op: expand for op, expand in usual.items() if not is_kept(op) and not _is_cia_op(op)},
        **get_decompositions(_EXPANDED),
        aten._to_copy.default: _to_copy,
        aten.cat.default: _cat,
        aten.kthvalue.default: _kth_value,
        aten.squeeze.dims: _squeeze,
    }


def _named(names: Sequence[str]) -> Iterator[OpOverload]:
    for name in names:
        if name.startswith("aten."):
            with suppress(AttributeError):  # Some are IREE's own names.
                op = attrgetter(name)(torch.ops)
                yield op if isinstance(op, OpOverload) else op.default


def _to_copy(x: Tensor, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    """IREE would fill a tensor of the new type, and then copy into it."""
    keeps_layout = options.get("memory_format") in (None, torch.preserve_format)
    if device not in (None, x.device) or options.get("pin_memory") or not keeps_layout:
        return NotImplemented
    return x.clone() if dtype in (None, x.dtype) else torch.ops.prims.convert_element_type(x, dtype)


def _squeeze(x: Tensor, dims: Sequence[int]) -> Any:
    for axis in sorted({dim % x.ndim for dim in dims if x.ndim}, reverse=True):
        x = x.squeeze(axis)
    return aten.alias(x)


def _kth_value(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    if not x.ndim:
        return NotImplemented
    parts = (each.narrow(dim, k - 1, 1) for each in torch.sort(x, dim=dim, stable=True))
    dense = (each.clone(memory_format=torch.contiguous_format) for each in parts)
    return tuple(each if keepdim else each.squeeze(dim) for each in dense)


def _cat(parts: Sequence[Tensor], dim: int = 0) -> Any:
    """Without its empty parts, such as the one with which a growing KV cache starts."""
    full = [x for x in parts if not is_empty(x)]
    if len(full) in (0, len(parts)) or len({x.dtype for x in parts}) > 1:
        return NotImplemented
    return aten.cat(full, dim)
