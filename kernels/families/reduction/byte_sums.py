"""Sums of bytes along a row, which NVIDIA widens and adds four at a time."""

from ridgeline.ir.bodies import Apply
from ridgeline.ir.dtypes import I8, I32, I64
from ridgeline.kernels.builder import Value, constant, maximum, minimum
from ridgeline.kernels.families.reduction.all_reduce import Reducer
from ridgeline.kernels.families.reduction.slots import Slot
from ridgeline.kernels.hardware.nvidia.ptx import ptx

_SIGNEDNESS = {"arith.extsi": "s32", "arith.extui": "u32"}
_ONES = 0x01010101


def byte_sum(reducer: Reducer, slot: Slot) -> Value | None:
    """The total of the slot's fresh terms, if they are bytes that come in words."""
    geometry, term = slot.geometry, _widened_byte(reducer)
    in_words = (slot.vector_width or 1) % I32.bytes == 0 and not geometry.schedule.staged
    is_along = not geometry.problem.is_column_reduction
    if not (term and in_words and is_along and geometry.target.backend == "cuda"):
        return None
    words = slot.value(term.operands[0]).broadcast(slot.vector_width).bitcast(I32)
    total = constant(0)
    for number, word in enumerate(words.elements()):
        weights = constant(_ONES, I64)
        if slot.stale is not None:
            weights <<= minimum(maximum(slot.stale - number * I32.bytes, 0), I32.bytes) * I8.bits
        total = _dot(word, weights.to(I32), total, _SIGNEDNESS[term.name])
    return total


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
