"""Products of 8-bit floats on chips that lack their format, and scales for blocks of K."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ridgeline.ir.arrays import to_numpy
from ridgeline.ir.dtypes import dtype
from support.contractions import Contraction
from support.interpreting import Interpreted

CONVOLUTION = """
func.func @convolution(%x: tensor<1x16x16xT>, %w: tensor<2x16x32xT>) -> tensor<1x15x32xf32> {
  %zeros = arith.constant dense<0.0> : tensor<1x15x32xf32>
  %y = linalg.conv_1d_nwc_wcf ins(%x, %w : tensor<1x16x16xT>, tensor<2x16x32xT>)
      outs(%zeros : tensor<1x15x32xf32>) -> tensor<1x15x32xf32>
  return %y : tensor<1x15x32xf32>
}"""

SCALED_BLOCKS = """
func.func @main(%blocks: tensor<3x20x24xf32>, %rows: tensor<3x20xf32>, %columns: tensor<3x24xf32>)
    -> tensor<20x24xf32> {
  %zeros = arith.constant dense<0.0> : tensor<20x24xf32>
  %y = linalg.generic {
      indexing_maps = [
        affine_map<(m, n, g) -> (g, m, n)>, affine_map<(m, n, g) -> (g, m)>,
        affine_map<(m, n, g) -> (g, n)>, affine_map<(m, n, g) -> (m, n)>],
      iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%blocks, %rows, %columns : tensor<3x20x24xf32>, tensor<3x20xf32>, tensor<3x24xf32>)
      outs(%zeros : tensor<20x24xf32>) {
  ^bb0(%block: f32, %row: f32, %column: f32, %sum: f32):
    %scale = arith.mulf %row, %column : f32
    %term = arith.mulf %block, %scale : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<20x24xf32>
  return %y : tensor<20x24xf32>
}"""


@pytest.mark.parametrize(
    ("target", "element"),
    [
        ("a100", "f8E4M3FN"),
        ("h100", "f8E5M2FNUZ"),
        pytest.param("gfx942", "f8E5M2", marks=pytest.mark.sweep),
        pytest.param("gfx950", "f8E4M3FNUZ", marks=pytest.mark.sweep),
    ],
)
def test_a_format_that_the_chip_lacks_loses_no_value(target, element):
    gemm = Contraction("mk,nk->mn", dict.fromkeys("mnk", 16), element, "f32")
    program = Interpreted(gemm.source("gemm") + CONVOLUTION.replace("T", element), target)
    assert all(site.kernel.endswith("gemm") for site in program.report.dispatches)

    kind = to_numpy(dtype(element))
    codes = np.arange(256, dtype=np.uint8).view(kind)
    codes = np.where(np.isfinite(codes), codes, np.zeros((), kind)).reshape(16, 16)
    exact = codes.astype(np.float32)
    (product,) = program.run("gemm", codes, np.eye(16).astype(kind))
    assert_array_equal(product, exact)
    taps = np.eye(32).reshape(2, 16, 32).astype(kind)
    (windows,) = program.run("convolution", codes[None], taps)
    assert_array_equal(windows[0], np.hstack([exact[:-1], exact[1:]]))


def test_blocks_with_scales_on_both_sides_are_summed_by_the_reduction_kernel():
    random = np.random.default_rng(0)
    inputs = [random.integers(-9, 9, s).astype(np.float32) for s in [(3, 20, 24), (3, 20), (3, 24)]]
    program = Interpreted(SCALED_BLOCKS, "h100")
    assert [site.kernel for site in program.report.dispatches] == ["reduction"]
    assert_array_equal(program.run("main", *inputs)[0], np.einsum("gmn,gm,gn->mn", *inputs))
