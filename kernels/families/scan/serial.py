"""What a thread does with neighbouring terms, whichever way the tile lies.

A scan's state is a value, and whether a row starts among the terms that it covers. Nothing before
such a start counts, so no combiner needs an identity and one tile can hold many rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ridgeline.ir.dtypes import I1
from ridgeline.kernels.builder import Kernel, Value, constant, select
from ridgeline.kernels.expression.evaluation import Evaluator, Run
from ridgeline.kernels.expression.numerics import carried_type, widen
from ridgeline.kernels.families.scan.problem import ScanProblem
from ridgeline.kernels.tile.collectives import State


@dataclass(frozen=True)
class Term:
    """`start` is an exclusive scan's first result."""

    value: Value
    is_first: Value
    start: Value | None = None


@dataclass(frozen=True)
class Serial:
    kernel: Kernel
    problem: ScanProblem

    def operands(self, source: Evaluator, width: int | None) -> list[Value]:
        steps = self.problem.rowwise.operands
        return [widen(source.value(step)).broadcast(width) for step in steps]

    def unused(self, width: int | None = None) -> list[Value]:
        """A state to stand before the first term of a row."""
        return [constant(0, carried_type(self.problem.dtype)).broadcast(width), constant(0, I1)]

    def merge(self, earlier: State, later: State) -> list[Value]:
        combined = self._combine(earlier[0], later[0])
        return [select(later[1], later[0], combined), earlier[1] | later[1]]

    def total(self, terms: Sequence[Term]) -> State:
        return reduce(self.merge, map(self.state, terms))

    def scan(self, before: State, terms: Sequence[Term]) -> tuple[list[Value], State]:
        """The result at each term, and the state after the last."""
        results = []
        for term in terms:
            after = self.merge(before, self.state(term))
            start = term.start
            results.append(after[0] if start is None else select(term.is_first, start, before[0]))
            before = after
        return results, before

    def state(self, term: Term) -> list[Value]:
        if term.start is None:
            return [term.value, term.is_first]
        first = self._combine(term.start, term.value)
        return [select(term.is_first, first, term.value), term.is_first]

    def _combine(self, earlier: Value, later: Value) -> Value:
        combiner = self.problem.combiner
        run = Run(self.kernel, combiner.expression, (), placeholders=(earlier, later))
        return widen(run.value(combiner.step)).broadcast(later.vector_width)
