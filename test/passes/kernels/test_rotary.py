"""The work between a projection and attention, which IREE cuts at each swap of heads and tokens."""

import pytest

from ridgeline.driver.api import read_at_flow
from ridgeline.kernels.expression.steps import Gather
from ridgeline.passes.select_kernels import Selection
from support.interpreting import Interpreted
from support.pytorch import exported, torch

TOKENS, HEADS, SIZE = 24, 4, 32


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


def plain(x, weight, cos, sin):
    return rotate(x.transpose(1, 2), cos, sin)


def normalised(x, weight, cos, sin):
    wide = x.float()
    wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
    return plain(weight * wide.to(x.dtype), weight, cos, sin)


@pytest.mark.parametrize(("function", "launches"), [(plain, 1), (normalised, 2)])
@pytest.mark.parametrize("batch", [1, pytest.param(3, marks=pytest.mark.sweep)])
def test_a_rotary_embedding_reads_whole_vectors_where_they_lie(function, launches, batch):
    torch.manual_seed(0)
    shapes = (batch, TOKENS, HEADS, SIZE), (SIZE,), (TOKENS, SIZE), (TOKENS, SIZE)
    inputs = [torch.randn(shape).half() for shape in shapes]
    program = exported(function, *inputs)
    results = Interpreted(program, "h100").run("main", *(x.numpy() for x in inputs))
    expected = function(*(x.double() for x in inputs))
    torch.testing.assert_close(
        torch.from_numpy(results[0]).double(), expected, atol=0.02, rtol=4e-3
    )
    assert len(results.launches) == launches
    with read_at_flow(program, target="h100", flags=()) as (module, options):
        *_, (_, rotation) = Selection(module, options).outcomes()
    assert not any(isinstance(step, Gather) for step in rotation.problem.expression.steps)
