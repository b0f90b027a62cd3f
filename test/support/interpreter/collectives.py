"""Who a thread is, and how it meets others: ids, barriers and shuffles."""

import math

import numpy as np

from .decoding import effect
from .faults import Fault, Unsupported
from .ptx import instruction
from .threads import Barrier
from .values import keyword_attribute, scalar, uniform


@effect("gpu.thread_id")
def _thread_id(op):
    axis = "xyz".index(keyword_attribute(op, "dimension"))

    def read(threads):
        size = threads.workgroup.kernel.workgroup_size
        return threads.ids // math.prod(size[:axis]) % size[axis]

    return read


@effect("stream.dispatch.workgroup.id")
def _workgroup_id(op):
    axis = op.attributes["dimension"].value
    return lambda threads: scalar(threads.workgroup.id[axis])


@effect("stream.dispatch.workgroup.count")
def _workgroup_count(op):
    axis = op.attributes["dimension"].value
    return lambda threads: scalar(threads.workgroup.grid[axis])


def named_barrier(threads, number):
    if not 0 <= number < 16:
        raise Fault(f"there is no barrier {number}")
    return threads.workgroup.unit(("barrier", number), lambda: Barrier(f"barrier {number}"))


def synchronize(threads, number=0, count=None):
    """Waits at a numbered barrier for `count` threads, by default the whole workgroup."""
    if count is None and threads.mask is not None:
        raise Fault("barrier under divergence: only part of the workgroup reaches it")
    barrier = named_barrier(threads, number)
    ticket = barrier.arrive(threads, count or threads.workgroup.kernel.thread_count)
    yield from barrier.wait(threads, ticket)


@effect("gpu.barrier", "rocdl.s.barrier")
def _barrier(op):
    return synchronize


@effect("llvm.fence", "rocdl.s.sleep")
def _fence(op):
    """An ordinary access is complete at once, and so is every earlier workgroup."""
    return lambda threads: None


def ballot(threads, flags):
    bits = np.packbits(threads.by_wave(flags, "ballot"), axis=1, bitorder="little")
    return threads.spread(bits.view(f"int{threads.wave_size}").repeat(threads.wave_size))


@effect("nvvm.vote.sync", "rocdl.ballot")
def _ballot(op):
    if op.name == "nvvm.vote.sync" and keyword_attribute(op, "kind") != "ballot":
        raise Unsupported("of the votes, only the ballot is modelled")
    return lambda threads, *operands: ballot(threads, operands[-1])


@instruction("vote.sync.ballot")
def _inline_ballot(mnemonic):
    return lambda threads, _, flags, members: ballot(threads, flags)


_SHUFFLE_SOURCES = {
    "xor": np.bitwise_xor,
    "up": np.subtract,
    "down": np.add,
    "idx": lambda lane, offset: offset + 0 * lane,
}


@effect("gpu.shuffle")
def _shuffle(op):
    """The other lane's value and true, or where there is no such lane, one's own and false."""
    mode = keyword_attribute(op, "mode")

    def act(threads, value, offset, width):
        # With a smaller width CUDA leaves out the upper lanes, where AMD splits the wave.
        if uniform(threads.active(width)) != threads.wave_size:
            raise Fault(f"a shuffle's width must be the wave size, {threads.wave_size}")
        by_wave, lane = threads.by_wave(value, "shuffle"), np.arange(threads.wave_size)
        source = _SHUFFLE_SOURCES[mode](lane, threads.by_wave(offset, "shuffle"))
        valid = (source >= 0) & (source < threads.wave_size)
        taken = by_wave[np.arange(len(by_wave))[:, None], np.where(valid, source, lane)]
        return threads.spread(taken.reshape(-1, *value.shape[1:])), threads.spread(valid.ravel())

    return act
