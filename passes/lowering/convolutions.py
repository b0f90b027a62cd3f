"""Keeps the convolutions that stay IREE's on AMD clear of three faults in its implicit gemm.

A named convolution with its channels first meets none, but those of `ridge-assign-layouts` do.
"""

from operator import add

from iree.compiler import ir
from iree.compiler.dialects import tensor
from iree.compiler.passmanager import PassManager

from ridgeline.dialects.lazy import linalg
from ridgeline.kernels.builder import constant
from ridgeline.passes.analysis.calls import Export
from ridgeline.passes.analysis.handles import children, definer, descendants, dtype_of
from ridgeline.passes.layout import axes
from ridgeline.passes.layout.windows import crop_image, reaches
from ridgeline.passes.nests import Indexed, extent, nest

_FUSE_ELEMENTWISE = "func.func(linalg-fuse-elementwise-ops)"


def fix_convolutions(export: Export) -> None:
    if biased := list(filter(_adds_to_a_bias, _convolutions(export))):
        for op in biased:
            _add_bias_last(op)
        PassManager.parse(_FUSE_ELEMENTWISE).run(export.function)
    for op in _convolutions(export):
        if _is_misread(op):
            _gather_patches(op)
        elif op.operands[0].type.has_static_shape:
            # IREE pads to whole tiles, by a negative width if the stride leaves pixels over.
            crop_image(op, reaches(op))


def _convolutions(export: Export) -> list[ir.Operation]:
    """A depthwise one is no gemm."""
    windows = filter(axes.slides, descendants(export.function))
    return [op for op in windows if len(linalg.infer_convolution_dimensions(op).output_channel)]


def _adds_to_a_bias(convolution: ir.Operation) -> bool:
    """Whether it is a plain sum of static shape, which starts from another loop nest's result."""
    start = definer(convolution.operands[-1])
    if start is None or start.name != "linalg.generic":
        return False
    *_, running = convolution.regions[0].blocks[0].arguments
    step = definer(children(convolution)[-1].operands[0])
    is_sum = step is not None and step.name in ("arith.addf", "arith.addi")
    users = [use.owner.operation for use in running.uses]
    return is_sum and users == [step] and convolution.result.type.has_static_shape


def _add_bias_last(convolution: ir.Operation) -> None:
    """IREE does this only to named ops. For others, it can overflow the stack as it pads."""
    bias, sums = convolution.operands[-1], convolution.result
    loops, dtype = range(sums.type.rank), dtype_of(sums.type.element_type)
    with ir.InsertionPoint(convolution), convolution.location:
        blank = tensor.EmptyOp(sums.type.shape, sums.type.element_type).result
        convolution.operands[-1] = linalg.fill(constant(0, dtype).ir, outs=[blank])
    with ir.InsertionPoint.after(convolution), convolution.location:
        total = nest([Indexed(sums, loops), Indexed(bias, loops)], loops, dtype, add).value
    sums.replace_all_uses_except(total, total.owner.operation)


def _is_misread(convolution: ir.Operation) -> bool:
    """Whether IREE might pair its pixels with the wrong weights.

    The weights' summed axes must be neighbours, and in the image's order unless that ends with
    the channels.
    """
    image, weights, _ = (
        [loop for index in indexing.results for loop in axes.loops_in(index)]
        for indexing in axes.indexing_maps(convolution)
    )
    parallel = axes.parallel_loops(convolution)
    places = [at for at, loop in enumerate(weights) if loop not in parallel]
    is_in_order = [n for n in image if n not in parallel] == weights[places[0] : places[-1] + 1]
    ends_with_channels = image[-1] in linalg.infer_convolution_dimensions(convolution).input_channel
    return not (is_in_order or (ends_with_channels and places[-1] - places[0] < len(places)))


def _gather_patches(convolution: ir.Operation) -> None:
    """Makes it a plain product. IREE copies the patches tile by tile, as it loads them."""
    image, (of_image, *of_others) = convolution.operands[0], axes.indexing_maps(convolution)
    loops = sorted({loop for index in of_image.results for loop in axes.loops_in(index)})
    places = {
        loop: (x.value, axis)
        for x in axes.nest_tensors(convolution)[1:]
        for axis, loop in enumerate(x.keys)
    }
    # The loops that the image does not follow are not the copy's.
    own = (loops.index(n) if n in loops else 0 for n in range(of_image.n_dims))
    renaming = ir.AffineMap.get(len(loops), 0, list(map(ir.AffineDimExpr.get, own)))
    windows = ir.AffineMap.get(len(loops), 0, [i.compose(renaming) for i in of_image.results])
    element = image.type.element_type
    with ir.InsertionPoint(convolution), convolution.location:
        blank = tensor.EmptyOp([extent(*places[loop]) for loop in loops], element).result
        maps = [windows, ir.AffineMap.get_identity(len(loops))]
        patches = linalg.GenericOp([blank.type], [image], [blank], maps, ["parallel"] * len(loops))
        block = patches.regions[0].blocks.append(element, element)
        with ir.InsertionPoint(block):
            linalg.YieldOp([block.arguments[0]])
        of_patches = ir.AffineMap.get(of_image.n_dims, 0, list(map(ir.AffineDimExpr.get, loops)))
        convolution.operands[0] = patches.result
        convolution.attributes["indexing_maps"] = ir.ArrayAttr.get(
            list(map(ir.AffineMapAttr.get, (of_patches, *of_others)))
        )
