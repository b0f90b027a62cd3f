"""On a GPU, a call is queued as PyTorch's own ops are, and reads the weights where they lie."""

import pytest
import torch
from torch import nn

from support.backend import compiled

pytestmark = pytest.mark.gpu
# About a third of a second.
SLEEP_CYCLES = 500_000_000


@pytest.fixture
def warm(modules):
    """A model of 8 MB, the same compiled, and an input."""
    model = nn.Sequential(nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, 1024)).cuda()
    ours, x = compiled(model), torch.randn(8, 1024, device="cuda")
    with torch.no_grad():
        for _ in range(3):
            ours(x)
        assert [module.main.why_not_replayed for module in modules] == [None]
        yield model, ours, x


def test_a_call_waits_its_turn_on_the_stream_and_the_caller_does_not(warm):
    model, ours, x = warm
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda.synchronize()
        ours(x.mul_(1))
        torch.cuda._sleep(SLEEP_CYCLES)
        actual = ours(x.mul_(2))
        assert not stream.query()
    stream.synchronize()
    torch.testing.assert_close(actual, model(x), atol=1e-4, rtol=1e-4)


def test_no_weight_is_copied(warm, modules):
    _, ours, x = warm
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    ours(x)
    assert torch.cuda.max_memory_allocated() - before < 2**20
    assert not modules[0].report.transfers and not modules[0].report.parameters


def test_a_call_can_be_captured(warm):
    model, ours, x = warm
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        actual = ours(x)
    x.normal_()
    model[0].weight.neg_()
    graph.replay()
    torch.testing.assert_close(actual, model(x), atol=1e-4, rtol=1e-4)


def test_a_number_on_the_host_joins_tensors_on_the_gpu(modules):
    ours = compiled(lambda x, scale: (x * scale + torch.tensor(2.0)).cos())
    x = torch.randn(5, device="cuda")
    for scale in torch.tensor([0.5, 3.0]):
        torch.testing.assert_close(ours(x, scale), (x * scale + 2).cos())
    assert len(modules) == 1
