"""The `ridge` ops: FBGEMM's batched reorders, and the running sum."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from random import Random
from typing import Any

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.ir.arrays import Array, to_numpy
from ridgeline.ir.dtypes import I32, DType, dtype
from ridgeline.measure.checking import Expected
from ridgeline.measure.operators.operator import Case, Operator, Parameters, parameter
from ridgeline.measure.operators.ragged import SKEWS, AdBatch
from ridgeline.measure.tensors import Tensor, Tensors
from ridgeline.ops import programs
from ridgeline.targets.gpus import Target

_INTEGERS = ("i32", "i64")
_MODES = ("plain", "broadcast")
_CASES_PER_PROGRAM = 8


@dataclass(frozen=True, kw_only=True)
class _Ragged(Operator):
    """The parameters fix the lists' lengths, so that the bytes are known. The data is fresh."""

    backends = ("copy", "fbgemm_stand_in", "ridgeline")
    metrics = ("latency", "speedup", "gbps", "accuracy")
    cold_l2 = True

    b: int = parameter(512, "requests")
    t: int = parameter(20, "tables")
    a: int = parameter(100, "mean ads in a request")
    skew: str = parameter(SKEWS[0], "how ads and lengths vary", SKEWS)

    @classmethod
    def sweep(cls, random: Random, target: Target) -> Iterator[Case]:
        while True:
            options = cls._random_choices(random)
            for _ in range(_CASES_PER_PROGRAM):
                sizes: Parameters = {**cls._random_sizes(random), "skew": random.choice(SKEWS)}
                yield Case(cls.of({**options, **sizes}), "reorder")

    def in_torch(self, torch: Any) -> None:
        return None

    @property
    def flops(self) -> int:
        return 0

    @classmethod
    def _random_sizes(cls, random: Random) -> dict[str, int]:
        choices = {
            "b": (1, 2, 7, 150, 3000),
            "t": (1, 3, 20),
            "a": (0, 1, 1, 2, 2, 5, 33),
            "length": (0, 1, 1, 2, 4, 4, 13, 50, 700),
            "width": (1, 3, 8, 20),
        }
        while True:
            sizes = {name: random.choice(choices[name]) for name in cls.sizes}
            if np.prod([size or 1 for size in sizes.values()]) < 2**22:
                return sizes

    def _batch(self, length: int, mode: str) -> AdBatch:
        return _drawn(self.b, self.t, self.a, length, self.skew, mode == "broadcast")


@dataclass(frozen=True, kw_only=True)
class _Lists(_Ragged):
    length: int = parameter(50, "mean length of a list")
    offsets: str = parameter("i32", "type of the offsets", _INTEGERS)

    def _arguments(self, tensors: Tensors, batch: AdBatch, data: Tensor) -> list[Any]:
        before, after = (
            _put(tensors, offsets, dtype(self.offsets))
            for offsets in (batch.offsets, batch.reordered_offsets)
        )
        return [before, data, after, _put(tensors, batch.batch_offsets, I32), batch.total_ads]

    def _traffic(self, batch: AdBatch, row_bytes: int) -> int:
        """Of the offsets, only those at which a segment starts or ends are needed."""
        rows = int(batch.offsets[-1] + batch.reordered_offsets[-1])
        edges = self.b * self.t + 1
        offsets = min(len(batch.offsets), edges) + min(len(batch.reordered_offsets), edges)
        return rows * row_bytes + offsets * dtype(self.offsets).bytes + (self.b + 1) * I32.bytes


@dataclass(frozen=True, kw_only=True)
class Reorder(_Lists):
    name = "reorder"
    sizes = ("b", "t", "a", "length")

    precision: str = parameter("i64", "element type", ("i64", "i32", "f32", "f16", "bf16", "i8"))
    mode: str = parameter("plain", "whether a request's ads share one list", _MODES)

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        def grid(moved: int | None) -> list[Parameters]:
            """Enough requests to read and write so many elements, or else 32."""
            shapes: list[Parameters] = []
            for mode, length, a in product(_MODES, (4, 50, 500), (1, 10, 100)):
                per_request = cls.t * length * (a + (1 if mode == "broadcast" else a))
                b = 32 if moved is None else -(-moved // per_request)
                shapes.append({"b": b, "a": a, "length": length, "mode": mode})
            return shapes

        return {"256mb": grid(2**25), "64mb": grid(2**23), "32-requests": grid(None)}

    def program(self, function: str) -> str:
        types = dtype(self.precision), dtype(self.offsets), I32
        return programs.indices(function, *types, broadcast=self.batch.broadcast)

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        batch = self.batch
        data = _random_bits(tensors, [int(batch.offsets[-1])], dtype(self.precision))
        size = [int(batch.reordered_offsets[-1])] if batch.broadcast else []
        return [*self._arguments(tensors, batch, data), *size]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        return [Expected(self.batch.reordered(inputs[1], tensors.xp), dtype(self.precision))]

    @property
    def bytes(self) -> int:
        return self._traffic(self.batch, dtype(self.precision).bytes)

    @property
    def batch(self) -> AdBatch:
        return self._batch(self.length, self.mode)


@dataclass(frozen=True, kw_only=True)
class ReorderEmbeddings(_Lists):
    name = "reorder_embeddings"
    sizes = ("b", "t", "a", "length", "width")

    width: int = parameter(256, "elements in a row")
    precision: str = parameter("f16", "element type", ("f16", "bf16", "f32", "i8"))

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        rows = [{"b": 32, "a": 10, "length": 8192 // width, "width": width} for width in (13, 256)]
        return {"rows": rows}

    def program(self, function: str) -> str:
        return programs.embeddings(function, dtype(self.precision), dtype(self.offsets), I32)

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        shape = [int(self.batch.offsets[-1]), self.width]
        data = _random_bits(tensors, shape, dtype(self.precision))
        return self._arguments(tensors, self.batch, data)

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        return [Expected(self.batch.reordered(inputs[1], tensors.xp), dtype(self.precision))]

    @property
    def bytes(self) -> int:
        return self._traffic(self.batch, self.width * dtype(self.precision).bytes)

    @property
    def batch(self) -> AdBatch:
        return self._batch(self.length, "plain")


@dataclass(frozen=True, kw_only=True)
class ReorderLengths(_Ragged):
    """`padded` gives each table a tenth more entries than there are ads."""

    name = "reorder_lengths"
    sizes = ("b", "t", "a")

    precision: str = parameter("i32", "element type", _INTEGERS)
    mode: str = parameter("plain", "whether a request's ads share one list", (*_MODES, "padded"))

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return {"ads": [{"b": 8192, "a": a} for a in (10, 100)]}

    def program(self, function: str) -> str:
        modes = {"broadcast": self.mode == "broadcast", "padded": self.mode == "padded"}
        return programs.lengths(function, dtype(self.precision), I32, **modes)

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        batch = self.batch
        lengths = _random_bits(tensors, [len(batch.lengths)], dtype(self.precision))
        sizes = [batch.total_ads, self._slots] if self.mode == "padded" else [batch.total_ads]
        return [lengths, _put(tensors, batch.batch_offsets, I32), *sizes]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        lengths = np.asarray(tensors.xp.asarray(inputs[0], device="cpu"))
        expected = replace(self.batch, lengths=lengths).reordered_lengths(self._slots)
        return [Expected(tensors.put(expected), dtype(self.precision))]

    @property
    def bytes(self) -> int:
        entries = len(self.batch.lengths) + self.t * self._slots
        return entries * dtype(self.precision).bytes + (self.b + 1) * I32.bytes

    @property
    def batch(self) -> AdBatch:
        return self._batch(0, self.mode)

    @property
    def _slots(self) -> int:
        ads = self.batch.total_ads
        return ads + -(-ads // 10) if self.mode == "padded" else ads


@dataclass(frozen=True, kw_only=True)
class Cumsum(Operator):
    name = "cumsum"
    sizes = ("n",)
    backends = ("torch", "copy", "ridgeline")
    cold_l2 = True

    n: int = parameter(2**24, "elements")
    precision: str = parameter("i32", "element type", _INTEGERS)

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return {"lengths": [{"n": 4**power} for power in range(5, 14)]}

    @classmethod
    def sweep(cls, random: Random, target: Target) -> Iterator[Case]:
        while True:
            n = random.choice(
                [2 ** random.randint(0, 23) + random.randint(-1, 1), random.randrange(10**5)]
            )
            yield Case(cls(n=n, precision=random.choice(_INTEGERS)), "cumsum")

    def program(self, function: str) -> str:
        return programs.cumsum(function, dtype(self.precision))

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        return [_random_bits(tensors, [self.n], dtype(self.precision))]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        return [Expected(self.in_torch(tensors.xp)(*inputs), dtype(self.precision))]

    def in_torch(self, torch: Any) -> Callable[..., Any]:
        def complete_cumsum(lengths: Tensor) -> Tensor:
            sums = torch.empty(self.n + 1, dtype=lengths.dtype, device=lengths.device)
            sums[:1] = 0
            torch.cumsum(lengths, 0, dtype=lengths.dtype, out=sums[1:])
            return sums

        return complete_cumsum

    @property
    def flops(self) -> int:
        return self.n

    @property
    def bytes(self) -> int:
        return (2 * self.n + 1) * dtype(self.precision).bytes


@lru_cache(maxsize=2)
def _drawn(
    requests: int, tables: int, ads: int, length: int, skew: str, broadcast: bool
) -> AdBatch:
    random = np.random.default_rng([requests, tables, ads, length])
    return AdBatch.draw(random, requests, tables, ads, length, skew=skew, broadcast=broadcast)


def _put(tensors: Tensors, offsets: Array, element: DType) -> Tensor:
    if offsets[-1] >= 2 ** (element.bits - 1):
        raise RidgelineError(f"the offset {offsets[-1]} does not fit in {element}")
    return tensors.put(offsets.astype(to_numpy(element)))


def _random_bits(tensors: Tensors, shape: Sequence[int], element: DType) -> Tensor:
    """Small integers would hide a misplaced upper half."""
    data = tensors.random(shape, element)
    if element.bits >= 32 and not element.is_float:
        data = data * (2 ** (element.bits - 9) + 2**15 + 1) + tensors.random(shape, element)
    return data
