"""An .onnx file as the input of `ridge-compile`."""

import numpy as np
import pytest

import ridgeline
from ridgeline.tools.ridge_compile import main

onnx = pytest.importorskip("onnx")


def test_its_weights_may_lie_beside_it(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 18]>
        layer (float[batch, 4] x) => (float[batch, 4] y) { y = Add(x, w) }""")
    w = np.arange(4, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert main([str(tmp_path / "model.onnx"), f"-o={tmp_path / 'model.vmfb'}"]) == 0
    module = ridgeline.load(tmp_path / "model.vmfb")
    assert module(np.ones((2, 4), np.float32)).tolist() == [[1, 2, 3, 4]] * 2


@pytest.mark.parametrize(
    ("contents", "message"),
    [(None, "cannot read .*bad.onnx: No such"), (b"text", "cannot import .*bad.onnx: .*pars")],
)
def test_a_bad_file(tmp_path, contents, message):
    if contents:
        (tmp_path / "bad.onnx").write_bytes(contents)
    with pytest.raises(ridgeline.RidgelineError, match=message):
        ridgeline.compile(tmp_path / "bad.onnx")
