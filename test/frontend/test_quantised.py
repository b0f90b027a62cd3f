"""Quantised layers as PyTorch and ONNX spell them: each is right, and expands no weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support.interpreting import Interpreted
from support.onnx_models import imported, onnx
from support.pytorch import export, exported, torch

N, K, GROUP = 48, 256, 64
F, HALF = torch.nn.functional, torch.float16
sweep = pytest.mark.sweep


def scaled(q, zeros, scales):
    groups = q.view(*scales.shape, GROUP).to(HALF)
    return ((groups - zeros[..., None]) * scales[..., None]).flatten(1)


def nibbles(words, axis=-1):
    shifts = torch.arange(0, 32, 4, dtype=torch.int32)
    return (words.unsqueeze(axis) >> shifts.view(8, *[1] * (-1 - axis))) & 15


def by_channel(x, w, scales):
    return F.linear(x, w.to(HALF) * scales[:, None])


def stacked(x, w, zeros, scales):
    return F.linear(x, scaled(torch.stack([w & 15, w >> 4], -1), zeros, scales))


def halves(x, w, zeros, scales):
    return F.linear(x, scaled(torch.cat([w << 4 >> 4, w >> 4], -1), zeros, scales))


def shifted(x, w, zeros, scales):
    return F.linear(x, scaled(nibbles(w), zeros, scales))


def repeated(x, w, scales):
    q = ((w[..., None] >> torch.tensor([4, 0], dtype=torch.uint8)) & 15).view(N, K)
    return F.linear(x, (q.to(torch.int8) - 8).to(HALF) * scales.repeat_interleave(GROUP, 1))


def gptq(x, w, zeros, scales):
    q = nibbles(w, -2).view(-1, GROUP, N) - (nibbles(zeros).view(-1, 1, N) + 1)
    return x @ (q.to(HALF) * scales[:, None]).view(K, N)


def awq(x, w, scales):
    shifts = 4 * torch.tensor([0, 4, 1, 5, 2, 6, 3, 7], dtype=torch.int32)
    q = ((w[..., None] >> shifts) & 15).view(-1, GROUP, N)
    return x @ ((q - 8).to(HALF) * scales[:, None]).view(K, N)


def looked_up(x, w, table, scales):
    weights = table[nibbles(w).long()].view(N, -1, GROUP) * scales[..., None]
    return F.linear(x, weights.view(N, K))


def in_f32(x, w, zeros, scales):
    groups = (nibbles(w).view(N, -1, GROUP) - zeros[..., None]).float() * scales[..., None].float()
    return F.linear(x, groups.view(N, K).to(HALF))


def on_the_left(x, w, scales):
    return (w.to(HALF) * scales[:, None]) @ x[0].T


def batched(x, w, scales):
    return x[0].view(-1, 2, K // 2).transpose(0, 1) @ (w.to(HALF) * scales[..., None]).mT


def reordered(x, w, scales, groups):
    return F.linear(x, w.to(HALF) * scales[:, groups])


def codes(dtype, *shape):
    return torch.randint(256, (*shape[:-1], shape[-1] * dtype.itemsize)).byte().view(dtype)


def small(*shape):
    """With these, every product and sum is exact."""
    return torch.randint(-2, 3, shape).to(HALF)


def operands(layer):
    by_group = small(N, K // GROUP), small(N, K // GROUP)
    return {
        by_channel: (codes(torch.int8, N, K), small(N)),
        stacked: (codes(torch.uint8, N, K // 2), *by_group),
        halves: (codes(torch.int8, N, K // 2), *by_group),
        shifted: (codes(torch.int32, N, K // 8), *by_group),
        repeated: (codes(torch.uint8, N, K // 2), by_group[0]),
        gptq: (codes(torch.int32, K // 8, N), codes(torch.int32, 4, N // 8), small(4, N)),
        awq: (codes(torch.int32, K, N // 8), small(4, N)),
        looked_up: (codes(torch.int32, N, K // 8), small(16), by_group[0]),
        in_f32: (codes(torch.int32, N, K // 8), by_group[0].to(torch.int32), by_group[1]),
        on_the_left: (codes(torch.uint8, N, K), small(N)),
        batched: (codes(torch.int8, 2, N, K // 2), small(2, N)),
        reordered: (codes(torch.int8, N, K), by_group[0], torch.randint(K // GROUP, (K,))),
    }[layer]


def assert_one_launch(source, target, expected, *inputs):
    results = Interpreted(source, target).run("main", *(x.numpy() for x in inputs))
    assert_array_equal(results[0], expected.numpy())
    assert len(results.launches) == 1


@sweep
@pytest.mark.parametrize(("target", "rows"), [("h100", 1), ("a100", 130), ("gfx942", 4)])
@pytest.mark.parametrize(
    "layer",
    [
        by_channel,
        stacked,
        halves,
        shifted,
        repeated,
        gptq,
        awq,
        looked_up,
        in_f32,
        on_the_left,
        batched,
        reordered,
    ],
)
def test_each_spelling_in_pytorch_is_one_exact_launch(layer, target, rows):
    torch.manual_seed(0)
    inputs = small(1, rows, K), *operands(layer)
    assert_one_launch(exported(layer, *inputs), target, layer(*inputs), *inputs)


@sweep
def test_a_modules_own_weights_stay_packed():
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("w", codes(torch.uint8, 1024, 2048))
            self.register_buffer("scales", small(1024, 4096 // GROUP))

        def forward(self, x):
            return stacked(x, self.w, self.scales, self.scales)

    report = Interpreted(export(Layer(), [small(4, 4096)], None), "h100").report
    assert {site.kernel for site in report.dispatches} == {"skinny_gemm"}


@sweep
def test_arithmetic_on_bytes_wraps(assert_as_eager):
    def arithmetic(signed, unsigned):
        results = signed - 8, unsigned + 200, 3 - signed, unsigned * 7, unsigned - signed.byte()
        return tuple(result.int() for result in results)

    assert_as_eager(arithmetic, codes(torch.int8, 4, 9), codes(torch.uint8, 9))


N_BITS = """
<ir_version: 10, opset_import: ["" : 17, "com.microsoft" : 1]>
main (float16[1, 3, 96] x, uint8[24, 3, 16] w, float16[72] scales, uint8[48] packed_zeros,
      float16[72] zeros, float16[24] bias)
    => (float16[1, 3, 24] a, float16[1, 3, 24] b, float16[1, 3, 24] c) {
  a = com.microsoft.MatMulNBits<K=96, N=24, bits=4, block_size=32>(x, w, scales)
  b = com.microsoft.MatMulNBits<K=96, N=24, bits=4, block_size=32>(x, w, scales, packed_zeros)
  c = com.microsoft.MatMulNBits<K=96, N=24, bits=4, block_size=32>(x, w, scales, zeros, , bias)
}"""


@sweep
def test_matmul_n_bits(tmp_path):
    random = np.random.default_rng(0)
    w, packed_zeros = (random.integers(256, size=s, dtype=np.uint8) for s in ((24, 3, 16), 48))
    x, scales, zeros, bias = (
        random.integers(-2, 3, shape).astype(np.float16) for shape in ((1, 3, 96), 72, 72, 24)
    )
    program = Interpreted(imported(onnx.parser.parse_model(N_BITS), tmp_path), "h100")
    results = program.run("main", x, w, scales, packed_zeros, zeros, bias)

    def fields(packed):
        return np.stack([packed & 15, packed >> 4], -1).reshape(24, -1).astype(np.float32)

    points = np.full((24, 3), 8), fields(packed_zeros)[:, :3], zeros.reshape(24, 3)
    for result, zero, addend in zip(results, points, (0, 0, bias), strict=True):
        weights = (fields(w).reshape(24, 3, 32) - zero[..., None]) * scales.reshape(24, 3, 1)
        assert_array_equal(result, np.float16(x @ weights.reshape(24, 96).T + addend))
    # One launch may unpack the zero points.
    assert sum("matmul" not in launch.name for launch in results.launches) <= 1
    assert not any("prepare" in launch.name for launch in results.launches)


QDQ = """
<ir_version: 10, opset_import: ["" : 21]>
main (uint8[20, 48] x, float x_scale, uint8 x_zero, int8[48, 48] w, float[48] scales,
      int8[48] zeros, float[48] bias) => (float[20, 48] a, float[20, 48] b, float[20, 48] c) {
  real = DequantizeLinear(x, x_scale, x_zero)
  by_column = DequantizeLinear<axis=1>(w, scales, zeros)
  by_row = DequantizeLinear<axis=0>(w, scales, zeros)
  a = MatMul(real, by_column)
  b = Gemm<transB=1>(real, by_row, bias)
  c = MatMul(real, by_row)
}"""


@sweep
def test_dequantised_bytes_are_multiplied_as_integers_unless_scaled_along_k(tmp_path):
    random = np.random.default_rng(0)
    x = random.integers(256, size=(20, 48), dtype=np.uint8)
    w, zeros = (random.integers(-128, 128, shape, np.int8) for shape in ((48, 48), 48))
    scales, bias = random.random((2, 48), np.float32)
    program = Interpreted(imported(onnx.parser.parse_model(QDQ), tmp_path), "a100")
    results = program.run("main", x, np.float32(0.5), np.uint8(131), w, scales, zeros, bias)
    real, w = (x - 131.0) * 0.5, w.astype(np.float64)
    by_row = (w - zeros[:, None]) * scales[:, None]
    expected = real @ ((w - zeros) * scales), real @ by_row.T + bias, real @ by_row
    for ours, theirs in zip(results, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-5, atol=0.02)
    kernels = [site.kernel for site in program.report.dispatches if site.merged_into is None]
    assert (kernels.count("matrix_core_gemm"), kernels.count("f32_gemm")) == (2, 1)
