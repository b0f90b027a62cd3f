"""Recognises attention in a dispatch, and says which of its neighbours it takes in.

Each axis of its `Products` gets its role from what varies along it.
"""

from collections.abc import Sequence

from ridgeline.errors import Declined, Overwrites
from ridgeline.ir.attention import has_attention_op, spell_out
from ridgeline.ir.bodies import Body, Extract, Literal, LoopIndex, Operand
from ridgeline.ir.dispatch import Dispatch, Load, LoopNest, Softmax, collapsed_shape, loop_symbol
from ridgeline.ir.dtypes import BF16, F16
from ridgeline.ir.sizes import magnitude, product, size
from ridgeline.kernels.expression.fusion import axes
from ridgeline.kernels.expression.steps import Expression, Layout, Position, join_axes
from ridgeline.kernels.families.attention.problem import HEAD_SIZES, AttentionProblem
from ridgeline.kernels.families.attention.products import Products, find_products
from ridgeline.kernels.families.attention.scores import read_scores
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.epilogues import fuse_epilogue
from ridgeline.kernels.families.factors import as_matrix, as_read
from ridgeline.targets.gpus import LARGEST_I32_INDEX

_GROUP_SIZES = range(2, 65)


def recognize(dispatch: Dispatch) -> AttentionProblem | None:
    """None if the dispatch is not attention. Raises `Declined` for attention out of reach."""
    dispatch = spell_out(dispatch)
    if (nests := find_products(dispatch)) is None:
        return None
    problem = _arrange(Products(dispatch, *nests), fuse_epilogue(dispatch, nests[1]))
    if problem.dtype not in (F16, BF16):
        raise Declined(f"fused attention takes f16 and bf16, not {problem.dtype}")
    if max(problem.queries.low, problem.keys.low) > LARGEST_I32_INDEX:
        raise Declined("its number of queries or keys does not fit 31 bits")
    operands = problem.q.buffer, problem.k.buffer, problem.v.buffer
    if {*operands, *problem.scores.expression.read_buffers} & {*problem.epilogue.written_buffers}:
        raise Overwrites("it overwrites one of its own operands")
    return problem


def is_attention(dispatch: Dispatch) -> bool:
    return has_attention_op(dispatch) or find_products(dispatch) is not None


def merges(producer: Dispatch, consumer: Dispatch) -> bool:
    """Whatever only rearranges an operand becomes its strides, and later work the epilogue."""
    if is_attention(consumer):
        return producer.is_parallel and _rearranges(producer)
    return is_attention(producer) and consumer.is_parallel and not consumer.is_copy


def score_buffers(dispatch: Dispatch) -> set[int]:
    """The ids of the buffers of masks and biases, except those that are gathered from."""
    if (products := find_products(dispatch)) is None:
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
    """Whether it is elementwise, has no functions, and reads at most two tensors of its size."""
    if not dispatch.is_parallel or len(dispatch.stores) != 1:
        return False
    names = (getattr(step, "name", "") for nest in dispatch.nests for step in nest.body.steps)
    if any(name.startswith("math.") and not name.startswith("math.abs") for name in names):
        return False
    if any(_looks_up_floats(nest.body) for nest in dispatch.nests):
        return False
    written = magnitude(product(dispatch.stores[0].view.shape))
    views = (op.view for op in dispatch.ops if isinstance(op, Load))
    return sum(magnitude(product(view.shape)) >= written for view in views) <= 2


def _looks_up_floats(body: Body) -> bool:
    """By indices from memory, as for a relative position bias."""
    return any(
        isinstance(body.steps[source], Operand | Extract)
        for position, step in enumerate(body.steps)
        if isinstance(step, Extract) and step.dtype.is_float
        for source in body.needed_for(position)[:-1]
    )


def _rearranges(dispatch: Dispatch) -> bool:
    """Other work is better left to the epilogue of a projection, unless it repeats its result."""

    def only_moves(nest: LoopNest) -> bool:
        """Or scales by a constant."""
        steps = nest.body.steps
        names = [getattr(s, "name", "") for s in steps if not isinstance(s, Operand | Literal)]
        return len(nest.inputs) == 1 and names in ([], ["arith.mulf"])

    def repeats(nest: LoopNest) -> bool:
        loops = axes(*range(len(nest.extents)))
        used = [loops[step.loop] for step in nest.body.steps if isinstance(step, LoopIndex)]
        used += [index for access in nest.inputs for index in access.indices]
        symbols = {symbol for index in used for symbol in index.symbols}
        return any(n != 1 and loop_symbol(at) not in symbols for at, n in enumerate(nest.extents))

    return all(map(only_moves, dispatch.nests)) or repeats(dispatch.nests[-1])


def _group_and_queries(
    products: Products, layouts: Sequence[Layout]
) -> tuple[list[int], list[int]]:
    """Out of the axes that share their keys and values. The others of those join the batch."""
    extents, scores = products.extents, products.scores
    sharing = (n for n in products.rows if not products.k.varies(n) and not products.v.varies(n))
    *outer, last = join_axes(sharing, extents, layouts) or [[]]
    counts = [(loops, product(extents[loop] for loop in loops).static) for loops in (*outer, last)]
    # IREE drops the axis of a lone query. A formula of the key alone is then its mask.
    has_formula = any(isinstance(step, Position) for step in scores.expression.steps)
    if has_formula and not any(map(scores.varies, last)) and counts[-1][1] in _GROUP_SIZES:
        return last, []
    return next((loops for loops, count in reversed(counts[:-1]) if count), []), last


def _arrange(products: Products, epilogue: Expression) -> AttentionProblem:
    """Sorts the parallel axes into the batch, the group, the queries and the width."""
    q, k, v, scores, extents = products.q, products.k, products.v, products.scores, products.extents
    unused = (size(0),) * len(products.depth)
    epilogue = epilogue.with_layouts(lambda at: Layout(at.offset, at.strides + unused))
    width = v.in_memory_order([loop for loop in products.parallel if loop not in products.rows])
    if any(factor.varies(loop) for factor in (q, k, scores) for loop in width):
        raise Declined("it takes only a part of its softmax")
    if len(join_axes(width, extents, epilogue.layouts)) > 1:
        raise Declined("the values of one head are not evenly spaced in its result")
    depth = q.in_memory_order(products.depth)
    sizes = [product(extents[loop] for loop in loops).static or 0 for loops in (depth, width)]
    if sizes[0] not in HEAD_SIZES or sizes[1] not in HEAD_SIZES:
        raise Declined("fused attention takes static head sizes that are multiples of 8 up to 256")

    by_query = [*q.expression.layouts, *scores.expression.layouts, *epilogue.layouts]
    group, queries = _group_and_queries(products, by_query)
    batch = [loop for loop in products.rows if loop not in (*group, *queries)]

    preparation: list[ElementwiseProblem] = []
    keys = products.keys
    q_read = as_read(q, extents, batch + group, queries, depth, preparation)
    k_read = as_read(k, extents, batch, keys, depth, preparation)
    v_read = as_read(v, extents, batch, keys, width, preparation)
    batches = join_axes(batch, extents, [q_read.layout, k_read.layout, v_read.layout, *by_query])
    heads = [*batches, group]
    space = [*heads, queries, keys]
    shape = collapsed_shape(extents, space)
    by_score = scores.expression.regroup(space)
    return AttentionProblem(
        q=as_matrix(q_read, extents, heads, queries, depth),
        k=as_matrix(k_read, extents, batches, keys, depth),
        v=as_matrix(v_read, extents, batches, width, keys),
        batch=shape[:-3],
        group=shape[-3].high,
        queries=shape[-2],
        keys=shape[-1],
        depth=sizes[0],
        width=sizes[1],
        scores=read_scores(by_score, scores.step, shape, products.gain),
        empty_row_is_nan=products.empty_row_is_nan,
        epilogue=epilogue.regroup([*heads, queries, width]),
        preparation=tuple(preparation),
    )
