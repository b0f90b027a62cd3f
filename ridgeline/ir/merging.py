"""Reads two dispatches, of which the first may feed the second, as one."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache, lru_cache
from typing import Any

from ridgeline.ir.bodies import Body, Extract, Operand, ScalarArgument
from ridgeline.ir.choices import chooses_matrices, in_halves, with_plain_indices
from ridgeline.ir.dispatch import (
    Access,
    Buffer,
    Dispatch,
    Load,
    Op,
    Opaque,
    Shape,
    Tensor,
    View,
    generated,
    row_major_strides,
    unused_ids,
)
from ridgeline.ir.dtypes import DType
from ridgeline.ir.indexing import Domain, linear
from ridgeline.ir.reshaping import common_factorings, split_axes
from ridgeline.ir.sizes import Size, size, total


def argument_count(dispatch: Dispatch) -> int:
    """What `merge` adds to the consumer's argument positions, given the producer."""
    positions = [*(b.id for b in dispatch.buffers), *(s.position for s in dispatch.scalars)]
    return max(positions, default=-1) + 1


def merge(
    producer: Dispatch,
    consumer: Dispatch,
    same: Mapping[int, int],
    *,
    kept: Set[int] = frozenset(),
    reindexes: bool = False,
) -> Dispatch | None:
    """One dispatch that does the work of both, and still stores the producer's `kept` buffers.

    `same` maps a consumer's buffer to the producer's buffer that holds the same tensor, perhaps
    reshaped. The answer is None unless every result is stored whole and loaded whole, or the
    consumer fills in other parts of the only result. A copy that the consumer updates throughout
    is not made: the consumer reads its source, and writes its buffer afresh. A result that is kept
    need not be loaded at all.

    If it `reindexes`, it also splits loops whose indices are used as numbers, and the consumer may
    load windows of a result.
    """
    return _merge(producer, consumer, tuple(same.items()), frozenset(kept), reindexes)


# Each layer of a model has the same pairs, and selection and lowering both merge them.
@lru_cache(maxsize=1024)
def _merge(
    producer: Dispatch,
    consumer: Dispatch,
    pairs: tuple[tuple[int, int], ...],
    kept: frozenset[int],
    reindexes: bool,
) -> Dispatch | None:
    same = dict(pairs)
    updated = {b.id for b in consumer.buffers if b.id in same and b.access == "readwrite"}
    rewritten = {store.view.buffer.id for store in consumer.stores if store.view.is_dense}
    if updated and kept:
        return None
    if updated and not (producer.is_copy and updated <= rewritten):
        return _side_by_side(producer, consumer, same)
    if not producer.stores or (alike := _alike(producer, consumer, same, reindexes)) is None:
        return None
    producer, consumer = alike
    buffers = {buffer.id: buffer for buffer in producer.buffers}
    stored = {store.view.buffer.id: store for store in producer.stores}
    if len(stored) != len(producer.stores) or not stored.keys() <= {*kept, *same.values()}:
        return None
    if not all(s.view.is_dense for s in stored.values()):
        return None
    # Only an update that the consumer has no use for can stay in place.
    if any(s.view.buffer.access != "writeonly" for at, s in stored.items() if at in same.values()):
        return None
    shapes = ((b.shape, buffers[same[b.id]].shape) for b in consumer.buffers if b.id in updated)
    if any(own != copied for own, copied in shapes):
        return None

    forwarded: dict[int, Tensor] = {}
    rest: list[Op] = []
    loaded = {op.view: op.result for op in producer.ops if isinstance(op, Load)}
    for op in consumer.ops:
        if isinstance(op, Load) and op.view.buffer.id in same:
            view = replace(op.view, buffer=buffers[same[op.view.buffer.id]])
            if store := stored.get(view.buffer.id):
                if not view.is_dense or view.shape != store.view.shape:
                    return None
                forwarded[op.result.id] = store.value
                continue
            if view in loaded:
                forwarded[op.result.id] = loaded[view]
                continue
        rest.append(op)

    both = _in_sequence(producer, replace(consumer, ops=tuple(rest)), same, forwarded)
    gone = stored.keys() - kept - {same[own] for own in updated}
    spared = [store for at, store in stored.items() if at not in kept]
    return replace(
        both,
        buffers=tuple(buffer for buffer in both.buffers if buffer.id not in gone),
        ops=tuple(op for op in both.ops if op not in spared),
    )


def fills_parts(dispatch: Dispatch) -> bool:
    """Whether its stores are to separate windows, from left to right, of one unread buffer."""
    views = [store.view for store in dispatch.stores]
    buffer = views[0].buffer
    loaded = (op.view.buffer for op in dispatch.ops if isinstance(op, Load))
    if buffer in loaded or any(view.buffer != buffer for view in views):
        return False
    lengths = (buffer.elements, *row_major_strides(buffer.shape))
    return any(
        _lie_apart(views, set(lengths[: level + 1]), row) for level, row in enumerate(lengths)
    )


def _lie_apart(views: Sequence[View], whole_rows: Set[Size], row: Size) -> bool:
    """Whether each has a stretch of its own in rows of length `row`."""
    ends = []
    for view in views:
        pairs = zip(view.shape, view.strides, strict=True)
        inner = [(n, s) for n, s in pairs if s not in whole_rows and not s.is_multiple_of(row)]
        if view.offset.low < 0 or any(stride.low < 0 for _, stride in inner):
            return False
        ends.append(view.offset + total((extent - 1) * stride for extent, stride in inner) + 1)
    starts = [*(view.offset for view in views), row]
    return all((start - end).low >= 0 for at, end in enumerate(ends) for start in starts[at + 1 :])


def _side_by_side(
    producer: Dispatch, consumer: Dispatch, same: Mapping[int, int]
) -> Dispatch | None:
    shapes = {buffer.id: buffer.shape for buffer in producer.buffers}
    if any(b.shape != shapes[same[b.id]] for b in consumer.buffers if b.id in same):
        return None
    both = _in_sequence(producer, consumer, same, {})
    return both if fills_parts(both) else None


def _in_sequence(
    producer: Dispatch, consumer: Dispatch, same: Mapping[int, int], forwarded: Mapping[int, Tensor]
) -> Dispatch:
    buffers = {buffer.id: buffer for buffer in producer.buffers}
    renumber = _Renumbering(
        first_position=argument_count(producer),
        first_tensor=next(unused_ids(producer)),
        buffers={own: buffers[other] for own, other in same.items()},
        tensors=forwarded,
    )
    return Dispatch(
        buffers=(*producer.buffers, *(renumber(b) for b in consumer.buffers if b.id not in same)),
        scalars=(*producer.scalars, *renumber(consumer.scalars)),
        symbols=tuple(sorted({*producer.symbols, *consumer.symbols}, key=str)),
        ops=(*producer.ops, *map(renumber, consumer.ops)),
        unsupported_reason=producer.unsupported_reason or consumer.unsupported_reason,
    )


def _alike(
    producer: Dispatch, consumer: Dispatch, same: Mapping[int, int], reindexes: bool
) -> tuple[Dispatch, Dispatch] | None:
    """Both, with their loops split until each result is loaded in the shape it is stored."""
    store = producer.stores[0]
    loads = (op for op in consumer.ops if isinstance(op, Load))
    load = next((op for op in loads if same.get(op.view.buffer.id) == store.view.buffer.id), None)
    chooses = chooses_matrices(producer) or chooses_matrices(consumer)
    if load and not load.view.is_dense and (halved := in_halves(producer)):
        producer, store, reindexes = halved, halved.stores[0], True
    if load is not None and reindexes and not load.view.is_dense:
        windowed = _through_windows(consumer, load.view.buffer, store.view.shape)
        return (producer, windowed) if windowed else None
    stored = {store.view.buffer.id: number for number, store in enumerate(producer.stores)}
    reindexes = reindexes or chooses
    # Splitting keeps the ops in their places.
    for position in range(len(consumer.ops)):
        op = consumer.ops[position]
        if not isinstance(op, Load) or same.get(op.view.buffer.id) not in stored:
            continue
        store = producer.stores[stored[same[op.view.buffer.id]]]
        if op.view.shape == store.view.shape:
            continue
        if (factorings := common_factorings(store.view.shape, op.view.shape)) is None:
            return None
        # A scatter's axes cannot be split, so its producer's are, at any cost.
        must_split = reindexes or any(isinstance(each, Opaque) for each in consumer.ops)
        first = split_axes(producer, store.value, factorings[0], reindexes=must_split)
        second = split_axes(consumer, op.result, factorings[1], reindexes=reindexes)
        if first is None or second is None:
            return None
        producer, consumer = first, second
    return with_plain_indices(producer) if chooses else producer, consumer


def _through_windows(dispatch: Dispatch, buffer: Buffer, shape: Shape) -> Dispatch | None:
    """The same work, loading all of `buffer` as `shape` and then copying out what it needs."""
    ids = unused_ids(dispatch)
    whole = Tensor(next(ids), buffer.dtype, shape)
    ops: list[Op] = [Load(whole, View(buffer, size(0), shape, row_major_strides(shape)))]
    for op in dispatch.ops:
        if not isinstance(op, Load) or op.view.buffer != buffer:
            ops.append(op)
            continue
        domain = Domain(op.view.shape)
        if (indices := domain.indices(linear(op.view.offset, op.view.strides), shape)) is None:
            return None
        # A loop that is an index is taken to span its axis.
        for loop, extent in zip(Access(whole, indices).loops, shape, strict=True):
            if loop is not None and op.view.shape[loop] != extent:
                return None
        body = Body((Operand(buffer.dtype, 0),), (0,))
        ops += generated(op.result, next(ids), body, Access(whole, indices))
    return replace(dispatch, ops=tuple(ops))


@dataclass(frozen=True)
class _Renumbering:
    """Moves every part of the consumer clear of the producer's numbers."""

    first_position: int
    first_tensor: int
    buffers: Mapping[int, Buffer]
    tensors: Mapping[int, Tensor]

    def __call__(self, part: Any) -> Any:
        match part:
            case Buffer():
                return self.buffers.get(part.id) or replace(part, id=part.id + self.first_position)
            case ScalarArgument():
                return replace(part, position=part.position + self.first_position)
            case Tensor():
                return replace(part, id=self._tensor_id(part.id))
            case Extract():
                return replace(part, tensor_id=self._tensor_id(part.tensor_id))
            case tuple():
                return tuple(map(self, part))
        if not (names := _renumbered_fields(part.__class__)):
            return part
        return type(part)(*[self(getattr(part, name)) for name in names])

    def _tensor_id(self, own: int) -> int:
        return self.tensors[own].id if own in self.tensors else own + self.first_tensor


@cache
def _renumbered_fields(kind: type) -> tuple[str, ...]:
    is_composite = is_dataclass(kind) and kind is not DType
    return tuple(each.name for each in fields(kind)) if is_composite else ()
