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


@pytest.mark.sweep
def test_lowering_finds_the_parts_that_were_selected():
    """It has no ranker, which at dynamic sizes would give a part other variants."""

    from support.pytorch import exported, torch

    def attend(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)

    x = torch.randn(3, 2, 5, 16)
    program = Interpreted(exported(attend, x, dynamic=True), "h100")
    assert "sequence" in {site.kernel for site in program.report.dispatches}
    torch.testing.assert_close(torch.from_numpy(program.run("main", x.numpy())[0]), attend(x))
