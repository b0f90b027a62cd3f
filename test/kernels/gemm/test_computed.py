"""A factor that the kernel works out."""

import pytest
from numpy.testing import assert_array_equal

from support.contractions import dequantizing_gemm, dequantizing_problem
from support.interpreting import Interpreted


@pytest.mark.parametrize(("target", "element"), [("h100", "f16"), ("a100", "f32")])
def test_weights_are_dequantised_in_the_kernel(target, element):
    inputs, expected = dequantizing_problem(element)
    program = Interpreted(dequantizing_gemm(element), target)
    results = program.run("main", *inputs)
    assert_array_equal(results[0], expected)
    assert not any("prepare" in launch.name for launch in results.launches)
