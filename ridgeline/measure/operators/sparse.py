"""Operators that follow indices or offsets: scatter, jagged_bag and jagged_padding.

Their programs are PyTorch's ops, as an exporter writes them.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, ClassVar

import numpy as np

from ridgeline.ir.arrays import Array
from ridgeline.ir.dtypes import I64
from ridgeline.measure.checking import Expected
from ridgeline.measure.operators.memory_bound import FLOATS, MemoryBound
from ridgeline.measure.operators.operator import ANY_KERNEL, Case, Parameters, parameter
from ridgeline.measure.operators.programs import STATIC, dynamic_letters
from ridgeline.measure.operators.ragged import SKEWS, running_sum
from ridgeline.measure.operators.tracing import Extent, Symbol, Trace
from ridgeline.measure.tensors import Tensor, Tensors
from ridgeline.targets.gpus import Target

_CASES_PER_DYNAMIC_PROGRAM = 4
_MOST_SWEPT_ELEMENTS = 2**16
_WIDTHS = (1, 3, 8, 20, 64, 100, 128, 264, 1024)
# No cache holds much of such a table.
_TABLE_ELEMENTS = 2**28


@dataclass(frozen=True, kw_only=True)
class _Sparse(MemoryBound):
    """`swept` has the values of each size in the check suite."""

    swept: ClassVar[Mapping[str, Sequence[int]]]
    backends: ClassVar[tuple[str, ...]] = ("torch", "copy", "ridgeline")

    n: int = parameter(64, "elements in a row")
    skew: str = parameter(SKEWS[0], "how the rows are shared out", SKEWS)

    @classmethod
    def sweep(cls, random: Random, target: Target) -> Iterator[Case]:
        def drawn(problem: "_Sparse", letters: Sequence[str]) -> "_Sparse":
            while True:
                sizes: dict[str, Any] = {each: random.choice(cls.swept[each]) for each in letters}
                found = replace(problem, **sizes, skew=random.choice(SKEWS))
                if found.bytes < _MOST_SWEPT_ELEMENTS * found.element.bytes:
                    return found

        while True:
            options = cls._random_choices(random)
            dynamic = random.choice([STATIC, "".join(cls.sizes[:-1]), "".join(cls.sizes)])
            problem = drawn(cls.of({**options, "dynamic": dynamic}), [*cls.swept])
            yield Case(problem, cls.kernel)
            for _ in range(_CASES_PER_DYNAMIC_PROGRAM - 1 if dynamic != STATIC else 0):
                yield Case(drawn(problem, dynamic), cls.kernel)

    def _extent(self, letters: str, static: int) -> Extent:
        """A size that follows from those `letters`."""
        is_dynamic = set(letters) & set(dynamic_letters(self.dynamic, "".join(self.sizes)))
        return Symbol(letters) if is_dynamic else static

    def _shares(self, random: np.random.Generator, total: int, parts: int) -> Array:
        """Counts that add up to `total`. `heavy` follows a power law, and `giant` has one half."""
        if self.skew == "none":
            return np.diff(np.arange(parts + 1) * total // parts)
        weights = random.pareto(1.2, parts) if self.skew == "heavy" else random.random(parts)
        if self.skew == "giant":
            weights[random.integers(parts)] = weights.sum()
        ends: Array = np.round(np.append(0, weights.cumsum()) / weights.sum() * total)
        return np.diff(ends.astype(np.int64))

    def _expected(self, value: Tensor, terms: Tensor) -> Expected:
        """A sum's error grows with its terms, and faster where they are alike or added in turn."""
        error = 2**-17 * terms**0.5 + 2**-22 * terms + 2**-18 * abs(value) * (terms > 0)
        return Expected(value, self.element, absolute=error)


@dataclass(frozen=True, kw_only=True)
class Scatter(_Sparse):
    """U rows go into a copy of M. A `copy` has no index twice, or PyTorch's result would vary."""

    name = "scatter"
    kernel = "scatter"
    sizes = ("m", "u", "n")
    backends = ("torch", "torch_deterministic", "copy", "ridgeline")
    swept: ClassVar = {
        "m": (1, 2, 9, 255, 256, 3000, 20000),
        "u": (1, 2, 33, 130, 4097, 9000),
        "n": _WIDTHS,
    }

    m: int = parameter(2**18, "rows of the target")
    u: int = parameter(2**20, "rows of updates")
    combine: str = parameter("sum", "what an update does", ("sum", "amax", "copy"))
    by: str = parameter("rows", "what has an index", ("rows", "elements"))
    precision: str = parameter("f32", "element type", (*FLOATS, "i32", "i64"))

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        def case(m: int, u: int, n: int, **options: str) -> Parameters:
            return {"m": m, "u": u, "n": n, **options}

        return {
            "mixed": [
                case(500, 900, 64),
                case(16, 64, 4096, precision="bf16"),
                case(4096, 8192, 4096, precision="bf16", skew="none"),
                case(50257, 16384, 768, skew="heavy"),
                case(2**20, 2**23, 8),
                *(case(2**18, 2**20, 64, skew=skew) for skew in ("uniform", "giant")),
                case(2**24, 2**26, 1),
                case(40, 600, 72, by="elements"),
                case(4096, 2**14, 256, by="elements"),
                case(2**18, 2**20, 64, combine="amax"),
                case(2**18, 2**16, 256, combine="copy"),
                case(256, 2**24, 1, precision="i64"),
                case(2**20, 2**22, 1, precision="i32", skew="giant"),
            ],
            "growth": [
                case(2**14 * scale, 2**17 * scale, 64, skew=skew)
                for skew in ("uniform", "giant")
                for scale in (1, 10)
            ],
        }

    def program(self, function: str) -> str:
        trace, n = Trace(), self._extent("n", self.n)
        count = self._extent("mu" if self.combine == "copy" else "u", self._updates)
        target = trace.argument([self._extent("m", self.m), n], self.element)
        index = trace.argument([count] if self.by == "rows" else [count, n], I64)
        source = trace.argument([count, n], self.element)
        if self.combine != "copy":
            op = "index_reduce" if self.by == "rows" else "scatter_reduce.two"
            result = trace.operator(op, [target, 0, index, source, self.combine, True], target)
        elif self.by == "rows":
            result = target.apply("index_put", [index], source, False)
        else:
            result = target.apply("scatter.src", 0, index, source)
        return trace.finish(function, result)

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        random, count = tensors.host_random, self._updates
        if self.combine == "copy":
            index = random.permutation(self.m)[:count]
        elif self.skew == "uniform":
            index = random.integers(self.m, size=count)
        else:
            shares = self._shares(random, count, self.m)
            index = random.permutation(np.repeat(np.arange(self.m), shares))
        if self.by == "elements":
            shifts = random.integers(self.m, size=(count if self.skew == "uniform" else 1, self.n))
            index = (index[:, None] + (shifts[:1] if self.combine == "copy" else shifts)) % self.m
        target, source = (tensors.random([rows, self.n], self.element) for rows in (self.m, count))
        return [target, tensors.put(index), source]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        target, index, source = inputs
        index = index.reshape(len(source), -1)
        if not self.element.is_float:
            return [
                Expected(_scattered(tensors, target, index, source, self.combine), self.element)
            ]
        target, source = tensors.float64(target), tensors.float64(source)
        terms = _counts(tensors, index, self.m) * (self.combine == "sum")
        return [self._expected(_scattered(tensors, target, index, source, self.combine), terms)]

    def in_torch(self, torch: Any) -> Callable[..., Any]:
        ops = {
            ("sum", "rows"): torch.index_add,
            ("sum", "elements"): torch.scatter_add,
            ("amax", "rows"): lambda *operands: torch.index_reduce(*operands, "amax"),
            ("amax", "elements"): lambda *operands: torch.scatter_reduce(*operands, "amax"),
            ("copy", "rows"): torch.index_copy,
            ("copy", "elements"): torch.scatter,
        }
        return lambda target, index, source: ops[self.combine, self.by](target, 0, index, source)

    @property
    def bytes(self) -> int:
        indices = self._updates * (1 if self.by == "rows" else self.n)
        return (2 * self.m + self._updates) * self.n * self.element.bytes + indices * I64.bytes

    @property
    def _updates(self) -> int:
        return min(self.u, self.m) if self.combine == "copy" else self.u


@dataclass(frozen=True, kw_only=True)
class JaggedBag(_Sparse):
    """Each table has its own indices and offsets, and their results are concatenated."""

    name = "jagged_bag"
    kernel = "bag"
    sizes = ("r", "b", "k", "n")
    swept: ClassVar = {
        "r": (1, 5, 1000),
        "b": (1, 2, 7, 150, 257, 3000),
        "k": (1, 1, 2, 5, 33, 700, 5000),
        "n": _WIDTHS,
        "tables": (1, 1, 3),
    }

    r: int = parameter(2**20, "rows of a table")
    b: int = parameter(2048, "bags")
    k: int = parameter(20, "mean rows in a bag")
    tables: int = parameter(1, "tables")
    mode: str = parameter("sum", "how a bag is pooled", ("sum", "mean", "max", "weighted"))
    precision: str = parameter("f16", "element type", FLOATS)

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        def case(b: int, k: int, n: int, tables: int = 1, **options: str) -> Parameters:
            rows = _TABLE_ELEMENTS // n // tables
            return {"r": rows, "b": b, "k": k, "n": n, "tables": tables, **options}

        return {
            "mixed": [
                case(200, 20, 64, precision="f32"),
                case(2048, 20, 64, tables=8),
                case(2**17, 20, 8),
                case(2**20, 1, 128),
                *(case(2**16, 20, 128, skew=skew) for skew in SKEWS),
                *(case(2**16, 20, 128, mode=mode) for mode in ("mean", "max", "weighted")),
                case(2**16, 20, 64, precision="f32"),
                case(2**14, 50, 256, precision="bf16"),
                case(64, 2048, 1024, precision="f32"),
            ],
            "growth": [
                case(2**14 * scale, 20, 128, skew=skew)
                for skew in ("uniform", "heavy")
                for scale in (1, 10)
            ],
        }

    def program(self, function: str) -> str:
        trace, bags, n = Trace(), self._extent("b", self.b), self._extent("n", self.n)
        lookups, pooled = self._extent("bk", self.b * self.k), []
        mode = {"mean": 1, "max": 2}.get(self.mode, 0)
        for _ in range(self.tables):
            table = trace.argument([self._extent("r", self.r), n], self.element)
            indices, offsets = (trace.argument([count], I64) for count in (lookups, bags))
            weights = trace.argument([lookups], self.element) if self.mode == "weighted" else None
            operands = [table, indices, offsets, False, mode, False, weights, False]
            like = replace(table, shape=(bags, n))
            pooled.append(
                trace.operator("embedding_bag", operands, like, offsets, offsets, offsets)
            )
        if self.tables > 1:
            pooled = [trace.aten("cat", [(*pooled,), 1], (bags, n * self.tables), self.element)]
        return trace.finish(function, pooled[0])

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        random, lookups, inputs = tensors.host_random, self.b * self.k, []
        for _ in range(self.tables):
            offsets = running_sum(self._shares(random, lookups, self.b))[:-1]
            inputs.append(tensors.random([self.r, self.n], self.element))
            inputs += map(tensors.put, (random.integers(self.r, size=lookups), offsets))
            inputs += [tensors.random([lookups], self.element)] if self.mode == "weighted" else []
        return inputs

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        xp, values, errors = tensors.xp, [], []
        for table, indices, offsets, *weights in self._by_table(inputs):
            rows = math.prod(
                [tensors.float64(w)[:, None] for w in weights],
                start=tensors.float64(table[indices]),
            )
            positions = xp.arange(len(indices), device=indices.device)
            bag = xp.searchsorted(offsets, positions, side="right")[:, None] - 1
            counts, is_max = _counts(tensors, bag, self.b), self.mode == "max"
            start = xp.full(
                (self.b, self.n), -math.inf if is_max else 0.0, dtype=rows.dtype, device=rows.device
            )
            pooled = _scattered(tensors, start, bag, rows, "amax" if is_max else "sum")
            pooled = pooled / counts.clip(1) if self.mode == "mean" else pooled
            values.append(xp.where(counts > 0, pooled, 0.0))
            errors.append(
                xp.ones_like(pooled) * (counts if self.mode != "mean" else 1) * (not is_max)
            )
        return [self._expected(xp.concatenate(values, axis=1), xp.concatenate(errors, axis=1))]

    def in_torch(self, torch: Any) -> Callable[..., Any]:
        mode = "sum" if self.mode == "weighted" else self.mode

        def bag(table: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor = None) -> Tensor:
            functional = torch.nn.functional
            return functional.embedding_bag(
                indices, table, offsets, mode=mode, per_sample_weights=weights
            )

        def bags(*inputs: Tensor) -> Tensor:
            pooled = [bag(*operands) for operands in self._by_table(inputs)]
            return torch.cat(pooled, 1) if self.tables > 1 else pooled[0]

        return bags

    @property
    def flops(self) -> int:
        return self.tables * self.b * self.k * self.n

    @property
    def bytes(self) -> int:
        per_bag = (self.k + 1) * (self.n * self.element.bytes + I64.bytes)
        weights = self.k * self.element.bytes * (self.mode == "weighted")
        return self.tables * self.b * (per_bag + weights)

    def _by_table(self, inputs: Sequence[Tensor]) -> list[Sequence[Tensor]]:
        each = len(inputs) // self.tables
        return [inputs[first : first + each] for first in range(0, len(inputs), each)]


@dataclass(frozen=True, kw_only=True)
class JaggedPadding(_Sparse):
    """B lists, of K rows on average, are padded or cut to 2K rows, or come back from that."""

    name = "jagged_padding"
    kernel = ANY_KERNEL
    sizes = ("b", "k", "n")
    swept: ClassVar = {"b": (1, 2, 7, 150, 3000), "k": (1, 2, 5, 33), "n": _WIDTHS}

    b: int = parameter(4096, "lists")
    k: int = parameter(64, "mean rows in a list")
    to: str = parameter("padded", "the form of the result", ("padded", "jagged"))
    precision: str = parameter("f16", "element type", FLOATS)

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        shapes = (50, 6, 20), (4096, 64, 128), (256, 256, 1024)
        sizes = [dict(zip(cls.sizes, shape, strict=True)) for shape in shapes]
        return {"mixed": [{**each, "to": to} for to in ("padded", "jagged") for each in sizes]}

    def program(self, function: str) -> str:
        trace, lists, n = Trace(), self._extent("b", self.b), self._extent("n", self.n)
        length, total = self._extent("k", 2 * self.k), self._extent("bk", self.b * self.k)
        jagged, padded = (trace.argument(s, self.element) for s in ([total, n], [lists, length, n]))
        offsets = (trace.argument([lists + 1], I64),)
        if self.to == "padded":
            operands = [jagged, offsets, [length], -1.0]
            result = trace.operator("_jagged_to_padded_dense_forward", operands, padded)
        else:
            operands = [padded, offsets, total]
            result = trace.operator("_padded_dense_to_jagged_forward", operands, jagged)
        return trace.finish(function, result)

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        """One of the first two only gives the result's shape."""
        lengths = self._shares(tensors.host_random, self.b * self.k, self.b)
        shapes = [self.b * self.k, self.n], [self.b, 2 * self.k, self.n]
        return [
            *(tensors.random(s, self.element) for s in shapes),
            tensors.put(running_sum(lengths)),
        ]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        (jagged, padded, offsets), xp = inputs, tensors.xp
        rows = offsets[:-1, None] + xp.arange(2 * self.k, device=offsets.device)
        is_held = rows < offsets[1:, None]
        if self.to == "padded":
            result = xp.full_like(padded, -1)
            result[is_held] = jagged[rows[is_held]]
        else:
            result = xp.zeros_like(jagged)
            result[rows[is_held]] = padded[is_held]
        return [Expected(result, self.element)]

    def in_torch(self, torch: Any) -> Callable[..., Any]:
        aten, length, total = torch.ops.aten, 2 * self.k, self.b * self.k
        if self.to == "padded":
            return lambda x, _, ends: aten._jagged_to_padded_dense_forward(x, [ends], [length], -1)
        return lambda _, x, ends: aten._padded_dense_to_jagged_forward(x, [ends], total)

    @property
    def bytes(self) -> int:
        rows = self.b * self.k * (3 if self.to == "padded" else 2)
        return rows * self.n * self.element.bytes + (self.b + 1) * I64.bytes


def _scattered(
    tensors: Tensors, target: Tensor, index: Tensor, source: Tensor, combine: str
) -> Tensor:
    """`index` has the row of each element of `source`, or one for each of its rows."""
    index = tensors.xp.broadcast_to(index, source.shape)
    if tensors.xp is not np:
        is_copy = combine == "copy"
        return (
            target.scatter(0, index, source)
            if is_copy
            else target.scatter_reduce(0, index, source, combine)
        )
    result, places = target.copy(), (index, np.arange(source.shape[1]))
    if combine == "copy":
        result[places] = source
    else:
        {"sum": np.add, "amax": np.maximum}[combine].at(result, places, source)
    return result


def _counts(tensors: Tensors, index: Tensor, rows: int) -> Tensor:
    """How often each row is in each column of `index`."""
    ones = tensors.xp.ones_like(index, dtype=tensors.xp.float64)
    zeros = tensors.xp.zeros((rows, index.shape[1]), dtype=ones.dtype, device=ones.device)
    return _scattered(tensors, zeros, index, ones, "sum")
