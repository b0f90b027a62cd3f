"""Keeps memory busy while workgroups compute or wait for one another, from Hopper on."""

from ridgeline.ir.dtypes import I32
from ridgeline.kernels.builder import Kernel, Operand, Value, minimum, when
from ridgeline.kernels.expression.steps import Read
from ridgeline.kernels.hardware.nvidia.ptx import prefetch_to_l2
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES

# More than is under way from memory at any time, and little enough to stay in the L2.
_AHEAD_BYTES = 2**22


def prefetch_ahead(kernel: Kernel, read: Read, start: Value, count: Operand) -> None:
    """Has the L2 fetch the share of a later workgroup, where they take a dense `read` in order.

    This one's share is `count` points from `start` on.
    """
    if not kernel.target.can_start_early:
        return
    width, elements = WIDEST_ACCESS_BYTES // read.dtype.bytes, kernel.size(read.buffer.elements)
    first = kernel.size(read.layout.offset + _AHEAD_BYTES // read.dtype.bytes) + start
    low, high = (minimum(at, elements) & -width for at in (first, first + count))
    with when((kernel.thread() == 0) & (low < high)):
        address = kernel.memory(read.buffer).address(low)
        prefetch_to_l2(address, (high - low).to(I32) * read.dtype.bytes)
