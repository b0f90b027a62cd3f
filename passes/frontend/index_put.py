"""Writes `target[indices] = values` and its combining forms as a scatter of whole slices.

IREE would scatter single elements, by a tensor with every coordinate of each. It also takes a
negative index as it stands.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from iree.compiler import ir
from iree.compiler.dialects import tensor

from ridgeline.dialects.lazy import linalg
from ridgeline.ir import dtypes
from ridgeline.ir.dispatch import SCATTER
from ridgeline.kernels.builder.values import Value, mlir_type, select
from ridgeline.passes.frontend.tensors import BOOL, I32, I64, Extent, Tensor, broadcast_size
from ridgeline.passes.nests import as_index, extent, in_own_dispatch

_INDEX_TYPES = (I32, I64)
# By PyTorch's name, the op for floats, signed and unsigned integers, and booleans.
_COMBINERS = {
    "sum": ("addf", "addi", "addi", "ori"),
    "prod": ("mulf", "muli", "muli", "andi"),
    "amax": ("maximumf", "maxsi", "maxui", "ori"),
    "amin": ("minimumf", "minsi", "minui", "andi"),
}


def can_scatter(target: Tensor, *indices: Tensor) -> bool:
    return "complex" not in target.dtype and all(i.dtype in _INDEX_TYPES for i in indices)


def put(
    target: Tensor,
    given: Mapping[int, Tensor],
    values: Tensor,
    reduce: str | None = None,
    *,
    wraps: bool = False,
) -> Tensor:
    """`given` has indices by axis. If it `wraps`, a negative one counts from the end."""
    if any(0 in x.shape for x in (target, values, *given.values())):
        return target
    rank, depth = max(1, *(index.rank for index in given.values())), max(given) + 1
    given = {axis: index.with_rank(rank) for axis, index in given.items()}

    # The indices' own axes stand where the indexed ones did if those are adjacent, and else first.
    spanned = [axis for axis in range(depth) if axis not in given]
    first = min(given) if len(given) == depth - min(given) else 0
    sizes = [target.size(axis) for axis in range(target.rank) if axis not in given]
    sizes[first:first] = [broadcast_size(list(given.values()), axis) for axis in range(rank)]
    batch = range(len(spanned) + rank)
    own = batch[first : first + rank]
    walks = dict(zip(spanned, (axis for axis in batch if axis not in own), strict=True))
    return _scatter(target, _broadcast(values, sizes), given, own, walks, reduce, wraps)


def put_along(
    target: Tensor, dim: int, index: Tensor, values: Tensor, reduce: str | None = None
) -> Tensor:
    """As `torch.scatter`. `index` has the shape of `values`, or 1 where it is the same for all."""
    if any(0 in x.shape for x in (target, values, index)):
        return target
    walks = {axis: axis for axis in range(target.rank) if axis != dim}
    return _scatter(target, values, {dim: index}, range(target.rank), walks, reduce, wraps=False)


def _scatter(
    target: Tensor,
    updates: Tensor,
    given: Mapping[int, Tensor],
    own: Sequence[int],
    walks: Mapping[int, int],
    reduce: str | None,
    wraps: bool,
) -> Tensor:
    """The indices lie along the axes `own` of `updates`. `walks` has those for the other axes."""
    depth, updates = len(given) + len(walks), updates.to(target.dtype)
    batch = range(updates.rank - target.rank + depth)
    # Axes of extent 1 would keep the scatter from being fused with what computes its updates.
    loops = [axis for axis in batch if updates.shape[axis] != 1] or [0]
    for axis in reversed([axis for axis in batch if axis not in loops]):
        updates = updates.squeeze(axis)
    loop_of = {axis: loops.index(axis) for axis in loops}
    original, slices = target.to_builtin(), updates.to_builtin()
    coordinates = _coordinates(
        [extent(slices, loop) for loop in range(len(loops))],
        {axis: index.to(I64).to_builtin() for axis, index in given.items()},
        index_loops=[loop_of.get(axis) for axis in own],
        walks={axis: loop_of.get(along) for axis, along in walks.items()},
        lengths={axis: as_index(extent(original, axis)).to(dtypes.I64) for axis in given if wraps},
    )
    attributes = {
        "dimension_map": ir.DenseI64ArrayAttr.get(list(range(depth))),
        # Or IREE's own code would let repeated indices race.
        "unique_indices": ir.BoolAttr.get(False),
    }
    operands = [slices, coordinates, original]
    op = ir.Operation.create(SCATTER, [original.type], operands, attributes, regions=1)
    element = original.type.element_type
    block = op.regions[0].blocks.append(element, element)
    with ir.InsertionPoint(block):
        new, old = block.arguments
        if reduce:
            kind = 0 if target.is_float else 1 + ("si", "ui", BOOL).index(target.dtype[:2])
            name = f"arith.{_COMBINERS[reduce][kind]}"
            new = ir.Operation.create(name, [element], [old, new]).result
        ir.Operation.create("iree_linalg_ext.yield", [], [new])
    return Tensor.from_builtin(op.result, target.type)


def _broadcast(values: Tensor, sizes: Sequence[Extent]) -> Tensor:
    """A size that only one side knows becomes static, as IREE's scatter requires."""
    while values.rank > len(sizes):
        values = values.squeeze(0)
    values = values.with_rank(len(sizes))
    pairs = list(zip(values.shape, sizes, strict=True))
    known = tuple(size if own is None and isinstance(size, int) else own for own, size in pairs)
    exact = replace(values.type, shape=known)
    values = Tensor(values.as_declared(exact), exact)
    wanted = [size if own == 1 else own or size for own, size in pairs]
    return values.expand(wanted) if any(own == 1 != size for own, size in pairs) else values


def _coordinates(
    batch: Sequence[int | ir.Value],
    given: Mapping[int, ir.Value],
    index_loops: Sequence[int | None],
    walks: Mapping[int, int | None],
    lengths: Mapping[int, Value],
) -> ir.Value:
    """For each point of the `batch`, a coordinate on each of the target's leading axes.

    That is an index which is `given` over the `index_loops`, or else the position of the loop that
    `walks` the axis. None stands for a loop of one iteration. `lengths` are added to negative
    indices.
    """
    depth = len(given) + len(walks)
    shape = [*batch, depth] if depth > 1 else batch
    rank = len(shape)

    def index_map(index: ir.Value) -> ir.AffineMap:
        results = [
            ir.AffineConstantExpr.get(0) if loop is None or n == 1 else ir.AffineDimExpr.get(loop)
            for loop, n in zip(index_loops, index.type.shape, strict=True)
        ]
        return ir.AffineMap.get(rank, 0, results)

    def position(loop: int | None) -> Value:
        return as_index(0 if loop is None else linalg.IndexOp(loop).result).to(dtypes.I64)

    element = mlir_type(dtypes.I64)
    init = tensor.EmptyOp(shape, element).result
    maps = [*map(index_map, given.values()), ir.AffineMap.get_identity(rank)]
    op = linalg.GenericOp([init.type], list(given.values()), [init], maps, ["parallel"] * rank)
    block = op.regions[0].blocks.append(*[element] * len(maps))
    with ir.InsertionPoint(block):
        coordinates = {axis: position(loop) for axis, loop in walks.items()}
        for axis, argument in zip(given, block.arguments, strict=False):
            coordinates[axis] = index = Value(argument, dtypes.I64)
            if axis in lengths:
                coordinates[axis] = select(index < 0, index + lengths[axis], index)
        chosen = coordinates[0]
        for axis in range(1, depth):
            chosen = select(position(rank - 1) == axis, coordinates[axis], chosen)
        linalg.YieldOp([chosen.ir])
    # IREE's own code for a scatter fails, or is wrong, if it fuses this into it.
    return in_own_dispatch(op.result)
