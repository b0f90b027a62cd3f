"""`target[indices] = values`, as a scatter of whole slices.

IREE would scatter single elements, by a tensor with every coordinate of each. It also takes a
negative index as it stands.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ridgeline.passes.frontend.table import rule
from ridgeline.passes.frontend.tensors import I64, Extent, Tensor, TensorType, emit, structured

_INDEX_TYPES = ("si32", I64)


@rule("aten.index_put", "aten.index_put.hacked_twin")
def index_put(
    target: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor | None:
    given = {axis: index for axis, index in enumerate(indices) if index}
    if accumulate is not False or not given or len(indices) > target.rank:
        return None
    if any(index.dtype not in _INDEX_TYPES for index in given.values()):
        return None
    if "complex" in target.dtype or any(0 in x.shape for x in (target, values, *given.values())):
        return None
    rank, depth = max(1, *(index.rank for index in given.values())), max(given) + 1
    given = {axis: index.to(I64).with_rank(rank) for axis, index in given.items()}

    # The indices' own axes stand where the indexed ones did if those are adjacent, and else first.
    spanned = [axis for axis in range(depth) if axis not in given]
    first = min(given) if len(given) == depth - min(given) else 0
    sizes = [target.size(axis) for axis in range(target.rank) if axis not in given]
    sizes[first:first] = [_broadcast_size(list(given.values()), axis) for axis in range(rank)]
    batch = range(len(spanned) + rank)
    own = batch[first : first + rank]
    walks = dict(zip(spanned, (axis for axis in batch if axis not in own), strict=True))
    updates = _broadcast(values.to(target.dtype), sizes)

    # Axes of extent 1 would keep the scatter from being fused with what computes its updates.
    loops = [axis for axis in batch if updates.shape[axis] != 1] or [0]
    for axis in reversed([axis for axis in batch if axis not in loops]):
        updates = updates.squeeze(axis)
    loop_of = {axis: loops.index(axis) for axis in loops}
    return _scatter(
        target,
        updates,
        given,
        index_loops=[loop_of.get(axis) for axis in own],
        walks={axis: loop_of.get(along) for axis, along in walks.items()},
    )


def _broadcast_size(tensors: Sequence[Tensor], axis: int) -> Extent:
    known = max(x.shape[axis] or 0 for x in tensors)
    return known if known > 1 else min(tensors, key=lambda x: x.shape[axis] or 0).size(axis)


def _broadcast(values: Tensor, sizes: Sequence[Extent]) -> Tensor:
    """A size that only one side knows becomes static, as IREE's scatter requires."""
    while values.rank > len(sizes):
        values = values.squeeze(0)
    values = values.with_rank(len(sizes))
    pairs = list(zip(values.shape, sizes, strict=True))
    known = tuple(size if own is None and isinstance(size, int) else own for own, size in pairs)
    if known != values.shape:
        exact = replace(values.type, shape=known)
        values = Tensor(emit("tensor_static_info_cast", [values], [exact.mlir])[0], exact)
    wanted = [size if own == 1 else own or size for own, size in pairs]
    return values.expand(wanted) if any(own == 1 != size for own, size in pairs) else values


def _scatter(
    target: Tensor,
    updates: Tensor,
    given: Mapping[int, Tensor],
    index_loops: Sequence[int | None],
    walks: Mapping[int, int | None],
) -> Tensor:
    """The loops are the leading axes of `updates`, and None stands for a coordinate of 0.

    Each of the target's leading axes has an index that is `given` over the `index_loops`, or else
    `walks` with a loop. The indices are computed in the scatter's own dispatch. IREE would
    otherwise share them among all the layers of a model, and their pattern would be lost in memory.
    """
    depth = len(given) + len(walks)
    batch = updates.shape[: updates.rank - (target.rank - depth)]
    whole, table = target.type.builtin, TensorType((*batch, depth), I64).builtin
    loops = [f"d{loop}" for loop in range(len(batch) + 1)]

    def indexing_map(results: Sequence[str]) -> str:
        return f"affine_map<({', '.join(loops)}) -> ({', '.join(results)})>"

    def index_map(index: Tensor) -> str:
        pairs = zip(index_loops, index.shape, strict=True)
        return indexing_map(["0" if loop is None or n == 1 else loops[loop] for loop, n in pairs])

    def coordinate(axis: int) -> str:
        if axis in given:
            return f"""
              %dim{axis} = tensor.dim %in0, %k{axis} : {whole}
              %extent{axis} = arith.index_cast %dim{axis} : index to i64
              %wrapped{axis} = arith.addi %given{axis}, %extent{axis} : i64
              %is_negative{axis} = arith.cmpi slt, %given{axis}, %zero : i64
              %at{axis} = arith.select %is_negative{axis}, %wrapped{axis}, %given{axis} : i64"""
        if walks[axis] is None:
            return f"%at{axis} = arith.constant 0 : i64"
        return f"""
          %loop{axis} = linalg.index {walks[axis]} : index
          %at{axis} = arith.index_cast %loop{axis} : index to i64"""

    def choice(axis: int) -> str:
        return f"""
          %is{axis} = arith.cmpi eq, %axis, %k{axis} : index
          %chosen{axis + 1} = arith.select %is{axis}, %at{axis}, %chosen{axis} : i64"""

    open_loops = [loop for loop, extent in enumerate(batch) if extent is None]
    before = [
        *(f"%k{k} = arith.constant {k} : index" for k in range(max(depth, len(batch)))),
        *(f"%count{k} = tensor.dim %in1, %k{k} : {updates.type.builtin}" for k in open_loops),
    ]
    open_sizes = ", ".join(f"%n{axis}" for axis, n in enumerate(target.shape) if n is None)
    element = target.type.element
    op = f"""flow.dispatch.region -> ({whole}{f"{{{open_sizes}}}" if open_sizes else ""}) {{
      %blank = tensor.empty({", ".join(f"%count{loop}" for loop in open_loops)}) : {table}
      %indices = linalg.generic {{
          indexing_maps = [{", ".join(map(index_map, given.values()))}, {indexing_map(loops)}],
          iterator_types = [{", ".join('"parallel"' for _ in loops)}]}}
          ins({", ".join(f"%in{2 + at}" for at in range(len(given)))}
              : {", ".join(index.type.builtin for index in given.values())})
          outs(%blank : {table}) {{
        ^bb0({", ".join(f"%given{axis}: i64" for axis in given)}, %_: i64):
          %zero = arith.constant 0 : i64
          %chosen0 = arith.constant 0 : i64
          %axis = linalg.index {len(batch)} : index
          {" ".join(f"{coordinate(axis)} {choice(axis)}" for axis in range(depth))}
          linalg.yield %chosen{depth} : i64
      }} -> {table}
      %updated = iree_linalg_ext.scatter dimension_map = {list(range(depth))} unique_indices(true)
          ins(%in1, %indices : {updates.type.builtin}, {table}) outs(%in0 : {whole}) {{
        ^bb0(%new: {element}, %old: {element}):
          iree_linalg_ext.yield %new : {element}
      }} -> {whole}
      flow.return %updated : {whole}
    }}"""
    extents = [(target, axis) for axis in range(target.rank)]
    operands = [target, updates, *given.values()]
    return structured(operands, target.type, extents, op, " ".join(before))
