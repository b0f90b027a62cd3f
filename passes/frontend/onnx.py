"""ONNX's ops. A rule takes the op's inputs in order, and its attributes by name."""

from ridgeline.passes.frontend.table import rule
from ridgeline.passes.frontend.tensors import I32, Tensor, full, matmul, where


@rule("onnx.DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    axes = range(x.rank)
    low, high = x.amin(axes).clamp(high=0), x.amax(axes).clamp(low=0)
    scale = where(high.compare("ne", low), (high - low) / 255, 1)
    zero_point = (low / scale * -1).clamp(0, 255).apply("round")
    return ((x / scale).apply("round") + zero_point).clamp(0, 255), scale, zero_point


@rule("onnx.MatMulInteger")
def matmul_integer(
    left: Tensor, right: Tensor, left_zero: Tensor | None = None, right_zero: Tensor | None = None
) -> Tensor | None:
    """(A + a)(B + b), multiplied out, so that the product itself is one of signed bytes."""
    if min(left.rank, right.rank) < 2:
        return None
    if left_zero is not None and left_zero.rank == 1:
        left_zero = left_zero.unsqueeze(1)
    (left, a), (right, b) = _signed(left, left_zero), _signed(right, right_zero)
    row_sums, column_sums = left.to(I32).sum([-1], True), right.to(I32).sum([-2], True)
    return matmul(left, right, I32) + a * column_sums + b * (row_sums + a * left.size(-1))


def _signed(x: Tensor, zero_point: Tensor | None) -> tuple[Tensor, Tensor]:
    """Signed bytes, and what to add to them to get `x - zero_point`."""
    shift = 128 if x.dtype == "ui8" else 0
    offset = full([], shift, I32)
    signed = (x.to(I32) - shift).to("si8") if shift else x
    return signed, offset if zero_point is None else offset - zero_point.to(I32)
