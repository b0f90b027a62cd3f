"""A function under `torch.compile`, with eager PyTorch as its judge."""

import copy

import pytest

from support.pytorch import torch

from torch.utils._pytree import tree_leaves, tree_map_only  # isort: skip

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def compiled(function, **options):
    return torch.compile(function, backend="ridgeline", **options)


def assert_as_eager(function, *inputs, device="cpu", ours=None, **tolerances):
    """The same results with the same strides, and the same arguments afterwards."""
    inputs = tree_map_only(torch.Tensor, lambda x: x.to(device), inputs)
    given, kept = copy.deepcopy(inputs), copy.deepcopy(inputs)
    ours = compiled(function) if ours is None else ours
    with torch.no_grad():
        actual, expected = ours(*given), function(*kept)
    torch.testing.assert_close((actual, given), (expected, kept), equal_nan=True, **tolerances)
    assert _strides(actual) == _strides(expected)
    return actual


def _strides(results):
    tensors = (x for x in tree_leaves(results) if isinstance(x, torch.Tensor))
    return [[step for n, step in zip(x.shape, x.stride(), strict=True) if n > 1] for x in tensors]
