"""What the steps of a scalar body depend on, and which of them are arithmetic."""

from collections.abc import Iterable, Sequence

from ridgeline.ir.bodies import (
    Apply,
    Body,
    LoopIndex,
    Operand,
    Step,
    before_casts,
    is_cast,
    needed_for,
)
from ridgeline.ir.dispatch import Dispatch, LoopNest, index_loops
from ridgeline.ir.dtypes import INDEX
from ridgeline.kernels.expression import steps as fused

_COUNTED_PREFIXES = ("arith.", "math.", "complex.")


def sources(body: Body, positions: Iterable[int], *, through_extracts: bool = True) -> list[Step]:
    """The steps at `positions` and all that they are computed from, in the body's order."""
    followed = [
        step if through_extracts or isinstance(step, Apply) else None for step in body.steps
    ]
    return [body.steps[position] for position in needed_for(followed, positions)]


def used_operands(body: Body) -> set[int]:
    return {step.position for step in body.steps if isinstance(step, Operand)}


def arithmetic(body: Body | None) -> list[Apply]:
    if body is None:
        return []
    steps = sources(body, body.results, through_extracts=False)
    return [step for step in steps if isinstance(step, Apply) and is_arithmetic(step, body.steps)]


def is_arithmetic(step: Apply, steps: Sequence[Step | fused.Step]) -> bool:
    """Whether it counts as a FLOP: it is no cast, and does more than compute an index."""
    return (
        step.name.startswith(_COUNTED_PREFIXES)
        and not is_cast(step)
        and step.dtype != INDEX
        and not all(steps[operand].dtype == INDEX for operand in step.operands)
    )


def ends_a_softmax(dispatch: Dispatch, nest: LoopNest) -> bool:
    """Whether it divides an exponential by a sum of them, as a softmax that is spelled out does."""

    def is_exponential(owner: LoopNest, position: int) -> bool:
        step = _origin(dispatch, owner, position)[1]
        return isinstance(step, Apply) and step.name == "math.exp"

    for division in (step for step in arithmetic(nest.body) if step.name == "arith.divf"):
        summing, addition = _origin(dispatch, nest, division.operands[1])
        if (
            summing.reduction_loops
            and isinstance(addition, Apply)
            and addition.name == "arith.addf"
        ):
            sums_exponentials = any(is_exponential(summing, at) for at in addition.operands)
            if sums_exponentials and is_exponential(nest, division.operands[0]):
                return True
    return False


def _origin(dispatch: Dispatch, nest: LoopNest, position: int) -> tuple[LoopNest, Step]:
    """Where a value is computed, before any casts and in whichever nest of the dispatch."""
    step = before_casts(nest.body, position)
    if isinstance(step, Operand) and step.position < len(nest.inputs):
        tensor = nest.inputs[step.position].tensor
        if isinstance(producer := dispatch.producer(tensor.id), LoopNest):
            number = [result.id for result in producer.results].index(tensor.id)
            return _origin(dispatch, producer, producer.body.results[number])
    return nest, step


def driving_loops(nest: LoopNest, positions: Iterable[int]) -> frozenset[int]:
    """The loops with which the steps at `positions` can vary."""
    accesses = nest.inputs + nest.inits
    loops: set[int] = set()
    for step in sources(nest.body, positions):
        if isinstance(step, LoopIndex):
            loops.add(step.loop)
        elif isinstance(step, Operand):
            loops.update(*map(index_loops, accesses[step.position].indices))
    return frozenset(loops)
