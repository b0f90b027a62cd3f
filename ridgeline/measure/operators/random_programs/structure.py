"""Strings steps together into functions, loops and branches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

import numpy as np

from ridgeline.ir.arrays import Array, to_numpy
from ridgeline.ir.dispatch import Shape
from ridgeline.ir.dtypes import I1, I32
from ridgeline.measure.checking import Expected
from ridgeline.measure.operators.random_programs import loops, movement
from ridgeline.measure.operators.random_programs.loops import (
    Access,
    cast,
    combine,
    fold,
    shrink,
    typed,
)
from ridgeline.measure.operators.random_programs.writer import (
    SYMBOLS,
    Argument,
    Block,
    Run,
    Value,
    Writer,
)

Step = Callable[[Writer, Value], Value]

# Otherwise IREE changes the functions' signatures.
FLAGS = ("--iree-input-demote-f64-to-f32=false",)

_SOFTMAX_TOLERANCE = 1e-5


class RandomProgram:
    """The function `name`. Without `takes_scalars`, numbers are passed as rank-0 tensors.

    Each of its `forks` is one more result, by a short chain from a tensor that has other users.
    """

    def __init__(self, name: str, seed: int, *, takes_scalars: bool = True, forks: int = 0) -> None:
        random = Random(seed)
        symbols = random.sample(SYMBOLS, random.choice((0, 0, 1, 2, 3)))
        self._writer = w = Writer(name, random, symbols, takes_scalars=takes_scalars)
        shape: Shape = ()
        for _ in range(random.choice((1, 2, 2, 2, 3, 3, 4))):
            shape = (w.extent(shape), *shape)
        last = _chain(w, w.argument(shape, random.choice(loops.TYPES)), random.randint(2, 7))
        others = random.sample(
            w.block.values, min(random.choice((0, 0, 1, 2)), len(w.block.values))
        )
        stem = random.choice(w.visible)
        for _ in range(forks):
            stem = random.choice((stem, stem, random.choice(w.visible)))
            others.append(_chain(w, stem, random.randint(1, 3)))
        self._results = list(dict.fromkeys((last, *others)))
        self.text = "".join([*w.callees, _function(w, self._results)])

    def case(self, draw: int) -> tuple[list[Array], list[Expected]]:
        """Arguments, and the results for them. Only every third draw may have an empty tensor."""
        random = np.random.default_rng(draw)
        edges = (0, 1) if draw % 3 == 2 else (1, 2)
        run = Run({})
        for symbol in SYMBOLS:
            usual = (symbol.high // 4 * 4, *random.integers(2, symbol.high + 1, 2))
            run.sizes[symbol] = int(random.choice((*edges, *usual) if draw % 3 else usual))
        inputs = []
        for argument in self._writer.arguments:
            value = argument.value
            array = np.asarray(
                random.integers(argument.low, value.bound + 1, run.shape(value.shape))
            )
            run.arrays[value] = array
            inputs.append(array.astype(to_numpy(value.dtype)))
        self._writer.block.execute(run)
        return inputs, [_expected(value, run[value]) for value in self._results]


def _expected(value: Value, array: Array) -> Expected:
    if not value.dtype.is_float:
        return Expected(array.astype(to_numpy(value.dtype)), value.dtype)
    relative = 0.0 if value.is_exact else _SOFTMAX_TOLERANCE
    return Expected(array.astype(np.float64), value.dtype, relative=relative)


def _function(w: Writer, results: Sequence[Value], visibility: str = "", extra: str = "") -> str:
    arguments, types = ", ".join(map(str, w.arguments)), ", ".join(v.type for v in results)
    body = w.block.region(f"return {typed(results)}")
    return f"func.func {visibility}@{w.function}({arguments}) -> ({types}) {extra}{body}\n"


def _chain(w: Writer, x: Value, length: int, *, is_nested: bool = False) -> Value:
    """Each step takes the last one's result, which operands of later steps may also be."""
    steps = {**_MOVES, **_ARITHMETIC, **({} if is_nested else _OUTERMOST)}
    for _ in range(length):
        allowed = steps if x.is_exact else _MOVES
        (step,) = w.random.choices(list(allowed), list(allowed.values()))
        x = step(w, x if step in _MOVES or x.dtype != I1 else cast(w, x, I32))
    return x


def _revised(w: Writer, x: Value) -> Value:
    """A small value of the type of `x`, by way of some steps."""
    other = _chain(w, x, w.random.randint(1, 2), is_nested=True)
    other = cast(w, other, I32) if other.dtype == I1 else other
    matched: dict[int, int] = {}
    for axis, extent in enumerate(other.shape):
        free = [at for at in range(x.rank) if x.shape[at] == extent and at not in matched.values()]
        if free:
            matched[axis] = free[0]
    if len(matched) < other.rank:
        other = fold(w, other, list(matched), "add")
    return shrink(w, combine(w, x, Access(cast(w, other, x.dtype), [*matched.values()]), "add"))


def _loop(w: Writer, x: Value) -> Value:
    x, trips = shrink(w, x), w.scalar(I32, 0, 3)
    carried = replace(x, name=w.name())
    with w.nested() as body:
        body.values.append(carried)
        result = _revised(w, carried)
    stop = w.emit(f"arith.index_cast {trips.name} : i32 to index")
    head = f"scf.for {w.name()} = {w.number(0)} to {stop} step {w.number(1)}"
    state = f"iter_args({carried.name} = {x.name}) -> ({x.type})"

    def compute(run: Run) -> Array:
        array = run[x]
        for _ in range(int(run[trips])):
            run.arrays[carried] = array
            array = _result_of(body, result, run)
        return array

    name = w.emit(f"{head} {state} {body.region(f'scf.yield {result}')}")
    return w.record(replace(x, name=name), compute)


def _branch(w: Writer, x: Value) -> Value:
    number, sides = w.scalar(I32), []
    for is_plain in (False, w.chance(0.5)):
        with w.nested() as body:
            sides.append((body, x if is_plain else _revised(w, x)))
    condition = w.emit(f"arith.cmpi slt, {number.name}, {w.number(1, I32)} : i32")
    regions = " else ".join(body.region(f"scf.yield {result}") for body, result in sides)
    name = w.emit(f"scf.if {condition} -> ({x.type}) {regions}")
    either = replace(x, name=name, bound=max(result.bound for _, result in sides))
    return w.record(either, lambda run: _result_of(*sides[int(run[number] >= 1)], run))


def _call(w: Writer, x: Value) -> Value:
    name = f"{w.function}_callee{len(w.callees)}"
    callee = Writer(name, w.random, w.symbols, takes_scalars=w.takes_scalars)
    first = replace(x, name=callee.name())
    callee.arguments.append(Argument(first, -x.bound))
    result = _chain(callee, first, w.random.randint(1, 3), is_nested=True)
    policy = "attributes {inlining_policy = #util.inline.never} " if w.chance(0.7) else ""
    w.callees.append(_function(callee, [result], "private ", policy))
    passed = [replace(a, value=replace(a.value, name=w.name())) for a in callee.arguments[1:]]
    w.arguments += passed
    operands = [x, *(argument.value for argument in passed)]

    def compute(run: Run) -> Array:
        pairs = zip(callee.arguments, operands, strict=True)
        inner = Run(run.sizes, {argument.value: run[operand] for argument, operand in pairs})
        return _result_of(callee.block, result, inner)

    names = ", ".join(operand.name for operand in operands)
    types = ", ".join(str(argument).split(" : ")[1] for argument in callee.arguments)
    op = f"func.call @{name}({names}) : ({types}) -> {result.type}"
    return w.record(replace(result, name=w.emit(op)), compute)


def _result_of(block: Block, result: Value, run: Run) -> Array:
    block.execute(run)
    return run[result]


# How often each step is drawn. Moves take any tensor; the others need exact numbers.
_MOVES: dict[Step, int] = {
    movement.transpose: 3,
    movement.broadcast: 1,
    movement.collapse: 2,
    movement.expand: 2,
    movement.extract: 4,
    movement.insert: 2,
    movement.insert_into: 2,
    movement.concatenate: 2,
    movement.pad: 1,
    loops.gather: 2,
}
_ARITHMETIC: dict[Step, int] = {
    loops.conversion: 3,
    loops.arithmetic: 7,
    loops.scaling: 2,
    loops.masking: 1,
    loops.two_results: 1,
    loops.reduction: 3,
    loops.centring: 2,
    loops.contraction: 6,
}
_OUTERMOST: dict[Step, int] = {loops.softmax: 2, _loop: 1, _branch: 1, _call: 1}
