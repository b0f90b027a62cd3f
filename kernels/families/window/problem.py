"""A pool, or a convolution of few channels, as a fold over each window of an image."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ridgeline.errors import Declined, Overwrites
from ridgeline.ir import bodies
from ridgeline.ir.contractions import factor_steps
from ridgeline.ir.dispatch import Buffer, Dispatch, LoopNest, Shape
from ridgeline.ir.dtypes import F64
from ridgeline.ir.padding import has_gaps
from ridgeline.ir.sizes import size
from ridgeline.ir.windows import WindowAxis
from ridgeline.kernels.expression.fusion import Fuser, axes, indices_in
from ridgeline.kernels.expression.steps import Expression, Placeholder
from ridgeline.kernels.families.epilogues import fuse_epilogue
from ridgeline.kernels.families.factors import Factor
from ridgeline.kernels.families.sliding import Image, Slide, find_image, only_reduction

# In a group of a convolution. More fill enough of a matrix instruction.
MOST_CHANNELS = 8


@dataclass(frozen=True)
class WindowProblem:
    """The `axes` are in the order of the image's memory, and `pixels` is over its positions.

    `fold` is over the outputs and then the taps. Its step `update` takes a pixel and the running
    value as `Placeholder`s, from `start` on. The `epilogue`, over the outputs, takes the last.
    Where filters share a group's channels and these lie last, they are the `channel_axis`' taps.
    """

    axes: tuple[WindowAxis, ...]
    pixels: Factor
    padding: bodies.Literal
    fold: Expression
    start: int
    update: int
    epilogue: Expression
    channel_axis: int | None

    @property
    def shape(self) -> Shape:
        return tuple(axis.outputs for axis in self.axes)

    @property
    def sliding_axes(self) -> list[int]:
        return [
            at for at, axis in enumerate(self.axes) if axis.taps > 1 and at != self.channel_axis
        ]

    @property
    def shares_pixels(self) -> bool:
        """Whether the innermost outputs are filters, which all meet the same pixels."""
        return not self.pixels.varies(len(self.axes) - 1)

    @property
    def read_buffers(self) -> tuple[Buffer, ...]:
        parts = (self.pixels.expression, self.fold, self.epilogue)
        return tuple(dict.fromkeys(buffer for part in parts for buffer in part.read_buffers))


def recognize(dispatch: Dispatch) -> WindowProblem | None:
    nest = only_reduction(dispatch)
    if nest is None or len(nest.results) != 1 or (image := find_image(dispatch, nest)) is None:
        return None
    walked = {loop for slide in image.slides for loop in (slide.output, slide.tap)}
    others = [loop for loop, n in enumerate(nest.extents) if n != 1 and loop not in walked]
    channels = math.prod(slide.window.taps for slide in image.slides if slide.is_channels)
    if (others and channels > MOST_CHANNELS) or nest.reduction_loops.intersection(others):
        return None
    if has_gaps(dispatch):
        raise Declined("its image has gaps")
    problem = _arrange(dispatch, nest, image, others)
    read = {*problem.pixels.expression.read_buffers, *problem.fold.read_buffers}
    if read.intersection(problem.epilogue.written_buffers):
        raise Overwrites("it overwrites what its windows read")
    return problem


def _arrange(dispatch: Dispatch, nest: LoopNest, image: Image, others: list[int]) -> WindowProblem:
    """The image is broadcast along the `others` of the loops, which are filters."""
    rank = len(image.slides)
    fuser = Fuser(dispatch, rank + len(others))
    pixel = fuser.element(image.source, axes(*range(rank)))
    pixels = Factor(fuser.finish(), pixel).narrowings()[-1 if image.is_padded_exactly else 0]
    if pixels.expression.gathers:
        raise Declined("it gathers the image that it slides over")
    broadcast = (WindowAxis(nest.extents[loop], nest.extents[loop], size(0)) for loop in others)
    slides = [*image.slides, *map(Slide, broadcast, others, [None] * len(others))]
    order = [*pixels.in_memory_order(range(rank)), *range(rank, len(slides))]
    # An axis of one pixel has no place in memory, and would take that of the channels.
    order.sort(key=lambda axis: slides[axis].window.extent != 1)
    outputs = [[] if (loop := slides[axis].output) is None else [loop] for axis in order]
    taps = [[] if (loop := slides[axis].tap) is None else [loop] for axis in order]

    fuser, loops = Fuser(dispatch, len(nest.extents)), axes(*range(len(nest.extents)))
    given = {image.position: 0, len(nest.inputs): 1}
    placeholders = {
        at: fuser.add(Placeholder(step.dtype, given[step.position]))
        for at, step in enumerate(nest.body.steps)
        if isinstance(step, bodies.Operand) and step.position in given
    }
    start = fuser.element(nest.inits[0].tensor, indices_in(nest.inits[0], loops))
    dtype, running = nest.results[0].dtype, Placeholder(nest.results[0].dtype, 1)
    if dtype.is_float and dtype != F64 and (steps := factor_steps(nest)):
        factors = [fuser.inline(nest, loops, step, placeholders) for step in steps]
        update = fuser.add(bodies.Apply(dtype, "math.fma", (*factors, fuser.add(running))))
    else:
        update = fuser.inline(nest, loops, nest.body.results[0], placeholders)
    epilogue = fuse_epilogue(dispatch, nest, adds_start=False)
    return WindowProblem(
        axes=tuple(slides[axis].window for axis in order),
        pixels=pixels.regroup([[axis] for axis in order]),
        padding=image.padding or bodies.Literal.of(image.source.dtype, 0),
        fold=fuser.finish().regroup([*outputs, *taps]),
        start=start,
        update=update,
        epilogue=epilogue.regroup(outputs),
        channel_axis=rank - 1 if others and slides[order[rank - 1]].is_channels else None,
    )
