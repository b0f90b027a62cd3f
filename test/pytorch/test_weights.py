"""What weights cost on a GPU as arguments, beside the same model's as a module's globals."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn

import ridgeline
from ridgeline.torch import backend
from support.backend import compiled


def program_of(model, inputs, monkeypatch):
    programs = []

    class Idle(dict):
        def __missing__(self, name):
            return self

        def call(self, *arguments):
            pass

    monkeypatch.setattr(backend, "_load", lambda _, program, __: programs.append(program) or Idle())
    with torch.no_grad():
        compiled(model)(*inputs)
    (program,) = programs
    return program


def reports(model, inputs, monkeypatch):
    exported = ridgeline.compile(model, inputs, target="h100").report
    return exported, ridgeline.compile(program_of(model, inputs, monkeypatch), target="h100").report


def launches(report):
    own = (site for site in report.dispatches if site.function.startswith("main"))
    return sum(len(site.launches) for site in own) + len(report.transfers)


@pytest.mark.sweep
def test_filters_and_batch_norms_share_a_few_launches(monkeypatch):
    model = nn.Sequential()
    for _ in range(6):
        model.extend([nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()])
    inputs = (torch.randn(8, 64, 64, 64).half(),)
    exported, ours = reports(model.half().eval(), inputs, monkeypatch)
    assert launches(ours) <= launches(exported) + 2


@pytest.mark.sweep
def test_a_large_depthwise_layer_reads_its_weights_in_runs(monkeypatch):
    """Fused with their transpose, it would load a sector for each."""
    model = nn.Sequential(nn.Conv2d(384, 384, 1), nn.Conv2d(384, 384, 7, padding=3, groups=384))
    _, report = reports(model.half().eval(), (torch.randn(64, 384, 14, 14).half(),), monkeypatch)
    (window,) = (s for s in report.dispatches if s.kernel == "window" and s.launches)
    assert "transpose" not in {s.kind for s in report.dispatches if s.merged_into == window.id}


@pytest.mark.sweep
def test_a_decode_step_has_the_same_kernels_and_copies_no_cache(monkeypatch):
    pytest.importorskip("transformers")
    from ridgeline.bench.models.suite import SUITE
    from ridgeline.bench.models.workloads import build

    config = {**SUITE["llama-1b-decode"].config, "num_hidden_layers": 2, "vocab_size": 512}
    workload = build(replace(SUITE["llama-1b-decode"], config=config), "cpu")
    exported, ours = reports(workload.module, workload.inputs, monkeypatch)
    products = [
        [site.kernel for site in report.dispatches if site.contraction_flops]
        for report in (exported, ours)
    ]
    assert products[0] == products[1]
    assert sum(each.bytes for each in ours.transfers) < 1000


class RelativeAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(32, 4)

    def forward(self, x, is_kept):
        position = torch.arange(x.shape[2])
        bias = self.table((position - position[:, None]).abs().clamp(max=31)).permute(2, 0, 1)
        mask = torch.where(is_kept[:, None, None], bias[None], -math.inf)
        return nn.functional.scaled_dot_product_attention(x, x, x, mask)


@pytest.mark.sweep
def test_a_relative_position_bias_is_looked_up_once(monkeypatch):
    inputs = torch.randn(8, 4, 128, 64).half(), torch.ones(8, 128, dtype=torch.bool)
    program = program_of(RelativeAttention().half(), inputs, monkeypatch)
    sites = ridgeline.compile(program, target="h100").report.dispatches
    launched = [site.name for site in sites if site.launches and site.function.startswith("main")]
    assert "gather_4x16384" in launched[0]
    assert len(launched) == 2
