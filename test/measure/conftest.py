import pytest

from ridgeline.measure.tensors import TorchTensors


@pytest.fixture
def drawn_in_torch():
    """Gives a problem's source of PyTorch tensors, its inputs and its reference."""
    torch = pytest.importorskip("torch")

    def draw(problem):
        tensors = TorchTensors(0, torch, "cpu")
        inputs = problem.inputs(tensors)
        return tensors, inputs, problem.reference(tensors, *inputs)

    return draw
