"""Chooses layouts: convolutions want channels last, and their neighbours follow them.

Every choice gives the same results. A poor one only costs a transpose.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from iree.compiler import ir
from iree.compiler.dialects import linalg

from ridgeline.kernels.families.window.problem import MOST_CHANNELS
from ridgeline.passes.analysis.handles import definer
from ridgeline.passes.layout.axes import Order, Tied, is_blank, is_convolution, tied_tensors

_FEWEST_CHANNELS = 4
# With a longer sum, a stem is faster as a gemm.
_MOST_STEM_TERMS = 32


def assign(ops: Sequence[ir.Operation]) -> dict[ir.Value, Order]:
    """The tensors of `ops` that should lie otherwise than they are declared."""
    tied = cache(tied_tensors)
    orders: dict[ir.Value, Order] = {}
    queue = deque(
        wish for op in ops if is_convolution(op) and tied(op) for wish in _channels_last(op)
    )
    while queue:
        value, order = queue.popleft()
        if value in orders or is_blank(value):
            continue
        orders[value] = order
        # Spreading ends where the program itself has put the channels last.
        if _moves_axes(order):
            queue += _neighbours(value, order, tied)
    return {value: order for value, order in orders.items() if _moves_axes(order)}


def _channels_last(op: ir.Operation) -> Iterator[tuple[ir.Value, Order]]:
    loops = linalg.infer_convolution_dimensions(op)
    pixels, taps = [*loops.batch, *loops.output_image], list(loops.filter_loop)
    groups, filters, channels = list(loops.depth), loops.output_channel, loops.input_channel
    image, weights, *_, result = tied_tensors(op)
    summed, kept = [*taps, *channels], [*groups, *filters]
    count, terms = (
        math.prod(n for key, n in _extents(weights) if key in keys) for keys in (channels, summed)
    )
    # A stem's operands are copied to wider pixels anyway, or to the rows of its patches.
    is_stem = not groups and 0 < count < _FEWEST_CHANNELS
    yield result.value, _ordered(result, [*pixels, *kept])
    if not is_stem:
        yield image.value, _ordered(image, [*pixels, *groups, *channels])
    # The window kernel reads weights in runs of outputs, and a gemm reads them along its sum.
    if (groups and 0 < count <= MOST_CHANNELS) or (is_stem and 0 < terms <= _MOST_STEM_TERMS):
        yield weights.value, _ordered(weights, [*summed, *kept])
    elif not is_stem:
        yield weights.value, _ordered(weights, [*kept, *summed])


def _neighbours(
    value: ir.Value, order: Order, tied: Callable[[ir.Operation], list[Tied]]
) -> Iterator[tuple[ir.Value, Order]]:
    """The layouts that follow from that of `value`, for the other tensors of its ops."""
    for op in filter(None, (definer(value), *(use.owner.operation for use in value.uses))):
        tensors = _gathered(op) if op.name == "tensor.extract" else tied(op)
        if (own := next((each for each in tensors if each.value == value), None)) is None:
            continue
        keys = [own.keys[axis] for axis in order if value.type.shape[axis] != 1]
        for other in tensors:
            if all(key in keys for key, extent in _extents(other) if extent != 1):
                yield other.value, _ordered(other, keys)


def _gathered(extract: ir.Operation) -> list[Tied]:
    """Upsampling and reflection are gathers, whose result has the axes of their source."""
    source, nest = extract.operands[0], extract.parent
    results = nest.results if nest.name == "linalg.generic" else ()
    rank = source.type.rank
    return [Tied(x, range(rank)) for x in (source, *results) if x.type.rank == rank]


def _ordered(tensor: Tied, keys: Sequence[int | None]) -> Order:
    """Its axes in the order of `keys`. Those of one element stay where they are."""
    moving = [
        axis for axis, (key, extent) in enumerate(_extents(tensor)) if extent != 1 and key in keys
    ]
    moved = iter(sorted(moving, key=lambda axis: keys.index(tensor.keys[axis])))
    return tuple(next(moved) if axis in moving else axis for axis in range(len(tensor.keys)))


def _extents(tensor: Tied) -> Iterator[tuple[int | None, int]]:
    return zip(tensor.keys, tensor.value.type.shape, strict=True)


def _moves_axes(order: Order) -> bool:
    return list(order) != sorted(order)
