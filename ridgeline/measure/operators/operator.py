"""What a benchmark operator provides. An instance is one problem; its fields are its parameters."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, Self, TypeAlias

from ridgeline.errors import RidgelineError
from ridgeline.measure.checking import Expected
from ridgeline.measure.tensors import Tensor, Tensors
from ridgeline.targets.gpus import Target

Parameters: TypeAlias = Mapping[str, int | str]

ANY_KERNEL = "any"
# Starting the compiler costs as much as two kernels, but a module loads or fails as a whole.
FUNCTIONS_PER_MODULE = 16
_LARGEST_SIZE = 2**40


def parameter(default: int | str, meaning: str, choices: Sequence[str] = ()) -> Any:
    """A field of an operator. It is also a flag of `ridge-bench` and a column of a shape file."""
    return dataclasses.field(default=default, metadata={"meaning": meaning, "choices": choices})


@dataclass(frozen=True)
class Operator(ABC):
    """`sizes` names the fields that make up a shape, and `backends` are those run by default.

    Modules load in parallel, so kernels that take a driver long want few `functions_per_module`.
    """

    name: ClassVar[str]
    sizes: ClassVar[tuple[str, ...]]
    backends: ClassVar[tuple[str, ...]] = ("torch", "torch_compile", "iree", "ridgeline")
    metrics: ClassVar[tuple[str, ...]] = ("latency", "speedup", "gbps", "accuracy", "schedule")
    cold_l2: ClassVar[bool] = False
    functions_per_module: ClassVar[int] = FUNCTIONS_PER_MODULE

    @classmethod
    @abstractmethod
    def shape_sets(cls) -> Mapping[str, Sequence[Parameters]]:
        """Named lists of problems. The first is the default."""

    @classmethod
    @abstractmethod
    def sweep(cls, random: Random, target: Target) -> Iterator["Case"]:
        """Endless small and awkward problems, for the check suite."""

    @abstractmethod
    def program(self, function: str) -> str:
        """MLIR for a function of this name. Problems with equal text share one compiled copy."""

    @abstractmethod
    def inputs(self, tensors: Tensors) -> Sequence[Tensor]:
        """Fresh random arguments, each contiguous."""

    @abstractmethod
    def reference(self, tensors: Tensors, *inputs: Tensor) -> Sequence[Expected]:
        """What each result must be."""

    @abstractmethod
    def in_torch(self, torch: Any) -> Callable[..., Any] | None:
        """The same function as a PyTorch user would write it, if PyTorch has it."""

    @property
    @abstractmethod
    def flops(self) -> int: ...

    @property
    @abstractmethod
    def bytes(self) -> int:
        """The least traffic: each element that is read or written counts once."""

    @property
    def compile_flags(self) -> tuple[str, ...]:
        """What `ridge-compile` needs to be told about the problem, beyond its program."""
        return ()

    @property
    def parameters(self) -> Parameters:
        return dataclasses.asdict(self)

    @property
    def label(self) -> str:
        """The shape, and each other parameter that is not at its default."""
        values = self.parameters
        options = [
            f"{field.name}={values[field.name]}"
            for field in dataclasses.fields(self)
            if field.name not in self.sizes and values[field.name] != field.default
        ]
        return " ".join(["x".join(str(values[size]) for size in self.sizes), *options])

    def __str__(self) -> str:
        return f"{self.name} {self.label}"

    @classmethod
    def of(cls, parameters: Parameters) -> Self:
        """Checks parameters that came from a user or a file."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        if unknown := sorted(parameters.keys() - fields.keys()):
            raise RidgelineError(
                f"{cls.name} has no parameter {unknown[0]!r}; it has {', '.join(fields)}"
            )
        return cls(**{name: _checked(fields[name], value) for name, value in parameters.items()})

    @classmethod
    def _random_choices(cls, random: Random) -> Parameters:
        """A value for each parameter that lists its choices."""
        choices = {field.name: field.metadata["choices"] for field in dataclasses.fields(cls)}
        return {name: random.choice(values) for name, values in choices.items() if values}


@dataclass(frozen=True)
class Case:
    """`requires` names a kernel that must run the problem, or is `ANY_KERNEL` for any of ours."""

    problem: Operator
    requires: str | None = None


def _checked(field: dataclasses.Field[Any], value: int | str) -> int | str:
    text = str(value).strip().lower()
    if isinstance(field.default, int):
        if not (text.isascii() and text.isdigit() and len(text) < 20) or int(text) > _LARGEST_SIZE:
            raise RidgelineError(
                f"{field.name} must be a whole number from 0 to 2^40, not {value!r}"
            )
        return int(text)
    choices = field.metadata["choices"]
    if choices and text not in choices:
        raise RidgelineError(f"{field.name} must be one of {', '.join(choices)}, not {value!r}")
    return text
