"""Integer formulas of run-time sizes.

A `Size` is a polynomial in normal form, so `12 * batch // 12 == batch` holds structurally. One
type serves shapes, strides, costs, grids and launch conditions: it is evaluated for an estimate,
stored in a report, or emitted as IR.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any, Final, Literal, TypeAlias

UNBOUNDED = 2**63 - 1
# Ends the stored name of a symbol that is not exact.
_INEXACT_MARK = "~"

# Matching and predicting work out the same few formulas again and again.
_remembered = lru_cache(maxsize=2**14)

Function = Literal["floordiv", "mod", "min", "max", "less"]

_FUNCTIONS: dict[Function, Callable[[int, int], int]] = {
    # A divisor is zero only for an empty tensor, whose other sizes do not matter.
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "less": lambda a, b: int(a < b),
}


@dataclass(frozen=True)
class Symbol:
    """An integer known at run time, with what the program assumes about it.

    `formula` is set for a derived value, such as a product of two sizes. Unless the symbol
    `is_exact`, it holds only if nothing in the program's arithmetic wraps or is negative.
    """

    name: str
    low: int = 0
    high: int = UNBOUNDED
    divisor: int = 1
    formula: Size | None = None
    is_exact: bool = True

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    @property
    def exact_formula(self) -> Size | None:
        return self.formula if self.is_exact else None


def with_sources(symbols: Iterable[Symbol]) -> Iterator[Symbol]:
    """The symbols, and those from which any of them is derived."""
    for symbol in symbols:
        yield symbol
        if symbol.formula is not None:
            yield from with_sources(symbol.formula.symbols)


def input_symbol_name(position: int, axis: int | None) -> str:
    """The name of a dimension of a function's input, or of the input itself if it is a number."""
    return f"input{position}" if axis is None else f"input{position}.dim{axis}"


@dataclass(frozen=True)
class Call:
    """A function that polynomials cannot express. Divisions take non-negative operands."""

    function: Function
    left: Size
    right: Size

    def __str__(self) -> str:
        return f"{self.function}({self.left}, {self.right})"


Atom: TypeAlias = Symbol | Call
Monomial: TypeAlias = tuple[Atom, ...]


class Size:
    """A sum of monomials with non-zero coefficients. Build one with `size` and the operators.

    `==` asks whether two sizes are provably equal, and accepts a plain `int`.
    """

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms: Final = terms
        # The constant term comes last, so it is first only where it is alone.
        monomial, coefficient = terms[0] if terms else ((), 0)
        self.static: Final = None if monomial else coefficient

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Size):
            return self.terms == other.terms
        return other is not None and self.static == other

    def __hash__(self) -> int:
        return self._hash

    # Formulas share their parts, so walking one afresh takes time exponential in its depth.
    @cached_property
    def _hash(self) -> int:
        return hash(self.terms if self.static is None else self.static)

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves the cached hash behind: names hash differently in each process.
        return Size, (self.terms,)

    def __bool__(self) -> bool:
        raise TypeError(f"the size {self} has no truth value; compare it or read its bounds")

    def __add__(self, other: SizeLike) -> Size:
        return _sum(self, size(other), 1)

    def __sub__(self, other: SizeLike) -> Size:
        return _sum(self, size(other), -1)

    def __rsub__(self, other: int) -> Size:
        return size(other) - self

    def __mul__(self, other: SizeLike) -> Size:
        return _product(self, size(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, other: SizeLike) -> Size:
        quotient = self.exact_quotient(other)
        return _call("floordiv", self, size(other)) if quotient is None else quotient

    def __mod__(self, other: SizeLike) -> Size:
        return size(0) if self.is_multiple_of(other) else _call("mod", self, size(other))

    @_remembered
    def ceil_div(self, other: SizeLike) -> Size:
        return self // other if self.is_multiple_of(other) else (self + other - 1) // other

    def round_up(self, multiple: SizeLike) -> Size:
        return self if self.is_multiple_of(multiple) else self.ceil_div(multiple) * multiple

    @_remembered
    def exact_quotient(self, other: SizeLike) -> Size | None:
        """`self / other` where `other` is one term that divides each of ours."""
        if len(size(other).terms) != 1:
            return None
        ((factors, scale),) = size(other).terms
        quotient = []
        for monomial, coefficient in self.terms:
            rest = list(monomial)
            for factor in factors:
                if factor not in rest:
                    return None
                rest.remove(factor)
            if coefficient % scale:
                return None
            quotient.append((tuple(rest), coefficient // scale))
        return _collect(quotient)

    def is_multiple_of(self, other: SizeLike) -> bool:
        if modulus := size(other).static:
            return self.divisor % modulus == 0
        return self.exact_quotient(other) is not None

    @cached_property
    def divisor(self) -> int:
        """The largest number known to divide this size; 0 for zero, which every number divides."""
        return math.gcd(*(c * math.prod(map(_atom_divisor, m)) for m, c in self.terms))

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """Inclusive limits, which need not be tight."""
        low = high = 0
        for monomial, coefficient in self.terms:
            ends = (coefficient, coefficient)
            for atom in monomial:
                corners = [a * b for a in ends for b in _atom_bounds(atom)]
                ends = (min(corners), max(corners))
            low, high = low + ends[0], high + ends[1]
        return low, high

    @property
    def low(self) -> int:
        return self.bounds[0]

    @property
    def high(self) -> int:
        return self.bounds[1]

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        found: set[Symbol] = set()
        for monomial, _ in self.terms:
            for atom in monomial:
                if isinstance(atom, Call):
                    found |= atom.left.symbols | atom.right.symbols
                else:
                    found.add(atom)
        return frozenset(found)

    def evaluate(self, value_of: Callable[[Symbol], int]) -> int:
        """The value when each symbol has `value_of(symbol)`."""
        if self.static is not None:
            return self.static
        result = 0
        for monomial, term in self.terms:
            for atom in monomial:
                if isinstance(atom, Symbol):
                    term *= value_of(atom)
                else:
                    left, right = atom.left.evaluate(value_of), atom.right.evaluate(value_of)
                    term *= _FUNCTIONS[atom.function](left, right)
            result += term
        return result

    def substitute(self, replacements: Mapping[Symbol, SizeLike]) -> Size:
        if self.symbols.isdisjoint(replacements):
            return self

        def replace(atom: Atom) -> SizeLike:
            if isinstance(atom, Symbol):
                return replacements.get(atom, atom)
            operands = atom.left.substitute(replacements), atom.right.substitute(replacements)
            return _BUILDERS[atom.function](*operands)

        return total(product(map(replace, monomial)) * c for monomial, c in self.terms)

    def __repr__(self) -> str:
        return self._spelling

    @cached_property
    def _spelling(self) -> str:
        def spell(monomial: Monomial, coefficient: int) -> str:
            scale = [] if coefficient == 1 and monomial else [coefficient]
            return "*".join(map(str, [*scale, *monomial]))

        return " + ".join(spell(*term) for term in self.terms) or "0"


SizeLike: TypeAlias = Size | Symbol | int


def size(value: SizeLike) -> Size:
    return value if isinstance(value, Size) else _lone(value)


@lru_cache(maxsize=4096, typed=True)
def _lone(value: Symbol | int) -> Size:
    if isinstance(value, Symbol):
        return size(value.low) if value.low == value.high else Size((((value,), 1),))
    return Size((((), operator.index(value)),) if value else ())


@_remembered
def _sum(left: Size, right: Size, sign: int) -> Size:
    return _collect((*left.terms, *((m, c * sign) for m, c in right.terms)))


@_remembered
def _product(left: Size, right: Size) -> Size:
    return _collect(
        (tuple(sorted(one + other, key=str)), a * b)
        for one, a in left.terms
        for other, b in right.terms
    )


def total(values: Iterable[SizeLike]) -> Size:
    addends = [addend for addend in map(size, values) if addend.terms]
    if len(addends) <= 1:
        return addends[0] if addends else size(0)
    return _collect(term for addend in addends for term in addend.terms)


def product(values: Iterable[SizeLike]) -> Size:
    return reduce(operator.mul, values, size(1))


def minimum(left: SizeLike, right: SizeLike) -> Size:
    gap = size(left) - right
    if gap.high <= 0 or gap.low >= 0:
        return size(left if gap.high <= 0 else right)
    return _call("min", size(left), size(right))


def maximum(left: SizeLike, right: SizeLike) -> Size:
    gap = size(left) - right
    if gap.high <= 0 or gap.low >= 0:
        return size(right if gap.high <= 0 else left)
    return _call("max", size(left), size(right))


def less(left: SizeLike, right: SizeLike) -> Size:
    """1 where `left < right`, else 0. Conditions combine as `a * b` (and) and `1 - a` (not)."""
    gap = size(left) - right
    if gap.high < 0 or gap.low >= 0:
        return size(int(gap.high < 0))
    return _call("less", size(left), size(right))


def divides(divisor: int, value: SizeLike) -> Size:
    """1 where `value` is a multiple of `divisor`, else 0."""
    return less(size(value) % divisor, 1)


def choose(condition: Size, if_one: SizeLike, if_zero: SizeLike) -> Size:
    return condition * if_one + (1 - condition) * if_zero


_BUILDERS: dict[Function, Callable[[Size, Size], Size]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": minimum,
    "max": maximum,
    "less": less,
}


def covering(count: SizeLike) -> int:
    """The least power of two that `count` never exceeds."""
    return 1 << max(size(count).high - 1, 0).bit_length()


def magnitude(formula: Size) -> int:
    """Orders sizes, taking a dynamic one as large. No result may rest on it."""
    return formula.evaluate(lambda symbol: min(max(symbol.low, 1024), symbol.high))


def to_json(value: Size) -> Any:
    """An integer, or a list of `[coefficient, atom, ...]` terms."""

    def atom_json(atom: Atom) -> Any:
        if isinstance(atom, Call):
            return [atom.function, to_json(atom.left), to_json(atom.right)]
        return {
            "name": atom.name if atom.is_exact else atom.name + _INEXACT_MARK,
            "low": atom.low,
            "high": atom.high,
            "divisor": atom.divisor,
            "formula": None if atom.formula is None else to_json(atom.formula),
        }

    if value.static is not None:
        return value.static
    return [[c, *map(atom_json, monomial)] for monomial, c in value.terms]


def from_json(data: Any) -> Size:
    def read_atom(atom: Any) -> SizeLike:
        if isinstance(atom, list):
            return _BUILDERS[atom[0]](from_json(atom[1]), from_json(atom[2]))
        formula = None if atom["formula"] is None else from_json(atom["formula"])
        name, mark, _ = str(atom["name"]).partition(_INEXACT_MARK)
        return Symbol(name, atom["low"], atom["high"], atom["divisor"], formula, is_exact=not mark)

    if isinstance(data, int):
        return size(data)
    return total(product(map(read_atom, atoms)) * int(c) for c, *atoms in data)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    sums: dict[Monomial, int] = defaultdict(int)
    for monomial, coefficient in terms:
        sums[monomial] += coefficient
    kept = [term for term in sums.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (not term[0], [str(atom) for atom in term[0]]))
    return Size(tuple(kept))


@_remembered
def _call(function: Function, left: Size, right: Size) -> Size:
    if left.static is not None and right.static is not None:
        return size(_FUNCTIONS[function](left.static, right.static))
    call = Call(function, left, right)
    low, high = _atom_bounds(call)
    return size(low) if low == high else Size((((call,), 1),))


def _atom_bounds(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return atom.low, atom.high
    (left_low, left_high), (right_low, right_high) = atom.left.bounds, atom.right.bounds
    match atom.function:
        case "floordiv":
            low = max(left_low, 0) // right_high if right_low > 0 else 0
            return low, left_high // max(right_low, 1)
        case "mod":
            return 0, max(0, min(left_high, right_high - 1))
        case "min":
            return min(left_low, right_low), min(left_high, right_high)
        case "max":
            return max(left_low, right_low), max(left_high, right_high)
        case "less":
            return 0, 1


def _atom_divisor(atom: Atom) -> int:
    if isinstance(atom, Symbol):
        return atom.divisor
    if atom.function in ("min", "max", "mod"):
        return math.gcd(atom.left.divisor, atom.right.divisor)
    if atom.function == "floordiv" and (scale := atom.right.static):
        return 1 if atom.left.divisor % scale else atom.left.divisor // scale
    return 1
