"""Sums of bytes, which NVIDIA widens and adds in one instruction: along a row, four at a time."""

from itertools import product

from ridgeline.ir.bodies import Apply
from ridgeline.ir.dtypes import I8, I32, I64
from ridgeline.kernels.builder import Value, constant, from_elements, maximum, minimum, select
from ridgeline.kernels.families.reduction.all_reduce import Reducer
from ridgeline.kernels.families.reduction.problem import ReductionProblem
from ridgeline.kernels.families.reduction.slots import Slot
from ridgeline.kernels.hardware.nvidia.ptx import ptx
from ridgeline.kernels.tile.collectives import State, either
from ridgeline.targets.gpus import Target

_SIGNEDNESS = {"arith.extsi": "s32", "arith.extui": "u32"}
_ONES = 0x01010101


def sums_bytes(problem: ReductionProblem, target: Target) -> bool:
    """Whether each of its passes is such a sum."""
    reducers = (Reducer(problem.expression, reductions) for reductions in problem.passes)
    return target.backend == "cuda" and all(map(_widened_byte, reducers))


def add_bytes(reducer: Reducer, state: State, slot: Slot) -> State | None:
    """`state` with the slot's fresh terms, if they are bytes that come in words."""
    geometry, term = slot.geometry, _widened_byte(reducer)
    in_words = (slot.vector_width or 1) % I32.bytes == 0 and not geometry.schedule.staged
    is_column = geometry.problem.is_column_reduction
    # Overlapping columns have no registers to spare.
    has_room = not (is_column and geometry.schedule.overlap)
    if not (term and in_words and has_room and geometry.target.backend == "cuda"):
        return None
    words = slot.value(term.operands[0]).broadcast(slot.vector_width).bitcast(I32)
    kind = _SIGNEDNESS[term.name]
    if is_column:
        return [_down_columns(state[0], words, slot.present, kind)]
    total = _along_row(words, slot.stale, kind)
    return either(slot.present, reducer.merge(state, [total]), state)


def _along_row(words: Value, stale: Value | None, kind: str) -> Value:
    total = constant(0)
    for number, word in enumerate(words.elements()):
        weights = constant(_ONES, I64)
        if stale is not None:
            weights <<= minimum(maximum(stale - number * I32.bytes, 0), I32.bytes) * I8.bits
        total = _dot(word, weights.to(I32), total, kind)
    return total


def _down_columns(sums: Value, words: Value, present: Value | None, kind: str) -> Value:
    """Weights with a single 1 pick out each byte."""
    words = words if present is None else select(present, words, 0)
    places = product(words.elements(), range(0, I32.bits, I8.bits))
    return from_elements(
        [
            _dot(word, constant(1 << bit), total, kind)
            for (word, bit), total in zip(places, sums.elements(), strict=True)
        ]
    )


def _widened_byte(reducer: Reducer) -> Apply | None:
    """The term of a pass that only sums bytes in 32 bits."""
    steps, (reduction, *others) = reducer.expression.steps, reducer.reductions
    term = steps[reduction.terms[0]]
    if others or reduction.combiner != "arith.addi" or not isinstance(term, Apply):
        return None
    is_widening = term.name in _SIGNEDNESS and term.dtype == I32
    return term if is_widening and steps[term.operands[0]].dtype == I8 else None


def _dot(word: Value, weights: Value, addend: Value, kind: str) -> Value:
    text = f"dp4a.{kind}.u32 $0, {{0}}, {{1}}, {{2}};"
    return ptx(text, word, weights, addend, results=[I32], pure=True)[0]
