"""Convolutions, with the work that networks do after them: conv and depthwise."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar

from ridgeline.errors import RidgelineError
from ridgeline.ir.dtypes import F32, I32, DType
from ridgeline.measure.checking import Expected, float_limits, sum_error
from ridgeline.measure.operators.convolution import cases
from ridgeline.measure.operators.convolution.sliding import NO_OR_YES, Argument, Sliding
from ridgeline.measure.operators.memory_bound import PRECISIONS
from ridgeline.measure.operators.operator import ANY_KERNEL, Case, Parameters, parameter
from ridgeline.measure.operators.tracing import Symbol, Traced
from ridgeline.measure.tensors import Tensor, Tensors
from ridgeline.targets.gpus import CPU, Target

_NORM = "norm_residual_relu"
_EPSILON = 1e-5


@dataclass(frozen=True, kw_only=True)
class _Convolution(Sliding):
    """Its arguments are the image and the weights, and then the bias, or else the batch norm's
    mean, variance, scale and shift and the residual."""

    precision: str = parameter("f16", "element type", PRECISIONS)
    epilogue: str = parameter(
        "bias_relu", "work fused after a convolution", ("none", "bias", "bias_relu", _NORM)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.precision, self.epilogue) == ("i8", _NORM):
            raise RidgelineError("a batch norm needs a floating-point precision, not i8")

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        # The sums get a deviation of 1, so that the epilogue matters as much.
        scales = {1: self._terms**-0.5}
        inputs = [
            self._random(tensors, argument, scales.get(number, 1.0))
            for number, argument in enumerate(self._arguments(self.batch, self._extents))
        ]
        if self.epilogue == _NORM:
            inputs[3] = tensors.cast(abs(tensors.cast(inputs[3], F32)) + 0.5, self._element)
        return inputs

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        x, weights, *rest = (self._logical(tensors.float64(each)) for each in inputs)
        rest = [each.reshape(-1, *[1] * self.rank) if each.ndim == 1 else each for each in rest]
        value = self._sums(tensors, x, weights)
        error = relative = sum_error(self._terms)
        if self.epilogue == _NORM:
            mean, variance, scale, shift, residual = rest
            factor = scale / (variance + _EPSILON) ** 0.5
            normed = (value - mean) * factor + shift
            # The program rounds the sum, and the norm's result, to the element type.
            rounding = 1.01 * float_limits(self._element)[0] + relative
            error = (abs(value) * rounding + error) * abs(factor) + abs(normed) * rounding + error
            value, error = normed + residual, self._stored(error)
        elif rest:
            value += rest[0]
        value = self._stored(value.clip(min=0) if self.epilogue.endswith("relu") else value)
        if self.precision == "i8":
            return [Expected(value, I32)]
        return [Expected(value, self._element, absolute=error, relative=relative / 4)]

    def in_torch(self, torch: Any) -> Callable[..., Any] | None:
        return None if self.precision == "i8" else super().in_torch(torch)

    @property
    def flops(self) -> int:
        """Padding counts, and the zeros between a transposed convolution's inputs do not."""
        pixels = self._extents if self._is_transposed else self._outputs(self._extents)
        return 2 * self.batch * math.prod(pixels) * self._filters * self._terms

    @property
    def _filters(self) -> int:
        return self.channels

    @property
    def _groups(self) -> int:
        return self.channels

    @property
    def _is_transposed(self) -> bool:
        return False

    @property
    def _output_padding(self) -> int:
        return 0

    @property
    def _terms(self) -> int:
        return self.channels // self._groups * math.prod(self._taps)

    @property
    def _result_type(self) -> DType:
        return I32 if self.precision == "i8" else self._element

    @property
    def _result(self) -> Argument:
        return [self.batch, self._filters, *self._outputs(self._extents)], self._result_type

    def _outputs(self, extents: Sequence[Any]) -> list[Any]:
        overhangs = [
            s - 2 * padding for s, padding in zip(self._spans, self._paddings, strict=True)
        ]
        return [
            (extent - 1) * self.stride + overhang + self._output_padding
            if self._is_transposed
            else (extent - overhang) // self.stride + 1
            for extent, overhang in zip(extents, overhangs, strict=True)
        ]

    def _arguments(self, batch: Any, extents: Sequence[Any]) -> list[Argument]:
        whole, shared = (self._filters, self.channels)[:: -1 if self._is_transposed else 1]
        operands = [batch, self.channels, *extents], [whole, shared // self._groups, *self._taps]
        vectors = {"none": 0, _NORM: 4}.get(self.epilogue, 1)
        rest: list[list[Any]] = [[self._filters]] * vectors
        if self.epilogue == _NORM:
            outputs = [
                n if isinstance(n, int) or n in extents else Symbol(f"result{axis}")
                for axis, n in enumerate(self._outputs(extents))
            ]
            rest.append([batch, self._filters, *outputs])
        return [(shape, self._element) for shape in operands] + [
            (shape, self._result_type) for shape in rest
        ]

    def _settings(self, flat_axes: int = 0) -> list[Any]:
        """What follows the bias in a call, in PyTorch's order."""

        def per_axis(flat: int, value: int) -> list[int]:
            return [flat] * flat_axes + [value] * self.rank

        strides, dilations = per_axis(1, self.stride), per_axis(1, self.dilation)
        paddings = [0] * flat_axes + self._paddings
        if self._is_transposed:
            return [strides, paddings, per_axis(0, self._output_padding), self._groups, dilations]
        return [strides, paddings, dilations, self._groups]

    def _function(self, rank: int) -> str:
        return f"conv_transpose{rank}d" if self._is_transposed else f"conv{rank}d"

    def _exported(self, *arguments: Traced) -> Traced:
        x, weights, *rest = arguments
        y = x.apply(
            self._function(self.rank) + ".input" * (self._is_transposed and self.rank > 1),
            weights,
            rest[0] if len(rest) == 1 else None,
            *self._settings(),
            shape=[x.shape[0], self._filters, *self._outputs(x.shape[2:])],
            element=self._result_type,
        )
        if self.epilogue == _NORM:
            y = _exported_batch_norm(y, *rest[:4]) + rest[4]
        return y.relu() if self.epilogue.endswith("relu") else y

    def _eager(self, functional: Any, *inputs: Tensor) -> Tensor:
        # PyTorch keeps the channels last only from two dimensions on.
        is_lifted = (self.rank, self.layout) == (1, "nhwc")
        x, weights, *rest = (t.unsqueeze(2) if is_lifted and t.ndim > 1 else t for t in inputs)
        convolve = getattr(functional, self._function(self.rank + is_lifted))
        y = convolve(x, weights, rest[0] if len(rest) == 1 else None, *self._settings(is_lifted))
        if self.epilogue == _NORM:
            y = functional.batch_norm(y, *rest[:4], eps=_EPSILON).add_(rest[4])
        y = y.relu_() if self.epilogue.endswith("relu") else y
        return y.squeeze(2) if is_lifted else y

    def _sums(self, tensors: Tensors, x: Tensor, weights: Tensor) -> Tensor:
        """A product of matrices for each tap."""
        total, groups = self._filled(tensors, x, self._result[0], 0.0), self._groups
        extents = [x.shape[2:], total.shape[2:]][:: -1 if self._is_transposed else 1]
        formula = f"ngc...,{'gcf' if self._is_transposed else 'gfc'}->ngf..."
        for tap, pixels, windows in self._meetings(*extents):
            read, written = (windows, pixels) if self._is_transposed else (pixels, windows)
            part, matrices = x[read], weights[(..., *tap)]
            terms = tensors.xp.einsum(
                formula,
                part.reshape(self.batch, groups, -1, *part.shape[2:]),
                matrices.reshape(groups, -1, matrices.shape[1]),
            )
            total[written] += terms.reshape(self.batch, -1, *part.shape[2:])
        return total


@dataclass(frozen=True, kw_only=True)
class Conv(_Convolution):
    name = "conv"
    sizes = ("batch", "channels", "filters", "size", "kernel")
    backends = ("torch", "ridgeline")
    metrics = ("latency", "speedup", "tflops", "accuracy", "schedule")
    cold_l2 = False
    functions_per_module = 4

    filters: int = parameter(64, "channels of the result")
    groups: int = parameter(1, "groups of channels that are convolved apart")
    transposed: str = parameter("no", "whether the convolution is transposed", NO_OR_YES)
    output_padding: int = parameter(0, "added to a transposed convolution's result")

    def __post_init__(self) -> None:
        if not self.groups or self.channels % self.groups or self.filters % self.groups:
            raise RidgelineError(
                f"groups must divide the {self.channels} channels and the {self.filters} filters, "
                f"but is {self.groups}"
            )
        if self.output_padding and not (self._is_transposed and self.output_padding < self.stride):
            raise RidgelineError("output_padding needs transposed=yes and a larger stride")
        super().__post_init__()

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return cases.CONV

    @classmethod
    def sweep(cls, random: Random, target: Target) -> Iterator[Case]:
        for parameters in cases.random_convolutions(random):
            yield Case(cls.of(parameters), ANY_KERNEL if target.backend == "cuda" else None)

    @property
    def _filters(self) -> int:
        return self.filters

    @property
    def _groups(self) -> int:
        return self.groups

    @property
    def _is_transposed(self) -> bool:
        return self.transposed == "yes"

    @property
    def _output_padding(self) -> int:
        return self.output_padding


@dataclass(frozen=True, kw_only=True)
class Depthwise(_Convolution):
    name = "depthwise"
    sizes: ClassVar[tuple[str, ...]] = ("batch", "channels", "size", "kernel")

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return cases.DEPTHWISE

    @classmethod
    def sweep(cls, random: Random, target: Target) -> Iterator[Case]:
        for parameters in cases.random_depthwise(random):
            yield Case(cls.of(parameters), None if target.backend == CPU.backend else ANY_KERNEL)


def _exported_batch_norm(
    x: Traced, mean: Traced, variance: Traced, scale: Traced, shift: Traced
) -> Traced:
    def per_channel(vector: Traced) -> Traced:
        for axis in range(1, len(x.shape) - 1):
            vector = vector.unsqueeze(axis)
        return vector

    factor = (variance.to(F32) + _EPSILON).apply("sqrt").apply("reciprocal") * 1
    normed = (x.to(F32) - per_channel(mean.to(F32))) * per_channel(factor)
    return (normed * per_channel(scale) + per_channel(shift)).to(x.dtype)
