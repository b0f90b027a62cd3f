"""A matrix product in which each row has one of several matrices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.ir.dtypes import I32, DType, dtype
from ridgeline.measure.checking import Expected, float_limits, sum_error
from ridgeline.measure.operators.experts.forms import (
    FORM_MEANING,
    FORMS,
    MODELS,
    PRECISIONS,
    TOKENS,
    OfExperts,
    looped_mm,
    swiglu,
)
from ridgeline.measure.operators.experts.tracing import ExpertTrace
from ridgeline.measure.operators.operator import ANY_KERNEL, Case, Parameters, parameter
from ridgeline.measure.operators.programs import DYNAMIC_MEANING, STATIC, dynamic_letters
from ridgeline.measure.operators.tracing import Extent, Symbol
from ridgeline.measure.tensors import Tensor, Tensors
from ridgeline.targets.gpus import Target

_ROUTINGS = ("even", "skewed", "short", "wild")
_ROUTING_MEANING = "skewed leaves groups empty, short leaves rows over, and wild offsets are any"
_LAYOUTS = ("nk", "kn")
_EPILOGUES = ("none", "bias_relu", "swiglu")
_SHAPES_PER_DYNAMIC_PROGRAM = 6


@dataclass(frozen=True)
class GroupedGemm(OfExperts):
    name = "grouped_gemm"
    sizes = ("g", "m", "n", "k")

    g: int = parameter(8, "matrices")
    m: int = parameter(4096, "rows of all groups together")
    n: int = parameter(4096, "columns of the result")
    k: int = parameter(4096, "length of each sum")
    precision: str = parameter("bf16", "element type", PRECISIONS)
    layout: str = parameter("nk", "order of each matrix in memory", _LAYOUTS)
    form: str = parameter("grouped", FORM_MEANING, FORMS)
    routing: str = parameter("even", _ROUTING_MEANING, _ROUTINGS)
    dynamic: str = parameter(STATIC, DYNAMIC_MEANING)
    epilogue: str = parameter("none", "work fused after the product", _EPILOGUES)

    def __post_init__(self) -> None:
        dynamic = dynamic_letters(self.dynamic, "".join(self.sizes))
        if not self.g:
            raise RidgelineError("there must be at least one matrix")
        if self.epilogue == "swiglu" and (self.n % 2 or "n" in dynamic):
            raise RidgelineError("swiglu halves N, which must be even and static")
        if self.form == "gathered" and not self._is_routed:
            raise RidgelineError(f"only offsets can be {self.routing}, and gathered rows have none")

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return {
            model: [
                {"g": experts, "m": tokens * top, "n": n, "k": k}
                for tokens in TOKENS
                for n, k in ((2 * intermediate, hidden), (hidden, intermediate))
            ]
            for model, (hidden, intermediate, experts, top) in MODELS.items()
        }

    @classmethod
    def sweep(cls, random: Random, target: Target) -> Iterator[Case]:
        requires = ANY_KERNEL if target.backend in ("cuda", "hip") else None
        while True:
            form = random.choice(["grouped", *FORMS])
            routings = _ROUTINGS if form == "grouped" else _ROUTINGS[:2]
            dynamic = random.choice([STATIC, STATIC, "m", "gm", "all"])
            sizes = _random_sizes(random, "gmnk")
            can_halve = dynamic != "all" and sizes["n"] % 2 == 0
            problem = cls(
                precision=random.choice(["bf16", *PRECISIONS]),
                layout=random.choice(_LAYOUTS),
                form=form,
                routing=random.choice(routings),
                dynamic=dynamic,
                epilogue=random.choice(_EPILOGUES if can_halve else _EPILOGUES[:2]),
                **sizes,
            )
            yield Case(problem, requires)
            for _ in range(0 if dynamic == STATIC else _SHAPES_PER_DYNAMIC_PROGRAM - 1):
                sizes = _random_sizes(random, dynamic_letters(dynamic, "gmnk"))
                yield Case(replace(problem, routing=random.choice(routings), **sizes), requires)

    def program(self, function: str) -> str:
        trace, dynamic = ExpertTrace(), dynamic_letters(self.dynamic, "".join(self.sizes))

        def shape(letters: str) -> list[Extent]:
            return [Symbol(x) if x in dynamic else getattr(self, x) for x in letters]

        rows, weights = (trace.argument(shape(x), self._dtype) for x in ("mk", "g" + self.layout))
        if self.form == "grouped":
            weights = weights.swapaxes(1, 2) if self.layout == "nk" else weights
            product = trace.grouped_mm(rows, weights, trace.argument(shape("g"), I32))
        else:
            experts = trace.argument(shape("m"), trace.int64)
            product = trace.gathered_mm(rows, weights, experts, is_nk=self.layout == "nk")
        if self.epilogue == "bias_relu":
            product = (product + trace.argument(shape("n"), self._dtype)).relu()
        if self.epilogue == "swiglu":
            product = trace.swiglu(product, self.n // 2)
        return trace.finish(function, product)

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        scale, element = max(self.k, 1) ** -0.25, self._dtype
        matrix = [getattr(self, letter) for letter in self.layout]
        return [
            tensors.random((self.m, self.k), element, scale),
            tensors.random((self.g, *matrix), element, scale),
            tensors.put(self._routing(tensors.host_random)),
            *([tensors.random((self.n,), element)] if self.epilogue == "bias_relu" else []),
        ]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        rows, weights, routing, *bias = inputs
        groups = np.array(routing.tolist(), np.int64)
        if self.form == "grouped":
            groups = (groups <= np.arange(self.m)[:, None]).sum(axis=1)
        value = tensors.put(np.zeros((self.m, self.n)))
        for group in set(groups.tolist()) - {self.g}:
            own = tensors.put(np.flatnonzero(groups == group))
            matrix = tensors.float64(self._as_kn(weights)[group])
            value[own] = tensors.float64(rows[own]) @ matrix
        error = sum_error(self.k)
        if self.epilogue == "none":
            return [Expected(value, self._dtype, absolute=error, relative=error / 4)]
        # The product is rounded before its epilogue.
        error += abs(value) * float_limits(self._dtype)[0] * 1.01
        if self.epilogue == "swiglu":
            half = self.n // 2
            gate, up = value[:, :half], value[:, half:]
            # The slope of SiLU stays below 1.1.
            error = 1.1 * error[:, :half] * abs(up) + error[:, half:] * abs(gate)
            return [Expected(gate / (1 + tensors.xp.exp(-gate)) * up, self._dtype, error, 2**-20)]
        return [Expected((value + tensors.float64(bias[0])).clip(min=0), self._dtype, error)]

    def in_torch(self, torch: Any) -> Callable[..., Any] | None:
        return self.in_form(torch, self.form)

    def in_form(self, torch: Any, form: str) -> Callable[..., Tensor] | None:
        """Rows that are not sorted can only be gathered for."""
        if not self._is_routed or (self.form == "gathered" and form != "gathered"):
            return None

        def gathered_mm(rows: Tensor, weights: Tensor, routing: Tensor) -> Tensor:
            if self.form == "grouped":
                routing = (routing <= torch.arange(len(rows), device=rows.device)[:, None]).sum(1)
            return torch.bmm(weights.mT[routing], rows[..., None])[..., 0]

        products = {"loop": partial(looped_mm, torch), "grouped": torch._grouped_mm}

        def gemm(rows: Tensor, weights: Tensor, routing: Tensor, *bias: Tensor) -> Tensor:
            product = products.get(form, gathered_mm)(rows, self._as_kn(weights), routing)
            if self.epilogue == "swiglu":
                return swiglu(torch, product)
            return (product + bias[0]).relu() if bias else product

        return gemm

    @property
    def flops(self) -> int:
        return self.m * self.n * (2 * self.k + (self.epilogue != "none"))

    @property
    def bytes(self) -> int:
        """With as many matrices as the rows can choose."""
        matrices = min(self.g, self.m) * self.n * self.k
        columns = self.n // 2 if self.epilogue == "swiglu" else self.n
        return (matrices + self.m * (columns + self.k)) * self._dtype.bytes

    @property
    def gathered_bytes(self) -> int:
        return self.m * self.n * self.k * self._dtype.bytes

    @property
    def _dtype(self) -> DType:
        return dtype(self.precision)

    @property
    def _is_routed(self) -> bool:
        """Whether every row has a matrix, without which PyTorch's result is undefined."""
        return self.routing in ("even", "skewed")

    def _as_kn(self, weights: Tensor) -> Tensor:
        return weights.mT if self.layout == "nk" else weights

    def _routing(self, random: np.random.Generator) -> np.ndarray:
        """Each group's end, or each row's group."""
        if self.routing == "wild":
            ends = random.integers(-self.m - 1, 2 * self.m + 1, self.g)
            extremes = random.choice([-(2**31), 2**31 - 1], self.g)
            return np.where(random.random(self.g) < 0.2, extremes, ends).astype(np.int32)
        if self.routing == "even":
            # As a token's experts do, a few rows all differ.
            groups = random.choice(self.g, self.m, replace=self.m > self.g)
        else:
            shares = random.dirichlet([0.3] * self.g)
            groups = random.choice(self.g, self.m // (1 + (self.routing == "short")), p=shares)
        ends = np.bincount(groups, minlength=self.g).cumsum().astype(np.int32)
        return ends if self.form == "grouped" else groups.astype(np.int64)


def _random_sizes(random: Random, letters: str) -> dict[str, Any]:
    """Favours the edges of tiles."""
    multiple = random.choice([1, 16, 16])

    def size(letter: str) -> int:
        if letter == "g":
            return random.choice([1, 2, 3, 8, 8, 20, 70])
        edge = 2 ** random.randint(3, 8) + random.randint(-1, 1)
        drawn = random.choice([2, edge, edge, random.randint(1, 100), random.randint(100, 700)])
        return drawn if letter == "m" else -(-drawn // multiple) * multiple

    return {letter: size(letter) for letter in letters}
