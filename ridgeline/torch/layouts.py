"""A compiled program's tensors are row-major. One of PyTorch's is so in some order of its axes."""

from torch import SymInt, Tensor


def axis_order(tensor: Tensor) -> list[int] | None:
    """The permutation that makes it contiguous. None if it has gaps, or repeats elements."""
    moving = [axis for axis, extent in enumerate(tensor.shape) if not is_static(extent, 1)]
    by_stride = sorted(moving, key=lambda axis: -_example(tensor.stride(axis)))
    step = 1
    for axis in reversed(by_stride):
        if tensor.stride(axis) != step:
            return None
        step *= tensor.shape[axis]
    moved = iter(by_stride)
    return [next(moved) if axis in moving else axis for axis in range(tensor.ndim)]


def inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def is_static(size: int | SymInt, value: int) -> bool:
    """Comparing a symbolic size would add a guard."""
    return isinstance(size, int) and size == value


def is_empty(tensor: Tensor) -> bool:
    return any(is_static(extent, 0) for extent in tensor.shape)


def _example(size: int | SymInt) -> int:
    return size if isinstance(size, int) else int(size.node.hint)
