"""A gemm's factor that is worked out on its way to shared memory."""

from numpy.testing import assert_array_equal

import ridgeline
from support.amd.sweeps import in_both_orders
from support.contractions import Contraction, dequantizing_gemm, dequantizing_problem


def test_weights_are_dequantised_in_the_kernel(stand_in):
    inputs, expected = dequantizing_problem("f16")
    compiled = ridgeline.compile(dequantizing_gemm("f16"), target="gfx942")
    assert compiled.report.dispatches[0].schedule["computes"]
    with stand_in.configured(chip="gfx942"):
        module = ridgeline.load(compiled)
        for (result,) in in_both_orders(stand_in, module, "main", *inputs):
            assert_array_equal(result, expected)


def test_an_fp8_format_that_the_chip_lacks(stand_in):
    gemm = Contraction("mk,nk->mn", {"m": 20, "n": 24, "k": 72}, "f8E4M3FN", "f32")
    with stand_in.configured(chip="gfx942"):
        gemm.check(ridgeline.load(ridgeline.compile(gemm.source("main"), target="gfx942")).main)
