"""Barriers, fences and exchanges between the warps of a workgroup and across a cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from iree.compiler import ir

from ridgeline.dialects.lazy import llvm, nvvm
from ridgeline.ir.dtypes import I1
from ridgeline.kernels.builder import (
    Kernel,
    Memory,
    Operand,
    Value,
    allocate_shared,
    as_value,
    constant,
    loop_while,
    when,
)
from ridgeline.kernels.builder.memory import CLUSTER_SHARED, SHARED, pointer, storage_type
from ridgeline.kernels.hardware.nvidia.ptx import ptx

WARP = 32
WARPGROUP = 4 * WARP

# ptxas must keep this, and moves nothing across it.
_UNTAKEN_EXIT = (
    "{{ .reg .pred never; .reg .b64 now; "
    "mov.u64 now, %clock64; setp.eq.s64 never, now, -1; @never exit; }}"
)


@dataclass(frozen=True)
class MBarrier:
    """Eight bytes of shared memory. Its phase flips once all arrivals and bytes are in."""

    address: Value

    BYTES = 8

    @property
    def pointer(self) -> ir.Value:
        return pointer(self.address, SHARED)

    def initialize(self, arrivals: int) -> None:
        nvvm.MBarrierInitOp(self.pointer, constant(arrivals).ir)

    def arrive(self) -> None:
        nvvm.MBarrierArriveOp(self.pointer, results=[])

    def arrive_in(self, cluster_rank: Value) -> None:
        """Arrives at the same barrier of another workgroup."""
        nvvm.MBarrierArriveOp(_remote(self.address, cluster_rank), results=[])

    def arrive_expecting(self, transfer_bytes: Value) -> None:
        nvvm.MBarrierArriveExpectTxOp(self.pointer, transfer_bytes.ir, results=[])

    def arrive_after_copies(self) -> None:
        """Arrives once this thread's `cp.async` copies have landed."""
        nvvm.CpAsyncMBarrierArriveOp(self.pointer, noinc=True)

    def hold_for_copies(self) -> None:
        """Keeps the phase open until this thread's `cp.async` copies have landed."""
        nvvm.CpAsyncMBarrierArriveOp(self.pointer, noinc=False)

    def wait(self, parity: Value) -> None:
        """Waits until the phase with this parity is over."""
        for _ in loop_while(
            lambda: ~Value(nvvm.MBarrierTryWaitOp(self.pointer, parity.ir).res, I1)
        ):
            pass


@dataclass(frozen=True)
class NamedBarrier:
    """One of the hardware's 16 barriers, over `threads` threads. Number 0 is the workgroup's."""

    number: Operand
    threads: int

    def arrive(self) -> None:
        nvvm.BarrierArriveOp(constant(self.threads).ir, barrierId=as_value(self.number).ir)

    def arrive_and_wait(self) -> None:
        number, threads = as_value(self.number).ir, constant(self.threads).ir
        nvvm.BarrierOp(barrierId=number, numberOfThreads=threads)


def wait_for_earlier_kernels() -> None:
    """In a replay a kernel may start while the one before it ends. It touches no memory until this.

    Elsewhere it does nothing.
    """
    # Alone, it would not keep ptxas from moving a read-only load above it.
    ptx(f"griddepcontrol.wait; {_UNTAKEN_EXIT}")


def fence_scheduling() -> None:
    """ptxas moves no instruction across this."""
    ptx(_UNTAKEN_EXIT)


def let_next_kernel_start() -> None:
    """Once every workgroup has come here. After the wait, so that only one kernel runs ahead."""
    ptx("griddepcontrol.launch_dependents;")


def publish_barriers() -> None:
    """Lets TMA and the cluster see the `MBarrier`s that this thread has initialised."""
    nvvm.FenceMbarrierInitOp()


def warp_roles(warp: Value, count: int, first: int = 0) -> Iterator[int]:
    """Runs its body once for each of `count` warps, with that warp's number.

    A chain of tests for equality would become a jump table, which starts with a cache miss.
    """
    if count == 1:
        yield first
        return
    with when(warp < first + count // 2) as is_early:
        yield from warp_roles(warp, count // 2, first)
    with is_early.otherwise():
        yield from warp_roles(warp, count - count // 2, first + count // 2)


def elect() -> Value:
    """True in one lane. ptxas then knows that the lane is alone, which TMA's instructions want."""
    return Value(nvvm.ElectSyncOp().pred, I1)


def sync_warp() -> None:
    nvvm.SyncWarpOp(constant(-1).ir)


def sync_cluster() -> None:
    """Keeps workgroups in step. It orders no memory access, which is what makes it cheap."""
    nvvm.ClusterArriveRelaxedOp()
    nvvm.ClusterWaitOp()


def cluster_barrier() -> None:
    """Keeps workgroups in step, and their earlier accesses to any memory are then complete."""
    nvvm.ClusterArriveOp()
    nvvm.ClusterWaitOp()


def fence_for_async_reads() -> None:
    """Lets TMA and wgmma see what ordinary instructions wrote to shared memory."""
    nvvm.FenceProxyOp(nvvm.ProxyKind.async_shared, space=nvvm.SharedSpace.shared_cta)


def dealloc_registers(down_to: int) -> None:
    nvvm.SetMaxRegisterOp(down_to, nvvm.SetMaxRegisterAction.decrease)


def alloc_registers(up_to: int) -> None:
    nvvm.SetMaxRegisterOp(up_to, nvvm.SetMaxRegisterAction.increase)


def gather_in_cluster(kernel: Kernel, values: Sequence[Value], cluster: int) -> list[Memory]:
    """For each value, an array of what every workgroup holds, by rank.

    The values are the same in all of a workgroup's threads. Every workgroup must have started,
    which `sync_cluster` ensures. Each writes to the others, so that none is read after it ends.
    """
    arrays = [allocate_shared(value.dtype, cluster) for value in values]
    rank, receiver = kernel.workgroup() % cluster, kernel.thread()
    with when(receiver < cluster):
        for array, value in zip(arrays, values, strict=True):
            remote = _remote(array.address(rank), receiver)
            llvm.StoreOp(value.to(storage_type(value.dtype)).ir, remote)
    cluster_barrier()
    return arrays


def _remote(address: Value, cluster_rank: Value) -> ir.Value:
    """A pointer to the same place in another workgroup's shared memory."""
    remote = llvm.PointerType.get(CLUSTER_SHARED)
    return nvvm.MapaOp(remote, pointer(address, SHARED), cluster_rank.ir).res
