from dataclasses import replace

import pytest

from ridgeline.bench.cases import check_suite
from ridgeline.errors import RidgelineError
from ridgeline.measure.checking import find_error
from ridgeline.measure.operators.convolution import Conv, Depthwise, Pool
from ridgeline.measure.operators.operator import Case
from ridgeline.targets.gpus import CPU, H100
from support.gpu import assert_right

each_operator = pytest.mark.parametrize("operator", [Conv, Depthwise, Pool])
SMALL = {"batch": 2, "channels": 6, "size": 9, "precision": "f32"}


def swept(operator, count):
    return [case.problem for case in check_suite([operator], H100, count=count, seed=0)]


@pytest.mark.sweep
def test_programs_compute_their_references():
    problems = [
        Conv(**SMALL, filters=4, groups=2, stride=2, epilogue="norm_residual_relu"),
        Conv(**SMALL, filters=4, stride=2, transposed="yes", output_padding=1, layout="nchw"),
        Depthwise(**SMALL, rank=1, dilation=2, dynamic="all"),
        Pool(**SMALL, stride=2, ceil="yes"),
        Pool(**SMALL, stride=2, kind="bilinear"),
    ]
    assert_right([Case(problem) for problem in problems], CPU)


@each_operator
@pytest.mark.sweep
def test_pytorch_computes_the_references_in_either_layout(drawn_in_torch, operator):
    problems = [replace(problem, precision="f32") for problem in swept(operator, 120)[::4]]
    for problem in problems:
        tensors, inputs, expected = drawn_in_torch(problem)
        for call in problem.in_each_layout(tensors.xp, inputs).values():
            assert find_error(tensors, [call()], expected, ours=True) is None, problem


def test_the_check_notices_one_missing_term_out_of_thousands(drawn_in_torch):
    problem = Conv(batch=1, channels=512, filters=4, size=4, epilogue="none")
    tensors, (x, weights), expected = drawn_in_torch(problem)

    def fault():
        result = problem.in_torch(tensors.xp)(x.float(), weights.float()).half()
        return find_error(tensors, [result], expected, ours=True)

    assert fault() is None
    weights[0, 0, 0, 0] = 0
    assert "elements differ" in fault()


def test_a_transposed_convolution_counts_no_stuffed_zeros():
    up = Conv(size=8, kernel=2, stride=2, padding="0", transposed="yes")
    assert up.flops == replace(up, size=16, transposed="no").flops


@each_operator
def test_the_sweep_is_varied_and_shares_its_programs(operator):
    problems = swept(operator, 400)
    assert len({problem.program("f") for problem in problems}) <= 150
    for name, field in operator.__dataclass_fields__.items():
        if choices := field.metadata.get("choices"):
            assert {getattr(problem, name) for problem in problems} == set(choices)
    assert {problem.rank for problem in problems} == {1, 2, 3}


@pytest.mark.parametrize(
    ("operator", "parameters", "message"),
    [
        (Conv, {"stride": 0}, "stride must be at least 1"),
        (Conv, {"rank": 4}, "rank must be 1, 2 or 3"),
        (Conv, {"padding": "same"}, "padding must be a whole number or half"),
        (Conv, {"size": 2, "padding": 0}, "the window does not fit"),
        (Conv, {"groups": 3}, "groups must divide the 64 channels"),
        (Conv, {"output_padding": 1}, "needs transposed=yes"),
        (Depthwise, {"precision": "i8", "epilogue": "norm_residual_relu"}, "floating-point"),
        (Pool, {"kind": "bilinear", "rank": 1}, "needs rank 2"),
        (Pool, {"kind": "average", "dilation": 2}, "only max pooling"),
        (Pool, {"padding": 2}, "at most half of its kernel"),
    ],
)
def test_parameters_that_do_not_go_together(operator, parameters, message):
    with pytest.raises(RidgelineError, match=message):
        operator.of(parameters)
