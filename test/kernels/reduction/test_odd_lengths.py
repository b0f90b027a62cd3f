"""The ways in which odd lengths keep their wide accesses, run in the interpreter."""

import numpy as np
import pytest

from ridgeline.ir.dtypes import I8, I32
from ridgeline.kernels.families.reduction import rules
from ridgeline.kernels.families.reduction import schedule as geometry
from ridgeline.kernels.families.reduction.family import REDUCTION
from ridgeline.measure.operators.normalizations import LayerNorm, Softmax
from ridgeline.measure.operators.programs import Function
from ridgeline.measure.operators.reductions import Argmax, Sum
from support.forcing import force_variants
from support.interpreting import Interpreted, InterpretedProblems

pytestmark = pytest.mark.parametrize(
    "target", ["h100", pytest.param("gfx942", marks=pytest.mark.sweep)]
)


@pytest.fixture
def variants(monkeypatch):
    """Those of the dispatch that was last chosen for. Small tensors count as large ones."""
    monkeypatch.setattr(rules, "_STAGED_POINTS_PER_THREAD", 0)
    monkeypatch.setattr(geometry, "_TALL", 200)
    found, choose = [], REDUCTION.rules

    def record(problem, request):
        found[:] = choose(problem, request)
        return list(found)

    force_variants(monkeypatch, REDUCTION, record)
    return found


def schedules_that_ran(problem, target, variants, resizings=({},)):
    """Checks the result at each size."""
    program, ran = InterpretedProblems({"f": problem}, target), []
    for sizes in resizings:
        tags = program.assert_right("f", **sizes)[0].name.split("_")
        tagged = (v for number, v in enumerate(variants) if f"v{number}" in tags)
        ran.append(next(tagged, variants[0]).schedule)
    return ran


@pytest.mark.parametrize(
    "problem",
    [
        LayerNorm(m=131, n=33, precision="f16"),
        Softmax(m=45, n=101, precision="f32"),
        Sum(m=300, n=7, precision="i8"),
        Argmax(m=130, n=61, precision="bf16"),
    ],
    ids=str,
)
def test_short_rows_are_staged(problem, target, variants):
    (schedule,) = schedules_that_ran(problem, target, variants)
    assert schedule.staged


def test_run_time_lengths_are_staged_if_short_and_odd(target, variants):
    lengths = {5: True, 33: True, 47: True, 49: True, 95: True, 64: False, 1001: False}
    resizings = [{"m": 6500 // n, "n": n} for n in lengths]
    problem = LayerNorm(precision="bf16", dynamic="mn")
    ran = schedules_that_ran(problem, target, variants, resizings)
    assert [schedule.staged for schedule in ran] == list(lengths.values())


def test_a_thread_takes_several_tiny_rows(target, variants):
    resizings = [{"m": 6001 // n, "n": n} for n in (1, 3, 8, 15, 23)]
    ran = schedules_that_ran(Sum(precision="i8", dynamic="mn"), target, variants, resizings)
    assert all(schedule.staged for schedule in ran)


@pytest.mark.parametrize(("shape", "axis"), [((3, 1001), 1), ((1001, 48), 0)])
@pytest.mark.parametrize(("widen", "dtype"), [("extui", np.uint8), ("extsi", np.int8)])
def test_bytes_are_summed_with_their_own_sign(shape, axis, widen, dtype, target):
    code = Function(dict(zip("mn", shape, strict=True)), "")
    add = [f"%wide = arith.{widen} %in0 : i8 to i32", "%sum = arith.addi %wide, %out : i32"]
    totals = code.generic([code.argument("mn", I8)], code.zeros("nm"[axis], I32), add)
    matrix = np.random.default_rng(0).integers(-128, 128, shape, np.int8)
    (result,) = Interpreted(code.finish("f", totals), target).run("f", matrix)
    assert np.array_equal(result, matrix.view(dtype).sum(axis))


@pytest.mark.parametrize(("precision", "width"), [("i8", 16), ("bf16", 8)])
def test_overlapping_points_are_summed_once(precision, width, target, variants):
    problem = Sum(b=3, m=2, precision=precision, over="bn", dynamic="n")
    ran = schedules_that_ran(problem, target, variants, [{"n": n} for n in range(65, 64 + width)])
    assert all(schedule.overlap for schedule in ran)


@pytest.mark.parametrize(
    "problem",
    [
        pytest.param(Sum(m=30011, n=33, over="m", precision="i8"), marks=pytest.mark.sweep),
        pytest.param(Sum(m=2083, n=515, over="m", precision="f32"), marks=pytest.mark.sweep),
        Sum(b=2, m=40004, n=6, over="m", precision="f16"),
    ],
    ids=str,
)
def test_odd_columns_are_bundled(problem, target, variants):
    (schedule,) = schedules_that_ran(problem, target, variants)
    assert schedule.bundled


@pytest.mark.sweep
def test_a_batch_is_bundled_only_if_its_matrices_are_aligned(target, variants):
    shapes = {(1, 26001, 17): True, (2, 9008, 33): True, (2, 9001, 32): True, (2, 9001, 33): False}
    resizings = [dict(zip("bmn", shape, strict=True)) for shape in shapes]
    problem = Sum(over="m", precision="i8", dynamic="all")
    ran = schedules_that_ran(problem, target, variants, resizings)
    assert [schedule.bundled for schedule in ran] == list(shapes.values())


def test_shifted_weights_are_read_within_their_buffer(target, variants):
    """Nine rows start at every offset from a vector's boundary."""
    problem = LayerNorm(m=9, precision="f16", dynamic="n")
    ran = schedules_that_ran(problem, target, variants, [{"n": n} for n in (1017, 1023, 1024)])
    assert all(schedule.in_registers and not schedule.staged for schedule in ran)
