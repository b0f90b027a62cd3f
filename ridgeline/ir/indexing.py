"""What is known of a formula of loops, each of which runs from 0 to just below its extent."""

from dataclasses import dataclass
from functools import lru_cache

from ridgeline.ir.dispatch import Shape, loop_symbol
from ridgeline.ir.sizes import Size, size, total


@lru_cache(maxsize=4096)
def linear_parts(formula: Size, rank: int) -> tuple[Size, Shape] | None:
    """The offset and the stride along each loop, if those are all that there is to it."""
    origin = {loop_symbol(loop): 0 for loop in range(rank)}
    offset = formula.substitute(origin)
    strides = tuple(formula.substitute({**origin, loop: 1}) - offset for loop in origin)
    return (offset, strides) if formula == linear(offset, strides) else None


def linear(offset: Size, strides: Shape) -> Size:
    return offset + total(stride * loop_symbol(loop) for loop, stride in enumerate(strides))


@dataclass(frozen=True)
class Domain:
    """The points of `shape`."""

    shape: Shape

    def is_natural(self, formula: Size) -> bool:
        """Whether it is provably 0 or more."""
        lowest = self.lowest(formula)
        return lowest is not None and lowest.low >= 0

    def lowest(self, formula: Size) -> Size | None:
        """None where a stride may have either sign."""
        if (parts := linear_parts(formula, len(self.shape))) is None:
            return None
        offset, strides = parts
        if any(stride.low < 0 < stride.high for stride in strides):
            return None
        return offset + total(
            s * (n - 1) for s, n in zip(strides, self.shape, strict=True) if s.low < 0
        )

    def divide(self, formula: Size, divisor: Size) -> tuple[Size, Size] | None:
        """The quotient and the remainder of a natural number, where both are linear."""
        parts = linear_parts(formula, len(self.shape))
        if parts is None or divisor.low < 0 or divisor == 0 or not self.is_natural(formula):
            return None
        offset, strides = parts
        whole = (stride.exact_quotient(divisor) for stride in strides)
        steps = tuple(size(0) if stride is None else stride for stride in whole)
        quotient = linear(_whole_times(offset, divisor), steps)
        remainder = formula - quotient * divisor
        fits = self.is_natural(remainder) and self.is_natural(divisor - 1 - remainder)
        return (quotient, remainder) if fits else None

    def splits_for(self, formula: Size, divisor: int) -> list[tuple[int, int]]:
        """Each loop that takes `formula` evenly through multiples of `divisor`, and its period."""
        _, strides = linear_parts(formula, len(self.shape)) or (formula, ())
        steps = ((loop, stride.static or divisor) for loop, stride in enumerate(strides))
        periods = ((loop, divisor // s) for loop, s in steps if 0 < s < divisor and not divisor % s)
        return [
            (at, n) for at, n in periods if self.shape[at].is_multiple_of(n) and self.shape[at] != n
        ]

    def indices(self, element: Size, shape: Shape) -> tuple[Size, ...] | None:
        """Where the row-major position `element` lies in `shape`, if each index is linear."""
        indices: list[Size] = []
        for extent in shape[:0:-1]:
            if (parts := self.divide(element, extent)) is None:
                return None
            element, index = parts
            indices.append(index)
        return (element, *reversed(indices))[: len(shape)]


def _whole_times(formula: Size, divisor: Size) -> Size:
    """How often `divisor` plainly goes into it, term by term."""
    times = []
    for monomial, coefficient in formula.terms:
        scale = divisor.terms[0][1]
        multiple = Size(((monomial, 1),)) * (coefficient - coefficient % scale)
        if (quotient := multiple.exact_quotient(divisor)) is not None:
            times.append(quotient)
    return total(times)
