"""Has a gather that stays IREE's give zero for an index out of range, as our kernels do."""

from functools import reduce
from operator import and_

from iree.compiler import ir
from iree.compiler.dialects import linalg, tensor

from ridgeline.ir.dtypes import INDEX
from ridgeline.kernels.builder import Value, Variable, compare, constant, select, when
from ridgeline.passes.analysis.calls import Export
from ridgeline.passes.analysis.handles import DYNAMIC, definer, descendants, scalar_type
from ridgeline.passes.nests import as_index, extent


def bound_gathers(export: Export) -> None:
    for op in descendants(export.function):
        if op.name == "tensor.extract" and op.parent.name == "linalg.generic":
            with op.location:
                _bound_gather(op)


def _bound_gather(op: ir.Operation) -> None:
    source, *indices = op.operands
    dtype, shape = scalar_type(op.result), source.type.shape
    axes = [at for at, index in enumerate(indices) if not _is_inside(index, shape[at], op.parent)]
    if not axes or dtype.kind == "other":
        return
    with ir.InsertionPoint(op.parent):
        limits = [as_index(extent(source, axis)) for axis in axes]
    with ir.InsertionPoint(op):
        given = [Value(indices[axis], INDEX) for axis in axes]
        are_inside = [compare("ult", *pair) for pair in zip(given, limits, strict=True)]
        is_inside, element = reduce(and_, are_inside), Variable(constant(0, dtype))
        # A branch keeps IREE from vectorising, but an empty tensor has nothing to read instead.
        if any(shape[axis] in (0, DYNAMIC) and _is_loaded(indices[axis]) for axis in axes):
            with when(is_inside, carry=[element]):
                element.value = Value(tensor.ExtractOp(source, indices).result, dtype)
        else:
            for axis, index, fits in zip(axes, given, are_inside, strict=True):
                indices[axis] = select(fits, index, 0).ir
            loaded = Value(tensor.ExtractOp(source, indices).result, dtype)
            element.value = select(is_inside, loaded, element.value)
    op.result.replace_all_uses_with(element.value.ir)
    op.erase()


def _is_inside(index: ir.Value, length: int, nest: ir.Operation) -> bool:
    """As a constant or a loop may be. A dynamic length is taken to agree with them."""
    op = definer(index)
    if op is None or op.name not in ("arith.constant", "linalg.index"):
        return False
    if op.name == "arith.constant":
        return length == DYNAMIC or bool(0 <= op.attributes["value"].value < length)
    loop = ir.AffineDimExpr.get(op.attributes["dim"].value)
    return length == DYNAMIC or any(
        result == loop and 0 <= operand.type.shape[axis] <= length
        for operand, indexing in zip(nest.operands, linalg.get_indexing_maps(nest), strict=True)
        for axis, result in enumerate(indexing.value.results)
    )


def _is_loaded(index: ir.Value) -> bool:
    """Whether it comes from a tensor's element."""
    seen, pending = set[ir.Value](), [index]
    while pending:
        seen.add(value := pending.pop())
        op = definer(value)
        if (op or value.owner.owner).name == ("tensor.extract" if op else "linalg.generic"):
            return True
        pending += (each for each in (op.operands if op else ()) if each not in seen)
    return False
