"""Workgroups that wait for what earlier ones of the same launch publish."""

from collections.abc import Sequence

from ridgeline.dialects.lazy import rocdl
from ridgeline.ir.dtypes import DType
from ridgeline.ir.sizes import Size
from ridgeline.kernels.builder import Kernel, Memory, Operand, Value, allocate_shared, when
from ridgeline.kernels.builder.atomics import atomic
from ridgeline.kernels.builder.kernel import flat_workgroup


def ordered_workgroup(
    kernel: Kernel, grid: Sequence[Size], dtype: DType, counters: Memory, counter: Operand
) -> Value:
    """A number such that all workgroups with a lower one have started, so that no wait hangs.

    NVIDIA starts them in order. AMD's chiplets do not keep step, so there a workgroup draws its
    number from a counter, which must start at 0.
    """
    if kernel.target.backend == "cuda":
        return flat_workgroup(kernel, grid, dtype)
    drawn = allocate_shared(dtype, 1)
    with when(kernel.thread() == 0):
        drawn.store(0, atomic(kernel, "add", counters, counter, 1).to(dtype))
    kernel.barrier()
    return drawn.load(0)


def give_way(kernel: Kernel, is_waiting: Value) -> None:
    """Between two polls. On AMD a wave that spins takes issue slots from those that it awaits."""
    if kernel.target.backend == "hip":
        with when(is_waiting):
            rocdl.SSleepOp(1)
