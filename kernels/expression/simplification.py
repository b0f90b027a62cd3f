"""Rebuilds expressions with what is known of the points at which they are evaluated.

Integer arithmetic on positions becomes one `Position`, even after IREE has flattened the loops.
A comparison of such numbers becomes `position >= 0` or a constant, and a gather by them a `Read`.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ridgeline.ir.arrays import to_numpy
from ridgeline.ir.bodies import Apply, Literal, SizeValue
from ridgeline.ir.dtypes import F32, I1, I64, INDEX, DType
from ridgeline.ir.indexing import Domain
from ridgeline.ir.sizes import Size, Symbol, size, total
from ridgeline.kernels.expression.steps import (
    Expression,
    Gather,
    Layout,
    Placeholder,
    Position,
    Read,
    Step,
    renumbered,
)

_CASTS = ("arith.index_cast", "arith.index_castui", "arith.extsi", "arith.extui", "arith.trunci")
_QUOTIENTS = ("arith.divsi", "arith.divui", "arith.floordivsi")
_REMAINDERS = ("arith.remsi", "arith.remui")
# By an op's predicate, or else its name.
_FOLDED: dict[str, Callable[..., float]] = {
    "arith.extf": float,
    "arith.truncf": float,
    "arith.addf": operator.add,
    "arith.subf": operator.sub,
    "arith.mulf": operator.mul,
    "oeq": operator.eq,
    "une": operator.ne,
}
# No memory holds a tensor with a longer axis.
_LONGEST_AXIS = 2**48


class Simplifier:
    """Collects steps over the points of `domain`. Equal steps are shared.

    `divided` has each axis, and a number of its points, by which a split would remove a division.
    Unless it `trusts_sizes` to agree, a gather stays one where that might not hold.
    """

    def __init__(self, domain: Domain, *, trusts_sizes: bool = True) -> None:
        self.domain, self._trusts_sizes = domain, trusts_sizes
        self.steps: list[Step] = []
        self.divided: list[tuple[int, int]] = []
        self._positions: dict[Step, int] = {}
        self._formulas: dict[int, Size] = {}
        self.false, self.true = (self.add(Literal(I1, truth)) for truth in (0, 1))

    def copy(self, expression: Expression, step: int, placeholder: int | None = None) -> int:
        """Adds a step of `expression`, with all that it needs and perhaps another `placeholder`."""
        placed: dict[int, int] = {}
        for position in expression.needed_for(step):
            own = expression.steps[position]
            if isinstance(own, Placeholder) and placeholder is not None:
                own = Apply(own.dtype, "arith.truncf", (placeholder,))
                placed[position] = placeholder if own.dtype == F32 else self.add(own)
            else:
                placed[position] = self.add(renumbered(own, placed))
        return placed[step]

    def extract(self, *roots: int) -> tuple[Expression, list[int]]:
        """The least expression that has these steps, and their positions there."""
        needed = Expression(tuple(self.steps), ()).needed_for(*roots)
        placed = {position: number for number, position in enumerate(needed)}
        steps = tuple(renumbered(self.steps[position], placed) for position in needed)
        return Expression(steps, ()), [placed[root] for root in roots]

    def add(self, step: Step) -> int:
        """The position of a step that has the value of `step`."""
        if (formula := self._formula_of(step)) is not None:
            return self._integer(formula, step.dtype)
        simpler = self._simpler(step)
        return self._keep(step) if simpler is None else simpler

    def apply(self, name: str, dtype: DType, *operands: int, predicate: str | None = None) -> int:
        return self.add(Apply(dtype, f"arith.{name}", operands, predicate))

    def both(self, left: int, right: int) -> int:
        return self.apply("andi", I1, left, right)

    def either(self, left: int, right: int) -> int:
        return self.apply("ori", I1, left, right)

    def negation(self, condition: int) -> int:
        return self.apply("xori", I1, condition, self.true)

    def select(self, condition: int, chosen: int, other: int) -> int:
        return self.apply("select", self.steps[chosen].dtype, condition, chosen, other)

    def number(self, position: int) -> float | None:
        step = self.steps[position]
        return step.number if isinstance(step, Literal) else None

    def limit(self, condition: int) -> Size | None:
        """The formula that is 0 or more just where `condition` holds, if there is one."""
        match self.steps[condition]:
            case Apply(name="arith.cmpi", predicate="sge", operands=(left, right)):
                return self._formulas.get(left) if self.number(right) == 0 else None
        return None

    def index_within(self, index: int, extent: Size) -> Size | None:
        """The formula of a step, if it is linear and stays below `extent`."""
        if (formula := self._formulas.get(index)) is None:
            return None
        margins = map(self.domain.lowest, (formula, extent - 1 - formula))
        if self._trusts_sizes:
            fits = (m is None or (m.high if extent.static is None else m.low) >= 0 for m in margins)
        else:
            fits = (m is not None and m.low >= 0 for m in margins)
        return formula if all(fits) else None

    def _keep(self, step: Step) -> int:
        if step not in self._positions:
            self._positions[step] = len(self.steps)
            self.steps.append(step)
        return self._positions[step]

    def _integer(self, formula: Size, dtype: DType) -> int:
        layout = self._layout(formula)
        if formula.static is not None:
            position = self._keep(Literal(dtype, formula.static))
        elif dtype != INDEX:
            position = self._keep(Apply(dtype, _CASTS[0], (self._integer(formula, INDEX),)))
        elif layout.offset == formula:
            position = self._keep(SizeValue(INDEX, formula))
        else:
            position = self._keep(Position(INDEX, layout))
        self._formulas[position] = formula
        return position

    def _layout(self, formula: Size) -> Layout:
        return Layout.of(formula, len(self.domain.shape))

    def _formula_of(self, step: Step) -> Size | None:
        """The step's value, if it is an integer that is linear in the point."""
        if step.dtype.is_float or step.dtype == I1:
            return None
        match step:
            case Literal():
                return size(int(step.number))
            case SizeValue():
                return step.size
            case Position():
                return step.layout.formula
            case Apply() if all(operand in self._formulas for operand in step.operands):
                return self._arithmetic(step, [self._formulas[at] for at in step.operands])
        return None

    def _arithmetic(self, step: Apply, operands: Sequence[Size]) -> Size | None:
        source = self.steps[step.operands[0]].dtype if operands else step.dtype
        match step.name, operands:
            case name, [value] if name in _CASTS and source.bits == step.dtype.bits:
                return value
            case name, [value] if name in _CASTS:
                if name.endswith("ui") and not self.domain.is_natural(value):
                    return None
                result = value
            case "arith.addi", [left, right]:
                result = left + right
            case "arith.subi", [left, right]:
                result = left - right
            case "arith.muli", [left, right] if self._is_uniform(left) or self._is_uniform(right):
                result = left * right
            case name, [left, right] if name in _QUOTIENTS + _REMAINDERS:
                parts = self.domain.divide(left, right) if self._is_uniform(right) else None
                if parts is None and right.static:
                    self.divided += self.domain.splits_for(left, right.static)
                return parts[name in _REMAINDERS] if parts else None
            case _:
                return None
        return result if self._fits(result, step.dtype) else None

    def _is_uniform(self, formula: Size) -> bool:
        return self._layout(formula).offset == formula

    def _fits(self, formula: Size, dtype: DType) -> bool:
        """Whether it cannot wrap. Sizes are multiplied as `index` only to count elements."""
        shape = self.domain.shape

        def longest(symbol: Symbol) -> Symbol | int:
            if symbol.low < 0 or not any(extent.is_multiple_of(symbol) for extent in shape):
                return symbol
            is_count = dtype == INDEX
            return 1 if is_count else replace(symbol, high=min(symbol.high, _LONGEST_AXIS))

        caps = {s: longest(s) for part in (*shape, formula) for s in part.symbols}
        extents = tuple(extent.substitute(caps) for extent in shape)
        return self._layout(formula.substitute(caps)).reach(extents) < 1 << dtype.bits - 1

    def _simpler(self, step: Step) -> int | None:
        match step:
            case Gather(view=view) if None not in map(self.index_within, step.operands, view.shape):
                pairs = zip(step.operands, view.strides, strict=True)
                element = view.offset + total(self._formulas[i] * stride for i, stride in pairs)
                return self._keep(Read(step.dtype, view.buffer, self._layout(element)))
            case Apply(name="arith.cmpi", operands=(left, right), predicate=str(predicate)):
                return self._comparison(predicate, left, right)
            case Apply(name="arith.select", operands=(condition, chosen, other)):
                return self._selection(condition, chosen, other)
            case Apply(name="arith.andi" | "arith.ori" | "arith.xori") if step.dtype == I1:
                return self._logic(step.name, *sorted(step.operands))
            case Apply(name="arith.uitofp", operands=(flag,)) if self.steps[flag].dtype == I1:
                return self.select(flag, *(self.add(Literal.of(step.dtype, n)) for n in (1, 0)))
            case Apply() if (step.predicate or step.name) in _FOLDED:
                return self._folded(step)
        return None

    def _folded(self, step: Apply) -> int | None:
        """Of constants, or of a choice between two, as in `(1 - mask) * lowest`."""
        numbers = [self.number(operand) for operand in step.operands]
        if None not in numbers:
            return self._constant(step, _FOLDED[step.predicate or step.name](*numbers))
        if numbers.count(None) > 1:
            return None
        at = numbers.index(None)
        match self.steps[step.operands[at]]:
            case Apply(name="arith.select", operands=(condition, *arms)) if all(
                self.number(arm) is not None for arm in arms
            ):
                before, after = step.operands[:at], step.operands[at + 1 :]
                cases = (replace(step, operands=(*before, arm, *after)) for arm in arms)
                return self.select(condition, *map(self.add, cases))
        return None

    def _constant(self, step: Apply, number: float) -> int | None:
        """Arithmetic is folded only where it is exact."""
        with np.errstate(over="ignore"):
            rounded = float(to_numpy(step.dtype).type(number))
        is_known = rounded == number or (step.name == "arith.truncf" and step.dtype.bits >= 16)
        return self._keep(Literal.of(step.dtype, rounded)) if is_known else None

    def _comparison(self, predicate: str, left: int, right: int) -> int | None:
        if left == right and predicate in ("eq", "ne"):
            return self.true if predicate == "eq" else self.false
        match self.steps[left]:
            case Apply(name="math.absi", operands=(signed,)) if predicate[0] == "s":
                return self._magnitude_comparison(predicate, signed, right)
        if left not in self._formulas or right not in self._formulas:
            return None
        sides = self._formulas[left], self._formulas[right]
        gap = sides[0] - sides[1]
        is_signed = not predicate.startswith("u") or all(map(self.domain.is_natural, sides))
        if not is_signed or not self._fits(gap * 2, I64):
            return None
        if predicate in ("eq", "ne"):
            is_equal = self.both(self._is_natural(gap), self._is_natural(0 - gap))
            return is_equal if predicate == "eq" else self.negation(is_equal)
        excess = {"ge": gap, "gt": gap - 1, "le": 0 - gap, "lt": -1 - gap}
        return self._is_natural(excess[predicate[1:]])

    def _magnitude_comparison(self, predicate: str, signed: int, bound: int) -> int | None:
        """As of a window that reaches both ways."""
        if signed not in self._formulas:
            return None
        dtype = self.steps[signed].dtype
        negated = self.apply("subi", dtype, self.add(Literal(dtype, 0)), signed)
        if negated not in self._formulas:
            return None
        sides = (self.apply("cmpi", I1, x, bound, predicate=predicate) for x in (signed, negated))
        return self.both(*sides) if predicate[1] == "l" else self.either(*sides)

    def _is_natural(self, formula: Size) -> int:
        if self.domain.is_natural(formula):
            return self.true
        if self.domain.is_natural(-1 - formula):
            return self.false
        operands = self._integer(formula, INDEX), self._integer(size(0), INDEX)
        return self._keep(Apply(I1, "arith.cmpi", operands, "sge"))

    def _selection(self, condition: int, chosen: int, other: int) -> int | None:
        if condition in (self.true, self.false) or chosen == other:
            return other if condition == self.false else chosen
        if chosen in (self.true, self.false):
            if chosen == self.true:
                return self.either(condition, other)
            return self.both(self.negation(condition), other)
        if other in (self.true, self.false):
            return self.select(self.negation(condition), other, chosen)
        return None

    def _logic(self, name: str, first: int, second: int) -> int | None:
        """The constants come first, since they are the first steps."""
        if name != "arith.xori":
            neutral = self.true if name == "arith.andi" else self.false
            if first in (neutral, second):
                return second
            if second == neutral or first in (self.true, self.false):
                return first
            return None
        if first != self.true:
            return second if first == self.false else None
        if second == self.true:
            return self.false
        if (limit := self.limit(second)) is not None:
            return self._is_natural(-1 - limit)
        match self.steps[second]:
            case Apply(name="arith.xori", operands=(original, self.true)):
                return original
        return self._keep(Apply(I1, name, (second, self.true)))


def pruned(expression: Expression, domain: Domain, *steps: int) -> tuple[Expression, list[int]]:
    """The least expression that gives these steps, and their positions there."""
    simplifier = Simplifier(domain)
    return simplifier.extract(*(simplifier.copy(expression, step) for step in steps))


def simplified(expression: Expression, domain: Domain) -> Expression:
    simplifier = Simplifier(domain, trusts_sizes=False)
    roots = [simplifier.copy(expression, write.step) for write in expression.writes]
    simpler, steps = simplifier.extract(*roots)
    writes = zip(expression.writes, steps, strict=True)
    return replace(simpler, writes=tuple(replace(write, step=step) for write, step in writes))


def divides_integers(expression: Expression) -> bool:
    names = (step.name for step in expression.steps if isinstance(step, Apply))
    return any(name in _QUOTIENTS + _REMAINDERS for name in names)
