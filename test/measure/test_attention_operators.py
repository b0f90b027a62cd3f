import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from ridgeline.bench.cases import check_suite
from ridgeline.errors import RidgelineError
from ridgeline.measure.checking import find_error
from ridgeline.measure.operators.attention import Attention, DecodeAttention
from ridgeline.measure.operators.operator import Case
from ridgeline.measure.tensors import NumpyTensors
from ridgeline.targets.gpus import CPU, H100
from ridgeline.tools.ridge_bench import main
from support.gpu import assert_right

SMALL = Attention(batch=2, heads=4, queries=9, keys=21, head_size=16)
SWEEP = [c.problem for c in check_suite([Attention, DecodeAttention], H100, count=200, seed=0)]


@pytest.mark.sweep
def test_programs_compute_their_references():
    varied = [
        replace(SMALL, mask="causal", kv_heads=2, layout="packed", keys=9, precision="f32"),
        replace(SMALL, mask="window", span=5, form="softcap", kv_heads=1, dynamic="all"),
        replace(SMALL, mask="padding", form="eager", layout="blhd", value_size=8, data="nan"),
    ]
    assert_right([Case(problem) for problem in varied], CPU)


@pytest.mark.sweep
def test_pytorch_computes_the_references(drawn_in_torch):
    small = [p for p in SWEEP if p.batch * p.heads * p.queries * p.keys < 5000 and p.keys < 300]
    assert len(small) > 100
    for problem in small:
        tensors, inputs, expected = drawn_in_torch(problem)
        result = problem.in_torch(tensors.xp)(*inputs)
        assert find_error(tensors, [result], expected, ours=True) is None, problem


@pytest.mark.parametrize("precision", ["f16", "bf16", "f32"])
def test_the_check_notices_one_key_too_many_out_of_a_thousand(drawn_in_torch, precision):
    problem = replace(SMALL, keys=1200, mask="cache", span=1000, precision=precision)
    tensors, (q, k, v, mask), expected = drawn_in_torch(problem)
    attend = problem.in_torch(tensors.xp)
    assert find_error(tensors, [attend(q, k, v, mask)], expected, ours=True) is None
    mask[..., 1000] = True
    assert "elements differ" in find_error(tensors, [attend(q, k, v, mask)], expected, ours=True)


def test_three_times_the_error_of_pytorch_is_too_much(drawn_in_torch):
    problem = replace(SMALL, queries=200, keys=200, form="eager", data="large")
    tensors, inputs, expected = drawn_in_torch(problem)
    exact = expected[0].value
    errors = problem.in_torch(tensors.xp)(*inputs) - exact

    def fault(times):
        result = (exact + times * errors).to(inputs[0].dtype)
        return find_error(tensors, [result], expected, ours=True)

    assert fault(1) is None
    assert "elements differ" in fault(3)


def test_a_long_problem_is_sampled_and_the_rest_is_bounded(drawn_in_torch):
    problem = Attention(batch=1, heads=1, queries=4096, keys=1024, head_size=8, layout="blhd")
    tensors, inputs, expected = drawn_in_torch(problem)
    rows = expected[0].sample.positions
    assert (rows[0], rows[-1], np.diff(rows).max()) == (0, 4095, 3)

    def fault(row, value):
        result = problem.in_torch(tensors.xp)(*inputs)
        result[0, row, 0, 5] = value
        return find_error(tensors, [result], expected, ours=True)

    other = min(set(range(4096)) - set(rows))
    assert f"the first, at [0, {rows[100]}, 0, 5], is 1 and not" in fault(rows[100], 1)
    assert f"the element at [0, {other}, 0, 5] is -23" in fault(other, -23)
    assert "is nan, beyond" in fault(other, math.nan)


@pytest.mark.parametrize("form", ["sdpa", "eager"])
def test_hidden_nan_stays_out_of_the_reference(form):
    problem, tensors = replace(SMALL, keys=600, mask="causal", form=form), NumpyTensors(0)
    spoiled = replace(problem, data="nan").inputs(NumpyTensors(0))
    assert np.isnan(spoiled[1]).any()
    (clean,), (found,) = (
        problem.reference(tensors, *x) for x in (problem.inputs(tensors), spoiled)
    )
    assert (found.value == clean.value).all() and math.isfinite(found.sample.bound)


def test_only_the_work_that_a_mask_lets_through_is_counted():
    square = replace(SMALL, keys=9)
    assert replace(square, mask="causal").flops == square.flops * 45 // 81
    cache = DecodeAttention(batch=1, heads=8, kv_heads=2, queries=1, mask="cache", span=100)
    assert cache.bytes == (2 * 8 + 2 * 2 * 100) * 64 * 2 + cache.keys


def test_the_sweep_is_varied_and_shares_its_programs():
    assert len({problem.program("f") for problem in SWEEP}) <= 130
    for name in "mask", "masking", "form", "data", "layout", "dynamic", "precision":
        choices = Attention.__dataclass_fields__[name].metadata["choices"]
        assert {getattr(problem, name) for problem in SWEEP} == set(choices)
    assert any(p.keys == 1 for p in SWEEP) and any(p.head_size % 16 for p in SWEEP)


def test_each_head_size_of_the_models_meets_each_kind_static_and_dynamic():
    problems = map(Attention.of, Attention.shape_sets()["models"])
    found = {(p.head_size, (p.mask, bool(p.kv_heads)), p.dynamic) for p in problems}
    kinds = ("none", False), ("causal", False), ("causal", True), ("padding", False)
    assert found >= set(product([64, 80, 96, 128, 256], kinds, ["none", "all"]))


def test_the_large_caches_are_those_of_64_mib_and_more():
    sets = DecodeAttention.shape_sets()
    small, large = ([DecodeAttention.of(s).bytes for s in sets[n]] for n in ("small", "large"))
    assert max(small) < 2**26 <= min(large)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"keys": 0}, "keys must be at least 1"),
        ({"kv_heads": 5}, "kv_heads must divide the 48 heads"),
        ({"layout": "packed", "keys": 7}, "as many queries as keys"),
        ({"masking": "minimum"}, "needs a mask out of padding"),
        ({"span": 3}, "span needs the mask"),
        ({"mask": "window"}, "needs a span"),
        ({"data": "garbage"}, "needs hidden keys"),
        ({"data": "nan", "mask": "padding"}, "PyTorch tolerates NaN only"),
        ({"data": "nan", "mask": "causal"}, "needs more than 1536 keys"),
    ],
)
def test_parameters_that_do_not_go_together(parameters, message):
    with pytest.raises(RidgelineError, match=message):
        Attention.of(parameters)


@pytest.mark.sweep
def test_the_results_name_the_fastest_back_end_of_sdpa(capsys):
    pytest.importorskip("torch")
    # The CPU's flash attention wants V's head size to be Q's.
    flags = "--shape 1x2x1x9x8 --value-size 8,16 --mask padding --target cpu --only sdpa,copy"
    metrics = "--budget-ms 1 --csv --metrics accuracy,schedule"
    assert main(["op", "decode_attention", *flags.split(), *metrics.split()]) == 0
    rows = [line.split(",")[-2:] for line in capsys.readouterr().out.splitlines()]
    assert rows == [["sdpa-accuracy", "sdpa-schedule"], ["ok", "flash"], ["ok", "math"]]
