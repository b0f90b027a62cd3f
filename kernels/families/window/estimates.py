"""What a sliding window's kernel has to do, for its predicted time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from ridgeline.ir.sizes import Size, product
from ridgeline.ir.windows import WindowAxis
from ridgeline.kernels.expression.steps import Read, Write, count_instructions
from ridgeline.kernels.families.estimates import Features
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.memory_bound import MemoryBound, Work, work_features
from ridgeline.kernels.families.window.problem import WindowProblem
from ridgeline.kernels.families.window.schedule import (
    Tiling,
    WindowSchedule,
    may_follow,
    may_precede,
)
from ridgeline.targets.gpus import BANK_BYTES, SECTOR_BYTES

ESTIMATOR = MemoryBound(
    "window",
    start=0.6,
    cached_wait=0.055,
    cold_wait=0.02,
    cache_bandwidth=4.0,
    reread_bandwidth=4.2,
    overlap=2.0,
)
# Their sums are longer, and so are learnt apart.
FILTERS_ESTIMATOR = replace(ESTIMATOR, name="window_filters")

# A store passes the first cache by.
_WRITE_COST = 6
_SETUP_INSTRUCTIONS, _ACCESS_INSTRUCTIONS, _GUARD_INSTRUCTIONS = 13, 1.25, 3


def window_features(
    problem: WindowProblem, schedules: Sequence[WindowSchedule], request: Request
) -> Features:
    read, written = (
        sum(request.expected(buffer.elements) * buffer.dtype.bytes for buffer in buffers)
        for buffers in (problem.read_buffers, problem.epilogue.written_buffers)
    )
    taps, points = math.prod(a.taps for a in problem.axes), request.expected(product(problem.shape))
    per_output = count_instructions(problem.epilogue)

    def work(s: WindowSchedule) -> Work:
        tiling, width = Tiling(problem, s), s.vector_width
        threads, outputs = request.expected(product(tiling.counts)), math.prod(tiling.tile)
        pixels, guarded, updates = _unrolled_work(tiling)
        own: float = _SETUP_INSTRUCTIONS + _GUARD_INSTRUCTIONS * guarded
        own += width * updates + outputs * per_output
        cached_bytes, accesses = 0.0, 0
        for access, count, (axis, length) in _accesses(tiling, pixels):
            is_scattered = access.layout.strides[axis] not in (0, 1, 2)
            own += count * (length + _ACCESS_INSTRUCTIONS * (length if is_scattered else 1))
            if is_scattered:
                run_bytes = length * max(_scattered_bytes(tiling, access, request), BANK_BYTES)
            else:
                run_bytes = max(length * access.buffer.dtype.bytes, BANK_BYTES)
            cached_bytes += count * run_bytes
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
                "pixels": pixels,
                "guarded": guarded,
                "guarded_share": guarded / max(pixels, 1),
                "held_pixels": pixels * width / math.prod(tiling.rolled_taps),
                "updates": updates * width,
                "row_threads": request.expected(tiling.counts[-1]),
                "fill": points / max(threads * outputs, 1),
            },
        )

    return work_features(
        work,
        schedules,
        request,
        taps=taps,
        has_channels_last=problem.channel_axis is not None,
        has_scattered_writes=any(w.layout.strides[-1] != 1 for w in problem.epilogue.writes),
        stride=max(axis.stride for axis in problem.axes),
        weights=len(problem.fold.reads),
        epilogue_reads=len(problem.epilogue.reads),
        is_static=product(problem.shape).static is not None,
    )


def _scattered_bytes(tiling: Tiling, access: Read | Write, request: Request) -> float:
    """What each element takes of a sector. Only filters share theirs, in a warp or in one load."""
    if not tiling.problem.shares_pixels:
        return SECTOR_BYTES
    outputs = zip(tiling.tile, access.layout.strides, strict=False)
    if (step := next((tile for tile, stride in outputs if stride == 1), None)) is None:
        return _weight_bytes(tiling, access.layout.strides, request)
    apart = SECTOR_BYTES * request.expected(tiling.counts[-1]) / request.target.wave_size
    cost = _WRITE_COST if isinstance(access, Write) else 1
    return cost * min(max(step * access.buffer.dtype.bytes, apart), SECTOR_BYTES)


def _weight_bytes(tiling: Tiling, strides: Sequence[Size], request: Request) -> float:
    """The lanes of one filter read the same weight, and neighbouring taps share a sector."""
    outputs = zip(tiling.counts, strides, strict=False)
    lanes = request.expected(product(count for count, stride in outputs if stride != 0))
    taps = zip(tiling.unrolled_taps, strides[len(tiling.counts) :], strict=False)
    together = next((count for count, stride in taps if stride == 1), 1)
    return SECTOR_BYTES * min(lanes / request.target.wave_size, 1) / together


def _unrolled_work(tiling: Tiling) -> tuple[int, int, int]:
    """The pixels that a thread loads, those of them that it must first check, and its updates."""
    pixels = unguarded = updates = math.prod(tiling.rolled_taps)
    for at in tiling.problem.sliding_axes:
        axis, runs, taps = tiling.problem.axes[at], tiling.tile[at], tiling.unrolled_taps[at]
        met, sure = _pixels_along(axis, runs, taps)
        pixels, unguarded = pixels * met, unguarded * sure
        updates *= min(runs, axis.outputs.high) * taps
    along, length = tiling.pixel_run
    channels = tiling.problem.axes[along].taps if along == tiling.problem.channel_axis else 1
    loads = math.ceil(channels / length)
    return pixels * loads, (pixels - unguarded) * loads, updates * channels


@lru_cache(maxsize=256)
def _pixels_along(axis: WindowAxis, runs: int, taps: int) -> tuple[int, int]:
    """Those that a tile meets, and those that lie in the image for every tile.

    Where one tile spans the axis, the compiler drops the pixels and outputs that lie outside.
    """
    outputs = range(min(runs, axis.outputs.high))
    met = {output * axis.stride + tap * axis.dilation for output in outputs for tap in range(taps)}
    sure = sum(not (may_precede(axis, x) or may_follow(axis, runs, taps, x)) for x in met)
    return sure if runs >= axis.outputs.high and taps == axis.taps else len(met), sure


def _accesses(tiling: Tiling, pixels: int) -> Iterator[tuple[Read | Write, int, tuple[int, int]]]:
    """Each with the number of runs that a thread moves by it, and their axis and length."""
    problem, rounds = tiling.problem, math.prod(tiling.rolled_taps)
    run = len(problem.axes) - 1, tiling.schedule.vector_width
    for read in problem.pixels.expression.reads:
        yield read, pixels, tiling.pixel_run
    for read in problem.fold.reads:
        by_tap = any(stride != 0 for stride in read.layout.strides[len(problem.axes) :])
        yield read, rounds * math.prod(tiling.unrolled_taps) if by_tap else 1, run
    for read in problem.epilogue.reads:
        by_run = any(read.layout.strides[axis] != 0 for axis in problem.sliding_axes)
        yield read, len(tiling.runs) if by_run else 1, run
    yield from ((write, len(tiling.runs), run) for write in problem.epilogue.writes)
