"""Crops an image to its window, along each axis with only one. It runs on an imported program.

IREE drops the loop of such an axis, and then fails on the pixels that a stride leaves over.
"""

from iree.compiler import ir
from iree.compiler.dialects import tensor

from ridgeline.passes.analysis.handles import DYNAMIC, descendants
from ridgeline.passes.frontend.nests import extent, split_mixed
from ridgeline.passes.layout.axes import indexing_maps, loops_in, slides, tied_tensors
from ridgeline.passes.options import Options

NAME = "ridge-crop-windows"


def run(module: ir.Operation, options: Options) -> None:
    for op in [op for op in descendants(module) if slides(op) and tied_tensors(op)]:
        with ir.InsertionPoint(op), op.location:
            image, spans = op.operands[0], _lone_windows(op)
            if any(image.type.shape[axis] != span for axis, span in spans.items()):
                op.operands[0] = _cropped(image, spans)


def _lone_windows(op: ir.Operation) -> dict[int, int]:
    """The span of each, by the image's axis."""
    image, *others = tied_tensors(op)
    extents = {loop: n for x in others for loop, n in zip(x.keys, x.value.type.shape, strict=True)}
    of_image = indexing_maps(op)[0]
    last = [
        ir.AffineConstantExpr.get(max(extents.get(n, 1), 1) - 1) for n in range(of_image.n_dims)
    ]
    return {
        axis: ir.AffineConstantExpr(index.compose(ir.AffineMap.get(0, 0, last))).value + 1
        for axis, (index, output) in enumerate(zip(of_image.results, image.keys, strict=True))
        if output in others[-1].keys
        and extents[output] == 1
        and all(extents.get(loop, DYNAMIC) > 0 for loop in loops_in(index))
    }


def _cropped(image: ir.Value, spans: dict[int, int]) -> ir.Value:
    rank = image.type.rank
    dynamic, shape = split_mixed([spans.get(axis) or extent(image, axis) for axis in range(rank)])
    cropped = ir.RankedTensorType.get(shape, image.type.element_type)
    return tensor.ExtractSliceOp(
        cropped, image, [], dynamic, [], [0] * rank, shape, [1] * rank
    ).result
