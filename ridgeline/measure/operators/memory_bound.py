"""What the operators that only stream memory have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, ClassVar

from ridgeline.ir.dtypes import DType, dtype
from ridgeline.measure.operators.operator import Case, Operator, Parameters, parameter
from ridgeline.measure.operators.programs import DYNAMIC_MEANING, STATIC, Function, dynamic_letters
from ridgeline.targets.gpus import Target

FLOATS = ("f32", "f16", "bf16")
PRECISIONS = (*FLOATS, "i8")

_LARGE_ELEMENTS = 2**26
_SHAPES_PER_DYNAMIC_PROGRAM = 6


def matrices(*row_lengths: int) -> list[Parameters]:
    """For each row length, a matrix that no cache holds."""
    return [{"m": _LARGE_ELEMENTS // length, "n": length} for length in row_lengths]


@dataclass(frozen=True, kw_only=True)
class MemoryBound(Operator):
    """`kernel` must run each case of the check suite."""

    kernel: ClassVar[str] = "elementwise"
    backends: ClassVar[tuple[str, ...]] = ("torch", "copy", "iree", "ridgeline")
    cold_l2 = True

    precision: str = parameter("f32", "element type", PRECISIONS)
    dynamic: str = parameter(STATIC, DYNAMIC_MEANING)

    def __post_init__(self) -> None:
        dynamic_letters(self.dynamic, "".join(self.sizes))

    @classmethod
    def sweep(cls, random: Random, target: Target) -> Iterator[Case]:
        while True:
            options = cls._random_choices(random)
            dynamic = random.choice([STATIC, cls.sizes[0], "".join(cls.sizes)])
            problem = cls.of(
                {**options, **cls._random_sizes(random, cls.sizes), "dynamic": dynamic}
            )
            yield Case(problem, cls.kernel)
            if dynamic != STATIC:
                yield Case(cls.of({**problem.parameters, random.choice(dynamic): 0}), cls.kernel)
                for _ in range(_SHAPES_PER_DYNAMIC_PROGRAM - 2):
                    yield Case(replace(problem, **cls._random_sizes(random, dynamic)), cls.kernel)

    @property
    def flops(self) -> int:
        return 0

    @property
    def element(self) -> DType:
        return dtype(self.precision)

    def function(self, **static_sizes: int) -> Function:
        """A program over this problem's sizes, and these further ones."""
        sizes = {letter: getattr(self, letter) for letter in self.sizes}
        return Function({**sizes, **static_sizes}, dynamic_letters(self.dynamic, "".join(sizes)))

    @classmethod
    def _random_sizes(cls, random: Random, letters: Sequence[str]) -> dict[str, Any]:
        """Favours the ends of vectors, waves and workgroups."""
        bits = 20 // len(cls.sizes)

        def size() -> int:
            edge = 2 ** random.randint(2, bits) + random.randint(-1, 1)
            return random.choice([edge, edge, random.randint(2, 40), random.randint(2, 2**bits)])

        return {letter: size() for letter in letters}
