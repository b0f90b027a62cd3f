"""Matrix products: gemm, addmm and bmm, with an optional fused epilogue."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, ClassVar

from ridgeline.errors import RidgelineError
from ridgeline.ir.dtypes import BF16, F8E4M3, F16, F32, I8, I32, DType
from ridgeline.measure.checking import Expected, float_limits, sum_error
from ridgeline.measure.operators import gemm_shapes
from ridgeline.measure.operators.operator import ANY_KERNEL, Case, Operator, Parameters, parameter
from ridgeline.measure.operators.programs import (
    DYNAMIC_MEANING,
    STATIC,
    Function,
    convert,
    dynamic_letters,
)
from ridgeline.measure.tensors import Tensor, Tensors
from ridgeline.targets.gpus import Target


@dataclass(frozen=True)
class _Precision:
    """`unit_error` is what the matrix unit itself may lose, on results of deviation 1."""

    operand: DType
    accumulator: DType
    result: DType
    unit_error: float = 0.0


_PRECISIONS = {
    "f16": _Precision(F16, F32, F16),
    "bf16": _Precision(BF16, F32, BF16),
    "f32": _Precision(F32, F32, F32),
    # TF32 drops 13 bits of each operand. Hopper sums fp8 products with about 14 bits.
    "tf32": _Precision(F32, F32, F32, unit_error=2**-7),
    "fp8": _Precision(F8E4M3, F32, BF16, unit_error=2**-8),
    "i8": _Precision(I8, I32, I32),
}
_LAYOUTS = ("tn", "tt", "nn", "nt")
_EPILOGUES = ("none", "bias", "bias_relu", "bias_gelu", "residual")
# As PyTorch exports it, which rounds the sum and then divides.
_EXPORTED_GELU = "exported_gelu"
_LAYOUT_MEANING = "of the left and right operands: t is row-major, n column-major"
_SHAPES_PER_DYNAMIC_PROGRAM = 8
# A longer sum has to be split, for accuracy as well as speed.
_LONGEST_SUM = 2**16
_STEEPEST_GELU = 1.13


@dataclass(frozen=True)
class Gemm(Operator):
    name = "gemm"
    sizes: ClassVar[tuple[str, ...]] = ("m", "n", "k")
    metrics = ("latency", "speedup", "tflops", "accuracy", "schedule")

    m: int = parameter(4096, "rows of the result")
    n: int = parameter(4096, "columns of the result")
    k: int = parameter(4096, "length of each sum")
    precision: str = parameter("f16", "element type", tuple(_PRECISIONS))
    layout: str = parameter("tn", _LAYOUT_MEANING, _LAYOUTS)
    dynamic: str = parameter(STATIC, DYNAMIC_MEANING)
    epilogue: str = parameter("none", "work fused after the product", (*_EPILOGUES, _EXPORTED_GELU))

    def __post_init__(self) -> None:
        dynamic_letters(self.dynamic, "".join(self.sizes))
        if self.precision == "i8" and self._has_gelu:
            raise RidgelineError("GELU needs a floating-point precision, not i8")

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return gemm_shapes.GEMM

    @classmethod
    def sweep(cls, random: Random, target: Target) -> Iterator[Case]:
        units = [name for name in _PRECISIONS if name in target.peak_tflops]
        precisions = ["f16", "bf16"] * 3 + (units if target.backend == "cuda" else ["f32", "i8"])
        while True:
            precision = random.choice(precisions)
            epilogues = [e for e in _EPILOGUES if (precision, e) != ("i8", "bias_gelu")]
            dynamic = random.choice([STATIC, STATIC, cls.sizes[0], "m", "mn", "".join(cls.sizes)])
            multiple = random.choice([1, 16, 16])
            problem = cls(
                precision=precision,
                layout=random.choice(_LAYOUTS),
                dynamic=dynamic,
                epilogue=random.choice(epilogues),
                **_random_sizes(random, cls.sizes, multiple),
            )
            requires = ANY_KERNEL if problem._must_be_ours(target) else None
            yield Case(problem, requires)
            for _ in range(0 if dynamic == STATIC else _SHAPES_PER_DYNAMIC_PROGRAM - 1):
                sizes = _random_sizes(random, dynamic, random.choice([1, 16]))
                yield Case(replace(problem, **sizes), requires)

    def program(self, function: str, promises: Mapping[str, range] | None = None) -> str:
        types = self._types
        wide, kind = types.accumulator, "f" if types.accumulator.is_float else "i"
        dynamic = dynamic_letters(self.dynamic, "".join(self.sizes))
        code = Function(self._extents, dynamic, promises)
        left, right, *addend = (code.argument(*operand) for operand in self._operands)
        product = code.generic(
            [left, right],
            code.zeros(self._result, wide),
            [
                convert("%left", "%in0", types.operand, wide),
                convert("%right", "%in1", types.operand, wide),
                f"%term = arith.mul{kind} %left, %right : {wide}",
                f"%sum = arith.add{kind} %out, %term : {wide}",
            ],
        )
        if addend or types.result != wide:
            result = code.empty(self._result, types.result)
            product = code.generic([product, *addend], result, self._epilogue_body())
        return code.finish(function, product)

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        # These scales give the product a deviation of 1, so that the epilogue matters as much.
        scales = (max(self.k, 1) ** -0.25,) * 2 + (1.0,)
        return [
            tensors.random(self._shape(dimensions), dtype, scale)
            for (dimensions, dtype), scale in zip(self._operands, scales, strict=False)
        ]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        left, right, *addend = map(tensors.float64, inputs)
        left, right = self._as_matrices(left, right)
        value = left @ right
        if addend:
            value += addend[0]
        if self.epilogue == "bias_relu":
            value = value.clip(min=0)
        rounding = 0.0
        if self.epilogue == _EXPORTED_GELU:
            rounding = _STEEPEST_GELU * float_limits(self._types.result)[0] * abs(value)
        if self._has_gelu:
            value = value * (1 + tensors.erf(value * math.sqrt(0.5))) / 2
        if self.precision == "i8":
            return [Expected(value, I32)]
        error = sum_error(min(self.k, _LONGEST_SUM)) + self._types.unit_error
        return [Expected(value, self._types.result, absolute=error + rounding, relative=error / 4)]

    def in_torch(self, torch: Any) -> Callable[..., Any] | None:
        if self.precision in ("i8", "fp8") and "b" in self.sizes:
            return None
        torch.backends.cuda.matmul.allow_tf32 = self.precision == "tf32"
        add_product = torch.baddbmm if "b" in self.sizes else torch.addmm
        activation = dict.fromkeys(("bias_gelu", _EXPORTED_GELU), torch.nn.functional.gelu)
        activation["bias_relu"] = torch.relu
        one = torch.ones((), device="cuda" if torch.cuda.is_available() else "cpu")

        def narrow_product(left: Tensor, right: Tensor) -> Tensor:
            if self.precision == "i8":
                return torch._int_mm(left, right)
            return torch._scaled_mm(left, right, one, one, out_dtype=torch.bfloat16)

        def gemm(left: Tensor, right: Tensor, *addend: Tensor) -> Tensor:
            left, right = self._as_matrices(left, right)
            if self.precision in ("i8", "fp8"):
                value = narrow_product(left, right)
                value = value + addend[0] if addend else value
            else:
                value = add_product(addend[0], left, right) if addend else left @ right
            return activation[self.epilogue](value) if self.epilogue in activation else value

        return gemm

    @property
    def flops(self) -> int:
        elements = math.prod(self._shape(self._result))
        return elements * (2 * self.k + (self.epilogue != "none"))

    @property
    def bytes(self) -> int:
        tensors = [*self._operands, (self._result, self._types.result)]
        return sum(math.prod(self._shape(letters)) * dtype.bytes for letters, dtype in tensors)

    @property
    def compile_flags(self) -> tuple[str, ...]:
        return ("--ridge-allow-tf32",) if self.precision == "tf32" else ()

    @property
    def _has_gelu(self) -> bool:
        return self.epilogue.endswith("gelu")

    @property
    def _types(self) -> _Precision:
        return _PRECISIONS[self.precision]

    @property
    def _extents(self) -> dict[str, int]:
        return {letter: getattr(self, letter) for letter in self.sizes}

    @property
    def _result(self) -> str:
        return "".join(self.sizes).removesuffix("k")

    @property
    def _operands(self) -> list[tuple[str, DType]]:
        """Each argument's dimensions, in the order of its memory, and its element type."""
        batch = self._result.removesuffix("mn")
        operands = [
            (batch + (letters if order == "t" else letters[::-1]), self._types.operand)
            for letters, order in zip(("mk", "kn"), self.layout, strict=True)
        ]
        if self.epilogue != "none":
            addend = self._result if self.epilogue == "residual" else "n"
            operands.append((addend, self._types.result))
        return operands

    def _shape(self, dimensions: str) -> list[int]:
        return [self._extents[letter] for letter in dimensions]

    def _as_matrices(self, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        return (
            left if self.layout[0] == "t" else left.mT,
            right if self.layout[1] == "t" else right.mT,
        )

    def _epilogue_body(self) -> list[str]:
        wide, result = self._types.accumulator, self._types.result
        lines = []
        if self.epilogue != "none":
            lines += [
                convert("%addend", "%in1", result, wide),
                f"%x = arith.add{'f' if wide.is_float else 'i'} %in0, %addend : {wide}",
            ]
        if self.epilogue == "bias_relu":
            zero, larger = ("0.0", "maximumf") if wide.is_float else ("0", "maxsi")
            lines += [
                f"%zero = arith.constant {zero} : {wide}",
                f"%relu = arith.{larger} %x, %zero : {wide}",
            ]
        if self._has_gelu:
            x, scaling = "%x", ["%scaled = arith.mulf %x, %root : f32"]
            root = math.sqrt(0.5)
            if self.epilogue == _EXPORTED_GELU:
                x, root = "%rounded", math.sqrt(2)
                scaling = [
                    convert("%narrow", "%x", wide, result),
                    convert(x, "%narrow", result, wide),
                    f"%scaled = arith.divf {x}, %root : f32",
                ]
            lines += [
                "%half = arith.constant 0.5 : f32",
                "%one = arith.constant 1.0 : f32",
                f"%root = arith.constant {root} : f32",
                *scaling,
                "%erf = math.erf %scaled : f32",
                "%twice = arith.addf %erf, %one : f32",
                "%share = arith.mulf %twice, %half : f32",
                f"%gelu = arith.mulf {x}, %share : f32",
            ]
        return [*lines, convert("%result", lines[-1].split()[0] if lines else "%in0", wide, result)]

    def _must_be_ours(self, target: Target) -> bool:
        """Whether leaving this program to IREE would be a failure."""
        if target.backend == "cuda":
            return True
        has_mfma = target.backend == "hip" and target.wave_size == 64
        return has_mfma and self.dynamic != STATIC and self.precision in ("f16", "bf16", "i8")


@dataclass(frozen=True)
class Addmm(Gemm):
    name = "addmm"

    layout: str = parameter("tt", _LAYOUT_MEANING, _LAYOUTS)
    epilogue: str = parameter("residual", "work fused after the product", _EPILOGUES)

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return gemm_shapes.ADDMM


@dataclass(frozen=True)
class Bmm(Gemm):
    name = "bmm"
    sizes = ("b", "m", "n", "k")

    b: int = parameter(1, "matrices in the batch")
    layout: str = parameter("tt", _LAYOUT_MEANING, _LAYOUTS)

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return gemm_shapes.BMM


def _random_sizes(random: Random, letters: Sequence[str], multiple: int) -> dict[str, Any]:
    """Favours the edges of tiles. N and K are rounded up to `multiple`."""

    def size(letter: str) -> int:
        if letter == "b":
            return random.choice([1, 2, 3, 7, 20])
        edge = 2 ** random.randint(3, 9) + random.randint(-1, 1)
        drawn = random.choice([1, edge, edge, random.randint(2, 100), random.randint(100, 1500)])
        return drawn if letter == "m" else -(-drawn // multiple) * multiple

    return {letter: size(letter) for letter in letters}
