"""Reductions with one result for each row: sum, argmax, matvec and embedding_bag."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ridgeline.ir.dtypes import F32, I32, I64, DType
from ridgeline.measure.checking import Expected, sum_error
from ridgeline.measure.operators.memory_bound import FLOATS, MemoryBound, matrices
from ridgeline.measure.operators.operator import ANY_KERNEL, Parameters, parameter
from ridgeline.measure.operators.programs import Function, Value, convert
from ridgeline.measure.tensors import Tensor, Tensors

ROW_LENGTHS = (8, 33, 128, 1001, 4096, 16384, 50257, 131072)

_TRITONBENCH_LENGTHS = (*(2**bits for bits in range(9, 22, 2)), 80, 120, 168, 224, 288, 360, 440)
_TABLE_ROWS = 2**20


@dataclass(frozen=True, kw_only=True)
class _Summing(MemoryBound):
    """Floats are summed in f32 and rounded once. Sums of `i8` are `i32`."""

    kernel = "reduction"

    @property
    def _wide(self) -> DType:
        return F32 if self.element.is_float else I32

    @property
    def _result(self) -> DType:
        return self.element if self.element.is_float else I32

    def _summed(
        self, code: Function, inputs: Sequence[Value], kept: str, term: Sequence[str]
    ) -> Value:
        """`term` defines `%term`, in the wide type."""
        wide = self._wide
        add = f"%sum = arith.add{'f' if wide.is_float else 'i'} %term, %out : {wide}"
        total = code.generic(inputs, code.zeros(kept, wide), [*term, add])
        if self._result == wide:
            return total
        rounding = [convert("%rounded", "%in0", wide, self._result)]
        return code.generic([total], code.empty(kept, self._result), rounding)

    def _expected(self, value: Tensor, terms: int) -> list[Expected]:
        """The rounding errors of terms with deviation 1 add up as a random walk."""
        error = 2**-17 * math.sqrt(terms) if self.element.is_float else 0.0
        return [Expected(value, self._result, absolute=error)]


@dataclass(frozen=True, kw_only=True)
class Sum(_Summing):
    name = "sum"
    sizes = ("b", "m", "n")

    b: int = parameter(1, "matrices in the batch")
    m: int = parameter(1, "rows")
    n: int = parameter(2**26, "columns")
    over: str = parameter("n", "the axes to sum", ("n", "m", "b", "mn", "bm", "bn", "bmn"))

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        cubes = ({"b": 64, "m": 1024, "n": 1024}, {"b": 67, "m": 1001, "n": 1001})
        return {
            "tritonbench": [{"n": length} for length in _TRITONBENCH_LENGTHS],
            "large": [{"n": 2**26}, {"n": 2**26 + 13}],
            "rows": matrices(*ROW_LENGTHS),
            "columns": [{**shape, "over": "m"} for shape in matrices(*ROW_LENGTHS)],
            "axes": [{**cube, "over": over} for cube in cubes for over in ("m", "bn")],
        }

    def program(self, function: str) -> str:
        code = self.function()
        term = [convert("%term", "%in0", self.element, self._wide)]
        total = self._summed(code, [code.argument("bmn", self.element)], self._kept, term)
        return code.finish(function, total)

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        return [tensors.random([self.b, self.m, self.n], self.element)]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        total = tensors.xp.sum(tensors.float64(inputs[0]), axis=self._axes)
        return self._expected(total, self._elements(self.over))

    def in_torch(self, torch: Any) -> Callable[..., Any]:
        result = None if self.element.is_float else torch.int32
        return lambda values: values.sum(self._axes, dtype=result)

    @property
    def flops(self) -> int:
        return self._elements("bmn")

    @property
    def bytes(self) -> int:
        return self.flops * self.element.bytes + self._elements(self._kept) * self._result.bytes

    @property
    def _kept(self) -> str:
        return "".join(letter for letter in self.sizes if letter not in self.over)

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(map(self.sizes.index, self.over))

    def _elements(self, letters: str) -> int:
        return math.prod(getattr(self, letter) for letter in letters)


@dataclass(frozen=True, kw_only=True)
class Matvec(_Summing):
    name = "matvec"
    # With a dynamic width, a gemm family may predict less time.
    kernel = ANY_KERNEL
    sizes = ("m", "n")

    m: int = parameter(8192, "rows")
    n: int = parameter(8192, "columns")
    precision: str = parameter("f16", "element type", FLOATS)
    over: str = parameter("n", "the axis that meets the vector", ("n", "m"))

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        layers = ((12288, 4096), (22016, 4096), (4096, 11008), (50257, 768))
        return {"layers": [{"m": m, "n": n, "over": over} for over in "nm" for m, n in layers]}

    def program(self, function: str) -> str:
        code = self.function()
        inputs = [code.argument(letters, self.element) for letters in ("mn", self.over)]
        term = [
            convert("%left", "%in0", self.element, F32),
            convert("%right", "%in1", self.element, F32),
            "%term = arith.mulf %left, %right : f32",
        ]
        return code.finish(function, self._summed(code, inputs, "mn".replace(self.over, ""), term))

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        shapes = [self.m, self.n], [getattr(self, self.over)]
        return [tensors.random(shape, self.element) for shape in shapes]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        product = self._multiply(*map(tensors.float64, inputs))
        terms = getattr(self, self.over)
        (expected,) = self._expected(product, terms)
        # In 16 bits it may run as a gemm, on matrix units.
        truncation = sum_error(terms) * math.sqrt(terms) * (self.element != F32)
        return [replace(expected, absolute=expected.absolute + truncation)]

    def in_torch(self, torch: Any) -> Callable[..., Any]:
        return self._multiply

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n

    @property
    def bytes(self) -> int:
        return (self.m * self.n + self.m + self.n) * self.element.bytes

    def _multiply(self, matrix: Tensor, vector: Tensor) -> Tensor:
        return matrix @ vector if self.over == "n" else vector @ matrix


@dataclass(frozen=True, kw_only=True)
class EmbeddingBag(_Summing):
    name = "embedding_bag"
    sizes = ("b", "k", "n")

    b: int = parameter(2048, "bags")
    k: int = parameter(20, "rows of the table in each bag")
    n: int = parameter(64, "columns of the table")
    precision: str = parameter("f16", "element type", FLOATS)

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        bags = ((2048, 20, 64), (32768, 20, 64), (8192, 50, 128))
        return {"bags": [dict(zip(cls.sizes, bag, strict=True)) for bag in bags]}

    def program(self, function: str) -> str:
        code = self.function(t=self._table_rows)
        table, ids = code.argument("tn", self.element), code.argument("bk", I64)
        term = [
            "%row = arith.index_cast %in0 : i64 to index",
            "%column = linalg.index 1 : index",
            f"%entry = tensor.extract {table.name}[%row, %column] : {table.type}",
            convert("%term", "%entry", self.element, F32),
        ]
        return code.finish(function, self._summed(code, [ids], "bn", term))

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        ids = tensors.host_random.integers(self._table_rows, size=(self.b, self.k))
        return [tensors.random([self._table_rows, self.n], self.element), tensors.put(ids)]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        table, ids = inputs
        return self._expected(tensors.xp.sum(tensors.float64(table[ids]), axis=1), self.k)

    def in_torch(self, torch: Any) -> Callable[..., Any]:
        return lambda table, ids: torch.nn.functional.embedding_bag(ids, table, mode="sum")

    @property
    def flops(self) -> int:
        return self.b * self.k * self.n

    @property
    def bytes(self) -> int:
        return self.b * ((self.k + 1) * self.n * self.element.bytes + self.k * I64.bytes)

    @property
    def _table_rows(self) -> int:
        """Enough that few rows are looked up twice."""
        return _TABLE_ROWS if self.b >= 1024 else 100


@dataclass(frozen=True, kw_only=True)
class Argmax(MemoryBound):
    """The greatest value along an axis and its first position, as PyTorch's `max` is imported."""

    name = "argmax"
    sizes = ("m", "n")
    kernel = "reduction"

    m: int = parameter(8192, "rows")
    n: int = parameter(8192, "columns")
    precision: str = parameter("f32", "element type", FLOATS)
    over: str = parameter("n", "the axis to search", ("n", "m"))

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return {"large": [{**shape, "over": o} for o in "nm" for shape in matrices(4096, 50257)]}

    def program(self, function: str) -> str:
        code, element, kept = self.function(), self.element, "mn".replace(self.over, "")
        values = code.argument("mn", element)
        body = [
            "%index = linalg.index 1 : index",
            "%position = arith.index_cast %index : index to i64",
            f"%best = arith.maximumf %in0, %out : {element}",
            f"%wins = arith.cmpf ogt, %in0, %out : {element}",
            "%where = arith.select %wins, %position, %out1 : i64",
        ]
        lowest = {"f32": "0xFF800000", "f16": "0xFC00", "bf16": "0xFF80"}[self.precision]
        starts = {"%best": code.filled(kept, element, lowest), "%where": code.zeros(kept, I64)}
        return code.finish(function, *code.generic_results([values], starts, body))

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        return [tensors.random([self.m, self.n], self.element)]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        xp, values = tensors.xp, tensors.float64(inputs[0])
        rows = values if self.over == "n" else values.T
        if rows.shape[1] == 0:
            rows = xp.sum(rows, axis=1, keepdims=True) - math.inf
        best, position = xp.amax(rows, axis=1), xp.argmax(rows, axis=1)
        return [Expected(best, self.element), Expected(position, I64)]

    def in_torch(self, torch: Any) -> Callable[..., Any] | None:
        axis = "mn".index(self.over)
        return (lambda values: tuple(values.max(axis))) if getattr(self, self.over) else None

    @property
    def flops(self) -> int:
        return self.m * self.n

    @property
    def bytes(self) -> int:
        results = self.m if self.over == "n" else self.n
        return (self.m * self.n + results) * self.element.bytes + results * I64.bytes
