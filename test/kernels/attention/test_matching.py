"""Attention is one problem in each of its forms, and what only looks like it is declined."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from ridgeline.bench.cases import check_suite
from ridgeline.driver.api import compile_to_flow
from ridgeline.errors import Declined
from ridgeline.kernels.expression.steps import Placeholder
from ridgeline.kernels.families.attention import family
from ridgeline.kernels.families.attention.matching import recognize
from ridgeline.kernels.families.attention.problem import Band
from ridgeline.measure.checking import find_error
from ridgeline.measure.operators.attention import Attention, DecodeAttention
from ridgeline.measure.tensors import NumpyTensors
from ridgeline.passes.analysis.aliasing import origin
from ridgeline.targets.gpus import MI300X
from support.attention_problems import attention_groups, run_group
from support.interpreting import Interpreted

SMALL = Attention(batch=2, heads=4, queries=9, keys=21, head_size=16, precision="f16")
FORMS = [
    replace(SMALL, value_size=8, layout="blhd"),
    replace(SMALL, mask="causal", kv_heads=2, dynamic="all"),
    replace(SMALL, mask="causal", kv_heads=2, keys=9, layout="packed", form="eager"),
    replace(SMALL, mask="window", span=5, kv_heads=1, form="softcap", dynamic="all"),
    replace(SMALL, mask="window", span=5, kv_heads=2, queries=1),
    replace(SMALL, mask="causal_padding", masking="minimum", precision="bf16", dynamic="lengths"),
    replace(SMALL, mask="padding", kv_heads=2, form="eager", dynamic="all"),
    replace(SMALL, mask="bias", kv_heads=2, keys=1),
]


def assert_recognized(operators):
    program = "\n".join(each.program(f"f{number}") for number, each in enumerate(operators))
    with attention_groups(program) as (sites, groups):
        assert {site for group in groups for site in group.sites} == set(sites)
        for operator, group in zip(operators, groups, strict=True):
            tensors, scores = NumpyTensors(0), recognize(group.dispatch).scores
            inputs = operator.inputs(tensors)
            expected = operator.reference(tensors, *inputs)
            shape = *expected[0].value.shape[:2], -1, expected[0].value.shape[-1]
            result = run_group(group, inputs).reshape(shape).astype(inputs[0].dtype)
            assert find_error(tensors, [result], expected, ours=True) is None, operator
            if operator.mask in ("none", "causal", "window"):
                assert scores.mask is None, operator
            if operator.form != "softcap" and operator.mask != "bias":
                assert isinstance(scores.expression.steps[scores.plain], Placeholder), operator


def test_each_form_is_one_problem_that_reads_its_operands_in_place():
    assert_recognized(FORMS)


@pytest.mark.sweep
def test_random_problems():
    cases = check_suite([Attention, DecodeAttention], MI300X, count=200, seed=0)
    # IREE drops a softmax over one key.
    operators = [case.problem for case in cases if case.problem.keys > 1]
    assert_recognized(
        [
            replace(each, data="normal")
            for each in operators
            if each.precision != "f32"
            and each.batch * each.heads * each.queries * each.keys < 10**5
        ]
    )


@pytest.fixture(scope="module")
def pytorch():
    from support import pytorch

    pytorch.torch.manual_seed(0)
    return pytorch


def test_idioms_of_models(pytorch):
    torch = pytorch.torch
    sdpa = torch.nn.functional.scaled_dot_product_attention

    def attend(q, k, v, packed, bias, padding):
        positions = torch.arange(12)
        shared = (positions <= positions[:, None]) & (padding != 0)[:, None, None]
        probabilities = (q @ k.mT + bias).softmax(-1)
        return (
            sdpa(q, k, v, shared),
            sdpa(k, v, q, shared) * 2 + v,
            sdpa(*packed.permute(2, 0, 3, 1, 4), is_causal=True),
            torch.ops.aten._safe_softmax(k @ v.mT / 4 + bias, -1) @ q,
            torch.where(probabilities.isnan(), 0, probabilities) @ v,
            ((v * 0.5) @ (q * 0.5).mT + bias).softmax(-1) @ k,
        )

    q, k, v, bias = (torch.randn(2, 3, 12, width).half() for width in (16, 16, 16, 12))
    bias[0, 1, 5] = -math.inf
    inputs = q, k, v, torch.randn(2, 12, 3, 3, 16).half(), bias, (torch.rand(2, 12) > 0.4).long()
    with attention_groups(pytorch.exported(attend, *inputs)) as (sites, groups):
        assert {site for group in groups for site in group.sites} == set(sites)
        bands = [recognize(group.dispatch).scores.band for group in groups]
        results = [run_group(group, [x.numpy() for x in inputs]) for group in groups]
    assert Counter(bands) == {Band(high=0): 3, Band(): 3}
    # IREE chooses the order of the sites.
    for expected in attend(*inputs):
        assert any(np.allclose(r, expected.flatten(), atol=0.02, equal_nan=True) for r in results)


def test_what_only_looks_like_attention_stays_apart(pytorch):
    torch = pytorch.torch

    def lookalikes(v, gate, *pairs):
        scores = [q @ k.mT for q, k in zip(pairs[::2], pairs[1::2], strict=True)]
        returned = scores[0].softmax(-1)
        return (
            (returned @ v, returned),
            (scores[1].softmax(-1) @ v, scores[1]),
            scores[2].softmax(-2) @ v,
            scores[3].softmax(-1).mT @ v,
            (scores[4].softmax(-1) * gate) @ v,
            scores[5].float().softmax(-1) @ v.float(),
            torch.where(scores[6] < -1, 0, scores[6].softmax(-1)) @ v,
            (scores[7] + scores[7].mT).softmax(-1) @ v,
            scores[8].softmax(-1).to(torch.float8_e4m3fn).half() @ v,
            scores[9].softmax(-1) @ v,
        )

    with attention_groups(
        pytorch.exported(lookalikes, *torch.randn(22, 2, 16, 16).half())
    ) as found:
        _, (group,) = found
        first = recognize(group.dispatch).q.buffer
        assert origin(group.operands[first.id]).owner.operands[0].arg_number == 20


def test_values_that_are_one_for_all_keys_are_written_out(pytorch):
    def attend(q, k, v):
        return (q @ k.mT).softmax(-1) @ v[:, None].expand(2, 16, 16)

    q, k, v = pytorch.torch.randn(3, 2, 16, 16).half()
    with attention_groups(pytorch.exported(attend, q, k, v[:, 0])) as (_, (group,)):
        problem = recognize(group.dispatch)
    assert [step.expression.written_buffers for step in problem.preparation] == [
        (problem.v.buffer,)
    ]


def test_layers_that_share_a_mask_each_become_one_kernel(pytorch):
    torch = pytorch.torch

    def layers(q, k, v, padding):
        positions = torch.arange(12)
        mask = (positions <= positions[:, None]) & (padding != 0)[:, None, None]
        for _ in range(2):
            q = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask) + v
        return q

    inputs = *torch.randn(3, 2, 1, 12, 16).half(), (torch.rand(2, 12) > 0.4).long()
    program = Interpreted(pytorch.exported(layers, *inputs), "a100")
    results = program.run("main", *(x.numpy() for x in inputs))
    assert len(results.launches) == 2
    np.testing.assert_allclose(results[0], layers(*inputs), atol=0.02)


def test_attention_stays_fused_where_it_cannot_take_in_its_mask(monkeypatch):
    launches = family.Attention.launches

    def without_a_band(self, problem, *arguments):
        if problem.scores.band.high is not None:
            raise Declined("it has a band")
        return launches(self, problem, *arguments)

    monkeypatch.setattr(family.Attention, "launches", without_a_band)
    _, report = compile_to_flow(replace(SMALL, mask="causal").program("main"), target="h100")
    mask, attention = report.dispatches
    assert mask.kernel == "elementwise"
    assert attention.kernel.endswith("_attention")
