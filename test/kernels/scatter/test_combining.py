"""Every update of a place counts, by each of the ways to combine them."""

import pytest
from numpy.testing import assert_array_equal

import ridgeline
from ridgeline.kernels.families.scatter import family
from ridgeline.kernels.families.scatter.schedule import ScatterSchedule
from support.interpreting import Interpreted
from support.scatters import COMBINING, COMBINING_CASES, COMBINING_SOURCE, Scatter


@pytest.fixture(scope="module", params=["h100", "gfx942"])
def program(request):
    return Interpreted(COMBINING_SOURCE, request.param)


@pytest.mark.sweep
@pytest.mark.parametrize("hot", [False, True])
@pytest.mark.parametrize(("name", "count"), COMBINING_CASES)
def test_results(program, name, count, hot):
    inputs, expected = COMBINING[name].problem(count, hot)
    assert_array_equal(program.run(name, *inputs)[0], expected)


def test_a_few_updates_take_one_launch():
    scatter = Scatter((9, 24), 40, combiner="addf")
    inputs, expected = scatter.problem()
    (result,) = results = Interpreted(scatter.source("main"), "h100").run("main", *inputs)
    assert_array_equal(result, expected)
    copy, _ = results.launches
    assert "snapshot" in copy.name or copy.name.endswith("_start")


@pytest.mark.sweep
def test_a_search_may_take_several_rounds(monkeypatch):
    monkeypatch.setattr(family, "_SEARCHED", ScatterSchedule(threads=64))
    scatter = Scatter((9, 8), 300, "f32", combiner="addf")
    program = Interpreted(scatter.source("main"), "h100")
    inputs, expected = scatter.problem(hot=True)
    assert_array_equal(program.run("main", *inputs)[0], expected)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["sum", "sum_of_elements", "least"])
def test_the_cpu_drops_the_same_updates(name):
    inputs, expected = COMBINING[name].problem(COMBINING[name].count or 90)
    module = ridgeline.load(ridgeline.compile(COMBINING[name].source("main")))
    assert_array_equal(module.main(*inputs), expected)


@pytest.mark.gpu
def test_on_a_gpu(gpu_target):
    module = ridgeline.load(ridgeline.compile(COMBINING_SOURCE, target=gpu_target.name))
    for name, count in [*COMBINING_CASES, ("sum", 100_000), ("long_sum", 400_000)]:
        for hot in (False, True):
            inputs, expected = COMBINING[name].problem(count, hot)
            assert_array_equal(module[name](*inputs), expected)
