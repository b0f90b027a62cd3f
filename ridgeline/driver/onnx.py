"""Imports an .onnx file with IREE's importer."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from ridgeline.errors import CompileError, RidgelineError

# IREE lacks the older forms of many ops, so a model is first upgraded to this.
_OLDEST_OPSET = 17


def import_onnx(name: str, destination: Path) -> None:
    """In a process of its own, since ONNX's shape inference crashes on some models."""
    if find_spec("onnx") is None:
        raise RidgelineError(f"reading {name} needs ONNX: pip install 'ridgeline[onnx]'")
    importer = [sys.executable, "-P", "-m", "iree.compiler.tools.import_onnx"]
    arguments = [Path(name).absolute(), f"--opset-version={_OLDEST_OPSET}", "-o", destination]
    ended = subprocess.run([*importer, *map(str, arguments)], capture_output=True, text=True)
    if ended.returncode:
        errors = [line for line in ended.stderr.splitlines() if "Error: " in line]
        cause = errors[-1].partition("Error: ")[2] if errors else "its importer crashed"
        raise CompileError(f"cannot import {name}: {cause}")
