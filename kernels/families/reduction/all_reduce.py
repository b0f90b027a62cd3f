"""Combiners as kernel IR, and their all-reduce over the group of threads that shares a row.

A state is a thread's accumulators: one value for each term of a reduction.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from iree.compiler.dialects import nvvm

from ridgeline.ir.dtypes import I32, DType
from ridgeline.kernels.builder import (
    Kernel,
    Memory,
    Value,
    Variable,
    allocate_shared,
    apply,
    assign,
    compare,
    constant,
    loop,
    maximum,
    minimum,
    values_of,
    when,
)
from ridgeline.kernels.expression.numerics import carried_type
from ridgeline.kernels.expression.steps import Expression
from ridgeline.kernels.families.reduction.combiners import PROPAGATE_NAN, WINS
from ridgeline.kernels.families.reduction.problem import Reduction
from ridgeline.kernels.families.reduction.schedule import Geometry
from ridgeline.kernels.hardware.nvidia.synchronization import gather_in_cluster
from ridgeline.kernels.tile.collectives import (
    State,
    either,
    gather_waves,
    reduce_lanes,
    reduce_tree,
)

# The state of neighbouring points, and whether they count. With None they always do.
Stretch: TypeAlias = tuple[State, Value | None]


def state_types(expression: Expression, reductions: Sequence[Reduction]) -> list[DType]:
    return [
        carried_type(expression.steps[term].dtype)
        for reduction in reductions
        for term in reduction.terms
    ]


@dataclass(frozen=True)
class Reducer:
    """The reductions of one pass, done together. Their states follow one another in one list."""

    expression: Expression
    reductions: Sequence[Reduction]

    @property
    def terms(self) -> list[int]:
        return [term for reduction in self.reductions for term in reduction.terms]

    def start(self, vector_width: int | None) -> list[Variable]:
        """The state of an empty row."""
        values = (value for each in self._combiners for value in each.identity())
        return [Variable(value.broadcast(vector_width)) for value in values]

    def accumulate(self, state: State, points: Sequence[Stretch]) -> list[Value]:
        """Takes in further points, in the order of the row. Only leading ones may be repeats."""
        terms, flags = zip(*points, strict=True)

        def take(combiner: _Combiner, ours: State, *theirs: State) -> State:
            return combiner.accumulate(ours, [*zip(theirs, flags, strict=True)])

        return self._each(take, state, *terms)

    def merge(self, left: State, right: State) -> list[Value]:
        """Joins the states of two parts of a row, given in either order."""
        return self._each(lambda each, ours, theirs: each.merge(ours, theirs), left, right)

    @property
    def _combiners(self) -> list["_Combiner"]:
        return [
            (_Combiner if len(reduction.terms) == 1 else _ArgmaxCombiner)(
                reduction.combiner, state_types(self.expression, [reduction])
            )
            for reduction in self.reductions
        ]

    def _each(self, action: Callable[..., State], *states: State) -> list[Value]:
        joined: list[Value] = []
        for each in self._combiners:
            part = slice(len(joined), len(joined) + len(each.dtypes))
            joined += action(each, *(state[part] for state in states))
        return joined


@dataclass(frozen=True)
class _Combiner:
    name: str
    dtypes: Sequence[DType]

    def identity(self) -> State:
        dtype = self.dtypes[0]
        lowest = -(1 << (dtype.bits - 1))
        numbers = {
            # Adding -0.0 changes no number, where adding 0.0 would lose the sign of -0.0.
            **{"addf": -0.0, "mulf": 1.0, "maximumf": -math.inf, "minimumf": math.inf},
            **{"maxnumf": math.nan, "minnumf": math.nan},
            **{"addi": 0, "muli": 1, "andi": -1, "ori": 0, "xori": 0},
            **{"maxsi": lowest, "minsi": ~lowest, "maxui": 0, "minui": -1},
        }
        return [constant(numbers[self.name.removeprefix("arith.")], dtype)]

    def accumulate(self, state: State, points: Sequence[Stretch]) -> State:
        """A stretch counts if its last point does, which takes a predicate and no select."""

        def join(left: Stretch, right: Stretch) -> Stretch:
            return either(left[1], self.merge(left[0], right[0]), right[0]), right[1]

        return self.merge(state, reduce_tree(join, points)[0])

    def merge(self, left: State, right: State) -> State:
        return [apply(self.name, self.dtypes[0], left[0], right[0])]


class _ArgmaxCombiner(_Combiner):
    """An extremum and the position of its first occurrence.

    A term that only ties the identity never wins, just as it would never beat the row's start.
    """

    def identity(self) -> State:
        dtype, position = self.dtypes
        worst = -math.inf if WINS[self.name] == "ogt" else math.inf
        best = constant(worst, dtype) if dtype.is_float else super().identity()[0]
        return [best, constant(0, position)]

    def accumulate(self, state: State, points: Sequence[Stretch]) -> State:
        """It does no harm to see a point twice."""
        for point, _ in points:
            state = self._keep_winner(state, point, self._beats(point[0], state[0]))
        return state

    def merge(self, left: State, right: State) -> State:
        wins, loses = self._beats(right[0], left[0]), self._beats(left[0], right[0])
        return self._keep_winner(left, right, wins | (~loses & compare("ult", right[1], left[1])))

    def _beats(self, other: Value, current: Value) -> Value:
        if self.name not in PROPAGATE_NAN:
            return compare(WINS[self.name], other, current)
        unordered = "u" + WINS[self.name][1:]
        return compare(unordered, other, current) & compare("ord", current, current)

    def _keep_winner(self, current: State, other: State, wins: Value) -> State:
        best, position = either(wins, other, current)
        if self.name in PROPAGATE_NAN:
            # The op orders the zeros, which the comparison does not.
            (best,) = super().merge(current, other)
        return [best, position]


class ThreadGroup(ABC):
    """This thread is `rank` of the workgroup's group `number`. Group sizes are powers of two."""

    rank: Value
    number: Value

    def __init__(self, kernel: Kernel, geometry: Geometry) -> None:
        self._kernel = kernel
        self._geometry = geometry
        self._threads = geometry.schedule.threads
        self._wave = geometry.target.wave_size
        self._thread = kernel.thread()
        self.size = kernel.size(geometry.threads_per_row, I32)
        self.count = _divide(kernel.size(self._threads, I32), self.size)

    @staticmethod
    def of(kernel: Kernel, geometry: Geometry) -> "ThreadGroup":
        return (_Interleaved if geometry.problem.is_column_reduction else _Adjacent)(
            kernel, geometry
        )

    @abstractmethod
    def all_reduce(self, reducer: Reducer, state: State, *, for_all: bool) -> list[Value]:
        """The merged state of all threads. Unless it is `for_all`, only rank 0 need get it."""


class _Adjacent(ThreadGroup):
    """Its threads are neighbours, as their runs are in memory."""

    def __init__(self, kernel: Kernel, geometry: Geometry) -> None:
        super().__init__(kernel, geometry)
        self.rank = self._thread & (self.size - 1)
        self.number = _divide(self._thread, self.size)
        # A workgroup's shared memory may be written only once it has said that it has started.
        self._awaits_cluster = geometry.schedule.cluster > 1
        if self._awaits_cluster:
            nvvm.ClusterArriveRelaxedOp()

    def all_reduce(self, reducer: Reducer, state: State, *, for_all: bool) -> list[Value]:
        state = reduce_lanes(self._kernel, reducer.merge, state, 1, minimum(self.size, self._wave))
        if self._geometry.threads_per_row.high > self._wave:
            state = self._reduce_waves(reducer, state)
        if self._awaits_cluster:
            nvvm.ClusterWaitOp()
            self._awaits_cluster = False
        if (cluster := self._geometry.schedule.cluster) > 1:
            shared = gather_in_cluster(self._kernel, state, cluster)
            state = [array.load(self._thread % cluster) for array in shared]
            state = reduce_lanes(self._kernel, reducer.merge, state, 1, cluster)
        return list(state)

    def _reduce_waves(self, reducer: Reducer, state: State) -> State:
        thread, wave = self._thread, self._wave
        reduced = [Variable(value) for value in state]
        with when(self.size > wave, carry=reduced):
            shared = gather_waves(self._kernel, self._threads, state)
            source = (thread - self.rank) // wave + (thread & (self.size // wave - 1))
            state = [array.load(source) for array in shared]
            assign(reduced, reduce_lanes(self._kernel, reducer.merge, state, 1, self.size // wave))
        return values_of(reduced)


class _Interleaved(ThreadGroup):
    """Neighbours have neighbouring jobs, so its threads are `count` threads apart."""

    def __init__(self, kernel: Kernel, geometry: Geometry) -> None:
        super().__init__(kernel, geometry)
        self.rank = _divide(self._thread, self.count)
        self.number = self._thread & (self.count - 1)

    def all_reduce(self, reducer: Reducer, state: State, *, for_all: bool) -> list[Value]:
        state = reduce_lanes(self._kernel, reducer.merge, state, self.count, self._wave)
        if self._geometry.threads_per_row == 1 or self._threads == self._wave:
            return list(state)

        width = state[0].vector_width
        shared = [allocate_shared(value.dtype, self._threads * (width or 1)) for value in state]
        stride = maximum(self.count, self._wave)
        with when((self._thread & (stride - 1)) < self.count):
            _store(shared, self._thread * (width or 1), state)
        self._kernel.barrier()
        reduced = reducer.start(width)
        with when(self.rank < (self.size if for_all else 1), carry=reduced):
            for first in loop(0, self._threads, stride, carry=reduced):
                theirs = [a.load((first + self.number) * (width or 1), width) for a in shared]
                assign(reduced, reducer.merge(values_of(reduced), theirs))
        return values_of(reduced)


def _store(arrays: Sequence[Memory], index: Value, state: State) -> None:
    for array, value in zip(arrays, state, strict=True):
        array.store(index, value)


def _divide(value: Value, power_of_two: Value) -> Value:
    return value >> apply("math.cttz", I32, power_of_two)
