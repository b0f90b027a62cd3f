"""The matrices that a kernel reads and writes in global memory, as plain data."""

from dataclasses import dataclass

from ridgeline.ir.dispatch import Buffer, Shape
from ridgeline.ir.sizes import Size
from ridgeline.kernels.expression.steps import Layout


@dataclass(frozen=True)
class Matrix:
    """An operand. The axes of `layout` are the batch's, then its rows (M or N), then K.

    One of the last two strides is 1.
    """

    buffer: Buffer
    layout: Layout

    @property
    def is_k_major(self) -> bool:
        return self.layout.strides[-1] == 1

    @property
    def leading_stride(self) -> Size:
        """From one contiguous run to the next."""
        return self.layout.strides[-2 if self.is_k_major else -1]

    @property
    def batch_strides(self) -> Shape:
        return self.layout.strides[:-2]

    @property
    def alignment_bytes(self) -> int:
        """What is known to divide the address of every contiguous run, up to 16."""
        run_axis = len(self.layout.strides) - (1 if self.is_k_major else 2)
        element = self.buffer.dtype.bytes
        return self.layout.alignment(run_axis, 16 // element) * element

    def runs(self, rows: Size, depth: Size) -> tuple[Size, Size]:
        """The length of a contiguous run, and their number, in a matrix of this shape."""
        return (depth, rows) if self.is_k_major else (rows, depth)
