"""NVIDIA's finer synchronisation: warps, numbered barriers, clusters and mbarriers."""

import numpy as np

from .collectives import named_barrier, synchronize
from .decoding import effect, pure
from .faults import Fault, Unsupported
from .threads import Barrier, Wait
from .values import scalar, segments, uniform

# `mapa` puts one more than the workgroup's rank above an address's low bits.
_RANK_SHIFT = 24
_MAX_TRANSFER_BYTES = 2**20 - 1


def _uniform_in(threads, values):
    return [uniform(threads.active(value)) for value in values]


@effect("nvvm.bar.warp.sync", "nvvm.setmaxregister")
def _converge(op):
    name = op.name
    return lambda threads, *_: threads.require_whole_waves(name)


@effect("nvvm.elect.sync")
def _elect(op):
    def elect(threads, *_):
        threads.require_whole_waves("elect")
        return threads.lane_ids == 0

    return elect


@effect("nvvm.barrier")
def _numbered_barrier(op):
    split = segments(op)

    def wait(threads, *operands):
        number, count = (_uniform_in(threads, part) for part in split(operands)[:2])
        yield from synchronize(threads, *(number or [0]), *count)

    return wait


@effect("nvvm.barrier.arrive")
def _arrive_at_numbered_barrier(op):
    def arrive(threads, *operands):
        *_, number, count = 0, *_uniform_in(threads, operands)
        named_barrier(threads, number).arrive(threads, count)

    return arrive


def _cluster_barrier(workgroup):
    return workgroup.cluster[0].unit("cluster", lambda: Barrier("the cluster's barrier"))


@effect("nvvm.cluster.arrive", "nvvm.cluster.arrive.relaxed")
def _arrive_in_cluster(op):
    orders_memory = not op.name.endswith("relaxed")

    def arrive(threads):
        workgroup = threads.workgroup
        count = workgroup.kernel.thread_count * len(workgroup.cluster)
        threads.cluster_ticket = _cluster_barrier(workgroup).arrive(threads, count, orders_memory)

    return arrive


@effect("nvvm.cluster.wait")
def _wait_in_cluster(op):
    def wait(threads):
        if threads.cluster_ticket is None:
            raise Fault("a wait at the cluster's barrier without an arrival")
        yield from _cluster_barrier(threads.workgroup).wait(threads, threads.cluster_ticket)
        threads.cluster_ticket = None
        threads.cluster_waits += 1

    return wait


@pure("nvvm.mapa")
def _map_to_rank(op):
    return lambda address, rank: address % (1 << _RANK_SHIFT) + (rank + 1 << _RANK_SHIFT)


def owner_of(threads, address):
    """The workgroup whose shared memory `address` is in, and the address there."""
    rank, offset = divmod(address, 1 << _RANK_SHIFT)
    return (peer(threads, rank - 1) if rank else threads.workgroup), offset


def peer(threads, rank):
    cluster = threads.workgroup.cluster
    if not 0 <= rank < len(cluster):
        raise Fault(f"there is no workgroup {rank} in a cluster of {len(cluster)}")
    if not cluster[rank].running:
        raise Fault(f"access to the shared memory of workgroup {cluster[rank].id}, which has ended")
    return cluster[rank]


class MBarrier:
    """A phase ends when all its arrivals and all the bytes announced for it are in."""

    def __init__(self, threads, address, arrivals):
        self.name = f"the mbarrier at {address} of workgroup {threads.workgroup.id}"
        self._clocks, self._agent = threads.clocks, threads.clocks.add_mbarrier(self.name)
        self._arrivals = self._missing_arrivals = arrivals
        self._missing_bytes = self._phase = 0
        self._gathered = self._published = np.zeros_like(self._clocks.known[0])
        self._made, self._cluster_waits = self._clocks.now(threads.waves[0]), threads.cluster_waits

    def check_visible(self, threads):
        """Even a relaxed cluster barrier publishes an mbarrier."""
        if threads.cluster_waits <= self._cluster_waits and not threads.know_of(self._made):
            raise Fault(f"race: {self.name} is used with no barrier since it was initialised")

    def expect(self, transfer_bytes):
        self._missing_bytes += transfer_bytes
        if abs(self._missing_bytes) > _MAX_TRANSFER_BYTES:
            raise Fault(f"{self.name} counts {self._missing_bytes} bytes, which is too many")

    def arrive(self, count, knowledge):
        if count > self._missing_arrivals:
            raise Fault(f"{self.name} gets more than its {self._arrivals} arrivals in one phase")
        self._missing_arrivals -= count
        self._gathered = np.maximum(self._gathered, knowledge)
        self._end_phase_if_complete()

    def deliver(self, shared, offsets, rows, wave):
        """Writes a copy's bytes, which nobody may touch until they have waited for this phase."""
        waves = np.full(len(offsets), wave)
        stamp = np.full_like(waves, self._agent), np.full_like(waves, self._phase + 1)
        shared.write(offsets, rows, waves, stamp)
        self.expect(-rows.size)
        self._end_phase_if_complete()

    def wait(self, threads, parity):
        if self._phase % 2 == parity:
            yield Wait(
                lambda: self._phase % 2 != parity,
                lambda: (
                    f"{self.name}, whose phase {self._phase} lacks "
                    f"{self._missing_arrivals} arrivals and {self._missing_bytes} bytes"
                ),
            )
        self._clocks.acquire(threads.waves[:1], self._published)

    def _end_phase_if_complete(self):
        if not self._missing_arrivals and not self._missing_bytes:
            self._phase += 1
            self._missing_arrivals = self._arrivals
            self._published = self._gathered.copy()
            self._published[self._agent] = self._phase


def mbarrier_at(threads, workgroup, address):
    barrier = workgroup.hardware.get(("mbarrier", address))
    if barrier is None:
        raise Fault(f"no mbarrier is initialised at {address} of workgroup {workgroup.id}")
    barrier.check_visible(threads)
    return barrier


def each_thread(threads, *values):
    """The values, as Python numbers, for each active thread."""
    return zip(*(threads.active(value).tolist() for value in values), strict=True)


def _mbarrier(threads, address):
    return mbarrier_at(threads, *owner_of(threads, address))


@effect("nvvm.mbarrier.init")
def _initialize(op):
    def initialize(threads, addresses, counts):
        workgroup = threads.workgroup
        workgroup.shared.check_alignment(threads.active(addresses), 8)
        workgroup.shared.reserve(threads.active(addresses), 8, threads.waves)
        for address, count in each_thread(threads, addresses, counts):
            workgroup.hardware["mbarrier", address] = MBarrier(threads, address, count)

    return initialize


@effect("nvvm.fence.mbarrier.init")
def _fence_initialization(op):
    return lambda threads: None


@effect("nvvm.fence.proxy")
def _fence_proxy(op):
    if "<async.shared>" not in str(op.attributes["kind"]):
        raise Unsupported("of the proxy fences, only that for shared memory is modelled")
    return lambda threads: threads.clocks.fence_proxy(threads.waves)


@effect("nvvm.mbarrier.arrive", "nvvm.mbarrier.arrive.expect_tx")
def _arrive(op):
    announces = op.name.endswith("expect_tx")
    if len(op.results) and list(op.result.uses):
        raise Unsupported("an mbarrier's state token is not modelled: wait by parity")

    def arrive(threads, addresses, amounts=scalar(1)):  # noqa: B008 (never changed)
        knowledge = threads.clocks.release(threads.waves)
        for address, amount in each_thread(threads, addresses, amounts):
            barrier = _mbarrier(threads, address)
            barrier.expect(amount if announces else 0)
            barrier.arrive(1 if announces else amount, knowledge)

    return arrive


@effect("nvvm.cp.async.mbarrier.arrive")
def _arrive_after_copies(op):
    count = int("noinc" in op.attributes and op.attributes["noinc"].value)

    def arrive(threads, addresses):
        knowledge = threads.clocks.release_copies(threads.waves)
        for (address,) in each_thread(threads, addresses):
            _mbarrier(threads, address).arrive(count, knowledge)

    return arrive


@effect("nvvm.mbarrier.try_wait")
def _wait(op):
    """The hardware may give up and be asked again. Here it waits for as long as it takes."""

    def wait(threads, addresses, parities, *_):
        for address, parity in set(each_thread(threads, addresses, parities)):
            if parity not in (0, 1):
                raise Fault(f"an mbarrier's parity is {parity}")
            yield from _mbarrier(threads, address).wait(threads, parity)
        return scalar(True, bool)

    return wait
