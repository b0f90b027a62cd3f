import pytest

torch = pytest.importorskip("torch")

from ridgeline.torch import backend, graphs  # noqa: E402
from support.backend import DEVICES  # noqa: E402


@pytest.fixture(autouse=True)
def afresh():
    torch._dynamo.reset()
    graphs._warned.clear()
    torch.manual_seed(0)


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def modules(monkeypatch):
    """Those that the back end loads."""
    loaded, load = [], backend.load

    def record(*arguments, **options):
        loaded.append(load(*arguments, **options))
        return loaded[-1]

    monkeypatch.setattr(backend, "load", record)
    return loaded
