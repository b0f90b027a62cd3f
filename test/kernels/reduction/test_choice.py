"""The variants that are chosen, judged by their formulas alone."""

from dataclasses import replace
from random import Random

import pytest

from ridgeline.errors import Declined
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.reduction.family import REDUCTION
from ridgeline.kernels.families.reduction.schedule import Geometry
from ridgeline.measure.operators.normalizations import Softmax
from ridgeline.measure.operators.reductions import Sum
from ridgeline.targets.gpus import H100, MI300X
from support.reading import read_dispatches

PROBLEMS = {
    "whole": Sum(dynamic="n"),
    "rows": Sum(dynamic="mn", precision="i8"),
    "columns": Sum(dynamic="mn", over="m", precision="f16"),
    "outer_and_inner": Sum(dynamic="all", over="bn"),
    "softmax": Softmax(dynamic="mn", precision="f16"),
    "column_softmax": Softmax(dynamic="mn", over="m"),
    "static": Softmax(m=4096, n=4096),
}


@pytest.fixture(scope="module")
def dispatches():
    found = read_dispatches("\n".join(p.program(name) for name, p in PROBLEMS.items()))
    return {name: dispatch for name, (dispatch,) in found.items()}


def chosen(dispatch, target):
    request = Request(target, lambda symbol: 1024)
    problem = REDUCTION.match(dispatch, request)
    variants = REDUCTION.rules(problem, request)
    return [(Geometry(problem, variant.schedule, target), variant.when) for variant in variants]


def serving(variants, sizes):
    (geometry,) = (geometry for geometry, when in variants if when.evaluate(sizes) == 1)
    return geometry


@pytest.mark.parametrize("target", [H100, MI300X], ids=lambda target: target.name)
@pytest.mark.parametrize("name", PROBLEMS)
def test_exactly_one_variant_serves_each_size(dispatches, name, target):
    random, variants = Random(name), chosen(dispatches[name], target)
    for _ in range(60):
        extents = (0, 1, random.randint(2, 40), 2 ** random.randint(2, 20) + random.randint(-1, 1))
        sizes = {s: random.choice([*extents, extents[-1]]) for s in dispatches[name].symbols}.get
        assert sum(when.evaluate(sizes) for _, when in variants) == 1
        assert serving(variants, sizes).applies.evaluate(sizes) == 1


@pytest.mark.parametrize(("target", "least"), [(H100, 16), (MI300X, 128)])
def test_a_split_leaves_each_thread_its_least_values(dispatches, target, least):
    variants = chosen(dispatches["whole"], target)
    workgroups = []
    for length in (2**bits for bits in range(10, 32)):
        geometry = serving(variants, lambda symbol, length=length: length)
        workgroups.append(geometry.splits.evaluate(lambda symbol, length=length: length))
        assert workgroups[-1] == 1 or length >= least * workgroups[-1] * geometry.schedule.threads
    assert workgroups == sorted(workgroups)
    assert workgroups[0] == 1
    assert workgroups[-1] >= 4 * target.compute_units


@pytest.mark.parametrize("name", PROBLEMS)
def test_tunable_schedules_apply_at_every_size(dispatches, name):
    problem = chosen(dispatches[name], H100)[0][0].unbundled
    schedules = REDUCTION.schedules(problem, H100)
    assert len(schedules) > 1
    assert all(
        launch.when == 1 for s in schedules for launch in REDUCTION.launches(problem, s, H100)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"threads_per_row": 48}, "powers of two"),
        ({"vectors": 0}, "positive"),
        ({"threads": 32}, "cover a wave and a row"),
        ({"cluster": 2}, "needs Hopper"),
        ({"split": True}, "neither in registers"),
        ({"overlap": True}, "one streamed pass"),
        ({"staged": True}, "many whole, dense rows"),
        ({"bundled": True}, "a split of dense columns"),
        ({"shared_tiles": 2}, "shared memory only on NVIDIA"),
        ({"shared_tiles": -1}, "shared memory"),
        ({"occupancy": 64}, "fit the threads of a unit"),
    ],
)
def test_an_unsound_schedule_is_refused(dispatches, change, message):
    ((geometry, _),) = chosen(dispatches["static"], MI300X)
    with pytest.raises(Declined, match=message):
        REDUCTION.launches(geometry.problem, replace(geometry.schedule, **change), MI300X)
