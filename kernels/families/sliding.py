"""Reads the image of a convolution or a pool: the operand over which a loop nest slides windows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ridgeline.errors import Declined
from ridgeline.ir.bodies import Literal
from ridgeline.ir.dispatch import Dispatch, LoopNest, Opaque, Softmax, Tensor
from ridgeline.ir.padding import PADDING, Padded, Placement
from ridgeline.ir.sizes import Size, size
from ridgeline.ir.windows import WindowAxis
from ridgeline.kernels.expression.steps import Layout
from ridgeline.kernels.families.family import OpForm

PADDING_FORM = OpForm(PADDING, tensors=(1,), sizes=range(1, 16), attributes=("steps", "value"))


@dataclass(frozen=True)
class Slide:
    """An axis of the image, with the loops of its outputs and of its taps where there are several.

    With a `step` above 1, the window's positions count the gaps between the pixels too.
    """

    window: WindowAxis
    output: int | None
    tap: int | None
    step: int = 1

    @property
    def is_plain(self) -> bool:
        """Whether one loop simply walks the axis."""
        w = self.window
        is_whole = w.start == 0 and w.outputs * w.taps == w.extent
        return (
            is_whole
            and None in (self.output, self.tap)
            and w.stride == w.dilation == self.step == 1
        )

    @property
    def is_channels(self) -> bool:
        """Whether each output takes in all of it."""
        return self.is_plain and self.window.taps > 1

    def phases(self) -> Iterator[Phase]:
        """Outputs a `step` apart meet pixels, and not gaps, at the same taps."""
        w, step, start = self.window, self.step, self.window.start.static
        if start is None:
            raise Declined("the padding around its gaps is dynamic")
        tap_step = step // math.gcd(step, w.dilation)
        for output in range(min(step, w.outputs.high)):
            first = start + output * w.stride
            taps = [tap for tap in range(w.taps) if (first + tap * w.dilation) % step == 0]
            window = replace(
                w,
                outputs=(w.outputs - output).ceil_div(step),
                # An output that meets only gaps gets one tap, beyond the image.
                start=size((first + taps[0] * w.dilation) // step) if taps else w.extent,
                taps=len(taps) or 1,
                dilation=w.dilation * tap_step // step,
            )
            strides = (self.output, output, step), (self.tap, taps[0] if taps else 0, tap_step)
            yield Phase(Slide(window, self.output, self.tap), strides)


@dataclass(frozen=True)
class Phase:
    """A `slide` without gaps. Each of its `strides` is a loop, its first iteration and its step."""

    slide: Slide
    strides: tuple[tuple[int | None, int, int], ...]

    def layout(self, whole: Layout) -> Layout:
        offset, strides = whole.offset, list(whole.strides)
        for loop, first, step in self.strides:
            if loop is not None:
                offset += strides[loop] * first
                strides[loop] *= step
        return Layout(offset, tuple(strides))


@dataclass(frozen=True)
class Image:
    """The nest's input at `position` is `source`, with `padding` all around it."""

    position: int
    source: Tensor
    slides: tuple[Slide, ...]
    padding: Literal | None

    @property
    def is_padded_exactly(self) -> bool:
        """Whether each type that its pixels may have been widened from holds the padding too."""
        return self.padding is None or self.padding.number == 0


def only_reduction(dispatch: Dispatch) -> LoopNest | None:
    """If all else is elementwise, or padding."""
    nests = [nest for nest in dispatch.nests if nest.reduction_loops]
    others = (op for op in dispatch.ops if isinstance(op, Softmax | Opaque))
    is_alone = all(isinstance(op, Opaque) and op.name == PADDING for op in others)
    return nests[0] if is_alone and len(nests) == 1 else None


def find_image(dispatch: Dispatch, nest: LoopNest) -> Image | None:
    """The input that has windows or padding. Raises `Declined` unless those are the usual kind."""
    found = [
        position
        for position, access in enumerate(nest.inputs)
        if access.has_window or Padded.of(dispatch, access.tensor).value
    ]
    if len(found) > 1:
        raise Declined("it slides windows over several tensors")
    return read_image(dispatch, nest, found[0]) if found else None


def read_image(dispatch: Dispatch, nest: LoopNest, position: int) -> Image:
    access = nest.inputs[position]
    padded = Padded.of(dispatch, access.tensor)
    indices = zip(access.indices, padded.placements, strict=True)
    slides = tuple(_slide(nest, index, placement) for index, placement in indices)
    loops = [loop for slide in slides for loop in (slide.output, slide.tap) if loop is not None]
    if len(set(loops)) != len(loops):
        raise Declined("its windows slide along a diagonal")
    return Image(position, padded.source, slides, padded.value)


def _slide(nest: LoopNest, index: Size, placement: Placement) -> Slide:
    layout = Layout.of(index, len(nest.extents))
    loops = [loop for loop, s in enumerate(layout.strides) if s != 0 and nest.extents[loop] != 1]
    output = next((loop for loop in loops if loop not in nest.reduction_loops), None)
    tap = next((loop for loop in loops if loop in nest.reduction_loops), None)
    stride, dilation = (1 if at is None else layout.strides[at].static for at in (output, tap))
    taps = 1 if tap is None else nest.extents[tap].static
    if not taps:
        raise Declined("its windows are empty, or of a dynamic size")
    if set(loops) - {output, tap} or not stride or not dilation or min(stride, dilation) < 0:
        raise Declined("its windows do not move forward in fixed steps")
    outputs = size(1) if output is None else nest.extents[output]
    start = layout.offset - placement.low
    window = WindowAxis(placement.extent, outputs, start, taps, stride, dilation)
    return Slide(window, output, tap, placement.step)
