"""ONNX models as programs."""

import subprocess
import sys

import pytest

onnx = pytest.importorskip("onnx")


def imported(model, folder):
    onnx.save(model, folder / "model.onnx")
    importer = [sys.executable, "-m", "iree.compiler.tools.import_onnx"]
    subprocess.run([*importer, folder / "model.onnx", "-o", folder / "model.mlir"], check=True)
    return folder / "model.mlir"
