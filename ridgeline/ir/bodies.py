"""Scalar bodies: straight-line code over numbers, as a list of steps.

A step refers to earlier steps by their position in the list.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ridgeline.ir.dtypes import DType
from ridgeline.ir.sizes import Size

_CAST_PREFIXES = (
    *("arith.ext", "arith.trunc", "arith.index_cast", "arith.bitcast", "arith.convertf"),
    *("arith.sitofp", "arith.uitofp", "arith.fptosi", "arith.fptoui"),
    *("complex.create", "complex.re", "complex.im", "complex.bitcast", "complex.constant"),
)


@dataclass(frozen=True)
class Operand:
    """The current element of the loop nest's operand at `position`: inputs first, then inits."""

    dtype: DType
    position: int


@dataclass(frozen=True)
class LoopIndex:
    """`linalg.index`: the current iteration of a loop."""

    dtype: DType
    loop: int


@dataclass(frozen=True)
class Literal:
    """A constant. A float is kept as its `float.hex()`, so that -0.0 and NaN compare as data."""

    dtype: DType
    value: int | str

    @property
    def number(self) -> int | float:
        return float.fromhex(self.value) if isinstance(self.value, str) else self.value

    @staticmethod
    def of(dtype: DType, number: int | float) -> "Literal":
        return Literal(dtype, float(number).hex() if dtype.is_float else int(number))


@dataclass(frozen=True)
class SizeValue:
    """An `index` that the host computes."""

    dtype: DType
    size: Size


@dataclass(frozen=True)
class ScalarArgument:
    """A number other than an `index`, passed as the dispatch's argument at `position`."""

    dtype: DType
    position: int


@dataclass(frozen=True)
class Extract:
    """`tensor.extract` from the dispatch's tensor with this `id`; `operands` are the indices."""

    dtype: DType
    tensor_id: int
    operands: tuple[int, ...]


@dataclass(frozen=True)
class Apply:
    """An op with one result and no region, by its MLIR name. A comparison has a `predicate`.

    An op that this IR cannot express has a name that no kernel knows, so kernels decline it.
    """

    dtype: DType
    name: str
    operands: tuple[int, ...]
    predicate: str | None = None


Step: TypeAlias = Operand | LoopIndex | Literal | SizeValue | ScalarArgument | Extract | Apply


@dataclass(frozen=True)
class Body:
    """Self-contained: what the region captured from outside is among its steps."""

    steps: tuple[Step, ...]
    results: tuple[int, ...]

    def needed_for(self, step: int) -> list[int]:
        return needed_for(self.steps, [step])


def needed_for(steps: Sequence[object], wanted: Iterable[int]) -> list[int]:
    """The `wanted` steps and all that they are computed from, in order."""
    needed = set(wanted)
    for position in range(max(needed, default=-1), -1, -1):
        if position in needed:
            needed.update(getattr(steps[position], "operands", ()))
    return sorted(needed)


def is_cast(step: Step) -> bool:
    return isinstance(step, Apply) and step.name.startswith(_CAST_PREFIXES)


def casts_before(body: Body, position: int) -> list[Apply]:
    """The chain of casts that ends in this step, from it backwards."""
    step = body.steps[position]
    if isinstance(step, Apply) and is_cast(step) and len(step.operands) == 1:
        return [step, *casts_before(body, step.operands[0])]
    return []


def before_casts(body: Body, position: int) -> Step:
    casts = casts_before(body, position)
    return body.steps[casts[-1].operands[0] if casts else position]
