"""Writes the `flow.call` that stands for a `ridge` op in IREE's first half."""

import re
from collections.abc import Sequence
from itertools import count

from iree.compiler import ir
from iree.compiler.dialects import flow, tensor

from ridgeline.dialects import external, reorder
from ridgeline.dialects.nesting import enclosing_function
from ridgeline.dialects.reorder import RidgeOp
from ridgeline.ir.arrays import spell_shape
from ridgeline.ir.dtypes import INDEX
from ridgeline.kernels.builder import Value, constant, maximum
from ridgeline.passes.analysis.handles import DYNAMIC, children, dtype_of, symbol_name


def call(
    op_name: str,
    tensors: Sequence[ir.Value],
    sizes: Sequence[Value],
    result: ir.RankedTensorType,
    shape: Sequence[Value],
    *,
    broadcast: bool = False,
) -> ir.Value:
    """Declares a callee too, which reports and profilers show as `main_complete_cumsum_Dxi32`."""
    function = enclosing_function(ir.InsertionPoint.current.block.owner.operation)
    extents = [None if extent == DYNAMIC else extent for extent in result.shape]
    words = [
        symbol_name(function) or "initializer",
        op_name.removeprefix("ridge."),
        *(["broadcast"] if broadcast else []),
        spell_shape(extents, dtype_of(result.element_type)).replace("?", "D"),
    ]
    module = function.parent.operation
    name = _unused_name(module, re.sub(r"[^A-Za-z0-9_]", "_", "_".join(words)))
    arguments = [*tensors, *(size.ir for size in sizes)]
    with ir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]):
        signature = ir.FunctionType.get([argument.type for argument in arguments], [result])
        external.declare(name, signature, op_name, broadcast=broadcast)
    dims = [size for value in tensors for size in _dynamic(value.type, shape_of(value))]
    return flow.CallOp([result], name, arguments, dims, _dynamic(result, shape)).results[0]


def wrap(source: ir.Operation) -> ir.Value:
    """Replaces an op of the dialect by its call."""
    op = reorder.read(source)
    with ir.InsertionPoint(source), source.location:
        sizes = _sizes(op)
        shape = [_result_rows(op, sizes), *shape_of(op.data)[1:]]
        result = call(
            source.name, op.tensors, sizes, source.result.type, shape, broadcast=op.broadcast
        )
    # Attributes of other dialects, such as an affinity, go with it.
    for key in source.attributes:
        if "." in key:
            result.owner.attributes[key] = source.attributes[key]
    source.result.replace_all_uses_with(result)
    source.erase()
    return result


def _sizes(op: RidgeOp) -> list[Value]:
    """The number of ads and, where tables are padded, their length."""
    if op.ads is None:
        return []
    ads = maximum(Value(op.ads, INDEX), 0)
    return [ads, maximum(ads, Value(op.optional_size, INDEX))] if op.is_padded else [ads]


def _result_rows(op: RidgeOp, sizes: list[Value]) -> Value:
    rows = shape_of(op.data)[0]
    if op.op.name == reorder.CUMSUM:
        return rows + 1
    if op.op.name == reorder.LENGTHS and (op.broadcast or op.is_padded):
        per_table = shape_of(op.tensors[-1])[0] - 1 if op.broadcast else sizes[0]
        return rows // maximum(per_table, 1) * sizes[-1]
    return maximum(Value(op.optional_size, INDEX), 0) if op.broadcast else rows


def shape_of(value: ir.Value) -> list[Value]:
    axes = (constant(axis, INDEX).ir for axis in range(value.type.rank))
    return [Value(tensor.DimOp(value, axis).result, INDEX) for axis in axes]


def _dynamic(type_: ir.RankedTensorType, shape: Sequence[Value]) -> list[ir.Value]:
    return [extent.ir for axis, extent in enumerate(shape) if type_.is_dynamic_dim(axis)]


def _unused_name(module: ir.Operation, stem: str) -> str:
    taken = set(map(symbol_name, children(module)))
    names = (f"{stem}_{number}" if number else stem for number in count())
    return next(name for name in names if name not in taken)
