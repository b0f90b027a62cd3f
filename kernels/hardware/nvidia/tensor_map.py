"""The tensor memory accelerator (TMA), which copies boxes between global and shared memory.

IREE's driver cannot encode tensor maps on the host, so each workgroup builds its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from iree.compiler import ir
from iree.compiler.dialects import nvvm

from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import I16, I32, I64
from ridgeline.kernels.builder import Kernel, Operand, Value, as_value, constant, when
from ridgeline.kernels.builder.memory import CLUSTER_SHARED, GENERIC, SHARED, pointer, store_to
from ridgeline.kernels.hardware.nvidia.ptx import ptx
from ridgeline.kernels.hardware.nvidia.synchronization import (
    MBarrier,
    sync_warp,
    wait_for_earlier_kernels,
)

MAP_BYTES = 128
MOST_AXES = 5

# The L2 policy that `createpolicy.fractional.L2::evict_first` gives.
_EVICT_FIRST = 0x12F0 << 48

_Field = nvvm.TensormapField
_ELEMENTS = {1: "u8", 2: "u16", 4: "u32"}


@dataclass(frozen=True)
class TensorMap:
    """A descriptor in global memory. Dimensions and coordinates go innermost first.

    Loads give zeros outside the tensor, and stores there are dropped.
    """

    address: Value

    def build(
        self,
        *,
        lane: Value,
        shared_copy: Value,
        base: Value,
        element_bytes: int,
        extents: Sequence[Value],
        stride_bytes: Sequence[Value],
        box_length: int,
        box: Sequence[Operand],
    ) -> None:
        """Run by one whole warp, in 128 bytes of shared memory at `shared_copy`.

        `stride_bytes` and `box` leave out the innermost dimension, whose length is the swizzle.
        """
        store_to(shared_copy + lane * 4, SHARED, constant(0))
        sync_warp()
        with when(lane == 0):
            at = pointer(shared_copy, SHARED)
            nvvm.TensormapReplaceOp(_Field.GLOBAL_ADDRESS, at, new_value=base.ir)
            nvvm.TensormapReplaceOp(_Field.RANK, at, new_value=constant(len(box)).ir)
            for axis, (extent, side) in enumerate(zip(extents, (box_length, *box), strict=True)):
                for field, value in (
                    (_Field.GLOBAL_DIM, extent.to(I32)),
                    (_Field.BOX_DIM, as_value(side)),
                    (_Field.ELEMENT_STRIDE, constant(1)),
                ):
                    nvvm.TensormapReplaceOp(field, at, new_value=value.ir, ord=axis)
            for axis, stride in enumerate(stride_bytes):
                nvvm.TensormapReplaceOp(
                    _Field.GLOBAL_STRIDE, at, new_value=stride.to(I64).ir, ord=axis
                )
            for field, choice in (
                (_Field.ELEMTYPE, f"elemtype<{_ELEMENTS[element_bytes]}>"),
                (_Field.SWIZZLE_MODE, f"swizzle_mode<b{box_length * element_bytes}>"),
            ):
                attribute = ir.Attribute.parse(f"#nvvm.tensormap_{choice}")
                nvvm.TensormapReplaceOp(field, at, new_value_attr=attribute)
        sync_warp()
        # Its global memory may be the last kernel's scratch.
        wait_for_earlier_kernels()
        self._publish(shared_copy)

    def load(
        self,
        into: Value,
        at: Sequence[Value],
        done: MBarrier,
        multicast_to: Value | None = None,
        *,
        evict_first: bool = False,
    ) -> None:
        """Starts a load. It lands and signals in each workgroup whose bit `multicast_to` has."""
        mask = None if multicast_to is None else multicast_to.to(I16).ir
        nvvm.CpAsyncBulkTensorGlobalToSharedClusterOp(
            pointer(into, CLUSTER_SHARED),
            pointer(self.address, GENERIC),
            [coordinate.ir for coordinate in at],
            done.pointer,
            [],
            multicastMask=mask,
            l2CacheHint=constant(_EVICT_FIRST, I64).ir if evict_first else None,
        )

    def store(self, source: Value, at: Sequence[Value]) -> None:
        """Starts a store, as a group of its own for `wait_for_stores`."""
        nvvm.CpAsyncBulkTensorSharedCTAToGlobalOp(
            pointer(self.address, GENERIC),
            pointer(source, SHARED),
            [coordinate.ir for coordinate in at],
        )
        nvvm.CpAsyncBulkCommitGroupOp()

    def _publish(self, shared_copy: Value) -> None:
        # Maps are cached by address, so every launch acquires. The empty bulk group stands in for
        # a fence that ptxas drops.
        ptx(
            "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
            " [{0}], [{1}], 128; fence.proxy.tensormap::generic.acquire.gpu [{0}], 128;",
            self.address,
            shared_copy,
        )
        nvvm.CpAsyncBulkCommitGroupOp()
        wait_for_stores(pending=0)


def workgroup_maps(kernel: Kernel, scratch: Buffer, count: int) -> list[TensorMap]:
    """This workgroup's, in a buffer of `maps_bytes`."""
    first = (kernel.memory(scratch).address() + MAP_BYTES - 1) & -MAP_BYTES
    own = first + kernel.workgroup() * (count * MAP_BYTES)
    return [TensorMap(own + at * MAP_BYTES) for at in range(count)]


def maps_bytes(workgroups: int, count: int) -> int:
    return (workgroups * count + 1) * MAP_BYTES


def wait_for_stores(pending: int) -> None:
    """Waits until all but this thread's last `pending` stores have read their source."""
    nvvm.CpAsyncBulkWaitGroupOp(pending, read=True)
