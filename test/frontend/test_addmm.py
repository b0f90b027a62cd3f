"""A product with an addend is rounded once, as in PyTorch."""

import numpy as np
import pytest

from support.interpreting import Interpreted
from support.pytorch import exported, torch

F = torch.nn.functional


def products(x, weight, bias):
    matrix, batches = x[0, 0], weight.T.expand(x.shape[1], -1, -1)
    return (
        F.linear(x, weight, bias),
        F.linear(matrix[0], weight, bias),
        torch.addmm(bias, matrix, weight.T),
        torch.baddbmm(bias, x[0], batches, beta=3, alpha=0.75),
        torch.addmv(bias, weight, matrix[1], alpha=-1),
    )


@pytest.mark.parametrize(
    "dynamic", [False, pytest.param(True, marks=pytest.mark.sweep)], ids=["static", "dynamic"]
)
def test_it_is_the_exact_result_rounded(dynamic):
    torch.manual_seed(0)
    # Sums of these are exact in f32, and not in f16.
    inputs = [torch.randint(-40, 40, shape).half() for shape in ((2, 3, 5, 32), (48, 32), (48,))]
    expected = [exact.half() for exact in products(*(x.double() for x in inputs))]
    assert not torch.equal(expected[0], F.linear(*inputs[:2]) + inputs[2])
    program = Interpreted(exported(products, *inputs, dynamic=dynamic), "h100")
    results = program.run("main", *(x.numpy() for x in inputs))
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted.numpy())


def test_an_addend_with_a_beta_of_zero_is_not_read(assert_as_eager):
    def scaled(garbage, a, b):
        halves = (x.half() for x in (garbage, a, b))
        return torch.addmm(garbage, a[0], b[0], beta=0, alpha=2), torch.baddbmm(*halves, beta=0)

    a, b = torch.randint(-4, 4, (2, 3, 8, 8)).float()
    assert_as_eager(scaled, torch.full((8, 8), torch.nan), a, b)
