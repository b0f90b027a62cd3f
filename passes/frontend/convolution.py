"""PyTorch's grouped convolution in 3-D, on which IREE fails if it is depthwise or of integers."""

from ridgeline.passes.frontend.table import Op, Replacement, op_rule
from ridgeline.passes.frontend.tensors import (
    F32,
    HALVES,
    Tensor,
    cat,
    full,
    integer,
    plus,
    structured,
)


@op_rule("aten.conv3d", "aten.convolution")
def _grouped(op: Op) -> Replacement:
    image, weights, bias, strides, paddings, dilations, *transposition, groups = op.arguments
    if transposition[:1] == [True]:
        return _transposed(op, groups_at=-1)
    settings, result = (strides, paddings, dilations), op.results[0]
    is_3d = all(isinstance(s, list) and [*map(type, s)] == [int] * 3 for s in settings)
    if not (result and is_3d and image.rank == 5) or transposition[:1] not in ([], [False]):
        return None
    if image.dtype == "ui8" or None in weights.shape or groups == 1 or image.shape[1] is None:
        return None
    padded, (filters, channels, *taps) = _padded(image, paddings), weights.sizes()
    spans = [dilation * (n - 1) + 1 for n, dilation in zip(taps, dilations, strict=True)]
    outputs = [
        known or plus(integer("floordiv.int", plus(extent, -span), stride), 1)
        for known, extent, span, stride in zip(
            result.shape[2:], padded.sizes()[2:], spans, strides, strict=True
        )
    ]
    by_group, wide = [groups, filters // groups], F32 if result.dtype in HALVES else result.dtype
    factors = padded.unflatten(1, [groups, channels]), weights.unflatten(0, by_group)
    zeros = full([image.size(0), *by_group, *outputs], 0, wide)
    sums = _convolved(*factors, zeros, strides, dilations)
    sums = sums.flatten(1, 2)
    return sums + bias.to(sums.dtype).reshape([filters, 1, 1, 1]) if bias else sums


@op_rule("aten.conv_transpose3d.input")
def _transposed(op: Op, groups_at: int = -2) -> Replacement:
    """Of integers, a group at a time."""
    image, weights, bias, *settings = op.arguments
    groups, result, channels = settings[groups_at], op.results[0], weights.shape[0]
    if not (result and channels and isinstance(groups, int)) or groups == 1:
        return None
    if image.is_float or image.rank != 5 or (filters := weights.shape[1]) is None:
        return None
    settings[groups_at], channels = 1, channels // groups
    name, shape = op.name.removeprefix("aten."), (result.shape[0], filters, *result.shape[2:])

    def part(x: Tensor, axis: int, length: int, group: int) -> Tensor:
        return x.slice(axis, group * length, (group + 1) * length)

    def convolved(group: int) -> Tensor:
        others = part(weights, 0, channels, group), bias and part(bias, 0, filters, group)
        pixels = part(image, 1, channels, group)
        return pixels.apply(name, *others, *settings, shape=shape, dtype=result.dtype)

    return cat([*map(convolved, range(groups))], 1)


def _padded(image: Tensor, paddings: list[int]) -> Tensor:
    margins = [0, 0, *paddings]
    shape = tuple(n and n + 2 * margin for n, margin in zip(image.shape, margins, strict=True))
    widths = [width for width in paddings[::-1] for _ in range(2)]
    return image.apply("constant_pad_nd", widths, 0, shape=shape)


def _convolved(
    image: Tensor, weights: Tensor, start: Tensor, strides: list[int], dilations: list[int]
) -> Tensor:
    window = ", ".join(map("{} * {} + {} * {}".format, "zyx", strides, "ijk", dilations))
    indices = (f"(n, g, c, {window})", "(g, f, c, i, j, k)", "(n, g, f, z, y, x)")
    maps = ", ".join(f"affine_map<(n, g, f, z, y, x, c, i, j, k) -> {each}>" for each in indices)
    kinds = ", ".join(['"parallel"'] * 6 + ['"reduction"'] * 4)
    narrow, wide = image.type.element, start.type.element
    widen, kind = ("extf", "f") if image.is_float else ("extsi", "i")
    widening = (
        "" if narrow == wide else "%wide_{0} = arith." + f"{widen} %{{0}} : {narrow} to {wide}"
    )
    factors = "%wide_pixel, %wide_weight" if widening else "%pixel, %weight"
    return structured(
        [image, weights, start],
        start.type,
        [(start, axis) for axis in range(start.rank)],
        f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
          ins(%in0, %in1 : {image.type.builtin}, {weights.type.builtin})
          outs(%in2 : {start.type.builtin}) {{
          ^bb0(%pixel: {narrow}, %weight: {narrow}, %sum: {wide}):
            {widening.format("pixel")} {widening.format("weight")}
            %term = arith.mul{kind} {factors} : {wide}
            %next = arith.add{kind} %sum, %term : {wide}
            linalg.yield %next : {wide}
          }} -> {start.type.builtin}""",
    )
