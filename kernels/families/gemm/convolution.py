"""A convolution as an implicit gemm: a row for each output pixel, and K over taps and channels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product as combinations

from ridgeline.errors import Declined
from ridgeline.ir import bodies
from ridgeline.ir.dispatch import Dispatch, LoopNest, Shape, collapsed_shape, row_major_strides
from ridgeline.ir.sizes import covering, product, size
from ridgeline.kernels.expression.fusion import Fuser, axes
from ridgeline.kernels.expression.steps import Expression, Layout, join_axes, zero_beyond
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.epilogues import fuse_epilogue
from ridgeline.kernels.families.factors import WIDENINGS, Factor, as_matrix, as_read, common_type
from ridgeline.kernels.families.gemm.problem import GemmProblem
from ridgeline.kernels.families.sliding import Image, Phase, Slide
from ridgeline.kernels.hardware.matrix_cores import missing_fp8
from ridgeline.kernels.tile.matrices import Matrix, Window

# What `cp.async` can copy at least, and what it copies best.
_LEAST_PIECE_BYTES, _BEST_PIECE_BYTES = 4, 16


@dataclass(frozen=True)
class Convolution:
    """`pixels` is over the image's axes, which the `slides` relate to the loops of all else."""

    extents: Shape
    slides: tuple[Slide, ...]
    pixels: Factor
    weights: Factor
    epilogue: Expression

    @staticmethod
    def of(
        dispatch: Dispatch, nest: LoopNest, image: Image, steps: Sequence[int], arch: str
    ) -> Convolution | None:
        """None if the weights change as the windows slide, or if no filters share an image."""
        reads_image = [image.position in _operands(nest, step) for step in steps]
        if sorted(reads_image) != [False, True]:
            return None
        of_image, of_weights = steps if reads_image[0] else steps[::-1]
        factors = _pixels(dispatch, nest, image, of_image), Factor.of(dispatch, nest, of_weights)
        pixels, weights = common_type(factors, missing_fp8(arch))
        epilogue = fuse_epilogue(dispatch, nest)
        found = Convolution(nest.extents, image.slides, pixels, weights, epilogue)
        is_shared = all(image.slides[axis].is_plain for axis in found._groups)
        is_summed = all(
            loop in found._walked and weights.varies(loop)
            for loop in nest.reduction_loops
            if nest.extents[loop] != 1
        )
        is_depthwise = found._groups and not found._filters and not found._channels
        return found if is_shared and is_summed and not is_depthwise else None

    def phases(self) -> Iterator[Convolution]:
        """Each has some of the outputs, and only those taps that meet pixels and not gaps."""
        choices = (s.phases() if s.step > 1 else [Phase(s, ())] for s in self.slides)
        for phases in combinations(*choices):
            extents, weights, epilogue = dict(enumerate(self.extents)), self.weights, self.epilogue
            for phase in phases:
                weights = weights.with_layouts(phase.layout)
                epilogue = epilogue.with_layouts(phase.layout)
                window = phase.slide.window
                for loop, extent in (
                    (phase.slide.output, window.outputs),
                    (phase.slide.tap, size(window.taps)),
                ):
                    if loop is not None:
                        extents[loop] = extent
            slides = tuple(phase.slide for phase in phases)
            yield Convolution(tuple(extents.values()), slides, self.pixels, weights, epilogue)

    def as_gemm(self) -> GemmProblem:
        if self._is_patch_embedding:
            a = self.pixels.with_layouts(self._over_loops)
            k = self.weights.in_memory_order(self._taps([*self._rows, *self._channels]))
            parallel = [*self._outputs([*self._groups, *self._rows]), *self._filters]
            return GemmProblem.of(self.extents, a, self.weights, self.epilogue, parallel, k)
        return self._with_windows()

    def _with_windows(self) -> GemmProblem:
        preparation: list[ElementwiseProblem] = []
        a = self._image(preparation)
        assert a.window
        batch, m = self._outputs(self._groups), self._outputs(self._rows)
        n = self.weights.in_memory_order(self._filters)
        b = self._weights(batch, n, a.window.channels, preparation)
        rows, columns = (join_axes(s, self.extents, self.epilogue.layouts) or [[]] for s in (m, n))
        order = [[], *([loop] for loop in batch), *rows, *columns]
        problem = GemmProblem(
            a=a,
            b=b,
            batch=tuple(self.extents[loop] for loop in batch),
            rows=collapsed_shape(self.extents, rows),
            columns=collapsed_shape(self.extents, columns),
            k=product(axis.taps for axis in a.window.axes) * a.window.channels,
            epilogue=self.epilogue.regroup(order),
            preparation=tuple(preparation),
        )
        written = self.epilogue.writes[0].layout.strides
        return problem if any(written[loop] == 1 for loop in n) else problem.transposed()

    def _image(self, preparation: list[ElementwiseProblem]) -> Matrix:
        """It is copied unless its channels lie last and in whole pieces. Zeros fill those up."""
        read, outer = self.pixels.read, [*self._rows, *self._groups]
        channels, element = self._channel_count, self.pixels.dtype.bytes
        if read and self._piece_bytes >= _LEAST_PIECE_BYTES:
            layout = read.layout.regroup([[axis] for axis in outer])
        else:
            fitting = max(covering(channels * element), _LEAST_PIECE_BYTES)
            channels += -channels % (min(fitting, _BEST_PIECE_BYTES) // element)
            pixels, shape = _channels_last(
                self.pixels, self._shape, outer, self._channels, channels
            )
            read = pixels.prepared(shape, preparation)
            layout = Layout(size(0), read.layout.strides[:-1])
        windows = tuple(self.slides[axis].window for axis in self._rows)
        pitches, by_group = layout.strides[: len(windows)], layout.strides[len(windows) :]
        layout = Layout(layout.offset, (*by_group, size(0), size(1)))
        return Matrix(read.buffer, layout, Window(windows, pitches, channels))

    def _weights(
        self, batch: list[int], n: list[int], channels: int, preparation: list[ElementwiseProblem]
    ) -> Matrix:
        extents, taps, inner = self.extents, self._taps(self._rows), self._taps(self._channels)
        batches, k = [[loop] for loop in batch], [*taps, *inner]
        if product(extents[loop] for loop in inner) == channels:
            read = as_read(self.weights, extents, batch, n, k, preparation)
            return as_matrix(read, extents, batches, n, k)
        weights, shape = _channels_last(self.weights, extents, [*batch, *n, *taps], inner, channels)
        rows, row = shape[: len(batch) + len(n)], shape[len(batch) + len(n) :]
        pitch = product(row).round_up(_BEST_PIECE_BYTES // weights.dtype.bytes)
        outer = row_major_strides((*rows, pitch))[:-1]
        copy = weights.prepared(shape, preparation, (*outer, *row_major_strides(row)))
        return Matrix(copy.buffer, Layout(size(0), (*outer[: len(batch)], pitch, size(1))))

    def _over_loops(self, over_image: Layout) -> Layout:
        offset, strides = over_image.offset, [size(0)] * len(self.extents)
        for slide, pitch in zip(self.slides, over_image.strides, strict=True):
            offset += slide.window.start * pitch
            for loop, step in (
                (slide.output, slide.window.stride),
                (slide.tap, slide.window.dilation),
            ):
                if loop is not None:
                    strides[loop] = pitch * step
        return Layout(offset, tuple(strides))

    @property
    def _is_patch_embedding(self) -> bool:
        """Windows that do not overlap can be rearranged as rows, if they need a copy anyway."""
        windows = [self.slides[axis].window for axis in self._rows]
        is_tiled = all(w.is_inside and (w.reach < w.stride or w.outputs == 1) for w in windows)
        return is_tiled and self._piece_bytes < _BEST_PIECE_BYTES

    @property
    def _piece_bytes(self) -> int:
        """What divides the start and the length of each pixel's channels, if they lie together."""
        read, channels = self.pixels.read, self._channels
        if not (read and channels and read.layout.strides[channels[-1]] == 1):
            return 0
        pitches = (read.layout.strides[axis].divisor for axis in (*self._rows, *self._groups))
        elements = math.gcd(self._channel_count, read.layout.offset.divisor, *pitches)
        return math.gcd(elements * read.dtype.bytes, _BEST_PIECE_BYTES)

    @property
    def _channel_count(self) -> int:
        return math.prod(self.slides[axis].window.taps for axis in self._channels)

    @property
    def _shape(self) -> Shape:
        return tuple(slide.window.extent for slide in self.slides)

    @cached_property
    def _channels(self) -> list[int]:
        """This, `_groups` and `_rows` divide the image's axes among them."""
        summed = [axis for axis, slide in enumerate(self.slides) if slide.is_channels]
        taps = [self._taps([axis]) for axis in range(len(self.slides))]
        weights = self.weights.regroup(taps)
        layouts = [*self.pixels.expression.layouts, *weights.expression.layouts]
        return [[], *join_axes(self.pixels.in_memory_order(summed), self._shape, layouts)][-1]

    @property
    def _groups(self) -> list[int]:
        outputs = enumerate(slide.output for slide in self.slides)
        return [axis for axis, loop in outputs if loop is not None and self.weights.varies(loop)]

    @property
    def _rows(self) -> list[int]:
        taken = {*self._channels, *self._groups}
        return [axis for axis in range(len(self.slides)) if axis not in taken]

    @property
    def _filters(self) -> list[int]:
        walked = self._walked
        return [loop for loop, n in enumerate(self.extents) if n != 1 and loop not in walked]

    @property
    def _walked(self) -> list[int]:
        every = range(len(self.slides))
        return [*self._outputs(every), *self._taps(every)]

    def _outputs(self, axes: Sequence[int]) -> list[int]:
        return self._loops(self.slides[axis].output for axis in axes)

    def _taps(self, axes: Sequence[int]) -> list[int]:
        return self._loops(self.slides[axis].tap for axis in axes)

    def _loops(self, loops: Iterator[int | None]) -> list[int]:
        return [loop for loop in loops if loop is not None and self.extents[loop] != 1]


def _operands(nest: LoopNest, step: int) -> list[int]:
    steps = (nest.body.steps[at] for at in nest.body.needed_for(step))
    return [each.position for each in steps if isinstance(each, bodies.Operand)]


def _pixels(dispatch: Dispatch, nest: LoopNest, image: Image, step: int) -> Factor:
    """The loaders fill in zeros, so that is all that the padding may be or become."""
    first, *rest = (nest.body.steps[at] for at in nest.body.needed_for(step))
    if not all(getattr(each, "name", "") in WIDENINGS for each in rest):
        raise Declined("it computes on its image as it slides over it")
    if image.padding and image.padding.number != 0:
        raise Declined("it pads its image with other numbers than zero")
    fuser = Fuser(dispatch, len(image.slides))
    pixel = fuser.element(image.source, axes(*range(len(image.slides))))
    widened = fuser.inline(nest, (), step, {nest.body.steps.index(first): pixel})
    return Factor(fuser.finish(), widened)


def _channels_last(
    factor: Factor, shape: Shape, outer: list[int], inner: list[int], channels: int
) -> tuple[Factor, Shape]:
    """Over the axes `outer`, and then `inner` as one, with zeros up to so many `channels`."""
    factor = factor.regroup([*([axis] for axis in outer), inner])
    if (count := product(shape[axis] for axis in inner)) != channels:
        factor = Factor(*zero_beyond(factor.expression, factor.step, len(outer), count))
    return factor, (*(shape[axis] for axis in outer), size(channels))
