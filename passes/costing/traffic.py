"""The least memory traffic of a dispatch: each element that it reads or writes counts once."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from typing import TypeAlias

from ridgeline.ir.attention import ATTENTION
from ridgeline.ir.bodies import Apply, Extract, Literal, LoopIndex, SizeValue, before_casts
from ridgeline.ir.dispatch import (
    SCATTER,
    Access,
    Dispatch,
    Load,
    LoopNest,
    Op,
    Opaque,
    Store,
    View,
    index_loops,
    loop_symbol,
    operands_of,
)
from ridgeline.ir.dtypes import I1
from ridgeline.ir.sizes import Size, Symbol, maximum, minimum, product, size, total
from ridgeline.kernels.families.bag.problem import bags_in
from ridgeline.passes.costing.dataflow import (
    driving_loops,
    sources,
    used_operands,
)

# A tensor's id, what tells this part of it from others, and the part's number of elements.
_Read: TypeAlias = tuple[int, Hashable, Size]

_GATHER = "iree_linalg_ext.gather"

# These overwrite their destination without reading it.
_OVERWRITERS = (_GATHER, ATTENTION, "linalg.pack", "linalg.unpack")


@lru_cache(maxsize=1024)
def count_bytes(dispatch: Dispatch) -> Size:
    parts: dict[int, dict[Hashable, Size]] = defaultdict(dict)
    for op in dispatch.ops:
        for tensor_id, part, elements in _reads(dispatch, op):
            parts[tensor_id][part] = elements
    loads: dict[View, dict[Hashable, Size]] = defaultdict(dict)
    for op in dispatch.ops:
        if isinstance(op, Load):
            # A load that no op takes is there to give an offset.
            loads[op.view] |= parts.get(op.result.id, {None: product(op.view.shape)})
    read = {view: _union(found.values(), product(view.shape)) for view, found in loads.items()}
    written = {store.view: _written(dispatch, store) for store in dispatch.stores}
    return _bytes(read) + _bytes(written)


def _bytes(elements: dict[View, Size]) -> Size:
    by_buffer = defaultdict(list)
    for view, count in elements.items():
        by_buffer[view.buffer].append(count)
    traffic = []
    for buffer, counts in by_buffer.items():
        count, element = _union(counts, buffer.elements), buffer.dtype
        is_packed = element.bits < 8 and element != I1
        traffic.append((count * element.bits).ceil_div(8) if is_packed else count * element.bytes)
    return total(traffic)


def _union(counts: Iterable[Size], whole: Size) -> Size:
    """Parts of a whole, taken to overlap as little as they can."""
    parts = list(counts)
    if len(parts) == 1:
        return parts[0]
    return whole if whole in parts else minimum(total(parts), whole)


def _reads(dispatch: Dispatch, op: Op) -> Iterator[_Read]:
    if isinstance(op, LoopNest):
        yield from _loop_nest_reads(dispatch, op)
        return
    counts = [product(dispatch.tensor(tensor_id).shape) for tensor_id in operands_of(op)]
    if isinstance(op, Opaque):
        destination = len(op.operands) - 1
        if op.name in _OVERWRITERS:
            counts[destination] = size(0)
        if op.name == _GATHER:
            counts[0] = minimum(counts[0], product(op.results[0].shape))
        if op in bags_in(dispatch):
            counts[0] = minimum(counts[0], counts[1] * op.operands[0].shape[1])
        if op.body and _scatters_in_place(dispatch, op):
            combines = 1 in used_operands(op.body)
            counts[destination] = minimum(counts[0], counts[destination]) * int(combines)
    for tensor_id, count in zip(operands_of(op), counts, strict=True):
        yield tensor_id, count, count


def _loop_nest_reads(dispatch: Dispatch, nest: LoopNest) -> Iterator[_Read]:
    used = used_operands(nest.body)
    for position, access in enumerate(nest.inputs + nest.inits):
        count = _footprint(nest, access) if position in used else size(0)
        yield access.tensor.id, (access.indices, count), count
    for step in nest.body.steps:
        if isinstance(step, Extract):
            shape = dispatch.tensor(step.tensor_id).shape
            per_axis = (
                minimum(extent, _distinct_values(nest, index))
                for extent, index in zip(shape, step.operands, strict=True)
            )
            fetches = _iterations(nest, driving_loops(nest, step.operands))
            part = tuple(sources(nest.body, step.operands)), step.operands
            yield step.tensor_id, part, minimum(product(per_axis), fetches)


def _footprint(nest: LoopNest, access: Access) -> Size:
    """How many elements the access touches: a strided window may skip some."""
    if None not in access.loops:
        return _iterations(nest, {loop for loop in access.loops if loop is not None})
    counts = []
    for index, extent in zip(access.indices, access.tensor.shape, strict=True):
        loops = index_loops(index)
        first = index.substitute({loop_symbol(loop): 0 for loop in loops})
        last = index.substitute({loop_symbol(loop): nest.extents[loop] - 1 for loop in loops})
        is_rising = all(
            coefficient > 0 and all(isinstance(atom, Symbol) for atom in monomial)
            for monomial, coefficient in index.terms
        )
        span = maximum(last - first + 1, 0) if is_rising else extent
        counts.append(minimum(minimum(span, extent), _iterations(nest, loops)))
    return product(counts)


def _distinct_values(nest: LoopNest, position: int) -> Size:
    """At most how many values an index that the body computes can take."""
    count = _iterations(nest, driving_loops(nest, [position]))
    step = before_casts(nest.body, position)
    if not isinstance(step, Apply) or len(step.operands) != 2:
        return count
    left, right = (before_casts(nest.body, operand) for operand in step.operands)
    if isinstance(right, Literal) and isinstance(right.value, int) and right.value > 0:
        divisor = size(right.value)
    elif isinstance(right, SizeValue) and right.size.low >= 0:
        divisor = right.size
    else:
        return count
    if step.name in ("arith.remsi", "arith.remui"):
        return minimum(count, divisor)
    is_division = step.name in ("arith.divsi", "arith.divui", "arith.floordivsi")
    return count.ceil_div(divisor) if is_division and isinstance(left, LoopIndex) else count


def _iterations(nest: LoopNest, loops: Iterable[int]) -> Size:
    return product(nest.extents[loop] for loop in loops)


def _written(dispatch: Dispatch, store: Store) -> Size:
    whole, producer = product(store.view.shape), dispatch.producer(store.value.id)
    if isinstance(producer, Opaque) and _scatters_in_place(dispatch, producer):
        return minimum(product(producer.operands[0].shape), whole)
    return whole


def _scatters_in_place(dispatch: Dispatch, op: Opaque) -> bool:
    if op.name != SCATTER:
        return False
    original = dispatch.producer(op.operands[-1].id)
    return isinstance(original, Load) and Store(op.results[0], original.view) in dispatch.stores
