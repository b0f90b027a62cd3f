"""Each ONNX rule, against ONNX's reference evaluator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ridgeline
from support.onnx_models import imported, onnx

reference = pytest.importorskip("onnx.reference")

QUANTIZED = """
<ir_version: 8, opset_import: ["" : 17]>
main (float[2, rows, 24] x, int8[24, 10] signed, uint8[24, 10] unsigned, uint8[10] by_column)
    => (int32[2, rows, 10] a, int32[2, rows, 10] b, int32[2, rows, 10] c, float scale) {
  quantized, scale, zero = DynamicQuantizeLinear(x)
  a = MatMulInteger(quantized, signed, zero)
  b = MatMulInteger(quantized, unsigned, zero, by_column)
  c = MatMulInteger(quantized, unsigned)
}"""


@pytest.mark.sweep
def test_dynamic_quantization(tmp_path):
    model, random = onnx.parser.parse_model(QUANTIZED), np.random.default_rng(0)
    module = ridgeline.load(ridgeline.compile(imported(model, tmp_path)))
    weights = {
        "signed": random.integers(-128, 128, (24, 10), np.int8),
        "unsigned": random.integers(0, 256, (24, 10), np.uint8),
        "by_column": random.integers(0, 256, 10, np.uint8),
    }
    x = random.standard_normal((2, 7, 24), np.float32)
    for activations in (x, abs(x), -abs(x[:, :3])):
        inputs = {"x": activations, **weights}
        expected = reference.ReferenceEvaluator(model).run(None, inputs)
        for ours, theirs in zip(module.main(*inputs.values()), expected, strict=True):
            assert_allclose(ours, theirs, rtol=1e-6)


ATTENTION = """
<ir_version: 10, opset_import: ["" : 23]>
main (float[2, L, 32] q, float[2, L, 16] k, float[2, L, 16] v, float[2, 2, P, 8] past,
      bool[2, 1, L, T] flags, float[L, L] bias)
    => (float[2, L, 32] a, float[2, L, 32] b, float[2, L, 32] c, float[2, 2, T, 8] keys,
        float[2, 2, T, 8] values, float[2, 2, P, 8] d) {
  a = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1, scale=0.5>(q, k, v, bias)
  b, keys, values = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(
      q, k, v, flags, past, past)
  c = Attention<q_num_heads=4, kv_num_heads=2, softcap=2.0>(q, k, v, flags, past, past)
  d = Attention(past, past, past)
}"""


@pytest.mark.sweep
def test_attention(tmp_path):
    model, random = onnx.parser.parse_model(ATTENTION), np.random.default_rng(0)
    shapes = {"q": (2, 5, 32), "k": (2, 5, 16), "v": (2, 5, 16), "past": (2, 2, 3, 8)}
    inputs = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    inputs["flags"] = (random.random((2, 1, 5, 8)) < 0.7) & (np.arange(5) != 1)[:, None]
    inputs["bias"] = random.standard_normal((5, 5), np.float32)
    results = ridgeline.load(ridgeline.compile(imported(model, tmp_path))).main(*inputs.values())
    expected = reference.ReferenceEvaluator(model).run(None, inputs)
    for ours, theirs in zip(results, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.sweep
def test_multi_head_attention(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 17, "com.microsoft" : 1]>
        main (float[2, 5, 16] q, float[2, 5, 16] k, float[2, 5, 16] v, float[48] bias,
              int32[2, 5] padding) => (float[2, 5, 16] y) {
          y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(
              q, k, v, bias, padding)
        }""")
    random = np.random.default_rng(0)
    operands = random.standard_normal((3, 2, 5, 16), np.float32)
    bias, padding = random.standard_normal(48, np.float32), np.int32(np.arange(5) < [[5], [3]])
    module = ridgeline.load(ridgeline.compile(imported(model, tmp_path)))
    q, k, v = (operands + bias.reshape(3, 1, 1, 16)).reshape(3, 2, 5, 2, 8)
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / 8**0.5)
    weights *= np.tri(5) * padding[:, None, None]
    expected = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)
    assert_allclose(module.main(*operands, bias, padding), expected.reshape(2, 5, 16), atol=1e-5)


def test_an_op_without_a_lowering_is_named(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17, "custom" : 1]>
        main (float[4] x) => (float[4] y) { t = Relu(x) y = custom.Mystery(t) }""")
    with pytest.raises(
        ridgeline.CompileError, match=r"model\.mlir:5:\d+: cannot compile onnx\.Mystery:"
    ):
        ridgeline.compile(imported(model, tmp_path))
