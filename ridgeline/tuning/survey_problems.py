"""The problems that the ranker learns from: random sizes, and the layers of common models."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import TypeAlias

from ridgeline.errors import RidgelineError
from ridgeline.measure.operators import find_operator
from ridgeline.measure.operators.gemm import Gemm
from ridgeline.measure.operators.operator import Operator, Parameters
from ridgeline.tuning import survey_draws as draws

_FOLDS = 5
_MOST_FLOPS = 3e11
_MOST_BYTES = 2**29
_MOST_RESULT_ELEMENTS = 2**26

# Gives an operator's name and parameters, and then changes to them that leave its program alone.
Draw: TypeAlias = Callable[[Random], tuple[str, Parameters, Sequence[Parameters]]]


@dataclass(frozen=True)
class Study:
    """A kind of program. Each is compiled for so many `schedules`, and drawn by its `share`.

    `is_cold` has the states of the L2 cache in which its problems are timed.
    """

    draw: Draw
    schedules: int
    share: float
    is_cold: tuple[bool, ...] = (False,)


_COLD, _BOTH = (True,), (False, True)
STUDIES = {
    "any gemm": Study(draws.any_gemm, 100, share=14),
    "any addmm": Study(draws.any_addmm, 60, share=7),
    "any bmm": Study(draws.any_bmm, 45, share=4),
    "any fused gemm": Study(draws.any_fused_gemm, 30, share=3),
    "any f32 gemm": Study(draws.any_f32_gemm, 40, share=4),
    "linear layer": Study(draws.linear_layer, 12, 3, _BOTH),
    "feed-forward": Study(draws.feed_forward, 12, share=3),
    "static gemm": Study(draws.static_gemm, 6, 4, _BOTH),
    "small batch": Study(draws.small_batch, 14, 3, _BOTH),
    "odd gemm": Study(draws.odd_gemm, 12, 2, _BOTH),
    "few rows": Study(draws.few_rows, 12, 3, _BOTH),
    "quantised": Study(draws.quantised, 10, 3, _COLD),
    "convolution": Study(draws.convolution, 12, share=5),
    "few channels": Study(draws.few_channels, 12, share=2),
    "pointwise": Study(draws.pointwise, 12, share=2),
    "window": Study(draws.window, 10, 4, _BOTH),
    "attention": Study(draws.attention, 8, share=2),
    "decode": Study(draws.decode, 10, 2, _COLD),
    "elementwise": Study(draws.elementwise, 6, 8, _BOTH),
    "reduction": Study(draws.reduction, 8, 10, _BOTH),
    "scan": Study(draws.scan, 4, 2, _BOTH),
    "sort": Study(draws.sort, 4, 3, _BOTH),
    "scatter": Study(draws.scatter, 3, 2, _COLD),
    "bag": Study(draws.bag, 4, 2, _COLD),
    "reorder": Study(draws.reorder, 6, 2, _COLD),
}


def draw_problems(count: int, seed: int, studies: Sequence[Study]) -> dict[Operator, Study]:
    """In random order, so that a run that is cut short is still a fair sample."""
    drawn: dict[Operator, Study] = {}
    stream = _stream(Random(seed), studies)
    while len(drawn) < count:
        problem, study = next(stream)
        drawn[problem] = study
    return drawn


def is_held_out(problem: Operator) -> bool:
    return fold_of(problem) == 0


def fold_of(problem: Operator) -> int:
    """Goes by the shape alone, so all layouts and types of a shape are in one fold.

    So is every batch of a layer, unless all its sizes are dynamic.
    """
    sizes = problem.sizes[1:] or problem.sizes
    if problem.parameters.get("dynamic", "all") == "all":
        sizes = ("m", "n", "k") if isinstance(problem, Gemm) else problem.sizes
    shape = "x".join(str(problem.parameters[name]) for name in sizes)
    return zlib.crc32(shape.encode()) % _FOLDS


def program_of(problem: Operator, function: str) -> str:
    """A gemm promises runs that are multiples of 16 bytes, so that no operand needs repacking."""
    if isinstance(problem, Gemm) and problem.dynamic == "all":
        return problem.program(function, draws.gemm_promises(problem.layout))
    return problem.program(function)


def _stream(random: Random, studies: Sequence[Study]) -> Iterator[tuple[Operator, Study]]:
    while True:
        (study,) = random.choices(studies, [study.share for study in studies])
        name, parameters, changes = study.draw(random)
        for change in changes:
            with suppress(RidgelineError):
                if _is_affordable(problem := find_operator(name).of({**parameters, **change})):
                    yield problem, study


def _is_affordable(problem: Operator) -> bool:
    if isinstance(problem, Gemm):
        sizes = {letter: int(problem.parameters[letter]) for letter in problem.sizes}
        promises = draws.gemm_promises(problem.layout) if problem.dynamic == "all" else {}
        if any(sizes[x] not in promises[x] for x in sizes.keys() & promises.keys()):
            return False
        if math.prod(sizes.values()) // problem.k > _MOST_RESULT_ELEMENTS:
            return False
    return problem.flops <= _MOST_FLOPS and problem.bytes <= _MOST_BYTES
