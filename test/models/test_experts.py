"""Mixtures of experts as PyTorch programs spell them, for an H100 and in the interpreter."""

import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from ridgeline.kernels.families.elementwise.family import Elementwise
from ridgeline.kernels.families.reduction.family import ReductionFamily
from support.architectures import ARCHITECTURES
from support.forcing import force_time
from support.interpreter.tensors import Tensor
from support.interpreting import Interpreted
from support.pytorch import export, exported, torch

pytestmark = pytest.mark.sweep


def numbers(*shape):
    """Small enough that every product and sum is exact."""
    return torch.randint(-2, 3, shape).bfloat16()


def as_numpy(x):
    return x.float().numpy().astype(ml_dtypes.bfloat16) if x.dtype == torch.bfloat16 else x.numpy()


def dequantised(codes, scales):
    return codes.bfloat16() * scales[..., None]


X, W, SCALES = numbers(20, 32), numbers(4, 48, 32), numbers(4, 48)
ONE, TWO, ENDS = torch.randint(-4, 4, (20,)), torch.randint(4, (20, 2)), torch.tensor([3, 3, 9, 20])

SPELLINGS = {
    "gpt_fast": (lambda x, w, e: torch.einsum("ti,taoi->tao", x, w[e]), X, W, TWO),
    "one_token": (lambda x, w, e: torch.einsum("ti,taoi->tao", x, w[e]), X[:1], W, TWO[:1]),
    "batched_mm": (lambda x, w, e: torch.bmm(w[e], x[..., None]), X, W, ONE),
    "broadcast": (lambda x, w, e: w[e] @ x[:, None, :, None], X, W, TWO),
    "few_rows_each": (lambda x, w, e: x @ w[e].mT, numbers(20, 3, 32), W, ONE),
    "columns_each": (lambda x, w, e: w[e] @ x, numbers(20, 32, 3), W, ONE),
    "many_rows_each": (lambda x, w, e: x @ w[e].mT, numbers(3, 40, 32), W, ONE[:3]),
    "heads": (lambda x, w, e: x @ w[e], numbers(20, 2, 1, 24), W.view(4, 2, 24, 32), ONE),
    "one_for_all": (lambda x, w, e: x @ w[e][0].T, X, W, ONE[:1]),
    "gathered_int8": (
        lambda x, w, s, e: x[:, None] @ dequantised(w[e], s[e]).mT,
        *(X, W.char(), SCALES, ONE),
    ),
    "grouped_int8": (
        lambda x, w, s, ends: torch._grouped_mm(x, dequantised(w, s).mT, ends),
        *(X, W.char(), SCALES, ENDS.int()),
    ),
}


@pytest.mark.parametrize("target", ["h100", "gfx942"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_the_chosen_weights_are_read_where_they_lie(name, target, monkeypatch):
    # At these sizes a matrix-vector kernel would otherwise win, and a copy cost next to nothing.
    force_time(monkeypatch, ReductionFamily, 1000.0)
    force_time(monkeypatch, Elementwise, 100.0)
    monkeypatch.setattr("ridgeline.kernels.families.gemm.family.default_launch_us", lambda *_: 1.0)
    function, *inputs = SPELLINGS[name]
    program = Interpreted(exported(function, *inputs), target)
    products = [site for site in program.report.dispatches if site.kind in ("gemm", "gather")]
    (kernel,) = (site.kernel for site in products if site.merged_into is None)
    assert kernel.endswith("_gemm")
    (result,) = program.run("main", *map(as_numpy, inputs))
    np.testing.assert_array_equal(result, as_numpy(function(*inputs)), strict=True)


@pytest.mark.parametrize("name", ["mixtral", "gpt_oss"])
def test_a_model_of_transformers_runs_its_experts_as_grouped_gemms(name):
    pytest.importorskip("transformers")
    from ridgeline.bench.models.workloads import build

    config = {**ARCHITECTURES[name].config, "num_hidden_layers": 1, "hidden_size": 128}
    model = replace(ARCHITECTURES[name], batch=4, length=100, dtype="bfloat16", config=config)
    workload = build(model, "cpu")
    weights = workload.module.state_dict()
    # As initialised, the experts add next to nothing to their input.
    for weight in (weight for key, weight in weights.items() if ".experts." in key):
        weight *= 4
    program = Interpreted(export(workload.module, workload.inputs), "h100")
    grouped = [site for site in program.report.dispatches if "grouped_matmul" in site.name]
    assert [site.kernel for site in grouped] == ["hopper_gemm"] * 2

    for symbol, key in re.findall(r'@(\w+) .*parameter.named<"model"::"(.*?)">', program.flow):
        program.globals[symbol] = Tensor(as_numpy(weights[key]))
    (logits,) = program.run("main", *map(as_numpy, workload.inputs))
    (router,) = (each for each in workload.module.modules() if "Router" in type(each).__name__)
    scores = []
    router.register_forward_hook(lambda _, __, results: scores.append(results[0].float()))
    expected = workload.module(*workload.inputs).float().flatten(0, 1).numpy()
    # A token that is torn between two experts may be rounded to either.
    _, second, third = scores[0].topk(3).values.T
    is_clear = (second - third > 0.02 * scores[0].std()).numpy()
    assert is_clear.mean() > 0.9
    logits = logits.astype(np.float32).reshape(expected.shape)
    np.testing.assert_allclose(logits[is_clear], expected[is_clear], atol=0.06 * expected.std())
