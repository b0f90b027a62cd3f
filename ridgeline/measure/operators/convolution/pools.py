"""Pooling and upsampling."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.measure.checking import Expected
from ridgeline.measure.operators.convolution import cases
from ridgeline.measure.operators.convolution.sliding import NO_OR_YES, Argument, Sliding
from ridgeline.measure.operators.operator import ANY_KERNEL, Case, Parameters, parameter
from ridgeline.measure.operators.tracing import UNKNOWN, Traced
from ridgeline.measure.tensors import Tensor, Tensors
from ridgeline.targets.gpus import CPU, Target

_WINDOWED = ("max", "average", "average_inside")
_UPSAMPLING = ("nearest", "bilinear")


@dataclass(frozen=True, kw_only=True)
class Pool(Sliding):
    """`average_inside` does not count the padding. Upsampling enlarges by the `stride`."""

    name = "pool"
    sizes = ("batch", "channels", "size", "kernel", "stride")

    kind: str = parameter("max", "of pooling or upsampling", (*_WINDOWED, "global", *_UPSAMPLING))
    ceil: str = parameter("no", "whether a last window may overhang the padding", NO_OR_YES)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind == "bilinear" and self.rank != 2:
            raise RidgelineError("bilinear upsampling needs rank 2")
        if self.dilation > 1 and self.kind != "max":
            raise RidgelineError("only max pooling has a dilation")
        if any(2 * p > taps for p, taps in zip(self._paddings, self._taps, strict=True)):
            raise RidgelineError("a pool's padding may be at most half of its kernel")

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return cases.POOL

    @classmethod
    def sweep(cls, random: Random, target: Target) -> Iterator[Case]:
        for parameters in cases.random_pools(random):
            pool = cls.of(parameters)
            # A window of one pixel may leave nothing to dispatch.
            is_ours = target.backend != CPU.backend and max(*pool._taps, pool.stride) > 1
            yield Case(pool, ANY_KERNEL if is_ours else None)

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        return [self._random(tensors, x) for x in self._arguments(self.batch, self._extents)]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        x, xp = self._logical(tensors.float64(inputs[0])), tensors.xp
        if self.kind == "global":
            value = xp.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True)
        elif self.kind in _UPSAMPLING:
            value = self._upsampled(tensors, x)
        else:
            value = self._pooled(tensors, x)
        if self.kind in ("max", "nearest"):
            return [Expected(tensors.cast(self._stored(value), self._element), self._element)]
        # Bilinear weights are differences of positions, which are in f32.
        error = 2**-19 * (max(self._extents) if self.kind == "bilinear" else 1)
        return [Expected(self._stored(value), self._element, absolute=error)]

    @property
    def flops(self) -> int:
        return 0

    def _arguments(self, batch: Any, extents: Sequence[Any]) -> list[Argument]:
        return [([batch, self.channels, *extents], self._element)]

    @property
    def _result(self) -> Argument:
        return [self.batch, self.channels, *self._outputs(self._extents)], self._element

    def _outputs(self, extents: Sequence[Any]) -> list[Any]:
        if self.kind not in _WINDOWED:
            return [1 if self.kind == "global" else extent * self.stride for extent in extents]
        return list(map(self._windows, extents, self._spans, self._paddings))

    def _windows(self, extent: Any, span: int, padding: int) -> Any:
        if self.ceil == "no":
            return (extent + 2 * padding - span) // self.stride + 1
        if not isinstance(extent, int):
            return UNKNOWN
        # No window starts in the padding at the end.
        steps = -(-(extent + 2 * padding - span) // self.stride)
        return min(steps, (extent + padding - 1) // self.stride) + 1

    def _call(self) -> tuple[str, list[Any]]:
        """Of a pool: PyTorch's function, and what follows the image in a call."""
        window, is_ceil = (
            [self._taps, [self.stride] * self.rank, self._paddings],
            self.ceil == "yes",
        )
        if self.kind == "global":
            return f"adaptive_avg_pool{self.rank}d", [[1] * self.rank]
        if self.kind == "max":
            return f"max_pool{self.rank}d", [*window, [self.dilation] * self.rank, is_ceil]
        divisor = [None] if self.rank > 1 else []
        return f"avg_pool{self.rank}d", [*window, is_ceil, self.kind == "average", *divisor]

    def _exported(self, *arguments: Traced) -> Traced:
        [x] = arguments
        if self.kind == "bilinear":
            return _exported_bilinear(x, self.stride)
        nearest = f"upsample_nearest{self.rank}d.vec", [None, [float(self.stride)] * self.rank]
        op, settings = nearest if self.kind == "nearest" else self._call()
        return x.apply(op, *settings, shape=[*x.shape[:2], *self._outputs(x.shape[2:])])

    def _eager(self, functional: Any, *inputs: Tensor) -> Tensor:
        if self.kind in _UPSAMPLING:
            return functional.interpolate(*inputs, scale_factor=self.stride, mode=self.kind)
        function, settings = self._call()
        return getattr(functional, function)(*inputs, *settings)

    def _pooled(self, tensors: Tensors, x: Tensor) -> Tensor:
        is_max = self.kind == "max"
        combine = tensors.xp.maximum if is_max else tensors.xp.add
        total = self._filled(tensors, x, self._result[0], -math.inf if is_max else 0.0)
        for _, pixels, windows in self._meetings(x.shape[2:], total.shape[2:]):
            total[windows] = combine(total[windows], x[pixels])
        return total if is_max else total / tensors.put(self._divisors())

    def _divisors(self) -> Any:
        divisors = np.ones(())
        outputs = self._outputs(self._extents)
        for axis in zip(self._extents, outputs, self._taps, self._paddings, strict=True):
            extent, windows, taps, padding = axis
            starts = np.arange(windows) * self.stride - padding
            counted = padding if self.kind == "average" else 0
            first, stop = np.clip([starts, starts + taps], -counted, extent + counted)
            divisors = np.multiply.outer(divisors, stop - first)
        return divisors

    def _upsampled(self, tensors: Tensors, x: Tensor) -> Tensor:
        for axis, extent in enumerate(self._extents, start=2):
            before, outputs = [slice(None)] * axis, np.arange(extent * self.stride)
            if self.kind == "nearest":
                x = x[(*before, tensors.put(outputs // self.stride))]
                continue
            positions = ((outputs + 0.5) / self.stride - 0.5).clip(0, extent - 1)
            low, high = (
                x[(*before, tensors.put(rounded(positions).astype(np.int64)))]
                for rounded in (np.floor, np.ceil)
            )
            share = tensors.put(positions % 1).reshape(-1, *[1] * (x.ndim - 1 - axis))
            x = low + (high - low) * share
        return x


def _exported_bilinear(image: Traced, scale: int) -> Traced:
    """The exporter spells it out, as four gathers and three interpolations."""
    torch, x = image.trace, image.to(image.trace.float32)
    shape = [*x.shape[:2], *(extent * scale for extent in x.shape[2:])]

    def neighbours(axis: int) -> tuple[Traced, Traced, Traced]:
        centres = torch.arange(shape[axis], None).to(torch.float32) + 0.5
        positions = (centres * (1 / scale) - 0.5).clamp(0.0, None)
        positions = positions.unsqueeze(1) if axis == 2 else positions
        low = positions.to(torch.int64)
        return low, (low + 1).clamp(None, x.shape[axis] - 1), (positions - low).clamp(0.0, 1.0)

    (top, bottom, down), (left, right, across) = neighbours(2), neighbours(3)

    def along(row: Traced) -> Traced:
        first, second = (
            x.apply("index.Tensor", [None, None, row, column], shape=shape)
            for column in (left, right)
        )
        return first + (second - first) * across

    upper, lower = along(top), along(bottom)
    return (upper + (lower - upper) * down).to(image.dtype)
