"""Writes `linalg.generic` ops on tensors whose axes are known by the loops that they follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from iree.compiler import ir
from iree.compiler.dialects import flow, iree_tensor_ext, tensor

from ridgeline.dialects.lazy import linalg
from ridgeline.ir.dtypes import INDEX, DType
from ridgeline.kernels.builder.values import Value, constant, mlir_type
from ridgeline.passes.analysis.handles import DYNAMIC, definer, dtype_of

_VIEWS = [
    f"tensor.{name}"
    for name in ("collapse_shape", "expand_shape", "cast", "reshape", "extract_slice")
]


@dataclass(frozen=True)
class Indexed:
    value: ir.Value
    loops: Sequence[int]

    @property
    def dtype(self) -> DType:
        return dtype_of(self.value.type.element_type)


def extent(value: ir.Value, axis: int) -> int | ir.Value:
    static: int = value.type.shape[axis]
    return tensor.DimOp(value, constant(axis, INDEX).ir).result if static == DYNAMIC else static


def as_index(size: int | ir.Value) -> Value:
    return constant(size, INDEX) if isinstance(size, int) else Value(size, INDEX)


def split_mixed(sizes: Sequence[int | ir.Value]) -> tuple[list[ir.Value], list[int]]:
    """As an op holds them: the dynamic ones as operands, and an attribute with all the rest."""
    dynamic = [size for size in sizes if not isinstance(size, int)]
    return dynamic, [size if isinstance(size, int) else DYNAMIC for size in sizes]


def dynamic_extents(value: ir.Value) -> list[ir.Value]:
    return split_mixed([extent(value, axis) for axis in range(value.type.rank)])[0]


def before_views(value: ir.Value) -> ir.Value:
    while (view := definer(value)) is not None and view.name in _VIEWS:
        value = view.operands[0]
    return value


def in_own_dispatch(value: ir.Value) -> ir.Value:
    """Moves the loop nest that has just computed it to where IREE will not fuse it."""
    op = value.owner.operation
    region = flow.DispatchRegionOp(
        [value.type], dynamic_extents(op.operands[len(op.operands) - 1]), []
    )
    with ir.InsertionPoint(region.body.blocks.append()):
        op.move_before(flow.ReturnOp([value]).operation)
    return region.results[0]


def nest(
    inputs: Sequence[Indexed],
    loops: Sequence[int],
    dtype: DType,
    body: Callable[..., Value],
    start: float | None = None,
) -> Indexed:
    """A tensor over `loops`. `body` gets an element of each input.

    With a `start`, the inputs' other loops are reduced, and `body` gets the running value last.
    """
    axes = {loop: (x.value, axis) for x in inputs for axis, loop in enumerate(x.loops)}
    order = list(dict.fromkeys([*loops, *axes]))
    init = tensor.EmptyOp([extent(*axes[loop]) for loop in loops], mlir_type(dtype)).result
    if start is not None:
        init = linalg.fill(constant(start, dtype).ir, outs=[init])
    operands = [*inputs, Indexed(init, loops)]
    maps = [
        ir.AffineMap.get(len(order), 0, [ir.AffineDimExpr.get(order.index(n)) for n in x.loops])
        for x in operands
    ]
    kinds = ["parallel" if loop in loops else "reduction" for loop in order]
    op = linalg.GenericOp([init.type], [x.value for x in inputs], [init], maps, kinds)
    block = op.regions[0].blocks.append(*(mlir_type(x.dtype) for x in operands))
    with ir.InsertionPoint(block):
        elements = [Value(e, x.dtype) for e, x in zip(block.arguments, operands, strict=True)]
        linalg.YieldOp([body(*elements[: len(inputs) + (start is not None)]).ir])
    return Indexed(op.result, loops)


def kept_apart(value: ir.Value) -> ir.Value:
    """IREE fuses nothing across this, and drops it once the dispatches are formed."""
    return iree_tensor_ext.ComputeBarrierStartOp(value.type, value, dynamic_extents(value)).result
