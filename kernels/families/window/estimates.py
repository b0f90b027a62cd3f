"""What a sliding window's kernel has to do, for its predicted time."""

import math
from collections.abc import Iterator, Sequence

from ridgeline.ir.sizes import product
from ridgeline.kernels.expression.steps import Read, Write, count_instructions
from ridgeline.kernels.families.estimates import Features
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.memory_bound import MemoryBound, Work, work_features
from ridgeline.kernels.families.window.problem import WindowProblem
from ridgeline.kernels.families.window.schedule import Tiling, WindowSchedule
from ridgeline.targets.gpus import SECTOR_BYTES

ESTIMATOR = MemoryBound(
    "window",
    start=0.6,
    cached_wait=0.055,
    cold_wait=0.02,
    cache_bandwidth=4.0,
    reread_bandwidth=4.2,
    overlap=2.0,
)

_BANK_BYTES = 4
_SETUP_INSTRUCTIONS, _ACCESS_INSTRUCTIONS = 13, 1.25


def window_features(
    problem: WindowProblem, schedules: Sequence[WindowSchedule], request: Request
) -> Features:
    read, written = (
        sum(request.expected(buffer.elements) * buffer.dtype.bytes for buffer in buffers)
        for buffers in (problem.read_buffers, problem.epilogue.written_buffers)
    )
    taps, points = math.prod(a.taps for a in problem.axes), request.expected(product(problem.shape))
    per_output = taps + count_instructions(problem.epilogue)

    def work(s: WindowSchedule) -> Work:
        tiling, width = Tiling(problem, s), s.vector_width
        threads, outputs = request.expected(product(tiling.counts)), math.prod(tiling.tile)
        own: float = _SETUP_INSTRUCTIONS + outputs * per_output
        cached_bytes = accesses = 0
        for access, count in _accesses(tiling):
            is_scattered = access.layout.strides[len(problem.axes) - 1] not in (0, 1, 2)
            own += count * (width + _ACCESS_INSTRUCTIONS * (width if is_scattered else 1))
            run_bytes = max(width * access.buffer.dtype.bytes, _BANK_BYTES)
            cached_bytes += count * (width * SECTOR_BYTES if is_scattered else run_bytes)
            accesses += count
        return Work(
            read_bytes=read,
            written_bytes=written,
            workgroups=math.ceil(threads / s.threads),
            instructions=threads * own,
            cached_bytes=threads * cached_bytes,
            own_instructions=own,
            waits=math.prod(tiling.rolled_taps),
            traits={
                "outputs": outputs,
                "accesses": accesses,
                "fill": points / max(threads * outputs, 1),
            },
        )

    stride, weights = max(axis.stride for axis in problem.axes), len(problem.fold.reads)
    return work_features(work, schedules, request, taps=taps, stride=stride, weights=weights)


def _accesses(tiling: Tiling) -> Iterator[tuple[Read | Write, int]]:
    """Each with the number of runs that a thread moves by it."""
    problem, rounds = tiling.problem, math.prod(tiling.rolled_taps)
    for read in problem.pixels.expression.reads:
        yield read, rounds * len(tiling.meetings)
    for read in problem.fold.reads:
        by_tap = any(stride != 0 for stride in read.layout.strides[len(problem.axes) :])
        yield read, rounds * math.prod(tiling.unrolled_taps) if by_tap else 1
    for read in problem.epilogue.reads:
        by_run = any(read.layout.strides[axis] != 0 for axis in problem.sliding_axes)
        yield read, len(tiling.runs) if by_run else 1
    yield from ((write, len(tiling.runs)) for write in problem.epilogue.writes)
