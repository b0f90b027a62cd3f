"""Our kernels and IREE's may call the same library functions, and IREE links them together."""

import re

import pytest

import ridgeline
from ridgeline.kernels.expression.functions import LIBRARY_FUNCTIONS

BINARY = ("math.atan2", "math.powf", "arith.remf")


def every_function(name, element, index):
    lines = (
        f"%v{at + 1} = {op} %v{at}{', %v0' if op in BINARY else ''} : {element}"
        for at, op in enumerate(LIBRARY_FUNCTIONS)
    )
    tensor = f"tensor<3x{element}>"
    return f"""
    func.func @{name}_{element}(%x: {tensor}) -> {tensor} {{
      %empty = tensor.empty() : {tensor}
      %r = linalg.generic {{indexing_maps = [affine_map<(i) -> ({index})>, affine_map<(i) -> (i)>],
          iterator_types = ["parallel"]}} ins(%x : {tensor}) outs(%empty : {tensor}) {{
      ^bb0(%v0: {element}, %out: {element}):
        {" ".join(lines)}
        linalg.yield %v{len(LIBRARY_FUNCTIONS)} : {element}
      }} -> {tensor}
      return %r : {tensor}
    }}"""


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["a100", "gfx942"])
def test_our_kernels_call_every_function_and_link_beside_irees(target, tmp_path):
    sides = (("ours", "i"), ("left", "i floordiv 2"))
    source = "".join(
        every_function(name, element, index) for element in ("f32", "f64") for name, index in sides
    )
    dump = f"--dump-compilation-phases-to={tmp_path}"
    flags = ["--iree-input-demote-f64-to-f32=false", dump]
    report = ridgeline.compile(source, target=target, flags=flags).report
    assert [dispatch.kernel for dispatch in report.dispatches] == ["elementwise", "iree"] * 2

    (lowered,) = tmp_path.glob("*executable-targets*")
    executables = lowered.read_text().split("hal.executable private @")
    ours = next(text for text in executables if text.startswith("ridge_ours_f64"))
    called = set(re.findall(r"llvm.call @__(?:nv|ocml)_([a-z0-9]+)", ours))
    assert called == set(LIBRARY_FUNCTIONS.values())
