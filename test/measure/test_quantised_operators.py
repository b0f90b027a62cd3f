import pytest

from ridgeline.errors import RidgelineError
from ridgeline.measure.checking import find_error
from ridgeline.measure.operators.quantised import BlockScaledGemm, QuantisedGemm
from ridgeline.measure.tensors import NumpyTensors


@pytest.mark.parametrize(
    "problem",
    [
        QuantisedGemm(3, 8, 32, "i8", "tensor", zeros="integer"),
        QuantisedGemm(3, 8, 32, "fp8", "channel", precision="f16"),
        QuantisedGemm(3, 8, 32, "i4", group=16, zeros="float", layout="tt"),
        QuantisedGemm(3, 8, 32, "i4_in_i32", group=16),
        BlockScaledGemm(3, 32, 48, group=16),
    ],
    ids=str,
)
def test_pytorch_computes_the_references(drawn_in_torch, problem):
    tensors, inputs, expected = drawn_in_torch(problem)
    result = problem.in_torch(tensors.xp)(*inputs)
    assert find_error(tensors, [result], expected, ours=False) is None


@pytest.mark.parametrize("weights", ["i8", "i4"])
def test_the_check_notices_8_missing_terms(weights):
    problem, tensors = QuantisedGemm(4, 16, 4096, weights), NumpyTensors(0)
    x, *rest = problem.inputs(tensors)
    (expected,) = problem.reference(tensors, x, *rest)

    def error():
        product = problem.reference(tensors, x, *rest)[0].value
        return find_error(tensors, [tensors.cast(product, expected.dtype)], [expected], ours=True)

    assert error() is None
    x[:, -8:] = 0
    assert "elements differ" in error()


@pytest.mark.parametrize(
    ("operator", "parameters", "message"),
    [
        (QuantisedGemm, {"k": 100}, "K must be whole groups"),
        (QuantisedGemm, {"group": 0}, "K must be whole groups"),
        (QuantisedGemm, {"weights": "i4_in_i32", "group": 4}, "whole elements of i4_in_i32"),
        (QuantisedGemm, {"weights": "fp8", "zeros": "integer"}, "no integer zero points"),
        (BlockScaledGemm, {"n": 100}, "multiples of the group"),
    ],
)
def test_bad_parameters(operator, parameters, message):
    with pytest.raises(RidgelineError, match=message):
        operator.of(parameters)
