"""Architectures as transformers and timm define them, on the CPU against eager PyTorch."""

import copy
from dataclasses import replace

import pytest

import ridgeline
from support.architectures import ARCHITECTURES
from support.pytorch import export, torch

pytest.importorskip("transformers")

from ridgeline.bench.models.workloads import build

QUICK = ("mixtral-decode",)
CASES = [pytest.param(n, marks=() if n in QUICK else pytest.mark.sweep) for n in ARCHITECTURES]


def workload_of(model):
    if model.source.startswith("timm/"):
        pytest.importorskip("timm")
    return build(model, "cpu")


@pytest.mark.parametrize("name", CASES)
def test_it_gives_eagers_outputs(name):
    model = ARCHITECTURES[name]
    workload = workload_of(model)
    compiled = ridgeline.compile(
        workload.module, workload.inputs, dynamic_shapes=workload.dynamic_shapes
    )
    assert_gives_eagers_outputs(ridgeline.load(compiled).main, model, workload)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_it_gives_them_under_torch_compile(name):
    model = ARCHITECTURES[name]
    workload = workload_of(model)
    torch._dynamo.reset()
    ours = torch.compile(copy.deepcopy(workload.module), backend="ridgeline", dynamic=model.dynamic)
    with torch.no_grad():
        assert_gives_eagers_outputs(ours, model, workload)


def assert_gives_eagers_outputs(ours, model, workload):
    calls = [workload.inputs]
    if model.dynamic:
        calls.append(workload_of(replace(model, batch=2, length=77)).inputs)
    if model.decode:
        token, mask, position = workload.inputs
        calls = [(token + step, mask, position - 2 + step) for step in range(3)]
    elif "attention_mask" in getattr(workload.module, "names", ()):
        calls.append([x.flip(1) for x in workload.inputs])  # Padded on the left.
    for inputs in calls:
        expected = workload.module(*inputs)
        tolerance = 1e-4 * float(expected.square().mean().sqrt())
        torch.testing.assert_close(ours(*inputs), expected, rtol=0, atol=tolerance)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_it_compiles_for_a_gpu_in_bf16(name):
    workload = workload_of(replace(ARCHITECTURES[name], dtype="bfloat16"))
    program = export(workload.module, workload.inputs, workload.dynamic_shapes)
    report = ridgeline.compile(program, target="h100").report
    assert [(site.name, site.reason) for site in report.dispatches if site.kernel == "iree"] == []
