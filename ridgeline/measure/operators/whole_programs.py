"""Random chains of every kind of op, for the check suite."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from ridgeline.ir.arrays import Array
from ridgeline.measure.checking import Expected
from ridgeline.measure.operators.operator import Case, Operator, Parameters, parameter
from ridgeline.measure.operators.random_programs import FLAGS, RandomProgram
from ridgeline.measure.tensors import Tensor, Tensors
from ridgeline.targets.gpus import Target


@dataclass(frozen=True)
class WholeProgram(Operator):
    """A random program of gemms, elementwise ops, reductions, copies and control flow."""

    name = "program"
    sizes = ("number", "draw")
    backends = ("ridgeline",)
    metrics = ("latency", "accuracy", "schedule")

    number: int = parameter(0, "which program")
    draw: int = parameter(0, "which dynamic sizes and data")
    forks: int = parameter(0, "how many more chains branch off it")

    @classmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        return {"first": [{"number": number} for number in range(10)]}

    @classmethod
    def sweep(cls, random: Random, target: Target) -> Iterator[Case]:
        while True:
            number = random.randrange(10**6)
            yield from (Case(cls(number, 3 * number + draw, number % 5)) for draw in range(3))

    def program(self, function: str) -> str:
        return self._program(function).text

    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        return [tensors.put(array) for array in self._case()[0]]

    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        return [replace(each, value=tensors.put(each.value)) for each in self._case()[1]]

    def in_torch(self, torch: Any) -> None:
        return None

    @property
    def flops(self) -> int:
        return 0

    @property
    def bytes(self) -> int:
        inputs, results = self._case()
        return sum([*(a.nbytes for a in inputs), *(r.value.size * r.dtype.bytes for r in results)])

    @property
    def compile_flags(self) -> tuple[str, ...]:
        return (*FLAGS, *(["--iree-opt-level=O3"] if self.number % 2 else []))

    def _case(self) -> tuple[list[Array], list[Expected]]:
        return self._program(self.name).case(self.draw)

    def _program(self, function: str) -> RandomProgram:
        return RandomProgram(function, self.number, takes_scalars=False, forks=self.forks)
