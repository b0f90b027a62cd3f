"""Packed weights and block scales, run by the interpreter under each kernel that takes them."""

import re
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ridgeline
from ridgeline.bench.cases import check_suite
from ridgeline.ir.arrays import to_numpy
from ridgeline.ir.dtypes import dtype
from ridgeline.kernels.families.family import Variant
from ridgeline.kernels.families.gemm.family import GemmFamily
from ridgeline.kernels.families.gemm.hopper.family import HOPPER_GEMM
from ridgeline.kernels.families.gemm.hopper.schedule import HopperSchedule
from ridgeline.kernels.families.gemm.portable.family import MATRIX_CORE_GEMM
from ridgeline.kernels.families.gemm.skinny.family import SKINNY_GEMM
from ridgeline.kernels.families.gemm.skinny.schedule import SkinnySchedule
from ridgeline.measure.operators.quantised import BlockScaledGemm, QuantisedGemm
from ridgeline.passes.selection import selector
from ridgeline.targets.gpus import target_named
from support.contractions import nibble_gemm, nibble_problem
from support.forcing import force_time, force_variants
from support.interpreting import Interpreted, InterpretedProblems
from support.same_code import kernels_of

sweep = pytest.mark.sweep


def force(monkeypatch, family, choose):
    """`choose` picks among the family's schedules. The whole function becomes one group."""

    def chosen(self, problem, request):
        return [Variant(choose(self.schedules(problem, request.target)))]

    families = [f for f in selector.FAMILIES if f is family or f.name == "elementwise"]
    monkeypatch.setattr(selector, "FAMILIES", families)
    force_variants(monkeypatch, GemmFamily, chosen)
    force_time(monkeypatch, GemmFamily, 0.0)


@pytest.mark.parametrize(
    ("family", "schedule", "problem"),
    [
        (
            SKINNY_GEMM,
            SkinnySchedule(8, 32, run=32, stages=2, waves=2, splits=2),
            QuantisedGemm(3, 24, 1312, "i4_in_i32", group=32, zeros="float"),
        ),
        (
            HOPPER_GEMM,
            HopperSchedule(64, 32, cluster_n=2, computes=True),
            QuantisedGemm(70, 50, 160, "i4", group=32, zeros="integer"),
        ),
        (HOPPER_GEMM, HopperSchedule(64, 64, splits=2), BlockScaledGemm(9, 256, 768, group=256)),
    ],
    ids=["skinny", "unpacking_producer", "block_scales"],
)
def test_only_partials_reach_memory(monkeypatch, family, schedule, problem):
    force(monkeypatch, family, lambda _: schedule)
    launches = InterpretedProblems({"main": problem}, "h100").assert_right("main")
    assert len(launches) == min(schedule.splits, 2)


@sweep
@pytest.mark.parametrize(
    ("target", "family", "operator"),
    [
        *((target, SKINNY_GEMM, QuantisedGemm) for target in ("h100", "gfx942", "gfx950")),
        *((target, MATRIX_CORE_GEMM, QuantisedGemm) for target in ("a100", "gfx942")),
        ("h100", HOPPER_GEMM, QuantisedGemm),
        ("h100", HOPPER_GEMM, BlockScaledGemm),
    ],
    ids=lambda part: getattr(part, "name", part),
)
def test_random_schedules(monkeypatch, target, family, operator):
    random = Random(0)
    force(monkeypatch, family, lambda all_: random.choice([s for s in all_ if s.computes] or all_))
    cases = check_suite([operator], target_named(target), count=100, seed=len(target))
    drawn = (case.problem for case in cases if case.problem.flops < 6e6)
    small = [p for p in drawn if p.dynamic == "none" or family is not SKINNY_GEMM][:10]
    problems = {f"f{n}": problem for n, problem in enumerate(small)}
    program = InterpretedProblems(problems, target)
    taken = [
        name for name in problems if [e.kernel for e in program.entries(name)] == [family.name]
    ]
    assert len(taken) > len(problems) // 2
    for name in taken:
        program.assert_right(name)


@sweep
@pytest.mark.parametrize("target", ["h100", "a100", "gfx942"])
def test_a_dynamic_m_is_served_by_two_kernels(target):
    program = InterpretedProblems({"f": QuantisedGemm(1, 64, 256, "i4", dynamic="m")}, target)
    few, many = (program.assert_right("f", m=m) for m in (64, 65))
    assert all("part0" in launch.name for launch in few)
    assert all("part1" in launch.name for launch in many)
    assert not any("prepare" in launch.name for launch in (*few, *many))


@sweep
@pytest.mark.parametrize("weights", ["i8", "i4", "i4_in_i32"])
def test_one_row_takes_wide_loads_and_few_instructions(weights):
    problem = QuantisedGemm(m=1, weights=weights, zeros="float")
    (kernel,) = kernels_of(ridgeline.compile(problem.program("f"), target="h100").vmfb)
    main_loop = kernel.code[kernel.code.index("prmt") : kernel.code.rindex("mma.sync")]
    # A lane has eight weights in each matrix instruction.
    assert main_loop.count(";") < 4.5 * 8 * kernel.code.count("mma.sync")
    assert not re.search(r"cvt\.rn\.\w+\.[su]\d|\.local|ld\.global\S*\.[bsu]8", kernel.code)
    assert re.search(r"ld\.global\.nc\.(v4\.b32|v2\.b64)", kernel.code)


def decoding(name, stored, real, body):
    """The identity times 16 by 16 codes, each of which `body` makes `%b` of."""
    return f"""
    func.func @{name}(%x: tensor<16x16x{real}>, %codes: tensor<16x16xi8>) -> tensor<16x16xf32> {{
      %w = flow.tensor.bitcast %codes : tensor<16x16xi8> -> tensor<16x16x{stored}>
      %zeros = arith.constant dense<0.0> : tensor<16x16xf32>
      %y = linalg.generic {{
          indexing_maps = [
            affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
            affine_map<(m, n, k) -> (m, n)>],
          iterator_types = ["parallel", "parallel", "reduction"]}}
          ins(%x, %w : tensor<16x16x{real}>, tensor<16x16x{stored}>)
          outs(%zeros : tensor<16x16xf32>) {{
      ^bb0(%a: {real}, %q: {stored}, %sum: f32):
        {" ".join(f"%c{n} = arith.constant {n} : i8" for n in (3, 4, 8, 15, 100))}
        {body.replace("REAL", real)}
        %term = arith.mulf %a, %b : {real}
        %wide = arith.extf %term : {real} to f32
        %next = arith.addf %sum, %wide : f32
        linalg.yield %next : f32
      }} -> tensor<16x16xf32>
      return %y : tensor<16x16xf32>
    }}"""


def steps(*ops, last="sitofp"):
    """Each op takes the one before, and a constant."""
    names = ["%q", *(f"%v{n}" for n in range(len(ops)))]
    lines = (
        f"{names[n + 1]} = arith.{op} {names[n]}, %c{number} : i8"
        for n, (op, number) in enumerate(ops)
    )
    return f"{' '.join(lines)} %b = arith.{last} {names[-1]} : i8 to REAL"


SIGNED = np.arange(256, dtype=np.uint8).view(np.int8)
UNSIGNED = SIGNED.view(np.uint8)
INTEGERS = {
    "signed": (steps(), SIGNED),
    "unsigned": (steps(last="uitofp"), UNSIGNED),
    "high_signed": (steps(("shrsi", 4)), SIGNED >> 4),
    "low_signed": (steps(("shli", 4), ("shrsi", 4)), SIGNED << 4 >> 4),
    "flipped": (steps(("andi", 15), ("xori", 8), ("subi", 8)), (SIGNED & 15 ^ 8) - 8),
    "divided": (steps(("divui", 4), ("remui", 8)), UNSIGNED // 4 % 8),
    "truncated_quotient": (steps(("divsi", 4)), np.trunc(SIGNED / 4)),
    "wrapped": (steps(("addi", 100)), SIGNED + np.int8(100)),
    "wrapped_below": (
        steps(("andi", 15), ("subi", 8), last="uitofp"),
        (UNSIGNED & 15) - np.uint8(8),
    ),
    "with_a_gap": (steps(("andi", 100)), SIGNED & 100),
    "sign_as_unsigned": (steps(("shrsi", 3), last="uitofp"), (SIGNED >> 3).view(np.uint8)),
}


@pytest.mark.parametrize(
    ("target", "real"),
    [
        ("h100", "bf16"),
        pytest.param("a100", "f16", marks=sweep),
        pytest.param("gfx942", "bf16", marks=sweep),
    ],
)
def test_every_byte_is_unpacked_exactly(monkeypatch, target, real):
    force(monkeypatch, SKINNY_GEMM, lambda schedules: schedules[0])
    floats = ("f8E4M3FN", "f8E5M2")
    source = [decoding(name, "i8", real, body) for name, (body, _) in INTEGERS.items()]
    source += [decoding(f, f, real, f"%b = arith.extf %q : {f} to REAL") for f in floats]
    program, identity = (
        Interpreted("".join(source), target),
        np.eye(16, dtype=to_numpy(dtype(real))),
    )
    for name, (_, expected) in INTEGERS.items():
        (product,) = program.run(name, identity, SIGNED.reshape(16, 16))
        assert_array_equal(product.T.ravel(), expected, name)
    for name in floats:
        # Infinity and NaN would spoil a whole sum, so each has a row to itself.
        values = SIGNED.view(to_numpy(dtype(name))).astype(np.float32)
        finite, others = np.isfinite(values), np.flatnonzero(~np.isfinite(values))
        (product,) = program.run(name, identity, np.where(finite, SIGNED, 0).reshape(16, 16))
        assert_array_equal(product.T.ravel(), np.where(finite, values, 0), name)
        alone = np.diag(np.resize(SIGNED[others], 16))
        with np.errstate(invalid="ignore"):
            (product,) = program.run(name, identity, alone)
        assert_array_equal(product.diagonal(), np.resize(values[others], 16), name)


@sweep
@pytest.mark.parametrize(
    ("target", "rows", "k", "conversion"),
    [
        ("a100", 5, 64, "sitofp"),
        ("gfx942", 1, 96, "uitofp"),
        ("h100", 300, 64, "uitofp"),
        ("h100", 5, 33, "sitofp"),
    ],
)
def test_a_tensor_of_nibbles(target, rows, k, conversion):
    inputs, expected = nibble_problem(rows, k, conversion)
    program = Interpreted(nibble_gemm(rows, k, conversion), target)
    assert_array_equal(program.run("main", *inputs)[0], expected)
