"""Finds the gathers that take whole runs, as upsampling takes a pixel's channels, or that are plain
reads, as the swap of halves in a rotary embedding is.

IREE hides those: it flattens the loops and divides them out again, and wraps negative indices.
"""

from ridgeline.ir.bodies import Apply, Literal, SizeValue
from ridgeline.ir.dispatch import Shape
from ridgeline.ir.indexing import Domain
from ridgeline.ir.sizes import Size, size
from ridgeline.kernels.expression.simplification import simplified
from ridgeline.kernels.expression.steps import Expression, Position

_DIVISIONS = ("arith.divsi", "arith.remsi")


def with_runs_exposed(shape: Shape, expression: Expression) -> tuple[Shape, Expression]:
    """The same work, unchanged unless a gather of elements becomes one of runs, or a read."""
    if not expression.gathers or takes_runs(expression):
        return shape, expression
    extents, simpler = shape, simplified(expression, Domain(shape))
    while split := _division(extents, simpler):
        extents, simpler = _split(extents, simpler, *split)
        simpler = simplified(simpler, Domain(extents))
    gains = takes_runs(simpler) or len(simpler.gathers) < len(expression.gathers)
    return (extents, simpler) if gains else (shape, expression)


def takes_runs(expression: Expression) -> bool:
    """Whether a gather's last index is the position along the result's rows."""
    steps, written = expression.steps, expression.writes[0].layout.strides
    along_rows = tuple(size(int(stride == 1)) for stride in written)
    return any(
        isinstance(index := steps[step.operands[-1]], Position)
        and index.layout.strides == along_rows
        for step in expression.gathers
        if step.operands and step.view.strides[-1] == 1
    )


def _division(shape: Shape, expression: Expression) -> tuple[int, Size] | None:
    """An axis whose position is divided by a factor of its extent, and that factor."""
    for step in expression.steps:
        if isinstance(step, Apply) and step.name in _DIVISIONS:
            match [expression.steps[operand] for operand in step.operands]:
                case [Position(layout=layout), Literal() | SizeValue() as by] if (
                    1 in layout.strides
                ):
                    axis = layout.strides.index(size(1))
                    factor = by.size if isinstance(by, SizeValue) else size(int(by.number))
                    is_large = factor.high > 1 and shape[axis] != 0
                    if is_large and shape[axis].exact_quotient(factor) not in (None, 1):
                        return axis, factor
    return None


def _split(
    shape: Shape, expression: Expression, axis: int, factor: Size
) -> tuple[Shape, Expression]:
    outer = shape[axis].exact_quotient(factor)
    assert outer is not None
    return (*shape[:axis], outer, factor, *shape[axis + 1 :]), expression.with_layouts(
        lambda layout: layout.split(axis, factor)
    )
