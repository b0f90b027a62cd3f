"""What the operators of experts share: their sizes, and PyTorch's forms of them."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from ridgeline.measure.operators.operator import Operator
from ridgeline.measure.tensors import Tensor

PRECISIONS = ("bf16", "f16", "f32")
FORMS = ("grouped", "gathered")
FORM_MEANING = "how the program spells it: _grouped_mm of sorted rows, or bmm of w[expert]"

# Hidden and intermediate sizes, experts, and how many of them a token takes.
MODELS = {"mixtral": (4096, 14336, 8, 2), "qwen3": (2048, 768, 128, 8)}
TOKENS = (1, 64, 2048)

# A copy of more weights than this loses by far, if it fits at all.
_MOST_GATHERED_BYTES = 2**32


@dataclass(frozen=True)
class OfExperts(Operator):
    backends: ClassVar[tuple[str, ...]] = ("torch_best", "ridgeline")
    metrics: ClassVar[tuple[str, ...]] = (
        *("latency", "speedup", "tflops", "gbps", "accuracy", "schedule"),
    )
    cold_l2 = True

    @abstractmethod
    def in_form(self, torch: Any, form: str) -> Callable[..., Tensor] | None:
        """One of `FORMS`, or a `loop` over the experts."""

    @property
    @abstractmethod
    def gathered_bytes(self) -> int:
        """Of the largest `w[expert]`."""

    def in_each_form(
        self, torch: Any, inputs: Sequence[Tensor]
    ) -> Iterator[tuple[str, Callable[[], Tensor]]]:
        """Eager, and compiled unless the host must know the routing."""
        torch.compiler.reset()
        fits = self.gathered_bytes <= _MOST_GATHERED_BYTES
        for form in ("loop", "grouped", *(["gathered"] if fits else [])):
            if (function := self.in_form(torch, form)) is None:
                continue
            yield form, partial(function, *inputs)
            # Inductor has `_grouped_mm` only for bf16.
            if form == "gathered" or (form == "grouped" and inputs[0].dtype == torch.bfloat16):
                # With this tuning it fuses the lookup into a matrix-vector product, as in gpt-fast.
                options = {"compile_threads": 1, "coordinate_descent_tuning": form == "gathered"}
                compiled = torch.compile(function, dynamic=False, options=options)
                # It tunes in its first call, which the profiler should not record.
                compiled(*inputs)
                yield f"compiled {form}", partial(compiled, *inputs)


def looped_mm(torch: Any, rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """`torch._grouped_mm`, as transformers runs it where that is missing."""
    result, start = rows.new_empty(len(rows), weights.shape[2]), 0
    for matrix, end in zip(weights, ends.tolist(), strict=True):
        if end > start:
            torch.mm(rows[start:end], matrix, out=result[start:end])
        start = end
    return result


def swiglu(torch: Any, both: Tensor) -> Tensor:
    gate, up = both.chunk(2, dim=-1)
    return torch.nn.functional.silu(gate) * up
