"""Sliding windows over a tensor in memory, as convolutions and pools read it."""

from dataclasses import dataclass

from ridgeline.ir.sizes import Size


@dataclass(frozen=True)
class WindowAxis:
    """Tap `t` of output `o` is the position `start + o * stride + t * dilation`.

    Those from 0 up to `extent` lie in memory, `pitch` elements apart. All others are padding.
    An axis along which nothing slides, such as the batch, has one tap.
    """

    extent: Size
    pitch: Size
    outputs: Size
    start: Size
    taps: int = 1
    stride: int = 1
    dilation: int = 1
