"""Depthwise convolutions and pools."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ridgeline.measure.operators.convolution import Depthwise, Pool
from support.interpreting import InterpretedProblems

SIZES = {"batch": 2, "channels": 24, "size": 9, "height": 7}
PROBLEMS = {
    "depthwise": Depthwise(**SIZES, kernel=5, epilogue="norm_residual_relu"),
    "volume": Depthwise(**SIZES, rank=3, stride=2, precision="i8"),
    "dynamic": Depthwise(**SIZES, dilation=2, precision="bf16", dynamic="all"),
    "maximum": Pool(**SIZES, stride=2),
    "average": Pool(**SIZES, stride=2, kind="average_inside", ceil="yes", layout="nchw"),
}
UPSAMPLING = {kind: Pool(**SIZES, kind=kind, stride=2) for kind in ("nearest", "bilinear")}


@pytest.fixture(scope="module")
def program():
    return InterpretedProblems(PROBLEMS | UPSAMPLING, "h100")


@pytest.mark.parametrize("name", PROBLEMS)
def test_it_is_right_and_pads_nothing(program, name):
    program.assert_right(name)
    *before, last = program.entries(name)
    assert last.kernel == "window"
    assert {entry.kind for entry in before} <= {"transpose"}


@pytest.mark.parametrize(("size", "height"), [(1, 1), (17, 2)])
def test_tiles_overhang_an_image_of_dynamic_size(program, size, height):
    program.assert_right("dynamic", batch=1, size=size, height=height)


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
