"""From PyTorch and from ONNX to a module, a report and a benchmark."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ridgeline


@pytest.mark.sweep
def test_from_pytorch(example, tmp_path):
    printed = example("from_pytorch.py", tmp_path, extras=["torch"])
    assert "matches PyTorch" in printed
    assert "main(300x256xf16)" in printed
    assert "matmul_Dx1024x256" in (tmp_path / "model.html").read_text()
    module = ridgeline.load(tmp_path / "model.vmfb", parameters=tmp_path / "model.irpa")
    assert module.main(np.ones((7, 256), np.float16)).shape == (7, 256)


@pytest.mark.sweep
def test_from_onnx(example, tmp_path):
    onnx = pytest.importorskip("onnx", reason="needs: pip install 'ridgeline[onnx]'")
    model = onnx.parser.parse_model("""
        <ir_version: 7, opset_import: ["" : 13]>
        layer (float[batch, 16] x) => (float[batch, 8] y) {
          product = MatMul(x, w)
          y = Relu(product)
        }""")
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in [(5, 16), (16, 8)])
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    path = tmp_path / "a layer.onnx"
    onnx.save(model, path)

    printed = example("from_onnx.py", path, tmp_path, "32x16xf32", extras=["onnx"])
    assert "layer(32x16xf32)" in printed
    assert "matmul_Dx8x16" in (tmp_path / "model.html").read_text()
    assert_allclose(ridgeline.load(tmp_path / "model.vmfb")(x), np.maximum(x @ w, 0), atol=1e-5)
