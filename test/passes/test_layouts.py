"""A network that arrives with its channels first runs with them last."""

from numpy.testing import assert_allclose

from ridgeline.driver.api import compile_to_flow
from support.interpreting import Interpreted
from support.pytorch import export, exported, torch

F = torch.nn.functional


def network(x, first, second, depthwise):
    y = F.conv2d(x, first, padding=1).relu()
    pooled = F.interpolate(F.max_pool2d(y, 2), scale_factor=2)
    y = torch.cat([y[:, :8], pooled + y], dim=1)
    y = F.conv2d(y, depthwise, padding=(0, 1), groups=24)
    return F.conv2d(y * y.mean((2, 3), keepdim=True), second, stride=2), pooled


def test_results_keep_their_declared_layout():
    torch.manual_seed(0)
    shapes = (2, 8, 6, 4), (16, 8, 3, 3), (8, 24, 2, 2), (24, 1, 1, 3)
    inputs = [torch.randn(shape) / 2 for shape in shapes]
    program = Interpreted(exported(network, *inputs), "h100")
    results = program.run("main", *(x.numpy() for x in inputs))
    for ours, theirs in zip(results, network(*inputs), strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_call_transposes_only_its_argument():
    nn = torch.nn
    layers = nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    model = nn.Sequential(*layers, nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.Conv2d(32, 48, 3))
    program = export(model.eval().half(), [torch.zeros(64, 16, 32, 32).half()], None)
    _, report = compile_to_flow(program, target="h100")
    entries = [e for e in report.dispatches if not e.initializer and e.merged_into is None]
    # The transpose is a site of its own or the first convolution's preparation, at the same cost.
    assert sum(len(e.launches) for e in entries) == 5
    assert [(e.kind, len(e.launches)) for e in entries[-3:]] == [("pool", 1), *[("conv", 1)] * 2]
