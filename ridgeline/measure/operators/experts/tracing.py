"""Traces the ops of a mixture of experts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ridgeline.measure.operators.tracing import Extent, Trace, Traced


class ExpertTrace(Trace):
    def swiglu(self, both: Traced, half: int) -> Traced:
        return both[..., 0:half].apply("silu") * both[..., half : 2 * half]

    def take(self, table: Traced, indices: Traced) -> Traced:
        return table.apply("index.Tensor", [indices], shape=(*indices.shape, *table.shape[1:]))

    def grouped_mm(self, rows: Traced, weights: Traced, ends: Traced) -> Traced:
        like = replace(rows, shape=(rows.shape[0], weights.shape[2]))
        return self.operator("_grouped_mm", [rows, weights, ends, None, None], like)

    def gathered_mm(self, rows: Traced, weights: Traced, experts: Traced, *, is_nk: bool) -> Traced:
        chosen = self.take(weights, experts)
        product = rows.unsqueeze(1) @ (chosen.swapaxes(1, 2) if is_nk else chosen)
        return product.apply("squeeze.dim", 1, shape=product.shape[::2])

    def ranked(
        self, op: str, operands: Sequence[Any], shape: Sequence[Extent]
    ) -> tuple[Traced, Traced]:
        """The values and the indices of a sort or a top-k."""
        name = f"%{op}{len(self._lines)}"
        values = Traced(self, f"{name}#0", tuple(shape), operands[0].dtype)
        indices = replace(values, name=f"{name}#1", dtype=self.int64)
        call = f"torch.aten.{op} {self._typed(operands)} -> {values.type}, {indices.type}"
        self._lines.append(f"{name}:2 = {call}")
        return self._bind(values), self._bind(indices)
