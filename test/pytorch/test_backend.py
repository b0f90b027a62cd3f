"""`torch.compile(backend="ridgeline")` gives what eager PyTorch gives."""

import copy
import json
import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from ridgeline import EagerFallbackWarning
from support.backend import assert_as_eager, compiled


def block():
    layers = nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(72, 5)
    return nn.Sequential(*layers).eval()


@pytest.fixture(autouse=True)
def in_full_precision():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@torch.no_grad()
def test_changes_to_weights_are_seen_without_compiling_again(device, modules):
    model, x = block().to(device), torch.randn(2, 4, 5, 5, device=device)
    ours = compiled(model)
    for change in (
        lambda: None,
        lambda: model[0].weight.mul_(2),
        lambda: model[0].weight.data.neg_(),
        lambda: model[1].running_var.add_(1),
        lambda: setattr(model[4].weight, "data", torch.randn_like(model[4].weight)),
        lambda: setattr(model[4], "bias", nn.Parameter(torch.randn_like(model[4].bias))),
    ):
        change()
        torch.testing.assert_close(ours(x), model(x))
    assert len(modules) == 1


@pytest.mark.gpu
def test_filters_and_batch_norms_that_share_launches():
    model = nn.Sequential()
    for width in (16, 24, 32, 40, 64):
        model.extend([nn.LazyConv2d(width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()])
    model(x := torch.randn(4, 16, 12, 12) * 5)
    assert_as_eager(model.cuda().eval(), x, device="cuda", atol=1e-4, rtol=1e-4)


def test_results_have_eagers_strides_and_share_memory_as_eagers_do(device):
    def function(x, image, gaps, repeats, small):
        y = x.t() + 1
        fresh = x.clone(), x + 2, x + 2, torch.ones(3, device=x.device), image * 2, small + 1
        return *fresh, torch.tensor([1, 2], device=x.device), gaps + repeats, y, y[1:, ::2], x[0]

    x, image = torch.randn(4, 6), torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    inputs = (
        x,
        image,
        x[:, ::2],
        torch.randn(3).expand(4, 3),
        torch.tensor([200], dtype=torch.uint8),
    )
    ours = compiled(function)
    for _ in range(2):
        *fresh, y, part, _ = assert_as_eager(function, *inputs, device=device, ours=ours)
        memories = [each.untyped_storage().data_ptr() for each in (*fresh, y, part)]
        assert len(set(memories)) == len(fresh) + 1 and memories[-1] == memories[-2]
        for each in fresh:
            each.zero_()


def update(cache, position, rows, a, b, turned, c):
    cache.index_copy_(1, position, rows)
    position += 1
    old = a.clone()
    a.copy_(b)
    b.copy_(old)
    turned.mul_(2)
    c.copy_(rows)
    return cache.sum(1), old


def test_inputs_are_updated_in_place(device):
    inputs = torch.randn(2, 9, 4), torch.tensor([3]), torch.randn(2, 1, 4), torch.randn(5)
    others = torch.randn(5), torch.randn(3, 4).t(), torch.randn(2, 1, 4)
    assert_as_eager(update, *inputs, *others, device=device)


def test_assignments_to_slices_are_compiled(device):
    def function(x):
        y = x + 1
        y[:, 1:3] = x[:, :2]
        y[1:, 4:][:, :1] = x[1:, :1]
        return y, F.pad(x[None], (2, 1), mode="circular")

    assert_as_eager(function, torch.randn(3, 6), device=device)


def test_an_input_off_the_alignment_is_updated_too(device):
    whole = torch.zeros(9, device=device)
    compiled(lambda x: x.add_(1).sum())(whole[1:])
    assert whole.tolist() == [0] + [1] * 8


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::ridgeline.EagerFallbackWarning")
def test_a_cache_is_not_copied_from_one_program_to_the_next(modules):
    def step(cache, position, rows):
        cache.index_copy_(0, position, rows * 2)
        return cache @ torch.lgamma(cache[position] + 9).t()

    assert_as_eager(step, torch.rand(64, 4), torch.tensor([3]), torch.rand(1, 4))
    shapes = [[each.shape for each in module.main.signature.inputs] for module in modules]
    assert [each.count((64, 4)) for each in shapes] == [1, 1]


def test_one_program_serves_every_size(device, modules):
    def function(x, y, count):
        batch, length = y.shape
        scores = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        rows = torch.cat([scores.reshape(batch * length, -1), x[0, 0]])
        return rows * count, y[:, : length // 2] / length, length + 1

    ours = compiled(function, dynamic=True)
    for batch, length in ((3, 5), (4, 70), (2, 9)):
        inputs = torch.randn(batch, 1, length, 16), torch.randn(batch, length), length + 2
        assert_as_eager(function, *inputs, device=device, ours=ours, atol=1e-3, rtol=1e-4)
    assert len(modules) == 1


@pytest.mark.sweep
def test_a_float_that_changes_is_an_argument(device, modules):
    def function(x, scale):
        return x * scale + 1

    ours = compiled(function)
    for scale in (0.5, 1.5, 1e-6, 3.25):
        assert_as_eager(function, torch.randn(4), scale, device=device, ours=ours)
    assert len(modules) == 2


@pytest.mark.sweep
def test_a_modules_floats_stay_constants_with_dynamic_sizes(modules):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.shift = 0.25

        def forward(self, x, scale):
            return x * scale + self.shift

    model = Scaled()
    ours = compiled(model, dynamic=True)
    for scale, model.shift in ((0.5, 0.25), (1.5, 0.25), (1.5, 0.75)):
        assert_as_eager(model, torch.randn(4), scale, ours=ours)
    assert [len(module.main.signature.inputs) for module in modules] == [3, 3]


def test_a_graph_break(device, modules):
    def function(x):
        y = x.cos()
        return y + 1 if y.sum() > 0 else y - 1

    assert_as_eager(function, torch.rand(5), device=device)
    assert len(modules) == 2


def test_autocast(device):
    def function(x, w):
        with torch.autocast(device, torch.bfloat16):
            y = F.linear(F.layer_norm(x, [16]), w)
            return F.scaled_dot_product_attention(y, x, x), y.softmax(-1)

    inputs = torch.randn(2, 1, 7, 16), torch.randn(16, 16) / 4
    assert_as_eager(function, *inputs, device=device, atol=0.02, rtol=0.02)


def test_an_op_without_a_lowering_runs_in_eager_with_one_warning(device, modules):
    def function(x):
        return torch.lgamma(torch.lgamma(x + 3) + 4) * 2

    with pytest.warns(EagerFallbackWarning) as caught:
        assert_as_eager(function, torch.rand(5), device=device)
    assert [str(each.message) for each in caught if each.category is EagerFallbackWarning] == [
        "aten.lgamma runs in eager PyTorch: Ridgeline has no lowering for it"
    ]
    assert len(modules) == 3


@pytest.mark.sweep
@pytest.mark.parametrize("is_named", [True, False])
def test_an_op_that_fails_in_the_compiler_is_found(monkeypatch, is_named):
    from ridgeline.errors import CompileError, UnsupportedOp
    from ridgeline.torch import backend

    def failing(program, compile=backend.compile_or_recall, **options):
        if b"aten.sin" not in program:
            return compile(program, **options)
        raise UnsupportedOp("", "aten.sin", 0, "planted") if is_named else CompileError("planted")

    monkeypatch.setattr(backend, "compile_or_recall", failing)
    with pytest.warns(EagerFallbackWarning, match="aten.sin runs in eager PyTorch: planted"):
        assert_as_eager(lambda x: (x + 1).sin() * 2, torch.randn(5))


def test_random_numbers_are_eagers(device):
    def function(x):
        first = torch.rand_like(x + 1)
        return first * 2 + torch.rand(5, device=x.device)

    x = torch.zeros(5, device=device)
    with pytest.warns(EagerFallbackWarning, match="random numbers"):
        actual = (torch.manual_seed(1), compiled(function)(x))[1]
    torch.testing.assert_close(actual, (torch.manual_seed(1), function(x))[1])


@pytest.mark.filterwarnings("ignore::ridgeline.EagerFallbackWarning")
def test_gradients_and_running_statistics(device):
    def loss(model, x):
        y = model(x)[None, None]
        return (F.scaled_dot_product_attention(y, y, y) + y).square().sum()

    theirs, x = block().train().to(device), torch.randn(6, 4, 5, 5, device=device)
    ours = copy.deepcopy(theirs)
    compiled(loss)(ours, x).backward()
    loss(theirs, x).backward()
    actual, expected = ([[p.grad for p in m.parameters()], m.state_dict()] for m in (ours, theirs))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_each_program_gets_a_report_in_which_attention_is_whole(tmp_path):
    def function(x):
        y = F.scaled_dot_product_attention(x, x, x)
        torch._dynamo.graph_break()
        return y + 1

    compiled(function, options={"report": tmp_path / "costs.json"})(torch.randn(1, 2, 8, 16))
    reports = (json.loads((tmp_path / name).read_text()) for name in ("costs.json", "costs.2.json"))
    kinds = [[each["kind"] for each in report["dispatches"]] for report in reports]
    assert "attention" in kinds[0] and kinds[1] == ["elementwise"]


def test_a_report_named_by_a_dash_is_printed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    compiled(lambda x: x + 1, options={"report": "-"})(torch.randn(8))
    assert "elementwise" in capsys.readouterr().out and not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [({"reprot": "-"}, "unknown option 'reprot'"), ({"tuning": "absent.json"}, "absent.json")],
)
def test_bad_options(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        compiled(torch.neg, options=options)(torch.ones(2))


@pytest.mark.sweep
def test_a_second_process_finds_the_back_end_and_compiles_nothing(tmp_path, monkeypatch):
    script = tmp_path / "script.py"
    script.write_text(
        "import torch\n"
        "print(torch.compile(lambda x: x * 2, backend='ridgeline', dynamic=True)(torch.ones(3)))"
    )
    monkeypatch.setenv("RIDGELINE_CACHE", str(tmp_path / "cache"))
    subprocess.run([sys.executable, script], check=True)
    (entry,) = (tmp_path / "cache").glob("modules-*/*")
    written = os.stat(entry).st_ino
    assert b"[2., 2., 2.]" in subprocess.check_output([sys.executable, script])
    assert [os.stat(each).st_ino for each in entry.parent.iterdir()] == [written]
