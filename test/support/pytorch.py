"""PyTorch functions as programs, and eager PyTorch as their judge."""

import pytest

torch = pytest.importorskip("torch")

import ridgeline  # noqa: E402
from ridgeline.torch.export import import_program, trace  # noqa: E402


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def export(module, inputs, dynamic_shapes=None):
    """Bytecode that names the weights as `module.state_dict()` does, and holds none of them."""
    return import_program(trace(module, inputs, dynamic_shapes))[0]


def exported(function, *inputs, dynamic=False):
    """With `dynamic`, every size that PyTorch can leave open is."""
    axes = tuple(dict.fromkeys(range(x.ndim), torch.export.Dim.AUTO) for x in inputs)
    return export(Function(function), [x.clone() for x in inputs], (axes,) if dynamic else None)


def assert_as_eager(function, *inputs, dynamic=False, on_gpu=False, **tolerances):
    """The same results as on the CPU, and the same contents of the arguments afterwards."""
    target, device = (ridgeline.local_target(), "cuda") if on_gpu else ("cpu", "cpu")
    compiled = ridgeline.compile(exported(function, *inputs, dynamic=dynamic), target=target)
    ours, theirs = ([x.to(place, copy=True) for x in inputs] for place in (device, "cpu"))
    actual, expected = ridgeline.load(compiled).main(*ours), function(*theirs)
    for pair in ((actual, expected), (ours, theirs)):
        torch.testing.assert_close(*pair, equal_nan=True, check_device=False, **tolerances)
