"""Recognises an all-parallel dispatch, as one expression over one iteration space."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Dispatch, LoopNest, Shape, Tensor, collapsed_shape
from ridgeline.ir.sizes import Size, magnitude, product, size, total
from ridgeline.kernels.expression.fusion import (
    Fuser,
    Indices,
    axes,
    equal_sizes,
    indices_in,
    loops_for,
)
from ridgeline.kernels.expression.steps import (
    Expression,
    Gather,
    Layout,
    Position,
    Read,
    Write,
    count_instructions,
    join_axes,
)
from ridgeline.kernels.families.elementwise.lookups import takes_runs, with_runs_exposed

# In a shorter row, edges would take more time than a shared lookup saves.
_LONG_ROW_BYTES = 128
# Of a point between pixels, in two or three axes.
_NEIGHBOURS = range(4, 9)


@dataclass(frozen=True)
class ElementwiseProblem:
    """`expression` at every point of `shape`, in any order."""

    shape: Shape
    expression: Expression

    @staticmethod
    def of(shape: Shape, expression: Expression) -> ElementwiseProblem:
        """The same work over as few axes as possible, in the order of the first result's memory."""
        strides = expression.writes[0].layout.strides
        order = sorted(range(len(shape)), key=lambda axis: -abs(magnitude(strides[axis])))
        groups = join_axes(order, shape, expression.layouts) or [[]]
        regrouped = expression.with_layouts(lambda layout: layout.regroup(groups))
        return ElementwiseProblem(collapsed_shape(shape, groups), regrouped)

    @property
    def points(self) -> Size:
        return product(self.shape)

    @property
    def anchor(self) -> Layout:
        """The first result's layout. Vectors start where its memory is aligned."""
        return self.expression.writes[0].layout

    @cached_property
    def looks_up_rows(self) -> bool:
        """Whether it gathers rows that are long enough for each to be a line of its own."""
        row_bytes = self.shape[-1].high * self.expression.writes[0].buffer.dtype.bytes
        return row_bytes >= _LONG_ROW_BYTES and takes_runs(self.expression)

    @property
    def interpolates(self) -> bool:
        return self.looks_up_rows and len(self.expression.gathers) in _NEIGHBOURS

    @cached_property
    def line_axes(self) -> range:
        """The innermost axes, as far out as every result's memory goes on without a gap."""
        first = len(self.shape) - 1
        if self.looks_up_rows:
            return range(first, first + 1)
        while first and all(
            write.layout.joins(first - 1, first, self.shape) for write in self.expression.writes
        ):
            first -= 1
        return range(first, len(self.shape))

    def follows_lines(self, layout: Layout) -> bool:
        """Whether `layout` takes equal steps along a line, across the ends of its rows too."""
        return all(layout.joins(axis - 1, axis, self.shape) for axis in self.line_axes[1:])

    @cached_property
    def transposed_axis(self) -> int | None:
        """The outer axis along which the first transposed input lies in memory."""
        found = (self._runs_along(read) for read in self.expression.reads)
        return next((axis for axis in found if axis is not None), None)

    @property
    def transposed_reads(self) -> list[Read]:
        reads, axis = self.expression.reads, self.transposed_axis
        return [read for read in reads if axis is not None and self._runs_along(read) == axis]

    @property
    def index_limits(self) -> list[Size]:
        """Bounds on what is computed from coordinates. A gather's index always has 64 bits."""
        accesses: tuple[Read | Write, ...] = (*self.expression.reads, *self.expression.writes)
        positions = (step.layout for step in self.expression.steps if isinstance(step, Position))
        return [
            self.points,
            *(access.buffer.elements for access in accesses),
            *(size(layout.reach(self.shape)) for layout in positions),
        ]

    @cached_property
    def streams(self) -> list[tuple[Size, int]]:
        """For each read, gather and write, the elements that it touches and the bytes of each."""
        loads = [
            (product(self.shape[axis] for axis in axes), step.dtype.bytes)
            for step, axes in zip(self.expression.steps, self.expression.moving_axes, strict=True)
            if isinstance(step, Read | Gather)
        ]
        return [*loads, *((self.points, w.buffer.dtype.bytes) for w in self.expression.writes)]

    @property
    def instructions(self) -> int:
        return count_instructions(self.expression)

    @property
    def traffic_bytes(self) -> Size:
        return total(elements * width for elements, width in self.streams)

    def _runs_along(self, read: Read) -> int | None:
        *outer, inner = read.layout.strides
        if inner in (0, 1, -1) or read.buffer in self.expression.written_buffers:
            return None
        return next((axis for axis, stride in enumerate(outer) if stride == 1), None)


def match_elementwise(dispatch: Dispatch) -> ElementwiseProblem | None:
    if not dispatch.is_parallel:
        return None
    first = dispatch.stores[0].value
    fuser = Fuser(dispatch, len(first.shape))
    for store in dispatch.stores:
        fuser.write(store, _indices_beside(dispatch, first, store.value))
    return ElementwiseProblem.of(*with_runs_exposed(first.shape, fuser.finish()))


def gain_from_merging(producer: Dispatch, consumer: Dispatch) -> bool:
    """IREE gives each slice and each part of a concatenation a dispatch that only copies.

    Parallel work can read through such a copy, and most work can write through one. A product
    cannot, because its stores are only fast where they are aligned.
    """
    if consumer.is_copy:
        return not producer.has_product
    return producer.is_copy and consumer.is_parallel


def _indices_beside(dispatch: Dispatch, first: Tensor, other: Tensor) -> Indices:
    """The element of `other` that a point computes, beside its own element of `first`.

    Any one-to-one pairing is right. Results of one op are paired so that they share its work.
    """
    space, shape = map(equal_sizes(dispatch), (first.shape, other.shape))
    unpaired = [axis for axis, extent in enumerate(space) if extent != 1]
    indices = []
    for extent in shape:
        axis = next((axis for axis in unpaired if space[axis] == extent), None)
        if axis is not None:
            unpaired.remove(axis)
        elif extent != 1:
            raise Declined("its results differ in shape")
        indices.append(size(0) if axis is None else axes(axis)[0])
    if unpaired:
        raise Declined("its results differ in shape")

    nest = dispatch.producer(first.id)
    if isinstance(nest, LoopNest) and other != first and other in nest.results:
        ours, theirs = (nest.inits[nest.results.index(tensor)] for tensor in (first, other))
        if set(ours.loops) == set(theirs.loops):
            return indices_in(theirs, loops_for(nest, ours, axes(*range(len(first.shape)))))
    return tuple(indices)
