"""Attention that cannot be fused still runs on our kernels."""

from dataclasses import replace

import pytest

from ridgeline.driver.api import compile_to_flow
from ridgeline.measure.checking import find_error
from ridgeline.measure.operators.attention import Attention
from ridgeline.measure.tensors import NumpyTensors
from support.interpreting import Interpreted

SMALL = Attention(batch=2, heads=2, queries=9, keys=11, head_size=12, precision="f32")


@pytest.mark.parametrize(
    ("target", "operator"),
    [
        ("gfx942", replace(SMALL, mask="causal", kv_heads=1, layout="blhd")),
        pytest.param(
            "h100", replace(SMALL, mask="causal_padding", precision="f16"), marks=pytest.mark.sweep
        ),
    ],
)
def test_it_is_two_gemms_and_a_softmax(target, operator):
    program, tensors = Interpreted(operator.program("f"), target), NumpyTensors(0)
    assert {entry.kernel for entry in program.report.dispatches} == {"sequence"}
    inputs = operator.inputs(tensors)
    results = program.run("f", *inputs)
    assert find_error(tensors, results, operator.reference(tensors, *inputs), ours=True) is None
    assert len(results.launches) == 3


def test_the_gemms_of_spelled_out_attention_are_ours_on_amd():
    source = replace(SMALL, form="eager").program("f")
    _, report = compile_to_flow(source, target="gfx942")
    assert [e.kernel for e in report.dispatches if e.kind == "gemm"] == ["f32_gemm"] * 2
