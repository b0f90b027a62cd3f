"""What the steps of a scalar body depend on, and which of them are arithmetic."""

from collections.abc import Iterable, Sequence

from ridgeline.ir.bodies import Apply, Body, Extract, LoopIndex, Operand, Step, is_cast
from ridgeline.ir.dispatch import LoopNest, index_loops
from ridgeline.ir.dtypes import INDEX
from ridgeline.kernels.expression import steps as fused

_COUNTED_PREFIXES = ("arith.", "math.", "complex.")


def sources(body: Body, positions: Iterable[int], *, through_extracts: bool = True) -> list[Step]:
    """The steps at `positions` and all that they are computed from, in the body's order."""
    needed = set(positions)
    for position in range(max(needed, default=-1), -1, -1):
        step = body.steps[position]
        if position in needed and (
            isinstance(step, Apply) or (through_extracts and isinstance(step, Extract))
        ):
            needed.update(step.operands)
    return [body.steps[position] for position in sorted(needed)]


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
