import numpy as np
import pytest

from ridgeline.bench.cases import problems
from ridgeline.errors import RidgelineError
from ridgeline.ir.dtypes import F32
from ridgeline.measure.checking import find_error
from ridgeline.measure.operators.gemm import Addmm, Bmm, Gemm
from ridgeline.measure.operators.operator import Case
from ridgeline.measure.tensors import NumpyTensors
from ridgeline.targets.gpus import CPU
from support.gpu import assert_right

VARIED = [
    Gemm(m=5, n=8, k=16, layout="nn", epilogue="bias_gelu"),
    Gemm(m=5, n=8, k=16, precision="bf16", epilogue="exported_gelu"),
    Gemm(m=5, n=8, k=16, precision="bf16", layout="nt", epilogue="bias", dynamic="m"),
    Gemm(m=24, n=8, k=16, precision="i8", epilogue="bias_relu"),
    Gemm(m=16, n=16, k=16, precision="fp8"),
    Addmm(m=3, n=7, k=5, precision="f32", dynamic="all"),
    Addmm(m=0, n=7, k=5, precision="f32", dynamic="all"),
    Addmm(m=3, n=7, k=0, precision="f32", dynamic="all"),
    Bmm(b=2, m=3, n=4, k=5, layout="tn", epilogue="bias_relu"),
]


@pytest.mark.sweep
def test_programs_compute_their_references():
    assert_right([Case(problem) for problem in VARIED], CPU)


def test_pytorch_computes_the_references(drawn_in_torch):
    for problem in VARIED:
        tensors, inputs, expected = drawn_in_torch(problem)
        result = problem.in_torch(tensors.xp)(*inputs)
        assert find_error(tensors, [result], expected, ours=False) is None, problem


@pytest.mark.parametrize("precision", ["f16", "bf16", "f32", "tf32", "fp8", "i8"])
def test_the_check_notices_16_missing_terms_of_a_long_sum(precision):
    problem, tensors = Gemm(m=16, n=16, k=16384, precision=precision), NumpyTensors(0)
    left, right = problem.inputs(tensors)
    expected = problem.reference(tensors, left, right)

    def error_with(terms):
        product = tensors.float64(left[:, :terms]) @ tensors.float64(right[:, :terms]).T
        return find_error(tensors, [tensors.cast(product, expected[0].dtype)], expected, ours=True)

    assert error_with(16384) is None
    assert "elements differ" in error_with(16384 - 16)


def test_the_check_notices_tf32_in_place_of_f32():
    problem, tensors = Gemm(m=32, n=32, k=4096, precision="f32"), NumpyTensors(0)
    inputs = problem.inputs(tensors)
    left, right = (((x.view(np.int32) + 2**12) & -(2**13)).view(np.float32) for x in inputs)
    product = tensors.cast(left @ right.T, F32)
    assert find_error(tensors, [product], problem.reference(tensors, *inputs), ours=True)


def test_flops_and_bytes():
    assert (Gemm(m=2, n=3, k=5).flops, Gemm(m=2, n=3, k=5).bytes) == (60, 2 * (10 + 15 + 6))
    assert (Addmm(m=2, n=3, k=5).flops, Addmm(m=2, n=3, k=5).bytes) == (66, 2 * (10 + 15 + 12))
    batched = Bmm(b=7, m=2, n=3, k=5, precision="i8", epilogue="bias")
    assert (batched.flops, batched.bytes) == (7 * 66, 7 * (10 + 15 + 4 * 6) + 4 * 3)


def test_shape_sets():
    sets = {**Gemm.shape_sets(), **Addmm.shape_sets(), **Bmm.shape_sets()}
    counts = {name: len(sets[name]) for name in ("squares", "llama", "splitk", "recorded")}
    assert counts == {"squares": 31, "llama": 13 * 12, "splitk": 32, "recorded": 42}
    assert {"b": 48, "m": 1024, "n": 64, "k": 1024} in sets["attention"]


def test_overrides_multiply_and_repeats_vanish():
    found = problems(Gemm, Gemm.shape_sets()["llama"], {"m": ["1", "16"], "layout": ["tt"]})
    assert len(found) == 2 * 12
    assert found[-1] == Gemm(m=16, n=16384, k=6656, layout="tt")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"m": "-1"}, "m must be a whole number"),
        ({"m": "9" * 5000}, "m must be a whole number"),
        ({"precision": "f17"}, "precision must be one of f16, bf16"),
        ({"dynamic": "b"}, "letters out of mnk"),
        ({"precision": "i8", "epilogue": "bias_gelu"}, "GELU needs"),
        ({"rows": 1}, "no parameter 'rows'"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(RidgelineError, match=message):
        Gemm.of(parameters)
