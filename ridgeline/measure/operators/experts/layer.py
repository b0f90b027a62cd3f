"""The sparse block of transformers' Mixtral: a router, and gated experts for each token."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.ir.dtypes import F32, I32, DType, dtype
from ridgeline.measure.checking import Expected, float_limits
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
from ridgeline.measure.operators.operator import Case, Parameters, parameter
from ridgeline.measure.operators.programs import STATIC, dynamic_letters
from ridgeline.measure.operators.tracing import Symbol, Traced
from ridgeline.measure.tensors import Tensor, Tensors
from ridgeline.targets.gpus import Target

# What the roundings between the products may add up to, in roundings of a row's typical element.
_ROUNDINGS = 16
_SHAPES_PER_DYNAMIC_PROGRAM = 4


@dataclass(frozen=True)
class ExpertLayer(OfExperts):
    name = "expert_layer"
    sizes = ("tokens", "hidden", "intermediate", "experts", "top")
    functions_per_module = 2

    tokens: int = parameter(64, "rows of the input")
    hidden: int = parameter(4096, "length of a token")
    intermediate: int = parameter(14336, "length between an expert's two products")
    experts: int = parameter(8, "number of experts")
    top: int = parameter(2, "experts for each token")
    precision: str = parameter("bf16", "element type", PRECISIONS)
    form: str = parameter("grouped", FORM_MEANING, FORMS)
    dynamic: str = parameter(STATIC, "t if the tokens are counted only at run time")

    def __post_init__(self) -> None:
        dynamic_letters(self.dynamic, "t")
        if not (0 < self.top <= self.experts <= self.hidden and self.experts > 1):
            raise RidgelineError("there must be 2 to `hidden` experts, and `top` of 1 to `experts`")

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return {
            model: [dict(zip(cls.sizes, (tokens, *sizes), strict=True)) for tokens in TOKENS]
            for model, sizes in MODELS.items()
        }

    @classmethod
    def sweep(cls, random: Random, target: Target) -> Iterator[Case]:
        def tokens() -> int:
            return random.choice([1, 2, random.randint(3, 40), random.randint(40, 150)])

        while True:
            problem = cls(
                tokens(),
                hidden=random.choice([32, 72, 128]),
                intermediate=random.choice([16, 40, 96]),
                experts=random.choice([4, 8, 20]),
                top=random.choice([1, 2, 4]),
                precision=random.choice(["bf16", "f16"]),
                form=random.choice(FORMS),
                dynamic=random.choice([STATIC, "t"]),
            )
            yield Case(problem)
            for _ in range(0 if problem.dynamic == STATIC else _SHAPES_PER_DYNAMIC_PROGRAM - 1):
                yield Case(replace(problem, tokens=tokens()))

    def program(self, function: str) -> str:
        """The ops that transformers exports, with `grouped_mm` or `batched_mm` for its experts."""
        trace, tokens = ExpertTrace(), self.tokens if self.dynamic == STATIC else Symbol("t")
        x = trace.argument((tokens, self.hidden), self._dtype)
        router, gate_up, down = (trace.argument(shape, self._dtype) for shape in self._weights)
        logits = x.apply("linear", router, None, shape=(tokens, self.experts))
        odds = logits.to(F32).softmax(-1, F32)
        shares, experts = trace.ranked("topk", [odds, self.top, -1, True, True], (tokens, self.top))
        total = shares.apply("sum.dim_IntList", [-1], True, None, shape=(tokens, 1))
        shares, experts = shares.apply("div.Tensor", total), experts.reshape(tokens * self.top)
        run = self._trace_grouped if self.form == "grouped" else self._trace_gathered
        rows = run(trace, x, gate_up, down, experts).reshape(tokens, self.top, self.hidden)
        weighted = rows.apply("mul.Tensor", shares.unsqueeze(2), element=F32)
        result = weighted.apply("sum.dim_IntList", [1], False, None, shape=x.shape)
        return trace.finish(function, result.to(self._dtype))

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        """The router mostly reads one element for each expert, so no rounding changes a choice."""
        random, element = tensors.host_random, self._dtype
        ranks = random.random((self.tokens, self.experts)).argsort(axis=1)
        votes = np.where(ranks < self.top, random.uniform(1, 2, ranks.shape), 0)
        x = tensors.random((self.tokens, self.hidden), element)
        x[:, : self.experts] = tensors.cast(tensors.put(votes), element)
        router = np.eye(self.experts, self.hidden)
        router += random.normal(0, 0.02 * self.hidden**-0.5, router.shape)
        experts = (tensors.random(shape, element, shape[-1] ** -0.5) for shape in self._weights[1:])
        return [x, tensors.cast(tensors.put(router), element), *experts]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        x, router = map(tensors.float64, inputs[:2])
        odds = np.exp(np.array((x @ router.T).tolist()).reshape(self.tokens, self.experts))
        shares = odds * (odds >= np.sort(odds)[:, -self.top, None])
        shares /= shares.sum(axis=1, keepdims=True)
        value = tensors.xp.zeros_like(x)
        for expert in np.flatnonzero(shares.any(axis=0)).tolist():
            own = np.flatnonzero(shares[:, expert])
            rows, share = tensors.put(own), tensors.put(shares[own, expert, None])
            gate_up, down = (tensors.float64(weights[expert]) for weights in inputs[2:])
            both = x[rows] @ gate_up.T
            gate, up = both[:, : self.intermediate], both[:, self.intermediate :]
            value[rows] += share * ((gate / (1 + tensors.xp.exp(-gate)) * up) @ down.T)
        typical = (value * value).mean(axis=1, keepdims=True) ** 0.5
        rounding = max(float_limits(self._dtype)[0], 2**-16)
        return [Expected(value, self._dtype, _ROUNDINGS * rounding * typical, 4 * rounding)]

    def in_torch(self, torch: Any) -> Callable[..., Any]:
        return self.in_form(torch, self.form)

    def in_form(self, torch: Any, form: str) -> Callable[..., Tensor]:
        grouped_mm = partial(looped_mm, torch) if form == "loop" else torch._grouped_mm

        def grouped(x: Tensor, gate_up: Tensor, down: Tensor, experts: Tensor) -> Tensor:
            experts, order = experts.sort()
            counts = torch.histc(experts.float(), self.experts, 0, self.experts - 1)
            ends = counts.cumsum(0, dtype=torch.int32)
            inner = swiglu(torch, grouped_mm(x[order // self.top], gate_up.mT, ends))
            rows = grouped_mm(inner, down.mT, ends)
            return torch.empty_like(rows).index_copy_(0, order, rows)

        def gathered(x: Tensor, gate_up: Tensor, down: Tensor, experts: Tensor) -> Tensor:
            rows = x.repeat_interleave(self.top, dim=0)
            inner = swiglu(torch, torch.bmm(rows[:, None], gate_up[experts].mT))
            return torch.bmm(inner, down[experts].mT)

        def layer(x: Tensor, router: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
            shares, experts = (x @ router.T).float().softmax(-1).topk(self.top)
            shares = shares / shares.sum(-1, keepdim=True)
            run = gathered if form == "gathered" else grouped
            rows = run(x, gate_up, down, experts.flatten()).view(-1, self.top, self.hidden)
            return (rows * shares[..., None]).sum(1).to(x.dtype)

        return layer

    @property
    def flops(self) -> int:
        return 2 * self.tokens * self.hidden * (self.experts + 3 * self.top * self.intermediate)

    @property
    def bytes(self) -> int:
        """With as many experts as the tokens can choose."""
        rows = 3 * self.intermediate * min(self.experts, self.tokens * self.top)
        return (rows + self.experts + 2 * self.tokens) * self.hidden * self._dtype.bytes

    @property
    def gathered_bytes(self) -> int:
        return self.tokens * self.top * 2 * self.intermediate * self.hidden * self._dtype.bytes

    @property
    def _dtype(self) -> DType:
        return dtype(self.precision)

    @property
    def _weights(self) -> list[tuple[int, ...]]:
        """The shapes of the router, the gate and up projections together, and the down one."""
        experts, hidden, inner = self.experts, self.hidden, self.intermediate
        return [(experts, hidden), (experts, 2 * inner, hidden), (experts, hidden, inner)]

    def _trace_grouped(
        self, trace: ExpertTrace, x: Traced, gate_up: Traced, down: Traced, experts: Traced
    ) -> Traced:
        experts, order = trace.ranked("sort", [experts, -1, False], experts.shape)
        bins = [experts.to(F32), self.experts, 0, self.experts - 1]
        counts = trace.operator("histc", bins, replace(x, shape=(self.experts,), dtype=F32))
        ends = counts.apply("cumsum", 0, 3, element=I32)
        rows = trace.take(x, order.apply("floor_divide.Scalar", self.top))
        inner = trace.swiglu(
            trace.grouped_mm(rows, gate_up.swapaxes(1, 2), ends), self.intermediate
        )
        rows = trace.grouped_mm(inner, down.swapaxes(1, 2), ends)
        blank = rows.apply("empty_like", None, None, None, False, None)
        return blank.apply("index_put", [order], rows, False)

    def _trace_gathered(
        self, trace: ExpertTrace, x: Traced, gate_up: Traced, down: Traced, experts: Traced
    ) -> Traced:
        repeated = x.unsqueeze(1).expand(x.shape[0], self.top, self.hidden)
        rows = repeated.contiguous().reshape(*experts.shape, self.hidden)
        inner = trace.swiglu(
            trace.gathered_mm(rows, gate_up, experts, is_nk=True), self.intermediate
        )
        return trace.gathered_mm(inner, down, experts, is_nk=True)
