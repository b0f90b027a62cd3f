"""The instructions that estimates count."""

import pytest

from ridgeline.ir.bodies import Apply, Literal
from ridgeline.ir.dtypes import F32, I64
from ridgeline.kernels.expression.steps import Expression, Placeholder, count_instructions


@pytest.mark.parametrize(("exponent", "count"), [(2, 1), (3, 2), (40, 14)])
def test_a_small_whole_power_counts_as_products(exponent, count):
    power = Apply(F32, "math.fpowi", (0, 1))
    steps = Placeholder(F32, 0), Literal.of(I64, exponent), power, Apply(F32, "arith.negf", (2,))
    assert count_instructions(Expression(steps, ())) == count + 1
    assert count_instructions(Expression(steps, ()), among=[power]) == count
