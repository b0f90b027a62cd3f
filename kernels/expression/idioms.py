"""Rewrites a few chains of ops that have a much shorter form together than one by one.

Each makes a sigmoid curve. Alone, `erf` and `tanh` need a second polynomial for their relative
accuracy near zero, which adding 1 throws away. A divisor of 1 or more needs no scaling.
"""

from dataclasses import replace
from functools import lru_cache

from ridgeline.ir.bodies import Apply, Body, Extract, Literal, Step
from ridgeline.ir.dtypes import F32
from ridgeline.kernels.expression.steps import LOGISTIC, ONE_PLUS_ERF, ONE_PLUS_TANH

_PLUS_ONE = {"math.erf": ONE_PLUS_ERF, "math.tanh": ONE_PLUS_TANH}


@lru_cache(maxsize=256)
def shortened(body: Body, step: int) -> Body:
    """A body whose one result has the value of that step."""
    steps: list[Step] = []
    placed: dict[int, int] = {}
    for position in body.needed_for(step):
        own = body.steps[position]
        if isinstance(own, Apply | Extract):
            own = replace(own, operands=tuple(placed[at] for at in own.operands))
        steps.append(_idiom(own, steps) or own)
        placed[position] = len(steps) - 1
    return Body(tuple(steps), (placed[step],))


def _idiom(step: Step, steps: list[Step]) -> Apply | None:
    """It may add to `steps`."""
    if step.dtype.bits > F32.bits:
        return None
    match step, _less_one(step, steps):
        case _, Apply(name=name, operands=(x,)) if name in _PLUS_ONE:
            return Apply(step.dtype, _PLUS_ONE[name], (_without_division(x, steps),))
        # Its relative error grows with the argument, but stays far below a narrow type's rounding.
        case Apply(name="arith.divf", operands=(top, bottom)), _ if step.dtype.bits < F32.bits:
            negated = _operand(_less_one(steps[bottom], steps), "math.exp")
            argument = None if negated is None else _operand(steps[negated], "arith.negf")
            if argument is not None and _is_one(steps[top]):
                return Apply(step.dtype, LOGISTIC, (argument,))
    return None


def _less_one(step: Step, steps: list[Step]) -> Step | None:
    """What it adds 1 to."""
    match step:
        case Apply(name="arith.addf", operands=(left, right)):
            if _is_one(steps[right]):
                return steps[left]
            return steps[right] if _is_one(steps[left]) else None
    return None


def _without_division(position: int, steps: list[Step]) -> int:
    """A curve this flat does not need its argument's last bit."""
    match steps[position]:
        case Apply(name="arith.divf", operands=(x, divisor)) as step if step.dtype == F32:
            if isinstance(by := steps[divisor], Literal) and 2**-100 < abs(by.number) < 2**100:
                product = Apply(F32, "arith.mulf", (x, len(steps)))
                steps += [Literal.of(F32, 1 / by.number), product]
                return len(steps) - 1
    return position


def _operand(step: Step | None, name: str) -> int | None:
    return step.operands[0] if isinstance(step, Apply) and step.name == name else None


def _is_one(step: Step) -> bool:
    return isinstance(step, Literal) and step.number == 1
