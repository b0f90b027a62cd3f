"""Reading PyTorch's tensors for a replay."""

import pytest

from ridgeline.runtime.arguments import TorchReader, read_torch

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    "other",
    [
        lambda x: x.clone(),
        lambda x: x.T,
        lambda x: x[:5],
        lambda x: x.int(),
        lambda x: torch._neg_view(x),
        lambda x: torch.ones(65)[1:].view(8, 8),
        lambda x: x.to_sparse(),
        lambda x: x.numpy(),
    ],
)
def test_a_reader_is_not_misled_by_its_last_call(other):
    reader, x = TorchReader(), torch.ones(8, 8)
    assert reader.read([x]) == (((x.shape, x.dtype, x.device),), [x.data_ptr()])
    tensors = [other(x)]
    assert reader.read(tensors) == read_torch(tensors)
