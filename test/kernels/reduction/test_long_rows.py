"""Rows that stay in shared memory, run in the interpreter."""

import numpy as np
import pytest

from ridgeline.ir.dtypes import F16, F32
from ridgeline.kernels.families.family import Variant
from ridgeline.kernels.families.reduction.family import REDUCTION
from ridgeline.kernels.families.reduction.schedule import ReductionSchedule
from ridgeline.measure.operators.normalizations import LayerNorm
from ridgeline.measure.operators.programs import Function
from support.forcing import force_variants
from support.interpreting import Interpreted, InterpretedProblems


def force_small_tiles(monkeypatch, vector_width):
    """Each of two workgroups has room for 192 runs."""
    schedule = ReductionSchedule(32, 32, vector_width, 2, 16, 2048, cluster=2, shared_tiles=3)
    force_variants(monkeypatch, REDUCTION, lambda *_: [Variant(schedule)])


@pytest.mark.parametrize(("precision", "width"), [("bf16", 8), ("f32", 4)])
def test_rows_of_any_length_and_alignment(monkeypatch, precision, width):
    force_small_tiles(monkeypatch, width)
    problems = {"f": LayerNorm(m=width + 1, precision=precision, dynamic="n")}
    program = InterpretedProblems(problems, "h100")
    for length in (2 * width + 1, 130 * width + 3, 384 * width, 385 * width - 1):
        program.assert_right("f", n=length)


def test_an_update_in_place_with_wider_weights(monkeypatch):
    force_small_tiles(monkeypatch, 8)
    code = Function({"m": 9, "n": 1101}, "")
    x, weights = code.argument("mn", F16), code.argument("n", F32)
    add = ["%wide = arith.extf %in0 : f16 to f32", "%sum = arith.addf %wide, %out : f32"]
    totals = code.generic([x], code.zeros("m", F32), add)
    body = [
        "%wide = arith.extf %out : f16 to f32",
        "%scaled = arith.mulf %wide, %in1 : f32",
        "%sum = arith.addf %scaled, %in0 : f32",
        "%result = arith.truncf %sum : f32 to f16",
    ]
    program = Interpreted(code.finish("f", code.generic([totals, weights], x, body)), "h100")
    draw = np.random.default_rng(0).integers
    rows, scales = draw(-4, 5, (9, 1101)).astype(np.float16), draw(-9, 9, 1101).astype(np.float32)
    (result,) = results = program.run("f", rows.copy(), scales)
    assert results.launches[-1].grid[0] == 2 * len(rows)
    assert np.array_equal(result, rows * scales + rows.sum(axis=1, keepdims=True))


def test_a_norm_that_needs_a_cluster_takes_shared_memory(monkeypatch):
    """The tuner still has the schedule in registers, which its files may name."""
    offered, choose = [], REDUCTION.rules

    def record(problem, request):
        offered[:] = REDUCTION.schedules(problem, request.target)
        return choose(problem, request)

    force_variants(monkeypatch, REDUCTION, record)
    program = InterpretedProblems({"f": LayerNorm(m=2, n=20001, precision="f16")}, "h100")
    program.assert_right("f")
    (entry,) = program.entries("f")
    assert entry.schedule["shared_tiles"] == 5
    assert any(schedule.in_registers and schedule.cluster == 2 for schedule in offered)
