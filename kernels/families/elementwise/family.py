"""The elementwise family: its schedules, and the rules that choose among them.

The vendors' rules live here, and not in the kernels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.dtypes import I32, I64, DType
from ridgeline.ir.sizes import Size, covering, less, product, size
from ridgeline.kernels.builder import index_type
from ridgeline.kernels.families.elementwise.estimates import ESTIMATOR, elementwise_features
from ridgeline.kernels.families.elementwise.problem import (
    ElementwiseProblem,
    gain_from_merging,
    match_elementwise,
)
from ridgeline.kernels.families.elementwise.schedule import (
    ElementwiseSchedule,
    Lines,
    Tiles,
)
from ridgeline.kernels.families.elementwise.streaming import streaming_launch
from ridgeline.kernels.families.elementwise.transposing import transposing_launch
from ridgeline.kernels.families.estimates import Estimator, Features
from ridgeline.kernels.families.family import Launch, Request, RuledFamily, Variant
from ridgeline.targets.gpus import CACHE_LINE_BYTES, LARGEST_I32_INDEX, WIDEST_ACCESS_BYTES, Target

_THREADS = 256
_MOST_UNROLL, _MOST_LOOKUPS = 4, 16
# Such a body keeps a thread busy, unless its run is this short.
_LONG_BODY_INSTRUCTIONS, _SHORT_RUN = 16, 4
# Edges outweigh the runs in a line that holds fewer than this many.
_SHORT_LINE_RUNS = 8
# The cache transposes rows up to this long, and matrices below this size, as well as a tile does.
_SHORT_ROW = 32
_SMALL_MATRIX = 1024
_THIN_TILE_ROWS = 16
_TILE_ROWS = 64
_TILE_BYTES = 16 * 1024
_MANY_TILES_PER_UNIT = 16


class Elementwise(RuledFamily[ElementwiseProblem, ElementwiseSchedule]):
    name = "elementwise"
    schedule_type = ElementwiseSchedule

    def match(self, dispatch: Dispatch, request: Request) -> ElementwiseProblem | None:
        return match_elementwise(dispatch)

    def merges(self, producer: Dispatch, consumer: Dispatch) -> bool:
        return gain_from_merging(producer, consumer)

    def schedules(self, problem: ElementwiseProblem, target: Target) -> list[ElementwiseSchedule]:
        chosen = (variant.schedule for variant in _choose_variants(problem, target))
        return list(dict.fromkeys((*chosen, *_neighbouring_schedules(problem, target))))

    def rules(
        self, problem: ElementwiseProblem, request: Request
    ) -> Sequence[Variant[ElementwiseSchedule]]:
        return _choose_variants(problem, request.target)

    def launches(
        self, problem: ElementwiseProblem, schedule: ElementwiseSchedule, target: Target
    ) -> Sequence[Launch]:
        dtype = index_type(*problem.index_limits)
        if dtype == I32 or not _is_bound_by_indexing(problem, schedule):
            return [_launch(problem, schedule, target, dtype)]
        is_small = product(less(n, LARGEST_I32_INDEX) for n in dict.fromkeys(problem.index_limits))
        narrow, wide = (_launch(problem, schedule, target, dtype) for dtype in (I32, I64))
        return [
            replace(narrow, when=narrow.when * is_small),
            replace(wide, when=wide.when * (1 - is_small), role="wide"),
        ]

    def features(
        self,
        problem: ElementwiseProblem,
        schedules: Sequence[ElementwiseSchedule],
        request: Request,
    ) -> Features:
        return elementwise_features(problem, schedules, request)

    def estimator(self, problem: ElementwiseProblem) -> Estimator:
        return ESTIMATOR


ELEMENTWISE = Elementwise()


def default_launch(
    problem: ElementwiseProblem, target: Target, threads: int | None = None
) -> Launch:
    """One launch that is right at every size, as a part of another family's plan."""
    schedule = default_schedule(problem, target)
    schedule = replace(schedule, threads=threads or schedule.threads)
    return _launch(problem, schedule, target, index_type(*problem.index_limits))


def preparation_launches(copies: Sequence[ElementwiseProblem], target: Target) -> list[Launch]:
    """Those that make another family's operands, which all its variants share."""
    return [
        replace(default_launch(copy, target), role=f"prepare{number}", shared_work=copy)
        for number, copy in enumerate(copies)
    ]


def default_features(problem: ElementwiseProblem, request: Request) -> Features:
    return elementwise_features(problem, [default_schedule(problem, request.target)], request)


def default_launch_us(problem: ElementwiseProblem, request: Request) -> float:
    return ELEMENTWISE.time_us(problem, default_schedule(problem, request.target), request)


def _launch(
    problem: ElementwiseProblem, schedule: ElementwiseSchedule, target: Target, dtype: DType
) -> Launch:
    generate = transposing_launch if schedule.is_tiled else streaming_launch
    return replace(generate(problem, schedule, target, dtype), when=less(0, problem.points))


def _is_bound_by_indexing(problem: ElementwiseProblem, schedule: ElementwiseSchedule) -> bool:
    """Whether 32-bit indices gain enough to be worth compiling a second kernel for."""
    moves_bytes = len(problem.shape) > 1 and schedule.vector_width > 8
    return moves_bytes or schedule.tile_rows > _THIN_TILE_ROWS


def _choose_variants(
    problem: ElementwiseProblem, target: Target
) -> list[Variant[ElementwiseSchedule]]:
    """A transposed matrix that turns out thin at run time would leave most of a tile empty."""
    tiled = _tiled(problem, target)
    if tiled is None:
        return [Variant(_streaming(problem, target))]
    row, column = problem.shape[-1], problem.shape[Tiles(problem, tiled).row_axis]
    variants, otherwise = [], size(1)
    for extent, is_thin, schedule in (
        (row, 1 - _needs_tiles(problem), _streaming(problem, target)),
        (column, less(column, _THIN_TILE_ROWS + 1), _tiled(problem, target, _THIN_TILE_ROWS)),
    ):
        thin_points = (problem.points // extent).high * _THIN_TILE_ROWS
        if (
            schedule
            and schedule != tiled
            and thin_points > _resident_threads(target) * tiled.vector_width
        ):
            variants.append(Variant(schedule, otherwise * is_thin))
            otherwise *= 1 - is_thin
    return [variant for variant in (Variant(tiled, otherwise), *variants) if variant.when != 0]


def default_schedule(problem: ElementwiseProblem, target: Target) -> ElementwiseSchedule:
    return _tiled(problem, target) or _streaming(problem, target)


def _neighbouring_schedules(
    problem: ElementwiseProblem, target: Target
) -> Iterator[ElementwiseSchedule]:
    """The default schedules and their neighbours."""
    streaming = _streaming(problem, target)
    for width in sorted(
        {streaming.vector_width, max(streaming.vector_width // 2, 1), _full_width(problem)}
    ):
        for threads in (128, 256, 512):
            yield from (ElementwiseSchedule(threads, width, unroll) for unroll in (1, 2, 4))
    if tiled := _tiled(problem, target):
        for rows in (tiled.tile_rows, 2 * tiled.tile_rows):
            for columns in (tiled.tile_columns // 2, tiled.tile_columns, 2 * tiled.tile_columns):
                for threads in (256, 512):
                    schedule = ElementwiseSchedule(threads, tiled.vector_width, 1, rows, columns)
                    if columns > tiled.vector_width and _fits(problem, schedule, target):
                        yield schedule


def _full_width(problem: ElementwiseProblem) -> int:
    """Enough for a full vector of the narrowest type that has an element for each point."""
    if problem.anchor.strides[-1] != 1:
        return 1
    widths = (width for elements, width in problem.streams if elements == problem.points)
    return WIDEST_ACCESS_BYTES // min(widths)


def _store_width(problem: ElementwiseProblem) -> int:
    """The most with which a thread stores a single vector to each result."""
    widest = max(write.buffer.dtype.bytes for write in problem.expression.writes)
    return min(_full_width(problem), WIDEST_ACCESS_BYTES // widest)


def _streaming(problem: ElementwiseProblem, target: Target) -> ElementwiseSchedule:
    # NVIDIA's L1 passes each store on by itself, so a wave's stores must fill whole sectors.
    points = _full_width(problem)
    schedule = ElementwiseSchedule(
        _THREADS, points if target.backend == "hip" else _store_width(problem)
    )
    lines = Lines(problem, schedule)
    if lines.outer and lines.length.high < _SHORT_LINE_RUNS * schedule.vector_width:
        while Lines(problem, schedule).have_edges:
            schedule = replace(schedule, vector_width=schedule.vector_width // 2)

    if problem.points.high <= _resident_threads(target) * points:
        return replace(schedule, threads=_THREADS // 2)
    if problem.looks_up_rows and lines.have_edges and lines.length.static is None:
        return schedule  # Branches part its runs' loads, and a short row's edges need threads.
    if problem.interpolates and target.backend == "cuda":
        # Finding the rows costs as much as a run does, so a thread takes more of them.
        is_long = lines.length.high > _SHORT_LINE_RUNS * schedule.vector_width
        has_room = len(problem.expression.gathers) * _MOST_UNROLL <= _MOST_LOOKUPS
        unroll = _MOST_UNROLL if is_long and has_room else 2
        return replace(schedule, threads=_THREADS // 2, unroll=unroll)
    # A thread that is often busy, or waiting for an index, needs twice as much in flight.
    is_busy = schedule.vector_width > _SHORT_RUN and problem.instructions >= _LONG_BODY_INSTRUCTIONS
    loads = problem.streams[: -len(problem.expression.writes)]
    fills = (WIDEST_ACCESS_BYTES // n for elements, n in loads if elements == problem.points)
    filling = min(points, min(fills, default=1)) // schedule.vector_width
    unroll = max(filling, 2 if problem.expression.gathers or is_busy else 1)
    return replace(schedule, unroll=min(unroll, _MOST_UNROLL))


def _tiled(
    problem: ElementwiseProblem, target: Target, most_rows: int = CACHE_LINE_BYTES
) -> ElementwiseSchedule | None:
    axis, row, width = problem.transposed_axis, problem.shape[-1], _store_width(problem)
    if axis is None or width == 1 or _needs_tiles(problem) == 0:
        return None
    widths = [read.dtype.bytes for read in problem.transposed_reads]
    rows = max(_TILE_ROWS, CACHE_LINE_BYTES // min(widths))
    rows = min(rows, most_rows, covering(problem.shape[axis]))
    columns = min(covering(_TILE_BYTES // sum(widths) // rows), covering(row))
    schedule = ElementwiseSchedule(_THREADS, width, 1, max(rows, 2), max(columns, 2 * width))
    # Each misaligned column spills into one more cache line, so short ones are made longer.
    is_misaligned = not all(
        shared_tile.is_aligned for shared_tile in Tiles(problem, schedule).shared_tiles
    )
    if is_misaligned and widths == [2] and rows == _TILE_ROWS < problem.shape[axis].high:
        larger = replace(schedule, threads=2 * _THREADS, tile_rows=2 * rows)
        if (
            product(Tiles(problem, larger).counts).high
            > _MANY_TILES_PER_UNIT * target.compute_units
        ):
            return larger
    # A small problem is spread over the chip in smaller tiles.
    while product(Tiles(problem, schedule).counts).high < target.compute_units:
        if schedule.tile_columns > 8 * width:
            schedule = replace(schedule, tile_columns=schedule.tile_columns // 2)
        elif schedule.tile_rows > 32:
            schedule = replace(schedule, tile_rows=schedule.tile_rows // 2)
        else:
            break
    return schedule if _fits(problem, schedule, target) else None


def _needs_tiles(problem: ElementwiseProblem) -> Size:
    assert problem.transposed_axis is not None
    row, column = problem.shape[-1], problem.shape[problem.transposed_axis]
    return less(_SHORT_ROW, row) * (1 - less(row * column, _SMALL_MATRIX))


def _resident_threads(target: Target) -> int:
    return target.compute_units * target.max_threads_per_unit


def _fits(problem: ElementwiseProblem, schedule: ElementwiseSchedule, target: Target) -> bool:
    return Tiles(problem, schedule).shared_bytes <= target.shared_bytes_per_workgroup
