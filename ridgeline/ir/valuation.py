"""The number that an estimate uses for each run-time size."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from ridgeline.errors import RidgelineError
from ridgeline.ir.sizes import UNBOUNDED, Symbol, input_symbol_name, with_sources

Certainty: TypeAlias = Literal["static", "bounded", "assumed", "given"]


def input_sizes(inputs: Iterable[Any]) -> dict[str, int]:
    """By symbol's name, what a call's integers and the shapes of its tensors give."""
    sizes: dict[str, int] = {}
    for position, value in enumerate(inputs):
        if isinstance(value, int):
            sizes[input_symbol_name(position, None)] = value
        for axis, extent in enumerate(getattr(value, "shape", ())):
            sizes[input_symbol_name(position, axis)] = extent
    return sizes


@dataclass(frozen=True)
class Valuation:
    """Gives a symbol's value, as `Size.evaluate` wants. `given` has real values by name."""

    dynamic_size: int
    given: Mapping[str, int] = field(default_factory=dict)

    def __call__(self, symbol: Symbol) -> int:
        if symbol.name in self.given:
            return self.given[symbol.name]
        value = max(symbol.low, self._unconstrained(symbol))
        value += -value % symbol.divisor
        return min(value, symbol.high - symbol.high % symbol.divisor)

    def certainty(self, symbols: Iterable[Symbol]) -> Certainty:
        """How sure an estimate is that depends on `symbols`."""
        found = set(map(self._certainty, symbols))
        order: tuple[Certainty, ...] = ("bounded", "assumed", "given")
        return next((certainty for certainty in order if certainty in found), "static")

    def check(self, symbols: Iterable[Symbol], source: str) -> None:
        """Rejects given values that break the program's assumptions. `source` is what gave them."""
        for symbol in sorted(with_sources(symbols), key=str):
            value = self.given.get(symbol.name)
            if value is None or (symbol.low <= value <= symbol.high and not value % symbol.divisor):
                continue
            assumptions = [f"at least {symbol.low}"]
            assumptions += [f"at most {symbol.high}"] if symbol.high < UNBOUNDED else []
            assumptions += [f"a multiple of {symbol.divisor}"] if symbol.divisor > 1 else []
            raise RidgelineError(
                f"{source} makes {symbol} {value}, "
                f"but the program assumes that it is {' and '.join(assumptions)}"
            )

    def _certainty(self, symbol: Symbol) -> Certainty:
        if symbol.name in self.given:
            return "given"
        inner = "assumed" if symbol.formula is None else self.certainty(symbol.formula.symbols)
        is_inside = symbol.low <= self._unconstrained(symbol) < symbol.high
        return inner if is_inside or inner == "given" else "bounded"

    def _unconstrained(self, symbol: Symbol) -> int:
        return self.dynamic_size if symbol.formula is None else symbol.formula.evaluate(self)
