"""PyTorch's `scaled_dot_product_attention`, held to one of its back ends at a time."""

import importlib
import math
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from ridgeline.measure.tensors import Tensor

# cuDNN is last, since it builds a plan for each new shape, and some callers need only one.
_FUSED = {
    "flash": "FLASH_ATTENTION",
    "efficient": "EFFICIENT_ATTENTION",
    "cudnn": "CUDNN_ATTENTION",
}


def sdpa_calls(
    torch: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    *,
    is_causal: bool,
    epilogue: Callable[[Tensor], Tensor],
) -> Iterator[tuple[str, Callable[[], Tensor]]]:
    """A named call for each fused back end that takes these operands, or else for `math`.

    What SDPA would otherwise do in each call is done beforehand: a boolean mask becomes an additive
    one, and K and V are repeated for a back end that refuses shared heads.
    """
    attention = importlib.import_module("torch.nn.attention")
    group = q.shape[1] // k.shape[1]
    if mask is not None:
        mask = mask[(None,) * (q.ndim - mask.ndim)]
        if mask.dtype == torch.bool:
            mask = q.new_zeros(mask.shape).masked_fill(~mask, -math.inf)

    def attend(backend: str, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        with attention.sdpa_kernel(getattr(attention.SDPBackend, backend)):
            result = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, mask, is_causal=is_causal, enable_gqa=q.shape[1] != k.shape[1]
            )
        return epilogue(result)

    @cache
    def repeated() -> tuple[Tensor, Tensor]:
        return k.repeat_interleave(group, dim=1), v.repeat_interleave(group, dim=1)

    is_taken = False
    for name, backend in _FUSED.items():
        if _runs(call := partial(attend, backend, q, k, v, mask)):
            is_taken = True
            yield name, call
        elif group > 1 and _runs(call := partial(attend, backend, q, *repeated(), mask)):
            is_taken = True
            yield f"{name} on repeated heads", call
    if not is_taken:
        yield "math", partial(attend, "MATH", q, k, v, mask)


def _runs(call: Callable[[], Tensor]) -> bool:
    # A refusal is an error, after a warning for each of its reasons.
    with warnings.catch_warnings(action="ignore"):
        try:
            call()
        except RuntimeError:
            return False
    return True
