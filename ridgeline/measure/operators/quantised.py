"""Gemms of quantised numbers: weights that a formula expands, and fp8 with scales by block."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from random import Random
from typing import Any

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.ir.dtypes import BF16, F8E4M3, F32, I8, I32, DType, dtype
from ridgeline.kernels.hardware.matrix_cores import missing_fp8
from ridgeline.measure.checking import Expected, float_limits
from ridgeline.measure.operators.operator import ANY_KERNEL, Case, Operator, Parameters, parameter
from ridgeline.measure.operators.programs import STATIC, Function, Value, convert
from ridgeline.measure.tensors import Tensor, Tensors
from ridgeline.targets.gpus import Target

# The N and K of Llama-8B's layers: Q, K and V as one, the output, gate or up, and down.
_LLAMA_8B = ((6144, 4096), (4096, 4096), (14336, 4096), (4096, 14336))
_ROWS_MEANING = "whether the module learns M only at run time"


@dataclass(frozen=True)
class _Storage:
    """An element holds so many `fields`. Those that share one are unsigned, and lowest first."""

    dtype: DType
    fields: int
    deviation: float

    @property
    def bits(self) -> int:
        return self.dtype.bits // self.fields


_STORAGES = {
    "i8": _Storage(I8, 1, 74.0),
    "fp8": _Storage(F8E4M3, 1, 32.0),
    "i4": _Storage(I8, 2, 6.0),
    "i4_in_i32": _Storage(I32, 8, 6.0),
}
_SCALES = ("group", "channel", "tensor")
_ZEROS = ("none", "float", "integer")


@dataclass(frozen=True)
class QuantisedGemm(Operator):
    """`x @ ((q - zeros) * scales)`. PyTorch multiplies by weights that it has expanded before."""

    name = "quantised_gemm"
    sizes = ("m", "n", "k")
    backends = ("torch", "ridgeline")
    metrics = ("latency", "speedup", "gbps", "tflops", "accuracy", "schedule")
    cold_l2 = True

    m: int = parameter(1, "rows of the result")
    n: int = parameter(4096, "columns of the result")
    k: int = parameter(4096, "length of each sum")
    weights: str = parameter("i8", "how the weights are stored", tuple(_STORAGES))
    scales: str = parameter("group", "what each scale and zero point serves", _SCALES)
    group: int = parameter(128, "weights along K with one scale")
    zeros: str = parameter("none", "the type of the zero points", _ZEROS)
    precision: str = parameter("bf16", "element type", ("bf16", "f16"))
    layout: str = parameter("tn", "tn has the weights as N by K, and tt as K by N", ("tn", "tt"))
    dynamic: str = parameter(STATIC, _ROWS_MEANING, (STATIC, "m"))

    def __post_init__(self) -> None:
        if not self._group or self.k % self._group or self._group % self._storage.fields:
            raise RidgelineError(
                f"K must be whole groups, and a group whole elements of {self.weights}: "
                f"K is {self.k}, and a group {self._group}"
            )
        if (self.weights, self.zeros) == ("fp8", "integer"):
            raise RidgelineError("fp8 weights take no integer zero points")

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        formats: tuple[Parameters, ...] = (
            {"weights": "i8", "scales": "channel"},
            {"weights": "i4_in_i32", "zeros": "float"},
        )

        def llama(*rows: int) -> list[Parameters]:
            cases = product(formats, rows, _LLAMA_8B)
            return [{"m": m, "n": n, "k": k, **form} for form, m, (n, k) in cases]

        return {"decode": llama(1, 4, 16), "prefill": llama(2048), "between": llama(64, 256)}

    @classmethod
    def sweep(cls, random: Random, target: Target) -> Iterator[Case]:
        def rows() -> int:
            return random.choice([1, 2, random.randint(3, 17), random.randint(18, 300)])

        has_kernel = target.backend == "cuda" or target.wave_size == 64
        # IREE cannot widen fp8 to 16 bits.
        storages = [name for name in _STORAGES if has_kernel or name != "fp8"]
        while True:
            weights, group = random.choice(storages), random.choice([8, 24, 32, 64, 128, 128])
            problem = cls(
                m=rows(),
                n=random.choice([random.randint(2, 300), 16 * random.randint(1, 40)]),
                k=group * random.randint(1, 20),
                weights=weights,
                scales=random.choice(["group", *_SCALES]),
                group=group,
                zeros=random.choice(_ZEROS[: 2 if weights == "fp8" else 3]),
                precision=random.choice(["bf16", "f16"]),
                layout=random.choice(["tn", "tn", "tt"]),
                dynamic=random.choice([STATIC, STATIC, STATIC, "m"]),
            )
            more = [] if problem.dynamic == STATIC else [rows(), rows()]
            for m in (problem.m, *more):
                yield Case(replace(problem, m=m), ANY_KERNEL if has_kernel else None)

    def program(self, function: str) -> str:
        code, real = Function(self._extents, self.dynamic.replace(STATIC, "")), self._real
        x, *inputs = (code.argument(*operand) for operand in self._operands)
        is_k_major = self.layout == "tn"
        grouped = code.empty("ngjf" if is_k_major else "gjfn", real)
        grouped = code.generic(inputs, grouped, self._formula(grouped.dimensions.index("f")))
        weights = code.collapsed(grouped, {"n": 1, "k": 3} if is_k_major else {"k": 3, "n": 1})
        total = _product(code, x, weights, "mn")
        rounding = [convert("%rounded", "%in0", F32, real)]
        return code.finish(function, code.generic([total], code.empty("mn", real), rounding))

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        """The result has a deviation of about 1."""
        storage, host = self._storage, tensors.host_random
        x, stored, scales, *zeros = (self._shape(letters) for letters, _ in self._operands)
        if storage.dtype.is_float:
            weights = tensors.random(stored, storage.dtype, storage.deviation)
        else:
            noise = host.bytes(math.prod(stored) * storage.dtype.bytes)
            weights = tensors.put(
                np.frombuffer(noise, f"i{storage.dtype.bytes}").reshape(stored).copy()
            )
        steps = host.uniform(0.5, 1.5, scales) / storage.deviation
        small = [steps, *(host.integers(0, 16, shape) for shape in zeros)]
        kinds = (kind for _, kind in self._operands[2:])
        return [
            tensors.random(x, self._real, self.k**-0.5),
            weights,
            *(tensors.cast(tensors.put(np.asarray(array)), next(kinds)) for array in small),
        ]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        """Each weight may be rounded, and those errors add up as a random walk."""
        x, weights = tensors.float64(inputs[0]), self._expanded(tensors.xp, *inputs[1:])
        error = float_limits(self._real)[0] * 3 + 2**-22 * math.sqrt(self.k) * 8
        spread = tensors.xp.sqrt((x * x) @ (weights * weights))
        return [Expected(x @ weights, self._real, absolute=error * spread)]

    def in_torch(self, torch: Any) -> Callable[..., Any]:
        def expanded(x: Tensor, *weights: Tensor) -> Tensor:
            return self._expanded(torch, *weights).to(x.dtype)

        return _after(expanded, lambda weights, x, *_: x @ weights)

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        tensors = [*self._operands, ("mn", self._real)]
        return sum(math.prod(self._shape(letters)) * kind.bytes for letters, kind in tensors)

    @property
    def _storage(self) -> _Storage:
        return _STORAGES[self.weights]

    @property
    def _real(self) -> DType:
        return dtype(self.precision)

    @property
    def _group(self) -> int:
        return self.group if self.scales == "group" else self.k

    @property
    def _extents(self) -> dict[str, int]:
        """K is `g` groups of `j` elements of `f` fields."""
        fields = self._storage.fields
        parts = {"g": self.k // self._group, "j": self._group // fields, "f": fields}
        return {"m": self.m, "n": self.n, "k": self.k, **parts}

    @property
    def _operands(self) -> list[tuple[str, DType]]:
        stored, groups = ("ngj", "ng") if self.layout == "tn" else ("gjn", "gn")
        groups = "g" if self.scales == "tensor" else groups
        zeros = {"none": [], "float": [(groups, self._real)], "integer": [(groups, I8)]}
        scaled = [("mk", self._real), (stored, self._storage.dtype), (groups, self._real)]
        return scaled + zeros[self.zeros]

    def _shape(self, letters: str) -> list[int]:
        return [self._extents[letter] for letter in letters]

    def _formula(self, field_loop: int) -> list[str]:
        storage, real, lines = self._storage, self._real, list[str]()

        def add(op: str) -> str:
            lines.append(f"%v{len(lines)} = {op}")
            return f"%v{len(lines) - 1}"

        value, kind = "%in0", storage.dtype
        if storage.fields > 1:
            field = add(
                f"arith.index_cast {add(f'linalg.index {field_loop} : index')} : index to {kind}"
            )
            bits, mask = (add(f"arith.constant {n} : {kind}") for n in (storage.bits, 15))
            value = add(
                f"arith.shrsi {value}, {add(f'arith.muli {field}, {bits} : {kind}')} : {kind}"
            )
            value = add(f"arith.andi {value}, {mask} : {kind}")
        if self.zeros == "integer":
            value = value if kind == I32 else add(f"arith.extsi {value} : i8 to i32")
            value, kind = (
                add(f"arith.subi {value}, {add('arith.extsi %in2 : i8 to i32')} : i32"),
                I32,
            )
        value = add(f"arith.{'extf' if kind.is_float else 'sitofp'} {value} : {kind} to {real}")
        if self.zeros == "float":
            value = add(f"arith.subf {value}, %in2 : {real}")
        add(f"arith.mulf {value}, %in1 : {real}")
        return lines

    def _expanded(self, xp: Any, stored: Tensor, *by_group: Tensor) -> Tensor:
        """K by N, in float64."""
        storage, is_k_major = self._storage, self.layout == "tn"
        if storage.fields > 1:
            fields = [stored >> storage.bits * field & 15 for field in range(storage.fields)]
            stored = xp.stack(fields, 3 if is_k_major else 2)
        groups = self._extents["g"]
        shape = (self.n, groups, -1) if is_k_major else (groups, -1, self.n)
        each = (-1, groups, 1) if is_k_major else (groups, 1, -1)
        scales, *zeros = (xp.asarray(x, dtype=xp.float64).reshape(each) for x in by_group)
        weights = (xp.asarray(stored, dtype=xp.float64).reshape(shape) - sum(zeros)) * scales
        return weights.reshape(self.n, self.k).T if is_k_major else weights.reshape(self.k, self.n)


@dataclass(frozen=True)
class BlockScaledGemm(Operator):
    """fp8 by fp8. A row of A has a scale for each block of K, and B one for each square block.

    PyTorch multiplies operands that it has expanded to bf16 before.
    """

    name = "block_scaled_gemm"
    sizes = ("m", "n", "k")
    backends = ("torch", "ridgeline")
    metrics = ("latency", "speedup", "tflops", "accuracy", "schedule")

    m: int = parameter(4096, "rows of the result")
    n: int = parameter(4096, "columns of the result")
    k: int = parameter(4096, "length of each sum")
    group: int = parameter(128, "weights along K with one scale")
    dynamic: str = parameter(STATIC, _ROWS_MEANING, (STATIC, "m"))

    def __post_init__(self) -> None:
        if not self.group or self.n % self.group or self.k % self.group:
            raise RidgelineError(f"N and K must be multiples of the group, which is {self.group}")

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return {
            "squares": [{"m": n, "n": n, "k": n} for n in (1024, 2048, 4096)],
            "llama": [{"m": m, "n": n, "k": k} for m in (16, 2048) for n, k in _LLAMA_8B],
        }

    @classmethod
    def sweep(cls, random: Random, target: Target) -> Iterator[Case]:
        # On AMD, the chip's own fp8 is left to IREE.
        is_widened = target.wave_size == 64 and F8E4M3 in missing_fp8(target.arch)
        has_kernel = target.backend == "cuda" or is_widened
        while True:
            group = random.choice([32, 128, 128, 128, 256])
            n, k = group * random.randint(1, 3), group * random.randint(1, 6)
            m = random.choice([random.randint(2, 20), random.randint(21, 300), 128])
            problem = cls(m, n, k, group, random.choice([STATIC, STATIC, "m"]))
            yield Case(problem, ANY_KERNEL if has_kernel else None)

    def program(self, function: str) -> str:
        code = Function(self._extents, self.dynamic.replace(STATIC, ""))
        a, b, a_scales, b_scales = (code.argument(*operand) for operand in self._OPERANDS)
        body = [
            "%scale = arith.mulf %in1, %in2 : f32",
            "%term = arith.mulf %in0, %scale : f32",
            "%sum = arith.addf %out, %term : f32",
        ]
        blocks = _product(code, a, b, "gmbc")
        total = code.generic([blocks, a_scales, b_scales], code.zeros("mbc", F32), body)
        rounding = [convert("%rounded", "%in0", F32, BF16)]
        result = code.generic([total], code.empty("mbc", BF16), rounding)
        return code.finish(function, code.collapsed(result, {"m": 1, "n": 2}))

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        shapes = [[self._extents[letter] for letter in letters] for letters, _ in self._OPERANDS]
        steps = (tensors.host_random.uniform(0.5, 1.5, s) * self.k**-0.25 for s in shapes[2:])
        codes = [tensors.random(shape, F8E4M3) for shape in shapes[:2]]
        return [*codes, *(tensors.cast(tensors.put(array), F32) for array in steps)]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        a, b = self._expanded(*map(tensors.float64, inputs))
        # Hopper sums fp8 products with about 14 bits.
        return [Expected(a @ b, BF16, absolute=2**-7)]

    def in_torch(self, torch: Any) -> Callable[..., Any]:
        def expanded(*inputs: Tensor) -> list[Tensor]:
            return [x.bfloat16() for x in self._expanded(*(each.float() for each in inputs))]

        return _after(expanded, lambda operands, *_: torch.matmul(*operands))

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        tensors = [*self._OPERANDS, ("mn", BF16)]
        return sum(math.prod(map(self._extents.__getitem__, s)) * kind.bytes for s, kind in tensors)

    _OPERANDS = (("mgj", F8E4M3), ("bcgj", F8E4M3), ("mg", F32), ("bg", F32))

    @property
    def _extents(self) -> dict[str, int]:
        """N is `b` blocks of `c`, and K is `g` blocks of `j`."""
        blocks = {"b": self.n // self.group, "g": self.k // self.group}
        return {"m": self.m, "n": self.n, "c": self.group, "j": self.group, **blocks}

    def _expanded(self, a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> list[Tensor]:
        a, b = a * a_scales[:, :, None], b * b_scales[:, None, :, None]
        return [a.reshape(self.m, self.k), b.reshape(self.n, self.k).T]


def _product(code: Function, left: Value, right: Value, result: str) -> Value:
    body = [
        convert("%left", "%in0", left.dtype, F32),
        convert("%right", "%in1", right.dtype, F32),
        "%term = arith.mulf %left, %right : f32",
        "%sum = arith.addf %out, %term : f32",
    ]
    return code.generic([left, right], code.zeros(result, F32), body)


def _after(prepare: Callable[..., Any], run: Callable[..., Any]) -> Callable[..., Any]:
    """`run` takes what `prepare` made of the inputs in the first call, which is never timed."""
    prepared: list[Any] = []

    def call(*inputs: Tensor) -> Any:
        if not prepared:
            prepared.append(prepare(*inputs))
        return run(prepared[0], *inputs)

    return call
