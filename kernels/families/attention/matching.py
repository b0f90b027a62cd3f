"""Finds attention in a dispatch: a product, a softmax of it, and a product with that.

The work is read over one space: the loops of the second product, then the depth of the first.
Each of its axes gets its role from what varies along it.
"""

import math
from collections.abc import Sequence

from ridgeline.errors import Declined, Overwrites
from ridgeline.ir.attention import has_attention_op, spell_out
from ridgeline.ir.bodies import Apply, LoopIndex, Operand
from ridgeline.ir.dispatch import (
    Dispatch,
    Load,
    LoopNest,
    Opaque,
    Softmax,
    Tensor,
    as_loop,
    collapsed_shape,
)
from ridgeline.ir.dtypes import BF16, F16, F32
from ridgeline.ir.indexing import Domain
from ridgeline.ir.sizes import product, size
from ridgeline.kernels.expression.fusion import Fuser, Indices, axes, loops_for
from ridgeline.kernels.expression.simplification import Simplifier
from ridgeline.kernels.expression.steps import Expression, Layout, Placeholder, Position, join_axes
from ridgeline.kernels.families import contraction
from ridgeline.kernels.families.attention.problem import HEAD_SIZES, AttentionProblem
from ridgeline.kernels.families.attention.scores import read_scores
from ridgeline.kernels.families.contraction import Factor
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.family import OpForm

# IREE's op is spelled out before any family sees it.
FORMS: Sequence[OpForm] = ()

_CASTS = ("arith.extf", "arith.truncf")
_GROUP_SIZES = range(2, 65)
# The numbers of the placeholders, while the weights are read.
_PRODUCT, _SOFTMAX = range(2)


def recognize(dispatch: Dispatch) -> AttentionProblem | None:
    """None if the dispatch is not attention. Raises `Declined` for attention out of reach."""
    dispatch = spell_out(dispatch)
    if (products := _products(dispatch)) is None:
        return None
    reading = _Reading(dispatch, *products)
    problem = _arrange(reading, contraction.epilogue(dispatch, products[1]))
    if problem.dtype not in (F16, BF16):
        raise Declined(f"fused attention takes f16 and bf16, not {problem.dtype}")
    if max(problem.queries.low, problem.keys.low) > contraction.LARGEST_EXTENT:
        raise Declined("its number of queries or keys does not fit 31 bits")
    operands = problem.q.buffer, problem.k.buffer, problem.v.buffer
    if {*operands, *problem.scores.expression.read_buffers} & {*problem.epilogue.written_buffers}:
        raise Overwrites("it overwrites one of its own operands")
    return problem


def is_attention(dispatch: Dispatch) -> bool:
    return has_attention_op(dispatch) or _products(dispatch) is not None


def merges(producer: Dispatch, consumer: Dispatch) -> bool:
    """Whatever only rearranges an operand becomes its strides, and later work the epilogue."""
    if is_attention(consumer):
        return producer.is_parallel and _rearranges(producer)
    return is_attention(producer) and consumer.is_parallel and not consumer.is_copy


def score_buffers(dispatch: Dispatch) -> set[int]:
    """The ids of the buffers of masks and biases, except those that are gathered from."""
    if (products := _products(dispatch)) is None:
        return set()
    first, found = products[0], set()
    pending = [op.input for op in dispatch.ops if isinstance(op, Softmax)]
    for tensor in pending:
        match dispatch.producer(tensor.id):
            case Load(view=view):
                found.add(view.buffer.id)
            case LoopNest() as nest:
                accesses = nest.inits if nest is first else nest.inputs + nest.inits
                pending += (access.tensor for access in accesses if access.tensor not in pending)
    return found


def is_cheap(dispatch: Dispatch) -> bool:
    """Whether it is elementwise work without functions, which reads little more than it writes.

    That goes for a cast of a padding vector too, which is nothing beside the scores.
    """
    if not dispatch.is_parallel or len(dispatch.stores) != 1:
        return False
    steps = [step for nest in dispatch.nests for step in nest.body.steps]
    if any(isinstance(step, Apply) and step.name.startswith("math.") for step in steps):
        return False
    written = contraction.magnitude(product(dispatch.stores[0].view.shape))
    views = (op.view for op in dispatch.ops if isinstance(op, Load))
    return sum(contraction.magnitude(product(view.shape)) >= written for view in views) <= 2


def _rearranges(dispatch: Dispatch) -> bool:
    """Other work is better left to the epilogue of a projection, unless it repeats its result."""

    def only_moves(nest: LoopNest) -> bool:
        return all(isinstance(step, Operand) for step in nest.body.steps)

    def repeats(nest: LoopNest) -> bool:
        used = {step.loop for step in nest.body.steps if isinstance(step, LoopIndex)}
        used |= {as_loop(size(s)) for a in nest.inputs for i in a.indices for s in i.symbols}
        return any(n != 1 and loop not in used for loop, n in enumerate(nest.extents))

    return all(map(only_moves, dispatch.nests)) or repeats(dispatch.nests[-1])


def _products(dispatch: Dispatch) -> tuple[LoopNest, LoopNest] | None:
    if any(isinstance(op, Opaque) for op in dispatch.ops):
        return None
    match [op for op in dispatch.ops if isinstance(op, Softmax) or _reduces(op)]:
        case [LoopNest() as first, Softmax(), LoopNest() as second]:
            if contraction.factor_steps(first) and contraction.factor_steps(second):
                return first, second
    return None


def _reduces(op: object) -> bool:
    return isinstance(op, LoopNest) and bool(op.reduction_loops)


class _Reading:
    """The operands and the scores, as expressions over `extents`."""

    def __init__(self, dispatch: Dispatch, first: LoopNest, second: LoopNest) -> None:
        self._dispatch, self._first = dispatch, first
        summed = sorted(first.reduction_loops)
        self.extents = (*second.extents, *(first.extents[loop] for loop in summed))
        self.depth = list(range(len(second.extents), len(self.extents)))
        self.keys = [loop for loop in second.reduction_loops if second.extents[loop] != 1]
        self.parallel = [
            loop
            for loop, extent in enumerate(second.extents)
            if extent != 1 and loop not in self.keys
        ]
        self._taken: dict[Tensor, Indices] = {}
        self._fuser = Fuser(dispatch, len(self.extents), self._resolve)

        loops = axes(*range(len(second.extents)))
        steps = contraction.factor_steps(second) or ()
        factors = [self._factor(self._fuser.inline(second, loops, step)) for step in steps]
        weights, values = sorted(factors, key=_has_placeholder, reverse=True)
        if _has_placeholder(values) or len(self._taken) != 2:
            raise Declined("its second product is not one of the softmax and other values")
        self.scores = self._factor(self._score)
        self.empty_row_is_nan = self._leaves_nan(weights)

        at = loops_for(first, first.inits[0], self._taken[first.results[0]])
        for loop, axis in zip(summed, axes(*self.depth), strict=True):
            at[loop] = axis
        steps = contraction.factor_steps(first) or ()
        pair = [self._factor(self._fuser.inline(first, at, step)) for step in steps]
        self.q, self.k = sorted(contraction.common_type(pair), key=self._varies_with_key)
        weights, self.v = contraction.common_type([weights, values])
        if self._varies_with_key(self.q):
            raise Declined("its softmax is not along the rows of either factor")
        if not self.q.dtype == self.k.dtype == self.v.dtype:
            raise Declined(f"it multiplies in both {self.q.dtype} and {self.v.dtype}")
        if any(nest.results[0].dtype.bits > F32.bits for nest in (first, second)):
            raise Declined("it sums in more than 32 bits")

    def _resolve(self, tensor: Tensor, indices: Indices) -> int:
        if self._taken.setdefault(tensor, indices) != indices:
            raise Declined("it reads its scores at more than one position")
        fuser, op = self._fuser, self._dispatch.producer(tensor.id)
        if not isinstance(op, Softmax):
            return contraction.with_start(fuser, self._first, indices)
        others = (index for axis, index in enumerate(indices) if axis != op.axis)
        (key,) = axes(*self.keys[:1]) or (size(0),)
        is_along_keys = len(self.keys) <= 1 and indices[op.axis] == key
        if not is_along_keys or any(index.symbols & key.symbols for index in others):
            raise Declined("its second product does not sum along the softmax")
        self.rows = [loop for index in indices if (loop := as_loop(index)) in self.parallel]
        self._score = fuser.element(op.input, indices)
        return fuser.add(Placeholder(tensor.dtype, _SOFTMAX))

    def _factor(self, step: int) -> Factor:
        simplifier = Simplifier(Domain(self.extents))
        expression, (step,) = simplifier.extract(simplifier.copy(self._fuser.finish(), step))
        return Factor(expression, step)

    def _varies_with_key(self, factor: Factor) -> bool:
        return any(map(factor.varies, self.keys))

    def _leaves_nan(self, weights: Factor) -> bool:
        """Whether the weights are the softmax as it is. They may also have 0 for a hidden row."""
        simplifier = Simplifier(Domain(self.extents))
        steps = simplifier.steps

        def uncast(position: int) -> int:
            step = steps[position]
            is_cast = isinstance(step, Apply) and step.name in _CASTS
            return uncast(step.operands[0]) if isinstance(step, Apply) and is_cast else position

        def is_softmax(position: int) -> bool:
            step = steps[uncast(position)]
            return isinstance(step, Placeholder) and step.number == _SOFTMAX

        score = uncast(simplifier.copy(self.scores.expression, self.scores.step))
        weight = uncast(simplifier.copy(weights.expression, weights.step))
        match steps[weight]:
            case Placeholder(number=1):
                return True
            case Apply(name="arith.select", operands=(condition, zero, kept)) if simplifier.number(
                zero
            ) == 0 and is_softmax(kept):
                match steps[condition]:
                    case Apply(predicate="oeq", operands=(left, right)):
                        if uncast(left) == score and simplifier.number(right) == -math.inf:
                            return False
        raise Declined("it changes the probabilities before it multiplies by them")


def _has_placeholder(factor: Factor) -> bool:
    return any(isinstance(step, Placeholder) for step in factor.expression.steps)


def _group_and_queries(reading: _Reading, layouts: Sequence[Layout]) -> tuple[list[int], list[int]]:
    """Out of the axes that share their keys and values. The others of those join the batch."""
    extents, scores = reading.extents, reading.scores
    sharing = (n for n in reading.rows if not reading.k.varies(n) and not reading.v.varies(n))
    *outer, last = join_axes(sharing, extents, layouts) or [[]]
    counts = [(loops, product(extents[loop] for loop in loops).static) for loops in (*outer, last)]
    # IREE drops the axis of a lone query. A formula of the key alone is then its mask.
    has_formula = any(isinstance(step, Position) for step in scores.expression.steps)
    if has_formula and not any(map(scores.varies, last)) and counts[-1][1] in _GROUP_SIZES:
        return last, []
    return next((loops for loops, count in reversed(counts[:-1]) if count), []), last


def _arrange(reading: _Reading, epilogue: Expression) -> AttentionProblem:
    """Sorts the parallel axes into the batch, the group, the queries and the width."""
    q, k, v, scores, extents = reading.q, reading.k, reading.v, reading.scores, reading.extents
    unused = (size(0),) * len(reading.depth)
    epilogue = epilogue.with_layouts(lambda at: Layout(at.offset, at.strides + unused))
    width = v.in_memory_order([loop for loop in reading.parallel if loop not in reading.rows])
    if len(join_axes(width, extents, epilogue.layouts)) > 1 or any(map(q.varies, width)):
        raise Declined("the values of one head are not evenly spaced in its result")
    depth = q.in_memory_order(reading.depth)
    sizes = [product(extents[loop] for loop in loops).static for loops in (depth, width)]
    if sizes[0] not in HEAD_SIZES or sizes[1] not in HEAD_SIZES:
        raise Declined("fused attention takes static head sizes that are multiples of 8 up to 256")

    by_query = [*q.expression.layouts, *scores.expression.layouts, *epilogue.layouts]
    group, queries = _group_and_queries(reading, by_query)
    batch = [loop for loop in reading.rows if loop not in (*group, *queries)]

    preparation: list[ElementwiseProblem] = []
    keys = reading.keys
    q_read = contraction.as_read(q, extents, batch + group, queries, depth, preparation)
    k_read = contraction.as_read(k, extents, batch, keys, depth, preparation)
    v_read = contraction.as_read(v, extents, batch, keys, width, preparation)
    batches = join_axes(batch, extents, [q_read.layout, k_read.layout, v_read.layout, *by_query])
    heads = [*batches, group]
    space = [*heads, queries, keys]
    shape = collapsed_shape(extents, space)
    by_score = scores.expression.with_layouts(lambda at: at.regroup(space))
    return AttentionProblem(
        q=contraction.matrix(q_read, extents, heads, queries, depth),
        k=contraction.matrix(k_read, extents, batches, keys, depth),
        v=contraction.matrix(v_read, extents, batches, width, keys),
        batch=shape[:-3],
        group=shape[-3].high,
        queries=shape[-2],
        keys=shape[-1],
        depth=sizes[0],
        width=sizes[1],
        scores=read_scores(by_score, scores.step, shape),
        empty_row_is_nan=reading.empty_row_is_nan,
        epilogue=epilogue.with_layouts(lambda at: at.regroup([*heads, queries, width])),
        preparation=tuple(preparation),
    )
