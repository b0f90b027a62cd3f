"""The attention operators: their programs, their inputs and the work that they count."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any, ClassVar

import ml_dtypes
import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.ir.arrays import Array, to_numpy
from ridgeline.ir.dtypes import F16, F32, I1, DType, dtype
from ridgeline.measure.checking import Expected, Sample
from ridgeline.measure.operators.attention import cases
from ridgeline.measure.operators.attention.reference import attend, within_twice
from ridgeline.measure.operators.attention.sdpa import sdpa_calls
from ridgeline.measure.operators.memory_bound import FLOATS
from ridgeline.measure.operators.operator import ANY_KERNEL, Case, Operator, Parameters, parameter
from ridgeline.measure.operators.programs import STATIC
from ridgeline.measure.operators.tracing import Symbol, Trace
from ridgeline.measure.tensors import Tensor, Tensors
from ridgeline.targets.gpus import CPU, Target

_MASKS = ("none", "causal", "window", "bias", *cases.TENSOR_MASKS)
_DYNAMIC = {
    STATIC: (),
    "keys": ("keys",),
    "lengths": ("queries", "keys"),
    "all": ("batch", "queries", "keys"),
}
# Low enough to change the result of ordinary scores.
_SOFT_CAP = 5.0
# Of large scores. Their exponentials overflow, but Q times K still fits in f16.
_LARGE_DEVIATION = 300
# The reference takes a sample of the queries where there are more scores than this.
_MOST_SCORES_ON_A_GPU, _MOST_SCORES = 2**26, 2**21


@dataclass(frozen=True, kw_only=True)
class Attention(Operator):
    name = "attention"
    sizes = ("batch", "heads", "queries", "keys", "head_size")
    backends: ClassVar[tuple[str, ...]] = ("sdpa", "ridgeline")
    metrics = ("latency", "speedup", "tflops", "accuracy", "schedule")
    functions_per_module = 4

    batch: int = parameter(4, "sequences")
    heads: int = parameter(48, "heads of Q")
    queries: int = parameter(1024, "length of Q")
    keys: int = parameter(1024, "length of K and V")
    head_size: int = parameter(64, "elements in a head of Q and K")
    kv_heads: int = parameter(0, "heads of K and V, or 0 for as many as Q has")
    value_size: int = parameter(0, "elements in a head of V, or 0 for the head size")
    precision: str = parameter("bf16", "element type", FLOATS)
    mask: str = parameter("none", "which keys a query sees", _MASKS)
    masking: str = parameter(
        "boolean", "how a mask tensor hides a key", ("boolean", "infinite", "minimum")
    )
    span: int = parameter(0, "the width of a window, or the filled part of a cache; 0 for all keys")
    layout: str = parameter("bhld", "of Q, K and V", ("bhld", "blhd", "packed"))
    form: str = parameter(
        "sdpa", "attention as one op, or spelled out", ("sdpa", "eager", "softcap")
    )
    dynamic: str = parameter(STATIC, "attention's dynamic sizes", tuple(_DYNAMIC))
    data: str = parameter(
        "normal", "large scores, or what hidden keys hold", ("normal", "large", "garbage", "nan")
    )

    def __post_init__(self) -> None:
        for size in self.sizes:
            if not getattr(self, size):
                raise RidgelineError(f"{size} must be at least 1")
        if self.heads % self._kv_heads:
            raise RidgelineError(
                f"kv_heads must divide the {self.heads} heads, but is {self.kv_heads}"
            )
        if self.layout == "packed" and self.queries != self.keys:
            raise RidgelineError("the packed layout needs as many queries as keys")
        if self.masking != "boolean" and self.mask not in cases.TENSOR_MASKS:
            raise RidgelineError(
                f"masking={self.masking} needs a mask out of {', '.join(cases.TENSOR_MASKS)}"
            )
        if self.span and self.mask not in ("window", "cache"):
            raise RidgelineError("span needs the mask window or cache")
        if self.mask == "window" and not self.span:
            raise RidgelineError("the mask window needs a span")
        if self.data in ("garbage", "nan") and self.mask in cases.MASKS_OF_NO_WHOLE_KEY:
            raise RidgelineError(f"data={self.data} needs hidden keys, unlike mask={self.mask}")
        if self.data == "nan" and not cases.tolerates_nan(self.parameters):
            raise RidgelineError(
                "PyTorch tolerates NaN only under mask=causal or a spelled-out boolean mask"
            )
        unread = cases.first_unread_key(self.queries)
        if (self.data, self.form) == ("nan", "sdpa") and self.keys <= unread:
            raise RidgelineError(f"data=nan needs more than {unread} keys for these queries")

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return cases.ATTENTION

    @classmethod
    def sweep(cls, random: Random, target: Target) -> Iterator[Case]:
        is_cuda = target.backend == "cuda"
        is_ours = is_cuda or (target.backend != CPU.backend and target.wave_size == 64)
        decode = issubclass(cls, DecodeAttention)
        for parameters in cases.random_problems(random, decode=decode, large=is_cuda):
            # IREE's attention reads the keys that a causal mask hides.
            if is_ours or (parameters["data"], parameters["form"]) != ("nan", "sdpa"):
                yield Case(cls.of(parameters), ANY_KERNEL if is_ours else None)

    def program(self, function: str) -> str:
        trace = Trace()
        symbols = {size: Symbol(size) for size in _DYNAMIC[self.dynamic]}
        arguments = [trace.argument(*argument) for argument in self._arguments(**symbols)]
        return trace.finish(function, self._forward(trace, *arguments))

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        scale = math.sqrt(_LARGE_DEVIATION) if self.data == "large" else 1.0
        inputs = [
            tensors.random(shape, element, scale)
            for shape, element in self._arguments()[: 1 if self.layout == "packed" else 3]
        ]
        if self.data in ("garbage", "nan"):
            self._spoil_hidden_keys(tensors, *self._split(inputs)[1:3])
        return [*inputs, *self._mask_inputs(tensors)]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        q, k, v, mask = self._split(inputs)
        rows = self._checked_rows(tensors, on_gpu=getattr(q, "is_cuda", False))
        expected = attend(
            tensors,
            q[:, :, rows],
            k,
            v,
            self._addend(tensors, mask, rows),
            score_type=self._score_type,
            cap=_SOFT_CAP if self.form == "softcap" else None,
            empty_row=0.0 if self.form == "sdpa" else math.nan,
        )
        expected = replace(
            expected, value=self._ordered(expected.value), absolute=self._ordered(expected.absolute)
        )
        # A result is a mean of V's rows, by rounded weights.
        bound = 1.05 * float(abs(tensors.xp.nan_to_num(tensors.cast(v, F32))).max())
        sample = Sample(2 if self.layout == "bhld" else 1, rows, self.queries, bound)
        # In f32 the order of the sums decides the error, so twice another's is a matter of luck.
        if tensors.xp is not np and self._element != F32:
            expected = within_twice(tensors, expected, sample.of(self._theirs(tensors.xp, inputs)))
        return [replace(expected, sample=sample)]

    def in_torch(self, torch: Any) -> Callable[..., Any]:
        return partial(self._forward, torch)

    def in_sdpa(
        self, torch: Any, inputs: Sequence[Tensor]
    ) -> Iterator[tuple[str, Callable[[], Any]]]:
        """The same work by each of SDPA's back ends that takes it. The mask is made beforehand."""
        if self.form == "softcap":
            raise RidgelineError("PyTorch's SDPA has no soft cap")
        q, k, v, mask = self._split(inputs)
        mask = self._window(torch, q, k) if self.mask == "window" else mask
        is_causal = self.mask == "causal"
        return sdpa_calls(torch, q, k, v, mask, is_causal=is_causal, epilogue=self._merge)

    @property
    def flops(self) -> int:
        first, stop = self._visible_ranges()
        scores = int((stop - first).sum()) // (2 if self.mask == "random" else 1)
        return 2 * self.heads * scores * (self.head_size + self._value_size)

    @property
    def bytes(self) -> int:
        first, stop = self._visible_ranges()
        keys = int((stop.max(axis=1) - first.min(axis=1)).sum())
        rows = self.batch * self.heads * self.queries + self._kv_heads * keys
        masks = self._arguments()[1 if self.layout == "packed" else 3 :]
        mask_bytes: int = sum(math.prod(shape) * to_numpy(each).itemsize for shape, each in masks)
        return rows * (self.head_size + self._value_size) * self._element.bytes + mask_bytes

    @property
    def _element(self) -> DType:
        return dtype(self.precision)

    @property
    def _score_type(self) -> DType:
        return F32 if self.form == "sdpa" else self._element

    @property
    def _kv_heads(self) -> int:
        return self.kv_heads or self.heads

    @property
    def _value_size(self) -> int:
        return self.value_size or self.head_size

    @property
    def _heads(self) -> list[tuple[int, int]]:
        """How many Q, K and V each have, and of what size."""
        shared = self._kv_heads
        return [(self.heads, self.head_size), (shared, self.head_size), (shared, self._value_size)]

    def _arguments(self, **symbols: Symbol) -> list[tuple[list[Any], DType]]:
        batch, queries, keys = (symbols.get(n, getattr(self, n)) for n in _DYNAMIC["all"])
        shapes: list[list[Any]]
        if self.layout == "packed":
            queries, shapes = keys, [[batch, keys, sum(map(math.prod, self._heads))]]
        else:
            shapes = [
                [batch, heads, length, size]
                if self.layout == "bhld"
                else [batch, length, heads, size]
                for (heads, size), length in zip(self._heads, (queries, keys, keys), strict=True)
            ]
        arguments = [(shape, self._element) for shape in shapes]
        if self.mask == "bias":
            arguments.append(([self.heads, queries, keys], self._element))
        if self.mask in cases.TENSOR_MASKS:
            element = I1 if self.masking == "boolean" else self._element
            arguments.append(([batch, 1, 1 if self.mask == "padding" else queries, keys], element))
        return arguments

    def _forward(self, torch: Any, *inputs: Tensor) -> Tensor:
        """The model. `torch` is PyTorch or a `Trace`."""
        q, k, v, mask = self._split(inputs)
        mask = self._window(torch, q, k) if self.mask == "window" else mask
        if self.form != "sdpa":
            return self._merge(self._spelled_out(torch, q, k, v, mask))
        attention = torch.nn.functional.scaled_dot_product_attention
        is_causal, is_grouped = self.mask == "causal", self.heads != self._kv_heads
        return self._merge(attention(q, k, v, mask, is_causal=is_causal, enable_gqa=is_grouped))

    def _spelled_out(self, torch: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        def repeated(x: Tensor) -> Tensor:
            batch, heads, length, size = x.shape
            if heads == self.heads:
                return x
            grouped = x.unsqueeze(2).expand(batch, heads, self.heads // heads, length, size)
            return grouped.reshape(batch, self.heads, length, size)

        scores = q @ repeated(k).swapaxes(2, 3) * self.head_size**-0.5
        if self.form == "softcap":
            scores = (scores / _SOFT_CAP).tanh() * _SOFT_CAP
        if self.mask == "causal":
            query, key = (torch.arange(x.shape[2], device=x.device) for x in (q, k))
            mask = key <= query.unsqueeze(1)
        if mask is not None:
            is_additive = mask.dtype == scores.dtype
            scores = scores + mask if is_additive else scores.masked_fill(~mask, -math.inf)
        return scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ repeated(v)

    def _window(self, torch: Any, q: Tensor, k: Tensor) -> Tensor:
        query, key = (torch.arange(x.shape[2], device=x.device) for x in (q, k))
        position = (query + k.shape[2] - q.shape[2]).unsqueeze(1)
        return (key <= position) & (key > position - self.span)

    def _split(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Views of Q, K and V by batch, head and position; and the mask tensor, or None."""
        if self.layout == "packed":
            whole, parts, start = inputs[0], [], 0
            for heads, size in self._heads:
                part = whole[..., start : start + heads * size]
                parts.append(part.reshape(*whole.shape[:2], heads, size))
                start += heads * size
            inputs = [*parts, *inputs[1:]]
        return [*map(self._ordered, inputs[:3]), inputs[3] if len(inputs) > 3 else None]

    def _ordered(self, x: Tensor) -> Tensor:
        """From the layout's order of axes to SDPA's, or back."""
        return x if self.layout == "bhld" else x.swapaxes(1, 2)

    def _merge(self, result: Tensor) -> Tensor:
        return result if self.layout == "bhld" else self._ordered(result).contiguous()

    def _theirs(self, torch: Any, inputs: Sequence[Tensor]) -> Tensor:
        if self.form != "sdpa":
            return self._forward(torch, *inputs)
        _, call = next(self.in_sdpa(torch, inputs))
        return call()

    def _visible_ranges(self) -> tuple[Array, Array]:
        """For each sequence and query, the first key that it sees and the end of them.

        The sizes seed the sequences' lengths, so that a problem is always the same work.
        """
        random = np.random.default_rng([getattr(self, size) for size in self.sizes])
        lengths = random.integers(self.keys // 2, self.keys + 1, (self.batch, 1))
        count = np.arange(1, self.queries + 1)
        # Under these masks the queries are the last of the keys in use.
        end = count + self.keys - self.queries
        ranges: dict[str, tuple[Any, Any]] = {
            "causal": (0, count),
            "window": (end - self.span, end),
            "padding": (0, lengths),
            "causal_padding": (self.keys - lengths, end),
            "cache": (0, end - max(self.keys - (self.span or self.keys), 0)),
            "random": (0, self.keys * (random.random((self.batch, self.queries)) > 0.1)),
        }
        first, stop = (
            np.broadcast_to(bound, (self.batch, self.queries)).clip(0, self.keys)
            for bound in ranges.get(self.mask, (0, self.keys))
        )
        return first, np.maximum(first, stop)

    def _visible(self, tensors: Tensors, first: Array, stop: Array) -> Tensor:
        """By batch, a single head, query and key."""
        first, stop, key = (
            tensors.put(np.ascontiguousarray(x))
            for x in (first[:, None, :, None], stop[:, None, :, None], np.arange(self.keys))
        )
        return (first <= key) & (key < stop)

    def _mask_inputs(self, tensors: Tensors) -> list[Tensor]:
        shape, _ = self._arguments()[-1]
        if self.mask == "bias":
            return [tensors.random(shape, self._element)]
        if self.mask not in cases.TENSOR_MASKS:
            return []
        visible = self._visible(tensors, *(x[:, : shape[2]] for x in self._visible_ranges()))
        if self.mask == "random":
            visible = visible & (tensors.random(shape, F32) > 0)
        if self.masking == "boolean":
            return [visible]
        lowest = float(ml_dtypes.finfo(to_numpy(self._element)).min)  # type: ignore[no-untyped-call]
        hidden = -math.inf if self.masking == "infinite" else lowest
        return [tensors.cast(tensors.xp.where(visible, 0.0, hidden), self._element)]

    def _spoil_hidden_keys(self, tensors: Tensors, k: Tensor, v: Tensor) -> None:
        """Those that no query of their sequence sees."""
        if (self.data, self.form) == ("nan", "sdpa"):
            unread = cases.first_unread_key(self.queries)
            k[:, :, unread:] = v[:, :, unread:] = math.nan
            return
        huge = 2.0**13 if self._element == F16 else 2.0**60
        # Huge keys would overflow scores of f16, or outweigh a mask of its minimum.
        spares_k = self._element == F16 and (self.form != "sdpa" or self.masking == "minimum")
        k_factor = math.nan if self.data == "nan" else 1.0 if spares_k else huge
        for sequence, (first, stop) in enumerate(zip(*self._visible_ranges(), strict=True)):
            for hidden in slice(int(first.min())), slice(int(stop.max()), None):
                k[sequence, :, hidden] *= k_factor
                v[sequence, :, hidden] *= huge

    def _checked_rows(self, tensors: Tensors, on_gpu: bool) -> list[int]:
        """The first, the last, and one at random out of each stretch between them."""
        most = _MOST_SCORES_ON_A_GPU if on_gpu else _MOST_SCORES
        step = -(-self.batch * self.heads * self.queries * self.keys // most)
        starts = np.arange(0, self.queries, step)
        drawn = tensors.host_random.integers(starts, np.minimum(starts + step, self.queries))
        return sorted({0, *drawn.tolist(), self.queries - 1})

    def _addend(self, tensors: Tensors, mask: Tensor | None, rows: list[int]) -> Tensor | None:
        """What the mask adds to the scores of these queries."""
        if self.mask == "none":
            return None
        if mask is None:
            mask = self._visible(tensors, *(x[:, rows] for x in self._visible_ranges()))
        elif self.mask != "padding":
            mask = mask[..., rows, :]
        if tensors.dtype_of(mask) == I1:
            mask = tensors.xp.where(mask, 0.0, -math.inf)
        return tensors.float64(mask)


@dataclass(frozen=True, kw_only=True)
class DecodeAttention(Attention):
    """A few queries against a long cache, which memory's bandwidth bounds."""

    name = "decode_attention"
    backends = ("sdpa", "copy", "ridgeline")
    metrics = ("latency", "speedup", "gbps", "accuracy", "schedule")
    cold_l2 = True

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return cases.DECODE
