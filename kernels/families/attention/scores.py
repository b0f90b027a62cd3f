"""Takes the formula of a score apart: a scale, a band, a mask, and whatever else is left."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from ridgeline.errors import Declined
from ridgeline.ir.bodies import Apply, Literal
from ridgeline.ir.dispatch import Shape, loop_symbol
from ridgeline.ir.dtypes import F32, I1
from ridgeline.ir.indexing import Domain
from ridgeline.ir.sizes import Size, maximum, minimum, size
from ridgeline.kernels.expression.simplification import Simplifier
from ridgeline.kernels.expression.steps import (
    FLOAT_CASTS,
    Expression,
    Gather,
    Placeholder,
    Position,
    Read,
    Step,
)
from ridgeline.kernels.families.attention.problem import Band, Mask, Scores

_FAINT = -(2.0**120)
# Models hide a key by adding this much, or more.
_MASKING = -1e4
# The kernels multiply by the scale and by log2(e) in one f32.
_SCALES = (2.0**-60, 2.0**60)


def read_scores(expression: Expression, score: int, shape: Shape, gain: float = 1.0) -> Scores:
    """`shape` ends with the group, the queries and the keys. The product is `gain` times ours."""
    steps = _Steps(Domain(shape))
    product = _scaled(steps, steps.add(Placeholder(F32, 0)), gain)
    score = steps.widened(steps.copy(expression, score, product))
    band = _band(steps, _Splitter(steps, Band()).score(score))
    parts = _Splitter(steps, band).score(score)
    conditions = parts.hides, parts.is_faint, parts.is_neutral
    plain, scale, mask = parts.plain, parts.scale, None
    assert plain is not None
    if conditions != (steps.false, steps.false, steps.true):
        mask_expression, roots = steps.extract(*conditions)
        mask = Mask(mask_expression, *roots)
    masked = parts.value if mask else _scaled(steps, plain, scale)
    expression, (plain, masked) = steps.extract(plain, masked)
    return Scores(expression, plain, scale, masked, mask, band)


class _Steps(Simplifier):
    """Steps over the batch, the group, the query and the key."""

    def inputs(self, position: int) -> list[Step]:
        """The step and all that it is computed from."""
        return [self.steps[at] for at in Expression(tuple(self.steps), ()).needed_for(position)]

    def has_product(self, position: int) -> bool:
        return any(isinstance(step, Placeholder) for step in self.inputs(position))

    def may_mask(self, position: int) -> bool:
        """Whether it is known without the product, and is the same for all heads of a group."""
        return not self.has_product(position) and all(
            step.layout.strides[-3] == 0
            for step in self.inputs(position)
            if isinstance(step, Read | Position)
        )

    def real(self, number: float) -> int:
        return self.add(Literal.of(F32, number))

    def widened(self, position: int) -> int:
        """In f32, without the roundings to 16 bits with which a program passes scores along."""
        step = self.steps[position]
        if step.dtype.bits > F32.bits:
            raise Declined(f"it computes its scores in {step.dtype}")
        if isinstance(step, Apply) and step.name != "arith.bitcast" and step.dtype.bits >= 16:
            types = [self.steps[operand].dtype for operand in step.operands]
            if step.name == "arith.extf" or (
                step.name in FLOAT_CASTS and self.has_product(position)
            ):
                return self.widened(step.operands[0])
            if step.dtype in types and (step.name == "arith.select" or self.has_product(position)):
                pairs = zip(step.operands, types, strict=True)
                operands = tuple(self.widened(at) if own.is_float else at for at, own in pairs)
                return self.add(replace(step, dtype=F32, operands=operands))
        return position if step.dtype == F32 else self.apply("extf", F32, position)


@dataclass(frozen=True)
class _Parts:
    """The step `value` of a score or of a bias, and three conditions as `Mask` has them.

    Where it is neutral, it equals `scale * plain`. A bias that is 0 there has no `plain`.
    """

    value: int
    plain: int | None
    hides: int
    is_faint: int
    is_neutral: int
    scale: float = 1.0


class _Splitter:
    """Works inwards from the softmax, at the points within `band`."""

    def __init__(self, steps: _Steps, band: Band) -> None:
        self._steps = steps
        distance = _distance(steps.domain.shape)
        self._limits = [
            *([] if band.low is None else [distance - band.low]),
            *([] if band.high is None else [band.high - distance]),
        ]

    def score(self, position: int) -> _Parts:
        steps = self._steps
        parts = self._parts(position, 1.0)
        if not _SCALES[0] <= parts.scale <= _SCALES[1] or parts.plain is None:
            return self._whole(position)
        if any(isinstance(step, Read | Gather | Position) for step in steps.inputs(parts.plain)):
            # The bias of a neutral key could be as low as a faint one's.
            parts = replace(parts, is_faint=steps.false)
            return self._whole(parts.value) if parts.hides == steps.false else parts
        return parts

    def _whole(self, position: int) -> _Parts:
        steps = self._steps
        return _Parts(position, position, steps.false, steps.false, steps.true)

    def _parts(self, position: int, gain: float) -> _Parts:
        """`gain` is the factor between this step and the score."""
        steps = self._steps
        match steps.steps[position]:
            case Apply(name="arith.select", operands=(condition, chosen, other)):
                if steps.may_mask(condition):
                    return self._selection(self._within_band(condition), chosen, other, gain)
            case Apply(name="arith.addf", operands=(left, right)):
                if not (steps.has_product(left) and steps.has_product(right)):
                    return self._sum(self._parts(left, gain), self._parts(right, gain))
            case Apply(name="arith.mulf" | "arith.divf" as name, operands=(left, right)):
                if name == "arith.mulf" and steps.number(left) is not None:
                    left, right = right, left
                if 0 < (number := steps.number(right) or 0) < math.inf:
                    factor = number if name == "arith.mulf" else 1 / number
                    parts = self._parts(left, gain * factor)
                    value = steps.add(Apply(F32, name, (parts.value, right)))
                    return replace(parts, value=value, scale=parts.scale * factor)
        return self._bias(position, gain) if self._is_mask(position) else self._whole(position)

    def _is_mask(self, position: int) -> bool:
        """A tensor may be one, and so may a formula such as `(1 - mask) * lowest`."""
        steps = self._steps
        if (number := steps.number(position)) is not None:
            return number == 0 or number <= _FAINT
        inputs = steps.inputs(position)
        numbers = [step.number for step in inputs if isinstance(step, Literal)]
        only_converts = all(step.name in FLOAT_CASTS for step in inputs if isinstance(step, Apply))
        return steps.may_mask(position) and (only_converts or min(numbers, default=0) <= _MASKING)

    def _bias(self, position: int, gain: float) -> _Parts:
        steps = self._steps
        faint = _FAINT / min(gain, 1)
        if (number := steps.number(position)) is not None:
            truths = number == -math.inf, -math.inf < number <= faint, number == 0
            hides, is_faint, is_zero = (steps.true if truth else steps.false for truth in truths)
            return _Parts(position, None, hides, is_faint, is_zero)

        def compare(predicate: str, bound: float) -> int:
            return steps.apply("cmpf", I1, position, steps.real(bound), predicate=predicate)

        is_faint = compare("ole", faint) if faint >= -(2.0**127) else steps.false
        return _Parts(position, None, compare("oeq", -math.inf), is_faint, compare("oeq", 0))

    def _selection(self, condition: int, chosen: int, other: int, gain: float) -> _Parts:
        steps = self._steps
        if condition in (steps.true, steps.false):
            return self._parts(chosen if condition == steps.true else other, gain)
        if steps.number(other) is None or steps.number(chosen) not in (None, 0):
            condition, chosen, other = steps.negation(condition), other, chosen
        if (filler := steps.number(other)) is None or not filler < 0:
            return self._whole(steps.select(condition, chosen, other))
        # What a mask lets through is a bias of its own, and not worth reading twice.
        is_bias = steps.number(chosen) is None and not steps.has_product(chosen)
        is_nested = getattr(steps.steps[chosen], "name", "") == "arith.select"
        kept = self._whole(chosen) if is_bias and not is_nested else self._parts(chosen, gain)
        filled = self._bias(other, gain)
        return replace(
            kept,
            value=steps.select(condition, kept.value, other),
            hides=steps.select(condition, kept.hides, filled.hides),
            is_faint=steps.select(condition, kept.is_faint, filled.is_faint),
            is_neutral=steps.both(condition, kept.is_neutral),
        )

    def _sum(self, left: _Parts, right: _Parts) -> _Parts:
        steps = self._steps
        if steps.number(left.value) == 0 or steps.number(right.value) == 0:
            return left if steps.number(right.value) == 0 else right
        terms = [parts for parts in (left, right) if parts.plain is not None]
        plain, scale = (terms[0].plain, terms[0].scale) if terms else (None, 1.0)
        if len(terms) == 2:
            scaled = (_scaled(steps, t.plain, t.scale) for t in terms if t.plain is not None)
            plain, scale = steps.apply("addf", F32, *scaled), 1.0
        faint = (
            steps.both(one.is_faint, steps.either(other.is_neutral, other.is_faint))
            for one, other in ((left, right), (right, left))
        )
        return _Parts(
            value=steps.apply("addf", F32, left.value, right.value),
            plain=plain,
            hides=steps.either(left.hides, right.hides),
            is_faint=steps.either(*faint),
            is_neutral=steps.both(left.is_neutral, right.is_neutral),
            scale=scale,
        )

    def _within_band(self, condition: int) -> int:
        """Indices are not simplified so: a kernel also reads at points beside the band."""
        steps = self._steps
        if (formula := steps.limit(condition)) is not None:
            for truth, wanted in ((steps.true, formula), (steps.false, -1 - formula)):
                if any(steps.domain.is_natural(wanted - limit) for limit in self._limits):
                    return truth
        match step := steps.steps[condition]:
            case Apply(name="arith.andi" | "arith.ori" | "arith.xori"):
                operands = tuple(map(self._within_band, step.operands))
                return steps.add(replace(step, operands=operands))
        return condition


def _scaled(steps: _Steps, plain: int, scale: float) -> int:
    return plain if scale == 1 else steps.apply("mulf", F32, plain, steps.real(scale))


def _distance(shape: Shape) -> Size:
    """`key - query`."""
    query, key = (
        size(loop_symbol(axis) if shape[axis] != 1 else 0)
        for axis in range(len(shape) - 2, len(shape))
    )
    return key - query


def _band(steps: _Steps, parts: _Parts) -> Band:
    """Faint keys count as hidden only if every query is sure to have a neutral one."""
    *_, queries, keys = steps.domain.shape
    band, _ = _band_of(steps, steps.negation(parts.hides))
    neutral, is_exact = _band_of(steps, parts.is_neutral)
    low = 1 - queries if neutral.low is None else neutral.low
    high = keys - 1 if neutral.high is None else neutral.high
    is_never_empty = min(high.low, (keys - queries - low).low, (high - low).low) >= 0
    is_rest_faint = steps.either(parts.hides, parts.is_faint) == steps.negation(parts.is_neutral)
    return neutral if is_exact and is_never_empty and is_rest_faint else band


def _band_of(steps: _Steps, condition: int) -> tuple[Band, bool]:
    """A band that holds every point at which `condition` does, and whether it holds no other."""
    shape = steps.domain.shape
    distance, lows, highs, is_exact = _distance(shape), [], [], True
    for term in _conjuncts(steps, condition):
        limit = steps.limit(term)
        if limit is not None and _is_bound(distance - limit, shape):
            lows.append(distance - limit)
        elif limit is not None and _is_bound(limit + distance, shape):
            highs.append(limit + distance)
        else:
            is_exact = is_exact and term == steps.true
    low, high = reduce(maximum, lows) if lows else None, reduce(minimum, highs) if highs else None
    return Band(low, high), is_exact


def _is_bound(formula: Size, shape: Sequence[Size]) -> bool:
    """The kernels take a bound in 32 bits, as they do the lengths."""
    lengths = shape[-2].symbols | shape[-1].symbols
    if not formula.symbols.isdisjoint(map(loop_symbol, range(len(shape)))):
        return False
    return max(map(abs, formula.substitute(dict.fromkeys(lengths, 1)).bounds)) < 2**30


def _conjuncts(steps: _Steps, condition: int) -> Iterator[int]:
    match steps.steps[condition], steps.steps[steps.negation(condition)]:
        case Apply(name="arith.andi", operands=operands), _:
            terms = list(operands)
        case _, Apply(name="arith.ori", operands=operands):
            terms = list(map(steps.negation, operands))
        case _:
            yield condition
            return
    for term in terms:
        yield from _conjuncts(steps, term)
