"""Follows each bit of an integer through shifts, masks and casts, at compile time.

However a program spells the unpacking of a narrow number, it then comes out as a `Field` of a word.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from ridgeline.ir.bodies import Apply


class Bit(NamedTuple):
    """One of a `word` that is known only at run time."""

    word: Hashable
    place: int
    is_inverted: bool = False


# Lowest first.
Bits: TypeAlias = tuple[Bit | bool, ...]

_ZERO_EXTENDING = ("extui", "index_castui", "trunci", "bitcast")
_ON_CONSTANTS: dict[str, Callable[[int, int], int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "minsi": min,
    "maxsi": max,
    "eq": operator.eq,
    "ne": operator.ne,
    "slt": operator.lt,
    "sle": operator.le,
    "sgt": operator.gt,
    "sge": operator.ge,
}


def bits_of_number(number: int, width: int) -> Bits:
    return tuple(bool(number >> place & 1) for place in range(width))


def bits_of_word(word: Hashable, low: int, width: int) -> Bits:
    return tuple(Bit(word, low + place) for place in range(width))


def number_of(bits: Bits, *, signed: bool = True) -> int | None:
    if not all(isinstance(bit, bool) for bit in bits):
        return None
    number = sum(1 << place for place, bit in enumerate(bits) if bit)
    return number - (1 << len(bits) if signed and bits[-1] else 0)


def fold(step: Apply, operands: Sequence[Bits]) -> Bits | None:
    """The bits of an op on integers, if each is a constant or one bit of an operand."""
    name, width = step.predicate or step.name.removeprefix("arith."), step.dtype.bits
    match operands:
        case [bits] if name in _ZERO_EXTENDING:
            return _resized(bits, width, False)
        case [bits] if name in ("extsi", "index_cast"):
            return _resized(bits, width, bits[-1])
        case [left, right] if name in ("andi", "ori", "xori"):
            found = [_logic(name, *pair) for pair in zip(left, right, strict=True)]
            return None if None in found else tuple(bit for bit in found if bit is not None)
        case [left, right] if (amount := number_of(right)) is not None:
            if name in _ON_CONSTANTS and (number := number_of(left)) is not None:
                return bits_of_number(_ON_CONSTANTS[name](number, amount), width)
            return _shifted(name, left, amount)
    return None


def _resized(bits: Bits, width: int, filler: Bit | bool) -> Bits:
    return (*bits, *[filler] * width)[:width]


def _logic(name: str, left: Bit | bool, right: Bit | bool) -> Bit | bool | None:
    known, other = (left, right) if isinstance(left, bool) else (right, left)
    if not isinstance(known, bool):
        return None
    if name != "xori":
        return other if known == (name == "andi") else known
    if isinstance(other, bool):
        return other != known
    return other._replace(is_inverted=other.is_inverted != known)


def _shifted(name: str, bits: Bits, amount: int) -> Bits | None:
    """Also by a product, a quotient or a remainder."""
    width, is_natural = len(bits), name.endswith("ui") or bits[-1] is False
    if not name.startswith("sh"):
        amount = amount.bit_length() - 1 if amount > 0 and amount.bit_count() == 1 else -1
    if not 0 <= amount < width:
        return None
    if name in ("shli", "muli"):
        return (*[False] * amount, *bits)[:width]
    if name in ("shrsi", "floordivsi"):
        return _resized(bits[amount:], width, bits[-1])
    if name in ("shrui", "divui", "divsi") and is_natural:
        return _resized(bits[amount:], width, False)
    if name in ("remui", "remsi") and is_natural:
        return _resized(bits[:amount], width, False)
    return None


@dataclass(frozen=True)
class Field:
    """The natural number in `width` bits of `word` from `low` on, after an xor with `flips`."""

    word: Hashable
    low: int
    width: int
    flips: int = 0

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1


@dataclass(frozen=True)
class FieldSum:
    """An integer, exactly: the fields that are `added`, less those `subtracted`, plus `offset`."""

    added: tuple[Field, ...] = ()
    subtracted: tuple[Field, ...] = ()
    offset: int = 0

    @staticmethod
    def of(bits: Bits, *, signed: bool) -> "FieldSum | None":
        """A signed field becomes a natural one, by inverting its sign."""
        if (number := number_of(bits, signed=signed)) is not None:
            return FieldSum(offset=number)
        first, top = bits[0], bits[-1]
        if isinstance(first, bool):
            return None
        run = [
            bit
            for place, bit in enumerate(bits)
            if isinstance(bit, Bit) and (bit.word, bit.place) == (first.word, first.place + place)
        ]
        has_sign = signed and top == run[-1]
        if bits != _resized(tuple(run), len(bits), top if has_sign else False):
            return None
        sign = has_sign << len(run) - 1
        flips = sum(bit.is_inverted << place for place, bit in enumerate(run)) ^ sign
        field = Field(first.word, first.place, len(run), flips)
        return FieldSum((field,), offset=-sign) if run[-1].place < first.place + len(run) else None

    @property
    def bounds(self) -> tuple[int, int]:
        most, least = (sum(field.mask for field in side) for side in (self.added, self.subtracted))
        return self.offset - least, self.offset + most

    def fits(self, bits: int, *, signed: bool) -> bool:
        low, high = self.bounds
        start = -(1 << bits - 1) if signed else 0
        return start <= low and high < start + (1 << bits)

    def plus(self, number: int) -> "FieldSum":
        return replace(self, offset=self.offset + number)

    def __neg__(self) -> "FieldSum":
        return FieldSum(self.subtracted, self.added, -self.offset)

    def __add__(self, other: "FieldSum") -> "FieldSum":
        fields = self.added + other.added, self.subtracted + other.subtracted
        return FieldSum(*fields, self.offset + other.offset)
