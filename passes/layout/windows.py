"""How far a convolution's or a pool's windows reach into its image, and cropping it to that."""

from collections.abc import Iterable
from typing import NamedTuple

from iree.compiler import ir
from iree.compiler.dialects import tensor

from ridgeline.passes.analysis.handles import DYNAMIC
from ridgeline.passes.layout.axes import indexing_maps, loops_in, nest_tensors
from ridgeline.passes.nests import extent, split_mixed


class Reach(NamedTuple):
    """The `windows` along an axis of the image end with its first `pixels`."""

    axis: int
    windows: int
    pixels: int


def reaches(op: ir.Operation) -> list[Reach]:
    """Those that are static."""
    image, *others = nest_tensors(op)
    extents = {loop: n for x in others for loop, n in zip(x.keys, x.value.type.shape, strict=True)}
    of_image = indexing_maps(op)[0]
    ends = (max(extents.get(loop, 1), 1) - 1 for loop in range(of_image.n_dims))
    last = ir.AffineMap.get(0, 0, list(map(ir.AffineConstantExpr.get, ends)))
    return [
        Reach(axis, extents[output], ir.AffineConstantExpr(index.compose(last)).value + 1)
        for axis, (index, output) in enumerate(zip(of_image.results, image.keys, strict=True))
        if output in others[-1].keys
        and all(extents.get(loop, DYNAMIC) > 0 for loop in loops_in(index))
    ]


def crop_image(op: ir.Operation, to: Iterable[Reach]) -> None:
    image, pixels = op.operands[0], {reach.axis: reach.pixels for reach in to}
    if all(image.type.shape[axis] == n for axis, n in pixels.items()):
        return
    rank = image.type.rank
    with ir.InsertionPoint(op), op.location:
        dynamic, shape = split_mixed([pixels.get(n) or extent(image, n) for n in range(rank)])
        cropped = ir.RankedTensorType.get(shape, image.type.element_type)
        op.operands[0] = tensor.ExtractSliceOp(
            cropped, image, [], dynamic, [], [0] * rank, shape, [1] * rank
        ).result
