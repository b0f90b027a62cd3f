"""Finds a gemm whose blocks of K are summed apart, scaled, and then added up."""

from dataclasses import dataclass
from functools import partial

from ridgeline.errors import Declined
from ridgeline.ir.bodies import Apply, Literal
from ridgeline.ir.contractions import factor_steps
from ridgeline.ir.dispatch import Access, Dispatch, LoopNest, Tensor
from ridgeline.ir.dtypes import F32
from ridgeline.kernels.expression.fusion import Fuser, Indices, axes, fuse_tensor, indices_in
from ridgeline.kernels.expression.steps import Expression, Layout, Placeholder
from ridgeline.kernels.families.epilogues import fuse_epilogue


@dataclass(frozen=True)
class ScaledBlocks:
    """`product` keeps the blocks apart along its `loop`. Both expressions are over its loops.

    Each block's sum is multiplied by all the `scales`, which are steps of `scaling`.
    """

    product: LoopNest
    loop: int
    scaling: Expression
    scales: tuple[int, ...]
    epilogue: Expression


def find_scaled_blocks(dispatch: Dispatch) -> ScaledBlocks | None:
    reductions = [nest for nest in dispatch.nests if nest.reduction_loops]
    if len(reductions) != 2 or not all(map(factor_steps, reductions)):
        return None
    product, total = reductions
    blocks = [access for access in total.inputs if access.tensor in product.results]
    if len(blocks) != 1 or len(total.reduction_loops) != 1:
        return None
    # Each parallel loop of the product is one loop of the total.
    loops = dict(zip(product.inits[0].loops, blocks[0].loops, strict=True))
    rank, types = len(total.extents), {blocks[0].tensor.dtype, total.results[0].dtype}
    is_one_to_one = None not in loops and len(loops) == rank and {*loops.values()} == {*range(rank)}
    if not (is_one_to_one and types == {F32} and _starts_at_zero(dispatch, product)):
        return None
    scaling, factors = _term(dispatch, total, blocks[0])
    if not (scales := _scales(scaling, *factors)):
        return None
    theirs = [loops.get(loop) for loop in range(len(product.extents))]
    moved = partial(Layout.regroup, groups=[[] if at is None else [at] for at in theirs])
    (loop,) = map(theirs.index, total.reduction_loops)
    epilogue = fuse_epilogue(dispatch, total).with_layouts(moved)
    return ScaledBlocks(product, loop, scaling.with_layouts(moved), scales, epilogue)


def _term(dispatch: Dispatch, total: LoopNest, blocks: Access) -> tuple[Expression, list[int]]:
    """The two factors of what `total` adds up, with a placeholder for the block's sum."""
    loops = axes(*range(len(total.extents)))

    def resolve(result: Tensor, indices: Indices) -> int:
        places = zip(indices, indices_in(blocks, loops), result.shape, strict=False)
        if result != blocks.tensor or any(at != own and n != 1 for at, own, n in places):
            raise Declined("it also uses a partial result in other ways")
        return fuser.add(Placeholder(F32, 0))

    fuser = Fuser(dispatch, len(loops), resolve)
    factors = [fuser.inline(total, loops, step) for step in factor_steps(total) or ()]
    return fuser.finish(), factors


def _starts_at_zero(dispatch: Dispatch, nest: LoopNest) -> bool:
    expression, step = fuse_tensor(dispatch, nest.inits[0].tensor)
    start = expression.steps[step]
    return isinstance(start, Literal) and start.number == 0


def _scales(expression: Expression, left: int, right: int) -> tuple[int, ...] | None:
    """What multiplies the placeholder in the product of these steps, if that is all there is."""

    def is_scale(step: int) -> bool:
        needed = (expression.steps[at] for at in expression.needed_for(step))
        return not any(isinstance(each, Placeholder) for each in needed)

    scaled, scale = (right, left) if is_scale(left) else (left, right)
    match expression.steps[scaled] if is_scale(scale) else None:
        case Placeholder():
            return (scale,)
        case Apply(name="arith.mulf", operands=operands):
            return (inner := _scales(expression, *operands)) and (*inner, scale)
    return None
