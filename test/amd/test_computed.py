"""A gemm's factor that the kernel works out."""

import pytest
from numpy.testing import assert_array_equal

import ridgeline
from support.amd.sweeps import in_both_orders
from support.contractions import (
    Contraction,
    dequantizing_gemm,
    dequantizing_problem,
    nibble_gemm,
    nibble_problem,
)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (dequantizing_gemm("f16"), dequantizing_problem("f16")),
        pytest.param(
            nibble_gemm(5, 64, "sitofp"), nibble_problem(5, 64, "sitofp"), marks=pytest.mark.sweep
        ),
    ],
    ids=["bytes", "nibbles"],
)
def test_weights_are_dequantised_in_the_kernel(stand_in, source, problem):
    inputs, expected = problem
    compiled = ridgeline.compile(source, target="gfx942")
    assert [site.kernel for site in compiled.report.dispatches] == ["skinny_gemm"]
    with stand_in.configured(chip="gfx942"):
        module = ridgeline.load(compiled)
        for (result,) in in_both_orders(stand_in, module, "main", *inputs):
            assert_array_equal(result, expected)


def test_an_fp8_format_that_the_chip_lacks(stand_in):
    gemm = Contraction("mk,nk->mn", {"m": 20, "n": 24, "k": 72}, "f8E4M3FN", "f32")
    with stand_in.configured(chip="gfx942"):
        gemm.check(ridgeline.load(ridgeline.compile(gemm.source("main"), target="gfx942")).main)
