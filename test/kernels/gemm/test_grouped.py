"""Gemms whose matrices are chosen by data, run by the interpreter."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from ridgeline.errors import Declined
from ridgeline.kernels.families.family import Variant
from ridgeline.kernels.families.gemm.family import GemmFamily
from ridgeline.kernels.families.gemm.hopper.schedule import HopperSchedule as Hopper
from ridgeline.kernels.families.gemm.portable.schedule import PortableSchedule as Portable
from ridgeline.measure.checking import find_error
from ridgeline.measure.operators.experts import GroupedGemm
from ridgeline.measure.tensors import NumpyTensors
from support.forcing import force_time, force_variants
from support.interpreting import Interpreted, InterpretedProblems

SMALL = GroupedGemm(g=3, m=128, n=40, k=72)
ANY_SIZE = replace(SMALL, dynamic="all", layout="kn", epilogue="bias_relu")
UNSORTED = replace(SMALL, form="gathered", precision="f16")
SPARSE = replace(SMALL, g=12, m=3)
GATED = replace(SMALL, n=112, epilogue="swiglu")
sweep = pytest.mark.sweep

CASES = {
    ("h100", "any_size"): (ANY_SIZE, Hopper(128, 64, consumers=2)),
    ("h100", "sparse"): (SPARSE, Hopper(64, 8, swap=True)),
    ("gfx942", "any_size"): (ANY_SIZE, Portable(32, 32, 64, stages=2)),
    ("h100", "gated"): (GATED, Hopper(128, 96, consumers=2)),
    ("h100", "unsorted"): (UNSORTED, Hopper(64, 16, consumers=2, ping_pong=True)),
    ("h100", "gated_cluster"): (replace(GATED, dynamic="gm"), Hopper(64, 32, cluster_n=2)),
    ("h100", "gated_unsorted"): (replace(GATED, form="gathered"), Hopper(64, 64, 2, True)),
    ("h100", "gated_repacked"): (replace(GATED, n=42, k=35), Hopper(64, 32)),
    ("h100", "sparse_gated"): (replace(GATED, g=12, m=3), Hopper(64, 32)),
    ("h100", "whole_tiles"): (replace(SMALL, m=256), Hopper(64, 32, tma=False)),
    ("h100", "cluster"): (replace(SMALL, m=300, n=136), Hopper(128, 64, 2, cluster_n=2)),
    ("h100", "tall_cluster"): (replace(SMALL, m=300), Hopper(64, 32, cluster_m=2)),
    ("h100", "split"): (replace(SMALL, k=264, epilogue="bias_relu"), Hopper(64, 32, splits=3)),
    ("h100", "sparse_split"): (replace(SPARSE, k=264), Hopper(64, 16, splits=2)),
    ("h100", "bands"): (GroupedGemm(2, 4500, 24, 16), Hopper(256, 16, consumers=2)),
    ("h100", "many_groups"): (GroupedGemm(1100, 300, 8, 16), Hopper(64, 16, occupancy=4)),
    ("a100", "whole_tiles"): (SMALL, Portable(64, 64, 32, stages=2)),
    ("a100", "unsorted"): (UNSORTED, Portable(32, 32, 64)),
    ("a100", "repacked"): (replace(SMALL, k=35), Portable(32, 32, 64, repack=True)),
    ("a100", "split"): (replace(SMALL, k=264), Portable(32, 32, 64, splits=2)),
    ("a100", "f32"): (replace(SMALL, precision="f32"), Portable(32, 32, 32, 1, 1, 4)),
    ("gfx942", "unsorted"): (UNSORTED, Portable(32, 32, 64, stages=2)),
    ("gfx942", "sparse"): (SPARSE, Portable(32, 32, 64, stages=2)),
}
QUICK = list(CASES)[:4]


@cache
def program(target, name):
    """On a chip of two compute units, so that a workgroup takes many tiles."""
    (problem, schedule), launches = CASES[target, name], GemmFamily.launches

    def choose(family, gemm, request):
        if not (gemm.choice and isinstance(schedule, family.schedule_type)):
            raise Declined("it is not under test")
        return [Variant(schedule)]

    def on_a_small_chip(family, gemm, schedule, target):
        return launches(family, gemm, schedule, replace(target, compute_units=2))

    with pytest.MonkeyPatch.context() as monkeypatch:
        force_variants(monkeypatch, GemmFamily, choose)
        force_time(monkeypatch, GemmFamily, 0.1)
        monkeypatch.setattr(GemmFamily, "launches", on_a_small_chip)
        return InterpretedProblems({name: problem}, target)


@pytest.mark.parametrize(
    ("target", "name"), [pytest.param(*case, marks=[sweep] * (case not in QUICK)) for case in CASES]
)
def test_matches_numpy(target, name):
    compiled, (problem, schedule) = program(target, name), CASES[target, name]
    (site,) = (site for site in compiled.entries(name) if site.kind == "gemm")
    assert type(schedule)(**site.schedule) == schedule
    launches = compiled.assert_right(name)
    assert site.launches[-1] == launches[-1][0], "the epilogue is not fused"
    assert any(kernel.endswith("_group") for kernel, _ in launches) != name.startswith("sparse")
    if problem.form == "grouped" and (target, name) not in QUICK:
        compiled.assert_right(name, routing="short")
        compiled.assert_right(name, routing="wild")


@pytest.mark.parametrize("target", ["h100", "gfx942"])
@pytest.mark.parametrize(
    "ends",
    [
        [0, 70, 70, 70],
        [3, 3, 40],
        [60, -5, 2**31 - 1, 20, -(2**31)],
        pytest.param([0, 0], marks=sweep),
        pytest.param([1], marks=sweep),
    ],
    ids=str,
)
def test_any_offsets_stay_inside_the_buffers(target, ends):
    problem, tensors = replace(ANY_SIZE, g=len(ends), m=70, n=9, k=16), NumpyTensors(0)
    rows, weights, _, bias = problem.inputs(tensors)
    # Rows past the last offset hold garbage where experts are spread over devices.
    rows[max(ends) :] = np.nan
    inputs = rows, weights, np.array(ends, np.int32), bias
    results = program(target, "any_size").run("any_size", *inputs)
    assert find_error(tensors, results, problem.reference(tensors, *inputs), ours=True) is None


@sweep
def test_an_index_out_of_range_chooses_no_matrix():
    rows, weights, experts = UNSORTED.inputs(NumpyTensors(0))
    experts[:3] = 3, -4, 2**32
    (product,) = program("h100", "unsorted").run("unsorted", rows, weights, experts)
    assert not product[:3].any()
    assert product[3:].any(axis=1).all()


def test_the_report_counts_one_product_for_each_row():
    (site,) = (site for site in program("h100", "sparse").entries("sparse") if site.kind == "gemm")
    assert "_grouped_matmul_3x40x72_bf16" in site.name
    # Three of the twelve matrices, and an index for each row.
    assert (site.flops, site.bytes) == (SPARSE.flops, SPARSE.bytes + 3 * 8)


@pytest.mark.sweep
def test_a_chosen_matrix_is_not_read_past_its_rows(monkeypatch):
    source = """
    !x = tensor<2x32x16xf16>
    !w = tensor<4x16x16xf16>
    !y = tensor<2x32x16xf32>
    func.func @main(%x: !x, %w: !w, %choices: tensor<2xi32>) -> !y {
      %zeros = arith.constant dense<0.0> : !y
      %y = linalg.generic {iterator_types = ["parallel", "parallel", "parallel", "reduction"],
          indexing_maps = [affine_map<(b, m, n, k) -> (b, m, k)>, affine_map<(b, m, n, k) -> (b)>,
                           affine_map<(b, m, n, k) -> (b, m, n)>]}
          ins(%x, %choices : !x, tensor<2xi32>) outs(%zeros : !y) {
      ^bb0(%a: f16, %choice: i32, %sum: f32):
        %matrix = arith.index_cast %choice : i32 to index
        %n = linalg.index 2 : index
        %k = linalg.index 3 : index
        %one = arith.constant 1 : index
        %next = arith.addi %n, %one : index
        %b = tensor.extract %w[%matrix, %next, %k] : !w
        %left = arith.extf %a : f16 to f32
        %right = arith.extf %b : f16 to f32
        %term = arith.mulf %left, %right : f32
        %total = arith.addf %sum, %term : f32
        linalg.yield %total : f32
      } -> !y
      return %y : !y
    }"""
    force_time(monkeypatch, GemmFamily, 0.1)
    compiled = Interpreted(source, "a100")
    x, w = np.ones((2, 32, 16), np.float16), np.ones((4, 16, 16), np.float16)
    (y,) = compiled.run("main", x, w, np.int32([0, 3]))
    assert compiled.report.dispatches[-1].kernel == "matrix_core_gemm"
    assert (y == [16] * 15 + [0]).all()
