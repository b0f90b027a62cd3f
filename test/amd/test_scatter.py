"""Repeated indices give the same result in whichever order the waves run."""

import pytest
from numpy.testing import assert_array_equal

import ridgeline
from support.amd.sweeps import in_both_orders
from support.scatters import CASES, SCATTERS, SOURCE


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
