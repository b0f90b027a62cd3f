"""What convolutions and pools share: images, their layouts, and a window's geometry."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.ir.dtypes import DType, dtype
from ridgeline.measure.operators.memory_bound import FLOATS
from ridgeline.measure.operators.operator import Operator, parameter
from ridgeline.measure.operators.programs import STATIC
from ridgeline.measure.operators.tracing import Symbol, Trace
from ridgeline.measure.tensors import Tensor, Tensors

LAYOUTS = ("nhwc", "nchw")
NO_OR_YES = ("no", "yes")

Argument: TypeAlias = tuple[list[Any], DType]
Slices: TypeAlias = tuple[slice, ...]


@dataclass(frozen=True, kw_only=True)
class Sliding(Operator):
    """An argument of more than one dimension is an image, and is stored in the `layout`."""

    backends: ClassVar[tuple[str, ...]] = ("torch_either", "copy", "ridgeline")
    cold_l2: ClassVar[bool] = True
    functions_per_module = 8

    batch: int = parameter(64, "images")
    channels: int = parameter(64, "channels of the input")
    size: int = parameter(56, "the input's width, and by default its other extents")
    kernel: int = parameter(3, "the window's width, and by default its other extents")
    rank: int = parameter(2, "spatial dimensions, from 1 to 3")
    height: int = parameter(0, "the input's height and depth, or 0 for its width")
    kernel_height: int = parameter(0, "the window's height and depth, or 0 for its width")
    stride: int = parameter(1, "the step from one window to the next")
    dilation: int = parameter(1, "the step from one tap to the next")
    padding: str = parameter("half", "on each side: a number, or half of the window")
    precision: str = parameter("f16", "element type", FLOATS)
    layout: str = parameter("nhwc", "of images and weights", LAYOUTS)
    dynamic: str = parameter(STATIC, "an image's dynamic sizes", (STATIC, "batch", "image", "all"))

    def __post_init__(self) -> None:
        for name in (*self.sizes, "stride", "dilation"):
            if not getattr(self, name):
                raise RidgelineError(f"{name} must be at least 1")
        if not 1 <= self.rank <= 3:
            raise RidgelineError(f"rank must be 1, 2 or 3, not {self.rank}")
        if self.padding != "half" and not (self.padding.isascii() and self.padding.isdigit()):
            raise RidgelineError(f"padding must be a whole number or half, not {self.padding!r}")
        if min(self._outputs(self._extents)) < 1:
            raise RidgelineError("the window does not fit the image, so there would be no result")

    def program(self, function: str) -> str:
        trace = Trace()
        batch = Symbol("batch") if self.dynamic in ("batch", "all") else self.batch
        symbols = [Symbol(name) for name in ("depth", "height", "width")[-self.rank :]]
        extents = symbols if self.dynamic in ("image", "all") else self._extents
        arguments = [
            trace.argument(self._stored_shape(shape), element)
            for shape, element in self._arguments(batch, extents)
        ]
        result = self._stored(self._exported(*map(self._logical, arguments)))
        return trace.finish(function, result.contiguous() if self.layout == "nhwc" else result)

    def in_torch(self, torch: Any) -> Callable[..., Any] | None:
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False
        return lambda *inputs: self._in_own_layout(torch, self, *inputs).contiguous()

    def in_each_layout(self, torch: Any, inputs: Sequence[Tensor]) -> dict[str, Callable[[], Any]]:
        """The inputs are converted beforehand, and the result is only viewed in our layout."""
        calls: dict[str, Callable[[], Any]] = {}
        for other in (replace(self, layout=layout) for layout in LAYOUTS):
            # `contiguous` would keep the strides of axes of size 1, by which PyTorch goes as well.
            converted = [
                other._stored(self._logical(x)).clone(memory_format=torch.contiguous_format)
                for x in inputs
            ]
            calls[other.layout] = partial(self._in_own_layout, torch, other, *converted)
        return calls

    @property
    def bytes(self) -> int:
        tensors = [*self._arguments(self.batch, self._extents), self._result]
        return sum(math.prod(shape) * element.bytes for shape, element in tensors)

    @abstractmethod
    def _arguments(self, batch: Any, extents: Sequence[Any]) -> list[Argument]:
        """With the channels first, as PyTorch counts axes."""

    @property
    @abstractmethod
    def _result(self) -> Argument: ...

    @abstractmethod
    def _outputs(self, extents: Sequence[Any]) -> list[Any]:
        """The result's spatial extents."""

    @abstractmethod
    def _exported(self, *arguments: Tensor) -> Tensor:
        """What the exporter makes of `_eager`."""

    @abstractmethod
    def _eager(self, functional: Any, *inputs: Tensor) -> Tensor: ...

    @property
    def _element(self) -> DType:
        return dtype(self.precision)

    @property
    def _extents(self) -> list[int]:
        return [self.height or self.size] * (self.rank - 1) + [self.size]

    @property
    def _taps(self) -> list[int]:
        return [self.kernel_height or self.kernel] * (self.rank - 1) + [self.kernel]

    @property
    def _spans(self) -> list[int]:
        return [(taps - 1) * self.dilation + 1 for taps in self._taps]

    @property
    def _paddings(self) -> list[int]:
        return [(s - 1) // 2 if self.padding == "half" else int(self.padding) for s in self._spans]

    def _in_own_layout(self, torch: Any, given: "Sliding", *inputs: Tensor) -> Tensor:
        """`inputs` are in the layout of `given`."""
        return self._stored(given._eager(torch.nn.functional, *map(given._logical, inputs)))

    def _stored_shape(self, shape: Sequence[Any]) -> list[Any]:
        return [shape[0], *shape[2:], *shape[1:2]] if self.layout == "nhwc" else list(shape)

    def _stored(self, x: Tensor) -> Tensor:
        """From PyTorch's order of axes to that of memory."""
        rank = len(x.shape)
        if self.layout == "nchw" or rank == 1:
            return x
        return _permuted(x, self._stored_shape(range(rank)))

    def _logical(self, x: Tensor) -> Tensor:
        rank = len(x.shape)
        if self.layout == "nchw" or rank == 1:
            return x
        return _permuted(x, [0, rank - 1, *range(1, rank - 1)])

    def _random(self, tensors: Tensors, argument: Argument, scale: float = 1.0) -> Tensor:
        shape, element = argument
        return tensors.random(self._stored_shape(shape), element, scale)

    def _filled(self, tensors: Tensors, like: Tensor, shape: Sequence[int], value: float) -> Tensor:
        """Of float64, on the device of `like`, and stored as the images are."""
        stored, xp = tuple(self._stored_shape(shape)), tensors.xp
        return self._logical(xp.full(stored, value, dtype=xp.float64, device=like.device))

    def _meetings(
        self, extents: Sequence[int], windows: Sequence[int]
    ) -> Iterator[tuple[tuple[int, ...], Slices, Slices]]:
        """Each tap that leaves the padding, the pixels that it meets, and in which windows."""
        by_axis = map(self._meetings_along, self._taps, self._paddings, extents, windows)
        for meeting in itertools.product(*by_axis):
            tap, pixels, among = zip(*meeting, strict=True)
            yield tap, (slice(None), slice(None), *pixels), (slice(None), slice(None), *among)

    def _meetings_along(
        self, taps: int, padding: int, extent: int, windows: int
    ) -> Iterator[tuple[int, slice, slice]]:
        for tap in range(taps):
            start = tap * self.dilation - padding
            first = max(-(start // self.stride), 0)
            last = min((extent - 1 - start) // self.stride, windows - 1)
            if first <= last:
                low, high = start + first * self.stride, start + last * self.stride
                yield tap, slice(low, high + 1, self.stride), slice(first, last + 1)


def _permuted(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.transpose(axes) if isinstance(x, np.ndarray) else x.permute(*axes)
