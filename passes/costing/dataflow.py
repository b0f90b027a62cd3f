"""What the steps of a scalar body depend on, and which of them are arithmetic."""

from collections.abc import Iterable, Sequence

from ridgeline.ir.bodies import Apply, Body, Extract, LoopIndex, Operand, Step
from ridgeline.ir.dispatch import LoopNest, as_loop
from ridgeline.ir.dtypes import INDEX
from ridgeline.ir.sizes import Size, size
from ridgeline.kernels.expression import steps as fused

_CAST_PREFIXES = (
    *("arith.ext", "arith.trunc", "arith.index_cast", "arith.bitcast", "arith.convertf"),
    *("arith.sitofp", "arith.uitofp", "arith.fptosi", "arith.fptoui"),
    *("complex.create", "complex.re", "complex.im", "complex.bitcast", "complex.constant"),
)
_COUNTED_PREFIXES = ("arith.", "math.", "complex.")


def is_cast(step: Step) -> bool:
    return isinstance(step, Apply) and step.name.startswith(_CAST_PREFIXES)


def before_casts(body: Body, position: int) -> Step:
    step = body.steps[position]
    while isinstance(step, Apply) and is_cast(step) and len(step.operands) == 1:
        step = body.steps[step.operands[0]]
    return step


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


def index_loops(index: Size) -> frozenset[int]:
    """The loops that an entry of an indexing map mentions."""
    loops = (as_loop(size(symbol)) for symbol in index.symbols)
    return frozenset(loop for loop in loops if loop is not None)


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
