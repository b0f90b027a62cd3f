"""Convolutions as implicit gemms."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ridgeline.ir.sizes import size
from ridgeline.ir.windows import WindowAxis
from ridgeline.kernels.tile.matrices import Window
from ridgeline.measure.operators.convolution import Conv
from ridgeline.tuning.planning import compile_tunables, plan_tuning
from support.interpreting import Interpreted, InterpretedProblems

SMALL = Conv(batch=2, channels=16, filters=24, size=9, height=6)
PROBLEMS = {
    "padded": replace(SMALL, dilation=2, epilogue="norm_residual_relu"),
    "stem": replace(SMALL, channels=3, kernel=7, stride=2, layout="nchw", filters=32),
    "patches": replace(SMALL, channels=3, stride=3, padding="0", layout="nchw"),
    "shortcut": replace(SMALL, batch=1, kernel=1, stride=2),
    "shortcut_planes": replace(SMALL, kernel=1, stride=2, layout="nchw"),
    "groups": replace(SMALL, groups=2, rank=3, size=4, height=3, precision="i8"),
    "lone_window": replace(SMALL, size=4, height=4, stride=2, padding="0"),
    "transposed": replace(SMALL, transposed="yes", stride=2, rank=1, output_padding=1),
    "unmet_outputs": replace(SMALL, transposed="yes", stride=3, rank=1, kernel=2, padding="0"),
}
PORTABLE = {
    "dynamic": replace(SMALL, stride=2, dynamic="image", epilogue="none"),
    "true_f32": replace(SMALL, precision="f32", channels=5),
}


@pytest.fixture(scope="module")
def hopper():
    return InterpretedProblems(PROBLEMS, "h100", without="window")


@pytest.fixture(scope="module")
def portable():
    return InterpretedProblems(PORTABLE, "a100", without="window")


@pytest.mark.parametrize("name", PROBLEMS)
def test_it_is_right(hopper, name):
    hopper.assert_right(name)
    assert hopper.entries(name)[-1].kernel.endswith("gemm")


@pytest.mark.parametrize("name", ["padded", "groups", "shortcut"])
def test_nothing_is_copied_first(hopper, name):
    (entry,) = hopper.entries(name)
    assert len(entry.launches) == 1


@pytest.mark.parametrize(("size", "height"), [(1, 1), (13, 4)])
def test_an_image_of_dynamic_size(portable, size, height):
    assert len(portable.assert_right("dynamic", size=size, height=height)) == 1


def test_a_dynamic_batch_whose_tiles_span_images():
    problem = replace(SMALL, channels=4, stride=2, dynamic="batch")
    InterpretedProblems({"f": problem}, "h100", without="window").assert_right("f", batch=23)


@pytest.mark.parametrize("rows", [1, 7, 15, 16, 64, 500])
def test_the_spread_of_a_tile_bounds_its_offsets(rows):
    outputs, strides, pitches = (9, 3, 5), (1, 2, 3), (200, -30, 2)
    axes = [
        WindowAxis(size(99), size(n), size(0), stride=s)
        for n, s in zip(outputs, strides, strict=True)
    ]
    offsets = np.indices(outputs).reshape(3, -1).T @ np.multiply(strides, pitches)
    widest = max(np.ptp(offsets[first : first + rows]) for first in range(len(offsets)))
    spread = Window(tuple(axes), tuple(map(size, pitches)), 2).spread(rows)
    assert widest <= spread <= widest + 3 * pitches[0]


@pytest.mark.sweep
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_transposed_groups_of_integers_in_3d(layout):
    problem = replace(PROBLEMS["groups"], transposed="yes", stride=2, layout=layout)
    InterpretedProblems({"groups": problem}, "h100").assert_right("groups")


def test_true_f32(portable):
    portable.assert_right("true_f32")
    assert [entry.kernel for entry in portable.entries("true_f32")] == ["f32_gemm"]


def test_a_transposed_convolution_counts_no_gaps(hopper):
    entry = hopper.entries("transposed")[-1]
    assert (entry.kernel, entry.contraction_flops) == ("phased_gemm", 2 * 2 * 9 * 3 * 16 * 24)


def test_names_show_the_epilogue(hopper):
    assert hopper.entries("stem")[-1].name.endswith("_bias_relu")
    assert hopper.entries("padded")[-1].name.endswith("_norm_residual_relu")


def test_a_padded_convolution_can_be_tuned():
    plan = plan_tuning(SMALL.program("f"), ["--iree-cuda-target=h100"], top_k=1)
    tunables = [replace(tunable, picks=tunable.picks[:1]) for tunable in plan.tunables]
    (candidate,) = compile_tunables(plan, tunables).manifest.candidates
    assert (candidate.pick.kernel, candidate.failure) == ("hopper_gemm", None)


PADDED_WITH_ONES = """
func.func @main(%x: tensor<2x5x16xf16>, %w: tensor<3x16x24xf16>) -> tensor<2x7x24xf32> {
  %one = arith.constant 1.0 : f16
  %padded = tensor.pad %x low[0, 3, 0] high[0, 1, 0] {
  ^bb0(%n: index, %i: index, %c: index):
    tensor.yield %one : f16
  } : tensor<2x5x16xf16> to tensor<2x9x16xf16>
  %zeros = arith.constant dense<0.0> : tensor<2x7x24xf32>
  %y = linalg.conv_1d_nwc_wcf ins(%padded, %w : tensor<2x9x16xf16>, tensor<3x16x24xf16>)
      outs(%zeros : tensor<2x7x24xf32>) -> tensor<2x7x24xf32>
  return %y : tensor<2x7x24xf32>
}"""


def test_padding_other_than_zeros_stays_in_memory():
    random = np.random.default_rng(0)
    x, w = (random.integers(-3, 4, s).astype(np.float16) for s in [(2, 5, 16), (3, 16, 24)])
    padded = np.pad(x, [(0, 0), (3, 1), (0, 0)], constant_values=1).astype(np.float32)
    expected = sum(padded[:, tap : tap + 7] @ w[tap] for tap in range(3))
    assert_array_equal(Interpreted(PADDED_WITH_ONES, "h100").run("main", x, w)[0], expected)
