"""A dispatch that reduces rows, as one expression over one iteration space."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ridgeline.ir.bodies import Apply
from ridgeline.ir.dispatch import Shape, collapsed_shape
from ridgeline.ir.dtypes import INDEX, DType
from ridgeline.ir.sizes import Size, magnitude, product, size
from ridgeline.kernels.expression.steps import (
    Expression,
    Gather,
    Layout,
    Placeholder,
    Position,
    Read,
    Step,
    Write,
    count_instructions,
    join_axes,
)
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES


@dataclass(frozen=True)
class Reduction:
    """Combines the step `terms[0]` along each row with the associative op `combiner`.

    An argmax or argmin has a second term, the position, and keeps that of the first winner.
    """

    combiner: str
    terms: tuple[int, ...]


@dataclass(frozen=True)
class Stream:
    """A tensor that moves through memory: the axes that it varies with, and its contiguous one."""

    dtype: DType
    axes: frozenset[int]
    contiguous_axis: int | None
    layout: Layout | None


@dataclass(frozen=True)
class ReductionProblem:
    """The first `kept` axes of `shape` number the rows, and the others run along a row.

    A pass's reductions need only the totals of earlier passes. The expression's `Placeholder` steps
    number the totals of all terms, in order.
    """

    shape: Shape
    kept: int
    expression: Expression
    passes: tuple[tuple[Reduction, ...], ...]

    @staticmethod
    def of(
        shape: Shape, kept: int, expression: Expression, reductions: Sequence[Reduction]
    ) -> ReductionProblem:
        """The same work over as few axes as possible, in the order of memory.

        The expression numbers totals in the order of `reductions`, which need only earlier ones.
        """
        expression, passes = _into_passes(expression, reductions)
        loose = ReductionProblem(shape, kept, expression, passes)
        lead = max(loose.streams, key=loose.typical_bytes)
        strides = lead.layout.strides if lead.layout else ()

        def depth(axis: int) -> tuple[bool, int]:
            return axis == loose.vector_axis, -abs(magnitude(strides[axis])) if strides else 0

        rows, along = (
            join_axes(sorted(part, key=depth), shape, expression.layouts) or [[]]
            for part in (range(kept), range(kept, len(shape)))
        )
        groups = [*rows, *along]
        expression = expression.with_layouts(lambda layout: layout.regroup(groups))
        return ReductionProblem(collapsed_shape(shape, groups), len(rows), expression, passes)

    @property
    def rows(self) -> Size:
        return product(self.shape[: self.kept])

    @property
    def length(self) -> Size:
        return product(self.shape[self.kept :])

    @property
    def terms(self) -> list[int]:
        return [
            term
            for reductions in self.passes
            for reduction in reductions
            for term in reduction.terms
        ]

    @property
    def term_steps(self) -> list[Step]:
        """The terms, and all that they are computed from."""
        return [self.expression.steps[step] for step in self.expression.needed_for(*self.terms)]

    @property
    def row_writes(self) -> list[Write]:
        return [write for write in self.expression.writes if write not in self.point_writes]

    @cached_property
    def point_writes(self) -> list[Write]:
        """The results that have an element for each point of a row, as a softmax does."""
        writes = self.expression.writes
        return [w for w in writes if any(s != 0 for s in w.layout.strides[self.kept :])]

    @property
    def is_static(self) -> bool:
        return (self.rows * self.length).static is not None

    @property
    def sweeps(self) -> int:
        """How often a row is gone through."""
        return len(self.passes) + bool(self.point_writes)

    @cached_property
    def vector_axis(self) -> int | None:
        """The axis along which most of the bytes are contiguous."""
        weights: dict[int, int] = {}
        for stream in self.streams:
            if (axis := stream.contiguous_axis) is not None:
                weights[axis] = weights.get(axis, 0) + self.typical_bytes(stream)
        return max(sorted(weights, reverse=True), key=weights.__getitem__, default=None)

    @property
    def is_column_reduction(self) -> bool:
        """Whether neighbours in memory belong to different rows, as in a column sum."""
        return self.vector_axis is not None and self.vector_axis < self.kept

    @cached_property
    def leading_streams(self) -> list[Stream]:
        """Those that move as vectors and have the most elements."""
        along = [s for s in self.streams if s.contiguous_axis == self.vector_axis is not None]
        most = max((len(stream.axes) for stream in along), default=0)
        return [stream for stream in along if len(stream.axes) == most]

    @property
    def element_bytes(self) -> int:
        """Those of the narrowest type that leads."""
        return min((stream.dtype.bytes for stream in self.leading_streams), default=4)

    @cached_property
    def anchor(self) -> Layout | None:
        """The layout whose vectors are aligned. A result is best, as stores cannot be shifted."""
        layouts = [stream.layout for stream in self.leading_streams if stream.layout]
        return layouts[-1] if layouts else None

    @cached_property
    def dense(self) -> list[list[Read | Write]]:
        """The reads and writes whose rows follow one another from a vector's boundary on.

        A write is grouped with a read of its type, whose place in shared memory it can take.
        """

        def is_dense(access: Read | Write) -> bool:
            layout, dtype = access.layout, access.buffer.dtype
            is_aligned = (layout.offset * dtype.bytes).is_multiple_of(WIDEST_ACCESS_BYTES)
            is_packed = dtype.bits >= 8 and dtype != INDEX
            return layout.strides == (self.length, size(1)) and is_aligned and is_packed

        if self.kept != 1:
            return []
        reads = dict.fromkeys(filter(is_dense, self.expression.reads))
        groups: list[list[Read | Write]] = [[read] for read in reads]
        for write in filter(is_dense, self.point_writes):
            free = (g for g in groups if isinstance(g[-1], Read))
            if group := next((g for g in free if g[0].buffer.dtype == write.buffer.dtype), None):
                group.append(write)
            else:
                groups.append([write])
        return groups

    def row_steps(self, wanted: Iterable[int]) -> list[int]:
        """Of the steps that `wanted` needs, those that are the same along a row."""
        needed = self.expression.needed_for(*wanted)
        return [step for step in needed if max(self._varying[step], default=-1) < self.kept]

    def is_shared(self, read: Read) -> bool:
        """Whether all of several rows read the same, as they do a norm's weights."""
        return self.rows != 1 and all(s == 0 for s in read.layout.strides[: self.kept])

    @cached_property
    def streams(self) -> list[Stream]:
        """The reads and gathers, and then the writes."""
        found = []
        for step, axes in zip(self.expression.steps, self._varying, strict=True):
            if isinstance(step, Read):
                found.append(self._stream(step.dtype, step.layout))
            elif isinstance(step, Gather):
                found.append(Stream(step.dtype, axes, self._gathers_along(step), None))
        return found + [self._stream(w.buffer.dtype, w.layout) for w in self.expression.writes]

    @cached_property
    def point_instructions(self) -> int:
        """Those that are needed anew at each point of a row."""
        pairs = zip(self.expression.steps, self._varying, strict=True)
        steps = (step for step, axes in pairs if max(axes, default=-1) >= self.kept)
        return count_instructions(self.expression, steps)

    @cached_property
    def repeated_instructions(self) -> int:
        """Those at each point that give the same in several rows, unless they widen or mask."""
        rows = {axis for axis in range(self.kept) if self.shape[axis] != 1}
        repeated = [
            step
            for step, axes in zip(self.expression.steps, self._varying, strict=True)
            if isinstance(step, Apply) and max(axes, default=-1) >= self.kept and not rows <= axes
        ]
        if self.rows == 1 or all(step.name in ("arith.extf", "arith.select") for step in repeated):
            return 0
        return count_instructions(self.expression, repeated)

    @cached_property
    def _varying(self) -> list[frozenset[int]]:
        """For each step, the axes along which it changes."""
        varying: list[frozenset[int]] = []
        terms, along = self.terms, frozenset(range(self.kept, len(self.shape)))
        for step in self.expression.steps:
            if isinstance(step, Read | Position):
                varying.append(self._axes_of(step.layout))
            elif isinstance(step, Placeholder):
                varying.append(varying[terms[step.number]] - along)
            else:
                operands = step.operands if isinstance(step, Apply | Gather) else ()
                varying.append(frozenset().union(*(varying[operand] for operand in operands)))
        return varying

    def bytes_of(self, stream: Stream) -> Size:
        return product(self.shape[axis] for axis in stream.axes) * stream.dtype.bytes

    def typical_bytes(self, stream: Stream) -> int:
        return magnitude(self.bytes_of(stream))

    def _axes_of(self, layout: Layout) -> frozenset[int]:
        return frozenset(a for a, s in enumerate(layout.strides) if s != 0 and self.shape[a] != 1)

    def _stream(self, dtype: DType, layout: Layout) -> Stream:
        return Stream(dtype, self._axes_of(layout), self._unit_axis(layout), layout)

    def _unit_axis(self, layout: Layout) -> int | None:
        return max((a for a in self._axes_of(layout) if layout.strides[a] == 1), default=None)

    def _gathers_along(self, gather: Gather) -> int | None:
        """The axis that walks along a row of the table, as in an embedding lookup."""
        column = self.expression.steps[gather.operands[-1]] if gather.operands else None
        return self._unit_axis(column.layout) if isinstance(column, Position) else None


def _into_passes(
    expression: Expression, reductions: Sequence[Reduction]
) -> tuple[Expression, tuple[tuple[Reduction, ...], ...]]:
    """Puts each reduction in the earliest pass that has what it needs, and renumbers the totals."""
    pass_of_total: list[int] = []
    passes: dict[int, list[Reduction]] = {}
    for reduction in reductions:
        steps = (expression.steps[step] for step in expression.needed_for(*reduction.terms))
        after = max(
            (pass_of_total[s.number] for s in steps if isinstance(s, Placeholder)), default=-1
        )
        pass_of_total += [after + 1] * len(reduction.terms)
        passes.setdefault(after + 1, []).append(reduction)
    order = sorted(range(len(pass_of_total)), key=pass_of_total.__getitem__)
    renumbered = tuple(
        replace(step, number=order.index(step.number)) if isinstance(step, Placeholder) else step
        for step in expression.steps
    )
    return replace(expression, steps=renumbered), tuple(map(tuple, passes.values()))
