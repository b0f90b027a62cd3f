import pytest

from ridgeline.errors import RidgelineError
from ridgeline.measure.checking import find_error
from ridgeline.measure.operators.experts import ExpertLayer, GroupedGemm
from ridgeline.measure.tensors import NumpyTensors

LAYER = ExpertLayer(9, hidden=32, intermediate=16, experts=4)


@pytest.mark.parametrize("form", ["loop", "grouped", "gathered"])
@pytest.mark.parametrize(
    "problem", [GroupedGemm(4, 21, 16, 32, routing="skewed", epilogue="bias_relu"), LAYER], ids=str
)
def test_each_of_pytorchs_forms_computes_the_reference(drawn_in_torch, problem, form):
    tensors, inputs, expected = drawn_in_torch(problem)
    result = problem.in_form(tensors.xp, form)(*inputs)
    assert find_error(tensors, [result], expected, ours=False) is None


def test_the_check_notices_a_token_with_another_expert():
    tensors = NumpyTensors(0)
    x, router, gate_up, down = LAYER.inputs(tensors)
    (right,) = LAYER.reference(tensors, x, router, gate_up, down)
    (wrong,) = LAYER.reference(tensors, x, router[[1, 0, 2, 3]], gate_up, down)
    mixed = tensors.cast(right.value, right.dtype)
    assert find_error(tensors, [mixed], [right], ours=True) is None
    token = (x[:, 0] * (x[:, 1] == 0)).argmax()
    mixed[token] = wrong.value[token]
    assert "elements differ" in find_error(tensors, [mixed], [right], ours=True)


@pytest.mark.parametrize(
    ("operator", "parameters", "message"),
    [
        (GroupedGemm, {"g": 0}, "at least one matrix"),
        (GroupedGemm, {"form": "gathered", "routing": "wild"}, "only offsets can be wild"),
        (ExpertLayer, {"top": 9}, "`top` of 1 to `experts`"),
    ],
)
def test_bad_parameters(operator, parameters, message):
    with pytest.raises(RidgelineError, match=message):
        operator.of(parameters)
