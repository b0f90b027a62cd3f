"""Repeated indices give the same result in whichever order the waves run."""

import pytest
from numpy.testing import assert_array_equal

import ridgeline
from support.amd.sweeps import chosen_case, in_both_orders
from support.scatters import (
    CASES,
    COMBINING,
    COMBINING_CASES,
    COMBINING_SOURCE,
    SCATTERS,
    SOURCE,
    Scatter,
)


@pytest.mark.sweep
def test_the_last_update_counts(stand_in):
    compiled = ridgeline.compile(SOURCE, target="gfx942")
    assert {site.kernel for site in compiled.report.dispatches} == {"elementwise", "scatter"}
    with stand_in.configured(chip="gfx942"):
        module = ridgeline.load(compiled)
        for name, count in CASES:
            inputs, expected = SCATTERS[name].problem(count)
            for (result,) in in_both_orders(stand_in, module, name, *inputs):
                assert_array_equal(result, expected)


@pytest.mark.sweep
def test_updates_are_combined(stand_in):
    with stand_in.configured(chip="gfx942"):
        module = ridgeline.load(ridgeline.compile(COMBINING_SOURCE, target="gfx942"))
        for name, count in (case for case in COMBINING_CASES if case[1] != 9000):
            inputs, expected = COMBINING[name].problem(count, hot=True)
            for (result,) in in_both_orders(stand_in, module, name, *inputs):
                assert_array_equal(result, expected)


@pytest.mark.sweep
def test_a_scatter_that_is_left_to_iree_drops_what_is_out_of_range(stand_in):
    """The other scatter then gets a mask too, which our kernel takes."""
    sums = Scatter((300, 64), None, "i32", combiner="addi")
    same_sum = """%sum, %carry = arith.addui_extended %old, %new : i32, i1
        %either = arith.select %carry, %sum, %both : i32 iree_linalg_ext.yield %either"""
    declined = sums.source("left").replace("iree_linalg_ext.yield %both", same_sum)
    compiled = ridgeline.compile(declined + sums.source("ours"), target="gfx942")
    kernels = {d.function: d.kernel for d in compiled.report.dispatches if d.kind == "scatter"}
    assert kernels == {"left": "iree", "ours": "scatter"}
    inputs, expected = sums.problem(33)
    with stand_in.configured(chip="gfx942"):
        module = ridgeline.load(compiled)
        for name in kernels:
            assert_array_equal(module[name](*inputs), expected)


def test_a_scatter_and_a_bag(assert_right):
    cases = [
        chosen_case("scatter", "scatter", m=9, u=70, n=20, precision="bf16"),
        chosen_case("jagged_bag", "bag", r=50, b=40, k=9, n=64, skew="giant", mode="mean"),
    ]
    assert_right(cases, "gfx942")
