"""Recognises embedding bags, with the work that computes their operands and uses their results.

The op takes a table, indices, offsets and perhaps a weight for each index. Its one size, if it has
that, is the index of the padding. A bag ends where the next offset is, or else with the indices.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Buffer, Dispatch, Load, Opaque, Shape, Store
from ridgeline.ir.dtypes import DType
from ridgeline.ir.sizes import Size, total
from ridgeline.kernels.expression.fusion import axes, fuse_tensor
from ridgeline.kernels.expression.steps import Expression
from ridgeline.kernels.families.family import OpForm
from ridgeline.kernels.families.parts import storing
from ridgeline.kernels.families.rowwise import fuse_results, ops_named
from ridgeline.kernels.families.segmented.schedule import run_length

# In the order of PyTorch's numbers for them.
MODES = ("sum", "mean", "max")


def op_name(mode: str) -> str:
    return f"ridge.embedding_bag_{mode}"


BAG_FORMS = {
    mode: OpForm(op_name(mode), tensors=(3, 4), sizes=(0, 1), attributes=("broadcast",))
    for mode in MODES
}
_MODE_OF = {form.name: mode for mode, form in BAG_FORMS.items()}


@dataclass(frozen=True)
class Operand:
    """The expression's `step` is its element at each point of `shape`."""

    shape: Shape
    expression: Expression
    step: int

    @property
    def dtype(self) -> DType:
        return self.expression.steps[self.step].dtype

    @property
    def element_bytes(self) -> int:
        """Those that are read for each step along its last axis."""
        moving = (read.dtype for read in self.expression.reads if read.layout.strides[-1] != 0)
        gathered = (step.dtype for step in self.expression.gathers)
        return sum(dtype.bytes for dtype in (*moving, *gathered))


@dataclass(frozen=True)
class Bags:
    """`result` is over `count` bags and the table's columns. Its placeholder is the pooled row.

    An index that is the `padding`, or out of range, is left out of its bag. An empty bag is 0.
    """

    mode: str
    count: Size
    padding: Size | None
    result: Expression
    table: Operand
    indices: Operand
    offsets: Operand
    weights: Operand | None = None

    @property
    def width(self) -> Size:
        return self.table.shape[1]

    @property
    def lookups(self) -> Size:
        return self.indices.shape[0]

    @property
    def vector_width(self) -> int:
        return run_length(self.table.dtype, self.width)

    @property
    def reads(self) -> tuple[Buffer, ...]:
        operands = filter(None, (self.table, self.indices, self.offsets, self.weights))
        expressions = self.result, *(operand.expression for operand in operands)
        return tuple(buffer for each in expressions for buffer in each.read_buffers)

    @property
    def traffic_bytes(self) -> Size:
        lists = filter(None, (self.indices, self.offsets, self.weights))
        written = sum(write.buffer.dtype.bytes for write in self.result.writes)
        rows = self.lookups * self.table.element_bytes + self.count * written
        return rows * self.width + total(each.shape[0] * each.element_bytes for each in lists)


def bags_in(dispatch: Dispatch) -> list[Opaque]:
    return ops_named(dispatch, _MODE_OF)


def match_bags(dispatch: Dispatch) -> tuple[Bags, ...] | None:
    """One for each table."""
    if not (ops := bags_in(dispatch)):
        return None
    written = {store.view.buffer for store in dispatch.stores}
    if any(isinstance(op, Load) and op.view.buffer in written for op in dispatch.ops):
        raise Declined("it reads a tensor that its embedding bags update")
    stores: dict[Opaque, list[Store]] = {op: [] for op in ops}
    for store in dispatch.stores:
        sources = [op for op in storing(dispatch, store).ops if op in ops]
        if len(sources) != 1:
            raise Declined("one of its results does not come from just one table's bags")
        stores[ops[ops.index(sources[0])]].append(store)
    return tuple(_bags(dispatch, op, own) for op, own in stores.items())


def _bags(dispatch: Dispatch, op: Opaque, stores: Sequence[Store]) -> Bags:
    own = storing(dispatch, *stores)
    return Bags(
        _MODE_OF[op.name],
        op.results[0].shape[0],
        op.sizes[0] if op.sizes else None,
        fuse_results(own, op, op.results, axes(0, 1)),
        *(Operand(tensor.shape, *fuse_tensor(dispatch, tensor)) for tensor in op.operands),
    )
