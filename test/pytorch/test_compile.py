"""`ridgeline.compile` of a module or an `ExportedProgram`."""

import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import ridgeline
from ridgeline.torch.importing import import_graph
from support.pytorch import Function


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.register_buffer("calls", torch.zeros((), dtype=torch.long))
        self.register_buffer("total", torch.ones(4), persistent=False)
        self.register_buffer("table", torch.randn(4000, 4).bfloat16(), persistent=False)
        self.half_one, self.flags = torch.tensor(1.5).bfloat16(), torch.tensor([True, False] * 2)

    def forward(self, x, shift, gain=2):
        self.calls += 1
        self.total += x.sum(0)
        y = self.second(self.first(x)) * gain + self.table[self.calls[None]] + self.total
        return {"y": y + self.half_one * self.flags, "none": None, "bytes": shift + 100}


def inputs(batch):
    return torch.randn(batch, 4), torch.tensor([100], dtype=torch.uint8)


def test_a_module_keeps_its_state_and_takes_every_size():
    model, (x, shift) = Counting(), inputs(3)
    shapes = {"x": {0: torch.export.Dim("batch", max=64)}, "shift": None, "gain": None}
    example = {"x": x, "shift": shift, "gain": 2}
    module = ridgeline.load(ridgeline.compile(model, example, dynamic_shapes=shapes))
    for batch in (3, 17):
        given = inputs(batch)
        expected = model(*given)
        torch.testing.assert_close(module(*given), (expected["y"], expected["bytes"]))
    with pytest.raises(ridgeline.RidgelineError, match="64"):
        module(*inputs(65))


def test_an_exported_program_is_saved_and_runs_without_pytorch(tmp_path):
    model, x = nn.Linear(3, 2), torch.ones(1, 3)
    ridgeline.compile(torch.export.export(model, (x,))).save(tmp_path / "model.vmfb")
    script = (
        "import sys, numpy, ridgeline; ridgeline.compile\n"
        "module = ridgeline.load('model.vmfb', parameters='model.irpa')\n"
        "print(*module(numpy.ones((1, 3), 'f4'))[0]); assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert list(map(float, printed.split())) == pytest.approx(model(x)[0].tolist(), abs=1e-6)


@pytest.mark.sweep
def test_ops_that_only_pytorch_can_expand():
    def function(x, at):
        rows = F.interpolate(x[None], size=9, mode="linear"), F.pad(x[None], (1, 2), "circular")
        taken = x.take(at), x.take_along_dim(at[:, None], 1)
        return *x.kthvalue(2), x.msort(), F.nll_loss(x, at), *taken, *rows

    given = torch.randn(4, 6), torch.tensor([1, 0, 5, 2])
    module = ridgeline.load(ridgeline.compile(Function(function), given))
    torch.testing.assert_close(module(*given), function(*given))


@pytest.mark.gpu
def test_a_module_on_a_gpu_is_compiled_for_it(gpu_target):
    model, x = nn.Linear(3, 2).cuda(), torch.ones(5, 3).cuda()
    compiled = ridgeline.compile(model, x)
    assert compiled.report.target == gpu_target.name
    torch.testing.assert_close(ridgeline.load(compiled)(x), model(x))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([nn.ReLU()], "a module needs example inputs"),
        (["model.mlir", (1,)], "only an nn.Module takes example_inputs"),
        ([torch.relu], "cannot compile a builtin_function_or_method; give MLIR"),
        ([Function(lambda x: x if x.sum() > 0 else -x), torch.ones(2)], "PyTorch cannot export"),
        ([Function(torch.lgamma), torch.ones(2)], "cannot compile aten.lgamma, from .*pytorch.py"),
    ],
)
def test_what_cannot_be_compiled_says_why(arguments, message):
    with pytest.raises(ridgeline.RidgelineError, match=message):
        ridgeline.compile(*arguments)


def test_ops_that_make_tensors_may_name_a_gpu():
    def function(x):
        made = x.new_empty(x.shape, device=x.device).fill_(2)
        return torch.where(x > 0, made, torch.scalar_tensor(-1.0, device=x.device))

    x = torch.randn(5)
    program = torch.export.export(Function(function), (x,)).run_decompositions({})
    makers = [node for node in program.graph.nodes if "device" in node.kwargs]
    assert len(makers) >= 2
    for node in makers:
        node.update_kwarg("device", torch.device("cuda:0"))
    compiled = ridgeline.compile(import_graph(program.graph, {}))
    torch.testing.assert_close(ridgeline.load(compiled)(x), function(x))
