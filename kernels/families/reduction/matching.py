"""Reads a dispatch as reductions over one set of rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from ridgeline.errors import Declined, Overwrites
from ridgeline.ir.bodies import Apply, Body, LoopIndex, Operand, SizeValue, Step
from ridgeline.ir.contractions import reuse
from ridgeline.ir.dispatch import (
    Access,
    Dispatch,
    LoopNest,
    Op,
    Opaque,
    Shape,
    Softmax,
    Store,
    Tensor,
    is_reduction,
    loop_symbol,
    operands_of,
)
from ridgeline.ir.dtypes import F32, INDEX
from ridgeline.ir.sizes import Size, product, size
from ridgeline.kernels.expression.fusion import (
    Fuser,
    Indices,
    axes,
    equal_sizes,
    indices_in,
    loops_for,
)
from ridgeline.kernels.expression.steps import SCALED_EXP, Read
from ridgeline.kernels.families.family import OpForm
from ridgeline.kernels.families.reduction.combiners import (
    Accumulator,
    ReductionBuilder,
    extremum_chosen_by,
    find_updates,
)
from ridgeline.kernels.families.reduction.problem import ReductionProblem

_MOST_PAIRINGS = 120

# Its one size is the `index_base`, from which positions count.
ARG_COMPARE = OpForm(
    "iree_linalg_ext.arg_compare",
    tensors=(3,),
    sizes=(0, 1),
    attributes=("dimension",),
    has_body=True,
)


def match_reduction(dispatch: Dispatch) -> ReductionProblem | None:
    dispatch = replace(dispatch, ops=tuple(map(spell_out, dispatch.ops)))
    if not dispatch.reduces or not dispatch.stores or any(map(is_foreign, dispatch.ops)):
        return None
    return as_rows(dispatch)


def as_rows(dispatch: Dispatch) -> ReductionProblem:
    """It is right for matrix products too, though their rows then share no loads."""
    first = _leading_reduction(dispatch)
    rows = _Rows(dispatch, first)
    for store in dispatch.stores:
        rows.fuser.write(store, _best_pairing(dispatch, first, store))
    expression = rows.fuser.finish()
    if not rows.builder.found:
        raise Declined("it stores nothing that it reduces")
    problem = ReductionProblem.of(rows.shape, rows.kept, expression, rows.builder.found)
    _check_in_place(problem)
    return problem


def _leading_reduction(dispatch: Dispatch) -> LoopNest | Softmax:
    """The first, unless that has one row: each row of a later one can repeat it, as for a norm."""
    found = list(filter(is_reduction, dispatch.ops))
    return next((op for op in found if product(extents_of(op)[0]) != 1), found[0])


def extents_of(op: LoopNest | Softmax) -> tuple[Shape, Shape]:
    """Those of the op's kept loops, and those of its reduced ones."""
    extents, reduced = _loops_of(op)
    return (
        tuple(extent for loop, extent in enumerate(extents) if loop not in reduced),
        tuple(extents[loop] for loop in reduced),
    )


def _loops_of(op: LoopNest | Softmax) -> tuple[Shape, list[int]]:
    if isinstance(op, Softmax):
        return op.input.shape, [op.axis]
    return op.extents, sorted(op.reduction_loops)


class _Rows:
    """Fuses a dispatch over the rows of its leading reduction."""

    def __init__(self, dispatch: Dispatch, first: LoopNest | Softmax) -> None:
        kept, self._reduced = extents_of(first)
        self.shape, self.kept = (*kept, *self._reduced), len(kept)
        self.fuser = Fuser(dispatch, len(self.shape), self._resolve)
        self.builder = ReductionBuilder(self.fuser, self.kept, self._reduced)
        self._dispatch = dispatch
        self._same = equal_sizes(dispatch)

    def _resolve(self, tensor: Tensor, indices: Indices) -> int:
        op = self._dispatch.producer(tensor.id)
        assert isinstance(op, LoopNest | Softmax)
        if isinstance(op, Softmax):
            return self._softmax(op, indices)
        number = op.results.index(tensor)
        loops = self._along_row(op, loops_for(op, op.inits[number], indices))
        update = next(u for u in find_updates(op) if number in (u.result, u.position_result))
        term = self.fuser.inline(op, loops, update.term)
        start = self._start(op, loops, update.result)
        accumulator = Accumulator(self.builder, op, loops, update, term, start)
        if number == update.position_result:
            return accumulator.position(self._start(op, loops, number))
        return accumulator.value()

    def _softmax(self, op: Softmax, indices: Indices) -> int:
        builder, row = self.builder, tuple(self._along_row(op, indices))
        power = SCALED_EXP if _is_narrowed(self._dispatch, op.result) else "math.exp"

        def weight(at: Indices) -> int:
            gap = builder.apply("arith.subf", self.fuser.element(op.input, at), peak)
            return builder.apply(power, gap)

        (peak,) = builder.reduce("arith.maxnumf", self.fuser.element(op.input, row))
        (total,) = builder.reduce("arith.addf", weight(row))
        inverse = builder.apply("arith.divf", builder.like(total, 1), total)
        return builder.apply("arith.mulf", weight(indices), inverse)

    def _along_row(self, op: LoopNest | Softmax, loops: Sequence[Size]) -> list[Size]:
        """`loops`, with the op's reduced ones running along the row."""
        reduced = _loops_of(op)[1]
        along = range(self.kept, len(self.shape))
        others = (index for loop, index in enumerate(loops) if loop not in reduced)
        if self._same(extents_of(op)[1]) != self._same(self._reduced) or any(
            loop_symbol(axis) in index.symbols for index in others for axis in along
        ):
            raise Declined("its reductions do not run along the same rows")
        moved = dict(zip(reduced, axes(*along), strict=True))
        return [moved.get(loop, index) for loop, index in enumerate(loops)]

    def _start(self, nest: LoopNest, loops: Sequence[Size], number: int) -> int:
        init = nest.inits[number]
        if not nest.reduction_loops.isdisjoint(init.loops):
            raise Declined("one of its results varies with a reduced loop")
        return self.fuser.element(init.tensor, indices_in(init, loops))


def _is_narrowed(dispatch: Dispatch, tensor: Tensor) -> bool:
    """Whether it has fewer than 32 bits, or is in `f32` and only ever rounded to fewer."""
    if tensor.dtype != F32:
        return tensor.dtype.bits < F32.bits
    users = [op for op in dispatch.ops if tensor.id in operands_of(op)]
    return all(isinstance(op, LoopNest) and _only_rounds(op, tensor) for op in users)


def _only_rounds(nest: LoopNest, tensor: Tensor) -> bool:
    match nest.body.steps[nest.body.results[0]], nest.inputs, nest.inits:
        case Apply(name="arith.truncf", operands=(operand,)), [source], [_]:
            return source.tensor == tensor and nest.body.steps[operand] == Operand(F32, 0)
    return False


def _best_pairing(dispatch: Dispatch, first: LoopNest | Softmax, store: Store) -> Indices:
    """The element of a result that each row, or each point of a row, stores.

    Any one-to-one pairing that fuses is right. The one with the fewest steps shares the most.
    """
    same = equal_sizes(dispatch)
    shape, kept, reduced = map(same, (store.value.shape, *extents_of(first)))
    pairings = [
        indices
        for space in (kept, (*kept, *reduced))
        if _extent_counts(space) == _extent_counts(shape)
        for indices in islice(_pairings(shape, dict(enumerate(space))), _MOST_PAIRINGS)
    ]
    if len(pairings) == 1:
        return pairings[0]
    steps, refusal = (
        {},
        Declined("a result has neither the shape of its rows nor that of their sums"),
    )
    for indices in pairings:
        trial = _Rows(dispatch, first)
        try:
            trial.fuser.element(*_first_result(first))
            trial.fuser.element(store.value, indices)
        except Declined as error:
            refusal = error
        else:
            steps[indices] = len(trial.fuser.finish().steps)
    if not steps:
        raise refusal
    return min(steps, key=steps.__getitem__)


def _extent_counts(shape: Shape) -> Counter[Size]:
    return Counter(extent for extent in shape if extent != 1)


def _pairings(shape: Shape, free: dict[int, Size]) -> Iterator[Indices]:
    """The ways to give each dimension of `shape` an axis of its extent."""
    if not shape:
        yield ()
    elif shape[0] == 1:
        yield from ((size(0), *rest) for rest in _pairings(shape[1:], free))
    else:
        for axis in (axis for axis, extent in free.items() if extent == shape[0]):
            others = {other: extent for other, extent in free.items() if other != axis}
            yield from ((*axes(axis), *rest) for rest in _pairings(shape[1:], others))


def _first_result(op: LoopNest | Softmax) -> tuple[Tensor, Indices]:
    """The op's first result, as the iteration space is laid over it."""
    extents, reduced = _loops_of(op)
    order = [*(loop for loop in range(len(extents)) if loop not in reduced), *reduced]
    loops = axes(*map(order.index, range(len(extents))))
    if isinstance(op, Softmax):
        return op.result, loops
    return op.results[0], indices_in(op.inits[0], loops)


def is_foreign(op: Op) -> bool:
    """Whether this is a matrix product, a sliding window or not a loop nest at all."""
    if not isinstance(op, LoopNest) or not op.reduction_loops:
        return isinstance(op, Opaque)
    return reuse(op, op.inputs) in ("window", "matrix")


def _check_in_place(problem: ReductionProblem) -> None:
    """Many threads read a row at their own pace, so only its one writer may read a result."""
    expression, terms = problem.expression, problem.terms
    shared = expression.needed_for(*terms, *(write.step for write in problem.point_writes))
    read = {
        step.buffer for step in map(expression.steps.__getitem__, shared) if isinstance(step, Read)
    }
    if not read.isdisjoint(expression.written_buffers):
        raise Overwrites("it overwrites a tensor that its rows still read")


def spell_out(op: Op) -> Op:
    """IREE's `arg_compare` as the loop nest that defines it. Other ops stay as they are."""
    if not isinstance(op, Opaque) or op.name != ARG_COMPARE.name or op.body is None:
        return op
    source, best, position = op.operands
    axis = dict(op.attributes)["dimension"]
    assert isinstance(axis, int)
    steps: list[Step] = [Operand(tensor.dtype, at) for at, tensor in enumerate(op.operands)]

    def add(step: Step) -> int:
        steps.append(step)
        return len(steps) - 1

    here = add(LoopIndex(INDEX, axis))
    for base in op.sizes:
        here = add(Apply(INDEX, "arith.addi", (here, add(SizeValue(INDEX, base)))))
    if position.dtype != INDEX:
        here = add(Apply(position.dtype, "arith.index_cast", (here,)))
    wins = add(replace(_comparison(op.body), operands=(0, 1)))
    results = (
        add(Apply(best.dtype, "arith.select", (wins, 0, 1))),
        add(Apply(position.dtype, "arith.select", (wins, here, 2))),
    )
    loops = range(len(source.shape))
    kept = axes(*(loop for loop in loops if loop != axis))
    inputs, inits = (Access(source, axes(*loops)),), (Access(best, kept), Access(position, kept))
    body = Body(tuple(steps), results)
    return LoopNest(op.name, source.shape, frozenset({axis}), inputs, inits, op.results, body)


def _comparison(comparator: Body) -> Apply:
    test = comparator.steps[comparator.results[0]]
    if isinstance(test, Apply) and extremum_chosen_by(test):
        left, right = (comparator.steps[operand] for operand in test.operands)
        if (left, right) == (Operand(left.dtype, 0), Operand(left.dtype, 1)):
            return test
    raise Declined("its comparator is not a strict comparison of two elements")
