"""The scatter family: its choice of schedules, and their predicted time."""

from collections.abc import Sequence
from dataclasses import replace

from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.sizes import less, product
from ridgeline.kernels.families.elementwise.family import (
    default_launch,
    default_launch_us,
    start_us,
)
from ridgeline.kernels.families.family import Family, Launch, Request, Variant
from ridgeline.kernels.families.scatter.generator import Scatter
from ridgeline.kernels.families.scatter.problem import (
    SCATTER_FORM,
    ScatterProblem,
    match_scatter,
    scatters_in,
)
from ridgeline.kernels.families.scatter.schedule import ScatterSchedule
from ridgeline.targets.gpus import Target
from ridgeline.targets.roofline import estimate_time

_THREADS = 128
_UNROLLS = (1, 2, 4)
# An estimate of where a search comes to cost as much as the two launches that it spares.
_MOST_SEARCHED = 4096
# An index is loaded, wrapped, bounded and compared, at two FLOPs of the peak rate for each step.
_FLOPS_PER_RIVAL = 24


class ScatterFamily(Family[ScatterProblem, ScatterSchedule]):
    name = "scatter"
    schedule_type = ScatterSchedule
    forms = (SCATTER_FORM,)

    def match(self, dispatch: Dispatch, request: Request) -> ScatterProblem | None:
        return match_scatter(dispatch)

    def merges(self, producer: Dispatch, consumer: Dispatch) -> bool:
        return producer.is_parallel and bool(scatters_in(consumer))

    def schedules(self, problem: ScatterProblem, target: Target) -> list[ScatterSchedule]:
        ways = (False, True) if problem.count.high > 1 else (False,)
        return [ScatterSchedule(_THREADS, unroll, claims) for claims in ways for unroll in _UNROLLS]

    def choose(self, problem: ScatterProblem, request: Request) -> list[Variant[ScatterSchedule]]:
        """Each wave of a window repeats the search, so a long window gets fewer of them."""
        runs = request.expected(product(problem.window)) // problem.vector_width
        waves = runs // request.target.wave_size if problem.count.high > 1 else 1
        unroll = max(unroll for unroll in _UNROLLS if unroll <= max(waves, 1))
        are_many = less(_MOST_SEARCHED, problem.count)
        variants = (
            Variant(ScatterSchedule(_THREADS, unroll), 1 - are_many),
            Variant(ScatterSchedule(_THREADS, claims=True), are_many),
        )
        return [variant for variant in variants if variant.when != 0]

    def launches(
        self, problem: ScatterProblem, schedule: ScatterSchedule, target: Target
    ) -> Sequence[Launch]:
        launches = Scatter(problem, schedule, target).launches()
        if problem.start is None:
            return launches
        start = default_launch(problem.start, target)
        return [replace(start, role="start", shared_work=problem.start), *launches]

    def time_us(
        self, problem: ScatterProblem, schedule: ScatterSchedule, request: Request
    ) -> float:
        scatter, target = Scatter(problem, schedule, request.target), request.target
        waves = problem.count * scatter.threads_per_update // target.wave_size
        rivals = request.expected(waves * problem.count) // 2 if scatter.searches else 0
        busy = estimate_time(
            target,
            flops={"f32": _FLOPS_PER_RIVAL * rivals},
            bytes=request.expected(problem.elementwise.traffic_bytes),
            launches=0,
        )
        before_us = default_launch_us(problem.start, request) if problem.start else 0.0
        return before_us + len(scatter.launches()) * start_us(target) + busy.time_us


SCATTER = ScatterFamily()
