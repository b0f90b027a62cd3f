"""Which schedule and which launch a problem gets."""

import pytest

from ridgeline.kernels.families.elementwise.family import ELEMENTWISE
from ridgeline.kernels.families.family import Request
from ridgeline.measure.operators.elementwise import BroadcastAdd, Cast, Dropout, VectorAdd
from ridgeline.measure.operators.movement import Transpose
from ridgeline.targets.gpus import H100, MI300X
from support.reading import read_dispatches

OPERATORS = {
    "bytes": VectorAdd(precision="i8"),
    "halves": VectorAdd(precision="f16", dynamic="n"),
    "floats": VectorAdd(n=2**26 + 1),
    "widen": Cast(precision="i8", to="f32"),
    "narrow": Cast(precision="f32", to="i8"),
    "dropout": Dropout(),
    "bias": BroadcastAdd(precision="i8", dynamic="mn"),
    "transpose": Transpose(precision="f16", dynamic="mn"),
}


@pytest.fixture(scope="module")
def dispatches():
    return read_dispatches("".join(problem.program(name) for name, problem in OPERATORS.items()))


def choose(dispatch, target):
    request = Request(target, lambda symbol: 1024)
    problem = ELEMENTWISE.match(dispatch, request)
    return problem, ELEMENTWISE.rules(problem, request)


@pytest.mark.parametrize(
    ("name", "points", "nvidia_width"),
    [("bytes", 16, 16), ("halves", 8, 8), ("floats", 4, 4), ("widen", 16, 4), ("narrow", 16, 16)],
)
def test_points_per_thread_follow_the_narrowest_type(dispatches, name, points, nvidia_width):
    for target, width in ((MI300X, points), (H100, nvidia_width)):
        _, (variant,) = choose(dispatches[name][0], target)
        assert (variant.schedule.vector_width, variant.schedule.unroll) == (width, points // width)


def test_a_narrow_result_beside_a_wide_one_adds_no_unroll(dispatches):
    _, (variant,) = choose(dispatches["dropout"][0], H100)
    assert (variant.schedule.vector_width, variant.schedule.unroll) == (4, 1)


@pytest.mark.parametrize(
    ("name", "shape", "role"),
    [
        ("bias", (40_000, 50_000), ""),
        ("bias", (50_000, 50_000), "wide"),
        ("transpose", (4096, 4096), "v0"),
        ("transpose", (50_000, 50_000), "v0_wide"),
        ("transpose", (8, 10**6), "v1"),
        ("transpose", (10**6, 8), "v2"),
        ("transpose", (0, 4096), None),
    ],
)
def test_one_launch_applies_at_each_size(dispatches, name, shape, role):
    problem, variants = choose(dispatches[name][0], H100)
    sizes = {"input0.dim0": shape[0], "input0.dim1": shape[1], "input1.dim0": shape[1]}
    plan = ELEMENTWISE.plan(problem, variants, H100)
    applying = [launch.role for launch in plan if launch.when.evaluate(lambda s: sizes[s.name])]
    assert applying == ([] if role is None else [role])
