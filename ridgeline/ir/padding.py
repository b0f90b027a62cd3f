"""Padding as an op of the dispatch that reads it, so that it need not be in memory.

IREE pads by storing a tensor into part of a filled one. A transposed convolution's image is stored
with gaps.
"""

from dataclasses import dataclass, replace

from ridgeline.ir.bodies import Literal
from ridgeline.ir.dispatch import (
    Dispatch,
    Load,
    Op,
    Opaque,
    Shape,
    Store,
    Tensor,
    View,
    row_major_strides,
    unused_ids,
)
from ridgeline.ir.sizes import Size, magnitude, size

PADDING = "padding"


@dataclass(frozen=True)
class Placement:
    """Along one axis, the `extent` elements lie `step` apart from `low` on."""

    extent: Size
    low: Size
    step: int = 1


@dataclass(frozen=True)
class Padded:
    """`source`, placed in a tensor that otherwise holds `value`."""

    source: Tensor
    placements: tuple[Placement, ...]
    value: Literal | None

    @staticmethod
    def of(dispatch: Dispatch, tensor: Tensor) -> "Padded":
        """A tensor without padding is its own source, and has no `value`."""
        op = dispatch.producer(tensor.id)
        if not isinstance(op, Opaque) or op.name != PADDING:
            return Padded(tensor, tuple(Placement(n, size(0)) for n in tensor.shape), None)
        (source,), (steps, value) = op.operands, (value for _, value in op.attributes)
        assert isinstance(steps, tuple) and not isinstance(value, tuple)
        placements = tuple(map(Placement, source.shape, op.sizes, steps))
        return Padded(source, placements, Literal(tensor.dtype, value))

    def op(self, result: Tensor) -> Opaque:
        assert self.value is not None
        attributes = ("steps", tuple(p.step for p in self.placements)), ("value", self.value.value)
        lows = tuple(p.low for p in self.placements)
        return Opaque(PADDING, (self.source,), (result,), attributes, sizes=lows)


def has_gaps(dispatch: Dispatch) -> bool:
    inputs = (Padded.of(dispatch, a.tensor) for nest in dispatch.nests for a in nest.inputs)
    return any(placement.step > 1 for padded in inputs for placement in padded.placements)


def move_padding(
    padder: Dispatch, reader: Dispatch, buffer_id: int, value: Literal
) -> tuple[Dispatch, Dispatch] | None:
    """Both again, with the padder storing its tensor bare, and the reader padding what it loads.

    The padder's only store goes into a tensor of `value`s, which is the reader's `buffer_id`.
    """
    (store,) = padder.stores
    loads = _loads(reader, buffer_id)
    if len(loads) != 1 or not loads[0].view.is_dense or _loads(padder, store.view.buffer.id):
        return None
    load, stored = loads[0], _placements(store.view)
    placements = stored and _reshaped(stored, store.view.buffer.shape, load.view.shape)
    if not placements:
        return None
    source = Tensor(next(unused_ids(reader)), value.dtype, tuple(p.extent for p in placements))
    bare = replace(store.view.buffer, shape=store.view.shape, access="writeonly").whole()
    loaded = replace(load.view.buffer, shape=source.shape).whole()
    padding = Padded(source, placements, value).op(load.result)
    return (
        _replacing(padder, store, Store(store.value, bare)),
        _replacing(reader, load, Load(source, loaded), padding),
    )


def _loads(dispatch: Dispatch, buffer_id: int) -> list[Load]:
    return [op for op in dispatch.ops if isinstance(op, Load) and op.view.buffer.id == buffer_id]


def _placements(view: View) -> tuple[Placement, ...] | None:
    """Along each axis of its buffer. They are guessed at one size, and then proved for all."""
    shape, pitches = view.buffer.shape, row_major_strides(view.buffer.shape)
    walks = [(n, stride) for n, stride in zip(view.shape, view.strides, strict=True) if n != 1]
    placements, offset = [], view.offset
    for extent, pitch in zip(shape, pitches, strict=True):
        low, count, step = magnitude(offset) // max(magnitude(pitch), 1), size(1), 1
        if walks and extent != 1 and magnitude(walks[0][1]) >= magnitude(pitch) > 0:
            count, stride = walks.pop(0)
            step = magnitude(stride) // magnitude(pitch)
            if stride != pitch * step:
                return None
        if low < 0 or (extent - 1 - low - (count - 1) * step).low < 0:
            return None
        placements.append(Placement(count, size(low), step))
        offset -= pitch * low
    return tuple(placements) if offset == 0 and not walks else None


def _reshaped(
    placements: tuple[Placement, ...], shape: Shape, other: Shape
) -> tuple[Placement, ...] | None:
    """For the same tensor in an `other` shape, which must keep each axis that has padding."""
    axes, others = (list(zip(s, row_major_strides(s), strict=True)) for s in (shape, other))
    padded = {
        axis: placement
        for axis, placement in zip(axes, placements, strict=True)
        if placement.extent != axis[0]
    }
    if not padded.keys() <= set(others):
        return None
    return tuple(padded.get(axis, Placement(axis[0], size(0))) for axis in others)


def _replacing(dispatch: Dispatch, old: Load | Store, new: Load | Store, *more: Op) -> Dispatch:
    at = dispatch.ops.index(old)
    return replace(
        dispatch,
        buffers=tuple(new.view.buffer if b == old.view.buffer else b for b in dispatch.buffers),
        ops=(*dispatch.ops[:at], new, *more, *dispatch.ops[at + 1 :]),
    )
