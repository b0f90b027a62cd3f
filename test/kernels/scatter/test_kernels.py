"""The last update of a place counts, and one out of range is dropped."""

import pytest
from numpy.testing import assert_array_equal

import ridgeline
from support.interpreting import Interpreted
from support.scatters import CASES, SCATTERS, SOURCE


@pytest.fixture(scope="module", params=["h100", pytest.param("gfx942", marks=pytest.mark.sweep)])
def program(request):
    return Interpreted(SOURCE, request.param)


@pytest.mark.parametrize(("name", "count"), CASES)
def test_results(program, name, count):
    inputs, expected = SCATTERS[name].problem(count)
    assert_array_equal(program.run(name, *inputs)[0], expected)


@pytest.mark.parametrize(("count", "launches"), [(0, 0), (130, 1), (4100, 3)])
def test_only_many_updates_take_more_than_one_launch(program, count, launches):
    ran = program.run("rows", *SCATTERS["rows"].problem(count)[0]).launches
    copies = [launch for launch in ran if "snapshot" in launch.name or "start" in launch.name]
    assert (len(copies), len(ran) - len(copies)) == (1, launches)


@pytest.mark.gpu
def test_on_a_gpu(gpu_target):
    module = ridgeline.load(ridgeline.compile(SOURCE, target=gpu_target.name))
    for name, count in [*CASES, ("rows", 4096), ("rows", 100_000)]:
        inputs, expected = SCATTERS[name].problem(count)
        assert_array_equal(module[name](*inputs), expected)
