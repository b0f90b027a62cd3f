"""The scatter family: its schedules, the rules that choose among them, and their work."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.sizes import SizeLike, less, maximum, product
from ridgeline.kernels.families.elementwise.family import (
    default_launch,
    default_launch_us,
)
from ridgeline.kernels.families.estimates import Estimator, Features
from ridgeline.kernels.families.family import Launch, Request, RuledFamily, Variant
from ridgeline.kernels.families.memory_bound import MemoryBound, Work, work_features
from ridgeline.kernels.families.scatter.atomics import atomic_launch, has_atomics
from ridgeline.kernels.families.scatter.combining import (
    SortedUpdates,
    UpdateSegments,
    serial_launch,
)
from ridgeline.kernels.families.scatter.generator import Scatter
from ridgeline.kernels.families.scatter.problem import (
    SCATTER_FORM,
    ScatterProblem,
    match_scatter,
    scatters_in,
)
from ridgeline.kernels.families.scatter.schedule import ScatterSchedule
from ridgeline.kernels.families.scatter.searching import searching_launch
from ridgeline.kernels.families.segmented.launches import segmented_launches, segmented_work
from ridgeline.kernels.families.segmented.schedule import SCHEDULES, SegmentedSchedule, Tiling
from ridgeline.kernels.families.sort.family import SORT, sort_launches
from ridgeline.kernels.families.variants import expected_us
from ridgeline.targets.gpus import Target

_THREADS = 128
_UNROLLS = (1, 2, 4)
# An estimate of where a search comes to cost as much as the two launches that it spares.
_MOST_SEARCHED = 4096
# On an H100, a sort wins past so many combined updates, or twice so many of their workgroups.
_MOST_UNSORTED = 1024
# An index is loaded, wrapped, bounded and compared.
_RIVAL_INSTRUCTIONS = 12
_ESTIMATOR = MemoryBound("scatter")

_SEARCHED = ScatterSchedule(256, 4)
_SORTED = ScatterSchedule(**asdict(SegmentedSchedule()))
_ATOMIC = ScatterSchedule(256, atomics=True)


class ScatterFamily(RuledFamily[ScatterProblem, ScatterSchedule]):
    name = "scatter"
    schedule_type = ScatterSchedule
    forms = (SCATTER_FORM,)

    def match(self, dispatch: Dispatch, request: Request) -> ScatterProblem | None:
        return match_scatter(dispatch)

    def merges(self, producer: Dispatch, consumer: Dispatch) -> bool:
        return producer.is_parallel and bool(scatters_in(consumer))

    def schedules(self, problem: ScatterProblem, target: Target) -> list[ScatterSchedule]:
        if problem.combiner is None:
            ways = (False, True) if problem.has_rivals else (False,)
            return [ScatterSchedule(_THREADS, u, claims) for claims in ways for u in _UNROLLS]
        if not problem.combiner.associative_op:
            return [_SORTED]
        return [
            *([_SEARCHED] if problem.count.high <= 2 * _MOST_UNSORTED else []),
            *(ScatterSchedule(**asdict(each)) for each in SCHEDULES),
            *(replace(_ATOMIC, unroll=unroll) for unroll in (1, 4, 8) if has_atomics(problem)),
        ]

    def rules(self, problem: ScatterProblem, request: Request) -> list[Variant[ScatterSchedule]]:
        target = request.target
        if has_atomics(problem):
            few, many = _ATOMIC, replace(_ATOMIC, unroll=8)
            filling = target.compute_units * target.max_threads_per_unit
            are_many = less(filling, problem.elementwise.points)
        elif problem.combiner and problem.combiner.associative_op:
            few, many = _SEARCHED, _SORTED
            blocks = _tiling(problem, few, target).blocks
            are_many = less(2 * _MOST_UNSORTED, problem.count * maximum(blocks, 2))
        elif problem.combiner:
            return [Variant(_SORTED)]
        else:
            # Each wave of a window repeats the search, so a long window gets fewer of them.
            runs = request.expected(product(problem.window)) // problem.vector_width
            waves = runs // target.wave_size if problem.has_rivals else 1
            unroll = max(unroll for unroll in _UNROLLS if unroll <= max(waves, 1))
            few, many = ScatterSchedule(_THREADS, unroll), ScatterSchedule(_THREADS, claims=True)
            are_many = less(_MOST_SEARCHED, problem.count) * problem.has_rivals
        variants = Variant(few, 1 - are_many), Variant(many, are_many)
        return [variant for variant in variants if variant.when != 0]

    def launches(
        self, problem: ScatterProblem, schedule: ScatterSchedule, target: Target
    ) -> Sequence[Launch]:
        if problem.combiner:
            combining = _combining_launches(problem, schedule, target)
            launches = [replace(x, when=x.when * less(0, problem.places)) for x in combining]
        else:
            launches = Scatter(problem, schedule, target).launches()
        if problem.start is None:
            return launches
        start = default_launch(problem.start, target)
        return [replace(start, role="start", shared_work=problem.start), *launches]

    def features(
        self, problem: ScatterProblem, schedules: Sequence[ScatterSchedule], request: Request
    ) -> Features:
        before_us = default_launch_us(problem.start, request) if problem.start else 0.0
        sorts = [bool(problem.combiner and schedule.tile) for schedule in schedules]
        sort_us = expected_us(SORT, SortedUpdates.of(problem).sorting, request) if any(sorts) else 0
        other_us = [before_us + sort_us * is_sorted for is_sorted in sorts]
        work = _combining_work if problem.combiner else _overwriting_work
        return work_features(
            lambda schedule: work(problem, schedule, request),
            schedules,
            request,
            combines=problem.combiner is not None,
            window=request.expected(product(problem.window)),
            other_us=other_us,
        )

    def estimator(self, problem: ScatterProblem) -> Estimator:
        return _ESTIMATOR


def _tiling(problem: ScatterProblem, schedule: ScatterSchedule, target: Target) -> Tiling:
    tiled = SegmentedSchedule(schedule.threads, schedule.unroll, schedule.tile or _SORTED.tile)
    return Tiling(problem.count, product(problem.window) // problem.vector_width, tiled, target)


def _combining_launches(
    problem: ScatterProblem, schedule: ScatterSchedule, target: Target
) -> list[Launch]:
    assert problem.combiner
    if schedule.atomics:
        if not has_atomics(problem):
            raise Declined("only sums and extrema of 32- and 64-bit integers have atomics")
        return [atomic_launch(problem, schedule, target)]
    order, tiling = SortedUpdates.of(problem), _tiling(problem, schedule, target)
    if not problem.combiner.associative_op:
        combining = [serial_launch(order, schedule.threads, target)]
    elif schedule.tile:
        combining = segmented_launches([UpdateSegments.of(order)], tiling.schedule, target)
    else:
        return [searching_launch(UpdateSegments.of(order), tiling)]
    return [*sort_launches(order.sorting, target), *combining]


def _combining_work(problem: ScatterProblem, schedule: ScatterSchedule, request: Request) -> Work:
    """Each element that is written is also read."""
    points, tiling = problem.elementwise.points, _tiling(problem, schedule, request.target)
    traffic = problem.elementwise.traffic_bytes + points * problem.write.buffer.dtype.bytes
    if schedule.tile:
        return segmented_work([tiling], traffic, request)
    if schedule.atomics:
        return _work(
            traffic, points.ceil_div(schedule.threads * schedule.unroll), 0, schedule, request
        )
    workgroups = problem.count * tiling.blocks
    return _work(traffic, workgroups, workgroups * problem.count, schedule, request)


def _overwriting_work(problem: ScatterProblem, schedule: ScatterSchedule, request: Request) -> Work:
    scatter = Scatter(problem, schedule, request.target)
    threads = problem.count * scatter.threads_per_update
    rivals = threads // request.target.wave_size * problem.count // 2 if scatter.searches else 0
    traffic, workgroups = problem.elementwise.traffic_bytes, threads.ceil_div(schedule.threads)
    launches = len(scatter.launches())
    return replace(_work(traffic, workgroups, rivals, schedule, request), launches=launches)


def _work(
    traffic: SizeLike,
    workgroups: SizeLike,
    rivals: SizeLike,
    schedule: ScatterSchedule,
    request: Request,
) -> Work:
    """`rivals` counts the indices that all threads search."""
    moved, count, searched = map(request.expected, (traffic, workgroups, rivals))
    own = searched / max(count * schedule.threads, 1)
    return Work(
        read_bytes=moved / 2,
        written_bytes=moved / 2,
        workgroups=count,
        instructions=_RIVAL_INSTRUCTIONS * searched,
        own_instructions=_RIVAL_INSTRUCTIONS * own,
        waits=2,
        meets=own,
    )


SCATTER = ScatterFamily()
