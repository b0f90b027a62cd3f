"""Pools, and convolutions of few channels."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ridgeline.measure.operators.convolution import Conv, Depthwise, Pool
from support.interpreting import Interpreted, InterpretedProblems

SIZES = {"batch": 2, "channels": 24, "size": 9, "height": 7}
PROBLEMS = {
    "depthwise": Depthwise(**SIZES, kernel=5, epilogue="norm_residual_relu"),
    "volume": Depthwise(**SIZES, rank=3, stride=2, precision="i8"),
    "dynamic": Depthwise(**SIZES, dilation=2, precision="bf16", dynamic="all"),
    "groups": Conv(**SIZES, filters=24, groups=6),
    "wide_groups": Conv(**SIZES, filters=6, groups=3, stride=2, precision="f32", dynamic="all"),
    "stem": Conv(**SIZES | {"channels": 3}, filters=8, stride=2, layout="nchw"),
    "maximum": Pool(**SIZES, stride=2),
    "average": Pool(**SIZES, stride=2, kind="average_inside", ceil="yes", layout="nchw"),
}
UPSAMPLING = {kind: Pool(**SIZES, kind=kind, stride=2) for kind in ("nearest", "bilinear")}


@pytest.fixture(scope="module")
def program():
    return InterpretedProblems(PROBLEMS | UPSAMPLING, "h100", without="gemm")


@pytest.mark.parametrize("name", PROBLEMS)
def test_it_is_right_and_pads_nothing(program, name):
    program.assert_right(name)
    *before, last = program.entries(name)
    assert last.kernel == "window"
    assert {entry.kind for entry in before} <= {"transpose"}


@pytest.mark.parametrize(("size", "height"), [(1, 1), (17, 2)])
def test_tiles_overhang_an_image_of_dynamic_size(program, size, height):
    program.assert_right("dynamic", batch=1, size=size, height=height)


def test_a_nan_stays_in_its_group(program):
    x, weights, bias = (np.ones(n, np.float16) for n in ((2, 7, 9, 24), (24, 3, 3, 4), 24))
    x[..., 9] = np.nan
    (y,) = program.run("groups", x, weights, bias)
    assert_array_equal(np.isnan(y), np.broadcast_to(np.arange(24) // 4 == 2, y.shape))


def test_a_maximum_keeps_nan_and_ignores_its_padding(program):
    x = np.full((2, 7, 9, 24), -3, np.float16)
    x[1, 3, 4, 5] = np.nan
    expected = np.full((2, 4, 5, 24), -3, np.float16)
    expected[1, 1:3, 2, 5] = np.nan
    assert_array_equal(program.run("maximum", x)[0], expected)


@pytest.mark.parametrize("name", UPSAMPLING)
def test_upsampling(program, name):
    program.assert_right(name)


def test_upsampling_loads_whole_pixels():
    problem = replace(UPSAMPLING["nearest"], batch=64, size=64)
    flow = InterpretedProblems({"f": problem}, "h100").flow
    assert "vector.load" in flow and "memref.load" not in flow


def test_a_flag_whose_sign_is_extended_is_minus_one():
    source = """
    !x = tensor<8x16xi1>
    !y = tensor<6x16xi32>
    func.func @main(%x: !x) -> !y {
      %wide = arith.extsi %x : !x to tensor<8x16xi32>
      %zeros = arith.constant dense<0> : !y
      %taps = tensor.empty() : tensor<3xi32>
      %y = linalg.generic {iterator_types = ["parallel", "parallel", "reduction"],
          indexing_maps = [affine_map<(i, c, t) -> (i + t, c)>, affine_map<(i, c, t) -> (t)>,
                           affine_map<(i, c, t) -> (i, c)>]}
          ins(%wide, %taps : tensor<8x16xi32>, tensor<3xi32>) outs(%zeros : !y) {
      ^bb0(%pixel: i32, %tap: i32, %sum: i32):
        %total = arith.addi %sum, %pixel : i32
        linalg.yield %total : i32
      } -> !y
      return %y : !y
    }"""
    program = Interpreted(source, "h100")
    assert "window" in [site.kernel for site in program.report.dispatches]
    (y,) = program.run("main", np.ones((8, 16), bool))
    assert_array_equal(y, np.full((6, 16), -3))
