"""A gemm's factor that is worked out on its way to shared memory."""

from numpy.testing import assert_array_equal

import ridgeline
from support.amd.sweeps import in_both_orders
from support.contractions import dequantizing_gemm, dequantizing_problem


def test_weights_are_dequantised_in_the_kernel(stand_in):
    inputs, expected = dequantizing_problem("f16")
    compiled = ridgeline.compile(dequantizing_gemm("f16"), target="gfx942")
    assert compiled.report.dispatches[0].schedule["computes"]
    with stand_in.configured(chip="gfx942"):
        module = ridgeline.load(compiled)
        for (result,) in in_both_orders(stand_in, module, "main", *inputs):
            assert_array_equal(result, expected)
