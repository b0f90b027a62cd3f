"""The window family: its schedules, and their predicted time."""

import math
from collections.abc import Iterator, Sequence
from itertools import product as combinations

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.sizes import product
from ridgeline.kernels.expression.steps import Read, Write, count_instructions
from ridgeline.kernels.families.elementwise.family import start_us
from ridgeline.kernels.families.family import Family, Launch, Request, Variant
from ridgeline.kernels.families.sliding import PADDING_FORM
from ridgeline.kernels.families.window.generator import window_launch
from ridgeline.kernels.families.window.problem import WindowProblem, recognize
from ridgeline.kernels.families.window.schedule import Tiling, WindowSchedule, widest_run
from ridgeline.targets.gpus import Target

_THREADS = 128
_ROWS, _COLUMNS = (1, 2, 4), (1, 2, 4, 7, 8, 16)

_BANK_BYTES, _SECTOR_BYTES = 4, 32

# A least-squares fit to f16 timings of the schedules on an H200.
_MEMORY_EFFICIENCY = 0.88
_SETUP_INSTRUCTIONS = 13
_ACCESS_INSTRUCTIONS = 1.25
_CACHED_BYTES_PER_INSTRUCTION = 0.42
_ROUND_TRIP_US = 0.113
_LONE_INSTRUCTION_US = 0.00098


class SlidingWindow(Family[WindowProblem, WindowSchedule]):
    name = "window"
    schedule_type = WindowSchedule
    forms = (PADDING_FORM,)

    def match(self, dispatch: Dispatch, request: Request) -> WindowProblem | None:
        return recognize(dispatch)

    def merges(self, producer: Dispatch, consumer: Dispatch) -> bool:
        """Later work joins the epilogue. Earlier work would be repeated for each tile."""
        return _slides(producer) and consumer.is_parallel

    def schedules(self, problem: WindowProblem, target: Target) -> list[WindowSchedule]:
        widest, sliding = widest_run(problem), len(problem.sliding_axes)
        widths = sorted({max(widest >> halvings, 1) for halvings in range(3)}, reverse=True)
        settings = combinations(widths, _ROWS, _COLUMNS, range(min(sliding, 2), -1, -1))
        found = (WindowSchedule(_THREADS, *each) for each in settings)
        return [
            s
            for s in found
            # Rows share pixels only where their taps are unrolled, and so do columns.
            if (s.rows > 1) <= (s.unrolled_axes > 1) and (s.columns > 1) <= s.unrolled_axes
            if not Tiling(problem, s).why_illegal()
        ]

    def choose(self, problem: WindowProblem, request: Request) -> list[Variant[WindowSchedule]]:
        schedules = self.schedules(problem, request.target)
        return [Variant(min(schedules, key=lambda s: self.time_us(problem, s, request)))]

    def launches(
        self, problem: WindowProblem, schedule: WindowSchedule, target: Target
    ) -> Sequence[Launch]:
        tiling = Tiling(problem, schedule)
        if rule := tiling.why_illegal():
            raise Declined(f"its schedule breaks a rule: {rule}")
        return [window_launch(tiling, target)]

    def time_us(self, problem: WindowProblem, schedule: WindowSchedule, request: Request) -> float:
        return _predict_us(Tiling(problem, schedule), request)


def _predict_us(tiling: Tiling, request: Request) -> float:
    """One thread's own time, and then memory, the cache and the issue of instructions together."""
    problem, target, width = tiling.problem, request.target, tiling.schedule.vector_width
    threads, rounds = request.expected(product(tiling.counts)), math.prod(tiling.rolled_taps)
    outputs, taps = math.prod(tiling.tile), math.prod(axis.taps for axis in problem.axes)
    instructions: float = _SETUP_INSTRUCTIONS + outputs * (
        taps + count_instructions(problem.epilogue)
    )
    cached_bytes = 0
    for access, count in _accesses(tiling):
        stride = access.layout.strides[len(problem.axes) - 1]
        is_scattered = stride not in (0, 1, 2)
        instructions += count * (width + _ACCESS_INSTRUCTIONS * (width if is_scattered else 1))
        run_bytes = max(width * access.buffer.dtype.bytes, _BANK_BYTES)
        cached_bytes += count * (width * _SECTOR_BYTES if is_scattered else run_bytes)
    buffers = (*problem.read_buffers, *problem.epilogue.written_buffers)
    traffic = sum(request.expected(buffer.elements) * buffer.dtype.bytes for buffer in buffers)
    bytes_per_us = target.bandwidth_gbps * 1e3 * _MEMORY_EFFICIENCY
    instructions_per_us = target.peak_tflops["f32"] * 1e6 / 2
    busy_us = math.hypot(
        traffic / bytes_per_us,
        threads * cached_bytes / (instructions_per_us * _CACHED_BYTES_PER_INSTRUCTION),
        threads * instructions / instructions_per_us,
    )
    return (
        start_us(target) + rounds * _ROUND_TRIP_US + instructions * _LONE_INSTRUCTION_US + busy_us
    )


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


def _slides(dispatch: Dispatch) -> bool:
    return any(access.has_window for nest in dispatch.nests for access in nest.inputs)


WINDOW = SlidingWindow()
