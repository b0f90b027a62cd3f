"""What scans and sorts share: an op along one axis, with the elementwise work around it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ridgeline.errors import Declined, Overwrites
from ridgeline.ir.dispatch import (
    Buffer,
    Dispatch,
    Load,
    Opaque,
    Shape,
    Tensor,
    collapsed_shape,
    live_ops,
)
from ridgeline.ir.indexing import Domain
from ridgeline.ir.sizes import Size, product, size
from ridgeline.kernels.expression.fusion import Fuser, Indices, axes, equal_sizes
from ridgeline.kernels.expression.simplification import pruned
from ridgeline.kernels.expression.steps import (
    Expression,
    Gather,
    Layout,
    Placeholder,
    Read,
    Step,
    join_axes,
)
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem

# Clear of the ids of arguments, constants and scratch buffers.
_FIRST_STAND_IN = 2**32


@dataclass(frozen=True)
class Rowwise:
    """Each of the `rows` has an element at every point of `along`, and `kept` results.

    The op's `operands` are steps of `source`, which is over the axes of `rows` and then `along`.
    `results` is over `rows` and one more axis, and has the op's results as its placeholders.
    """

    rows: Shape
    along: Shape
    kept: Size
    source: Expression
    operands: tuple[int, ...]
    results: Expression

    @property
    def row_count(self) -> Size:
        return product(self.rows)

    @property
    def length(self) -> Size:
        return product(self.along)

    @property
    def before(self) -> ElementwiseProblem:
        return ElementwiseProblem((*self.rows, *self.along), self.source)

    @property
    def after(self) -> ElementwiseProblem:
        return ElementwiseProblem((*self.rows, self.kept), self.results)

    @property
    def read_buffers(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys((*self.source.read_buffers, *self.results.read_buffers)))

    @property
    def index_limits(self) -> list[Size]:
        return [*self.before.index_limits, *self.after.index_limits]


def ops_named(dispatch: Dispatch, names: Collection[str]) -> list[Opaque]:
    return [op for op in dispatch.ops if isinstance(op, Opaque) and op.name in names]


def gain_from_fusing(producer: Dispatch, consumer: Dispatch, names: Collection[str]) -> bool:
    """Whether one has an op of these `names`, and the other is elementwise."""
    pairs = (producer, consumer), (consumer, producer)
    return any(one.is_parallel and ops_named(other, names) for one, other in pairs)


def fuse_around(
    dispatch: Dispatch, op: Opaque, operands: Sequence[Tensor], results: Sequence[Tensor]
) -> Rowwise:
    """An operand of lower rank than the first lacks the op's axis."""
    axis, shape = axis_of(op), results[0].shape
    last = len(shape) - 1
    point = axes(*range(axis), last, *range(axis, last))
    rows, length = (*shape[:axis], *shape[axis + 1 :]), operands[0].shape[axis]

    fuser = Fuser(dispatch, len(shape))
    steps = [
        fuser.element(x, point if len(x.shape) == len(shape) else axes(*range(last)))
        for x in operands
    ]
    source, steps = pruned(fuser.finish(), Domain((*rows, length)), *steps)
    after = fuse_results(dispatch, op, results, point)
    if not set(source.read_buffers).isdisjoint(after.written_buffers):
        raise Overwrites(f"it overwrites the operand of its {op.name}")

    groups = join_axes(range(last), rows, [*source.layouts, *after.layouts]) or [[]]

    def regroup(layout: Layout) -> Layout:
        return layout.regroup([*groups, [last]])

    return Rowwise(
        collapsed_shape(rows, groups),
        (length,),
        shape[axis],
        source.with_layouts(regroup),
        tuple(steps),
        after.with_layouts(regroup),
    )


def axis_of(op: Opaque) -> int:
    axis = dict(op.attributes)["dimension"]
    assert isinstance(axis, int)
    return axis


def fuse_results(
    dispatch: Dispatch, op: Opaque, results: Sequence[Tensor], point: Indices
) -> Expression:
    """What it stores, given the op's `results` at `point` as placeholders."""
    stand_ins = [
        Buffer(_FIRST_STAND_IN + number, result.dtype, result.shape, "readonly")
        for number, result in enumerate(results)
    ]
    ops, at = list(dispatch.ops), dispatch.ops.index(op)
    ops[at] = replace(op, results=tuple(r for r in op.results if r not in results))
    ops[at:at] = (Load(r, buffer.whole()) for r, buffer in zip(results, stand_ins, strict=True))
    rest = replace(dispatch, ops=live_ops([each for each in ops if _has_results(each)]))

    fuser, spelling = Fuser(rest, len(point)), equal_sizes(rest)
    walked = [(i, n) for i, n in zip(point, spelling(results[0].shape), strict=True) if n != 1]
    for store in rest.stores:
        shape, indices = spelling(store.value.shape), (index for index, _ in walked)
        if [extent for extent in shape if extent != 1] != [extent for _, extent in walked]:
            raise Declined(f"it stores a tensor of another shape than its {op.name} gives")
        fuser.write(store, tuple(size(0) if extent == 1 else next(indices) for extent in shape))

    def restored(step: Step) -> Step:
        match step:
            case Read(buffer=buffer, layout=layout) if buffer in stand_ins:
                if layout == fuser.locate(buffer.whole(), point):
                    return Placeholder(step.dtype, stand_ins.index(buffer))
            case Gather(view=view) if view.buffer in stand_ins:
                pass
            case _:
                return step
        raise Declined(f"it rearranges the result of its {op.name}")

    expression = fuser.finish()
    return replace(expression, steps=tuple(map(restored, expression.steps)))


def _has_results(op: object) -> bool:
    return not isinstance(op, Opaque) or bool(op.results)
