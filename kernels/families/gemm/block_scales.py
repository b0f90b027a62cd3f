"""Finds a gemm whose blocks of K are summed apart, scaled, and then added up."""

from dataclasses import dataclass

from ridgeline.errors import Declined
from ridgeline.ir.bodies import Apply, Literal
from ridgeline.ir.contractions import factor_steps
from ridgeline.ir.dispatch import Dispatch, LoopNest, Tensor
from ridgeline.ir.dtypes import F32
from ridgeline.kernels.expression.fusion import Fuser, Indices, axes, indices_in
from ridgeline.kernels.expression.steps import Expression, Layout, Placeholder
from ridgeline.kernels.families import contraction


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
    loops = dict(zip(product.inits[0].loops, blocks[0].loops, strict=True))
    if None in loops or {*loops.values()} != {*range(len(total.extents))}:
        return None
    if len(loops) != len(total.extents) or {blocks[0].tensor.dtype, total.results[0].dtype} != {
        F32
    }:
        return None
    everywhere = axes(*range(len(total.extents)))

    def resolve(result: Tensor, indices: Indices) -> int:
        if result not in product.results or _moving(indices, result) != own:
            raise Declined("it also uses a partial result in other ways")
        return fuser.add(Placeholder(F32, 0))

    own = _moving(indices_in(blocks[0], everywhere), blocks[0].tensor)
    fuser = Fuser(dispatch, len(everywhere), resolve)
    factors = [fuser.inline(total, everywhere, step) for step in factor_steps(total) or ()]
    scaling = fuser.finish()
    if not _starts_at_zero(dispatch, product) or not (scales := _scales(scaling, *factors)):
        return None

    def moved(layout: Layout) -> Layout:
        return layout.regroup([[own] if (own := loops.get(at)) is not None else [] for at in ours])

    ours = range(len(product.extents))
    (loop,) = (at for at in ours if loops.get(at) in total.reduction_loops)
    epilogue = contraction.epilogue(dispatch, total).with_layouts(moved)
    return ScaledBlocks(product, loop, scaling.with_layouts(moved), scales, epilogue)


def _moving(indices: Indices, tensor: Tensor) -> Indices:
    return tuple(index for index, extent in zip(indices, tensor.shape, strict=True) if extent != 1)


def _starts_at_zero(dispatch: Dispatch, nest: LoopNest) -> bool:
    init = nest.inits[0].tensor
    fuser = Fuser(dispatch, len(init.shape))
    start = fuser.step(fuser.element(init, axes(*range(len(init.shape)))))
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
