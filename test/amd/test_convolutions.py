"""Convolutions that stay IREE's, in forms that its implicit gemm fails on or gets wrong."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ridgeline
from ridgeline.measure.operators.convolution import Conv
from ridgeline.measure.operators.operator import Case

STRIDED = Conv(batch=1, channels=24, filters=32, size=14, stride=2, epilogue="none")
PLANES = replace(STRIDED, size=9, padding="0", precision="f32", layout="nchw", epilogue="bias")

# The image has its channels first, and the weights have them last.
MIXED_ORDERS = """
func.func @main(%x: tensor<2x16x8xf32>, %w: tensor<16x3x16xf32>) -> tensor<2x3x16xf32> {
  %zeros = arith.constant dense<0.0> : tensor<2x3x16xf32>
  %y = linalg.generic {
    indexing_maps = [
      affine_map<(n, x, f, k, c) -> (n, c, x * 2 + k)>,
      affine_map<(n, x, f, k, c) -> (f, k, c)>,
      affine_map<(n, x, f, k, c) -> (n, x, f)>],
    iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction"]
  } ins(%x, %w : tensor<2x16x8xf32>, tensor<16x3x16xf32>) outs(%zeros : tensor<2x3x16xf32>) {
  ^bb0(%pixel: f32, %weight: f32, %sum: f32):
    %term = arith.mulf %pixel, %weight : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<2x3x16xf32>
  return %y : tensor<2x3x16xf32>
}
"""


def compiled_by_iree(source, chip):
    compiled = ridgeline.compile(source, target=chip)
    assert [e.kernel for e in compiled.report.dispatches if e.kind == "conv"] == ["iree"]
    return compiled


@pytest.mark.parametrize("problem", [STRIDED, PLANES], ids=["pixels_left_over", "channels_first"])
def test_it_is_right(assert_right, problem):
    assert_right([Case(problem, None)], "gfx942")


def test_operands_whose_axes_are_in_different_orders(stand_in):
    random = np.random.default_rng(0)
    x, w = (random.integers(-3, 4, shape).astype("f4") for shape in [(2, 16, 8), (16, 3, 16)])
    patches = np.lib.stride_tricks.sliding_window_view(x, 3, axis=2)[:, :, ::2]
    with stand_in.configured(chip="gfx942"):
        result = ridgeline.load(compiled_by_iree(MIXED_ORDERS, "gfx942")).main(x, w)
    assert_array_equal(result, np.einsum("ncxk,fkc->nxf", patches, w))


def test_a_few_pixels_are_ours(assert_right):
    """IREE's code for them would need more shared memory than there is."""
    sizes = {"channels": 64, "filters": 128, "size": 20, "kernel": 2, "rank": 1, "stride": 3}
    problem = replace(STRIDED, padding="0", epilogue="norm_residual_relu", **sizes)
    assert_right([Case(problem, "matrix_core_gemm")], "gfx942")


def test_a_bias_does_not_overflow_the_stack():
    problem = Conv(channels=72, filters=128, size=20, kernel_height=1, stride=3, dilation=2)
    compiled_by_iree(problem.program("f"), "gfx942")


@pytest.mark.sweep
@pytest.mark.parametrize("chip", ["gfx90a", "gfx942", "gfx950", "gfx1100"])
@pytest.mark.parametrize(
    "problem",
    [
        replace(STRIDED, batch=64, channels=128, filters=128, size=56),
        replace(STRIDED, stride=4, channels=64, groups=2, size=20, precision="bf16"),
        replace(STRIDED, stride=4, dilation=2, precision="f32", layout="nchw"),
        replace(PLANES, batch=2, size=20, height=6, kernel_height=1, stride=3, dilation=2),
    ],
    ids=["resnet", "groups", "dilated", "one_row"],
)
def test_it_compiles_for_every_chip(problem, chip):
    compiled_by_iree(problem.program("f"), chip)
