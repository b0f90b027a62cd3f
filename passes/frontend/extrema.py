"""PyTorch's clamps, and the greater or lesser of two tensors. IREE's would lose a NaN."""

from typing import Any

from ridgeline.passes.frontend.table import Op, Replacement, op_rule
from ridgeline.passes.frontend.tensors import BOOL, Tensor, full, where


@op_rule("aten.maximum", "aten.max.other", "aten.clamp_min", "aten.clamp_min.Tensor")
def _at_least(op: Op) -> Replacement:
    return _between(op, op.arguments[1], None)


@op_rule("aten.minimum", "aten.min.other", "aten.clamp_max", "aten.clamp_max.Tensor")
def _at_most(op: Op) -> Replacement:
    return _between(op, None, op.arguments[1])


@op_rule("aten.clamp", "aten.clamp.Tensor", "aten.hardtanh")
def _clamp(op: Op) -> Replacement:
    return _between(op, *op.arguments[1:])


@op_rule("aten.relu6")
def _relu6(op: Op) -> Replacement:
    return _between(op, 0, 6)


def _between(op: Op, low: Any, high: Any) -> Replacement:
    if (result := op.results[0]) is None or result.dtype.startswith(("si", "ui", "complex")):
        return None
    x: Tensor = op.arguments[0].to(result.dtype)
    for relation, bound in ("lt", low), ("gt", high):
        if isinstance(bound, Tensor):
            bound = bound.to(x.dtype)
            is_past = x.compare(relation, bound)
            if x.dtype != BOOL:
                is_past = is_past.apply("logical_or", bound.compare("ne", bound))
            x = where(is_past, bound, x)
        elif bound is not None:
            x = where(x.compare(relation, bound), full([], bound, x.dtype), x)
    return x
