"""`ridgeline.compile`, for MLIR, ONNX and PyTorch."""

import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ridgeline.driver import api as driver
from ridgeline.driver.api import Compiled
from ridgeline.errors import RidgelineError


def compile(
    source: Any,
    example_inputs: Any = None,
    *,
    dynamic_shapes: Any = None,
    target: str | None = None,
    flags: Iterable[str] = (),
) -> Compiled:
    """Compiles a program, as `ridge-compile` does with `flags`.

    `source` is MLIR text or bytecode, the path of an MLIR or .onnx file, an `ExportedProgram`, or
    an `nn.Module` with `example_inputs`. `dynamic_shapes` is as `torch.export` takes it.

    `target` is `cpu`, a product such as `h100`, or an architecture such as `gfx942`. Without one,
    `flags` choose the target, or else a PyTorch program's device, or else it is the host CPU.
    """
    torch = sys.modules.get("torch")
    is_module = torch is not None and isinstance(source, torch.nn.Module)
    if is_module and example_inputs is None:
        raise RidgelineError("a module needs example inputs: ridgeline.compile(module, (x, y))")
    if not is_module and not (example_inputs is dynamic_shapes is None):
        raise RidgelineError("only an nn.Module takes example_inputs and dynamic_shapes")
    if isinstance(source, str | bytes | os.PathLike):
        return driver.compile(source, target=target, flags=flags)
    if not (is_module or (torch is not None and isinstance(source, torch.export.ExportedProgram))):
        raise RidgelineError(
            f"cannot compile a {type(source).__name__}; give MLIR, the path of an MLIR or .onnx "
            "file, an nn.Module or an ExportedProgram"
        )
    from ridgeline.runtime.devices import open_torch_device
    from ridgeline.torch import export, support

    exported = export.trace(source, example_inputs, dynamic_shapes) if is_module else source
    program, weights = export.import_program(exported)
    flags = flags if isinstance(flags, str) else list(flags)
    if target is None and not any("-target" in flag for flag in flags):
        target = open_torch_device(support.place_of(exported.graph)).native.target.name
    return replace(driver.compile(program, target=target, flags=flags), weights=weights)
