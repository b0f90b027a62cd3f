"""Sliding windows over an image, as convolutions and pools read it."""

from dataclasses import dataclass

from ridgeline.ir.sizes import Size


@dataclass(frozen=True)
class WindowAxis:
    """Tap `t` of output `o` is the position `start + o * stride + t * dilation`.

    Those from 0 up to `extent` are pixels. All others are padding.
    An axis along which nothing slides, such as the batch, has one tap.
    """

    extent: Size
    outputs: Size
    start: Size
    taps: int = 1
    stride: int = 1
    dilation: int = 1

    @property
    def reach(self) -> int:
        """From a window's first tap to its last."""
        return (self.taps - 1) * self.dilation

    @property
    def last(self) -> Size:
        """The position of the last output's last tap."""
        return self.start + (self.outputs - 1) * self.stride + self.reach

    @property
    def is_inside(self) -> bool:
        """Whether no tap can meet padding."""
        return self.start.low >= 0 and (self.extent - 1 - self.last).low >= 0
