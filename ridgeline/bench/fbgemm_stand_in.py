"""A yardstick for the reorder kernel, with the mapping of FBGEMM's scalar one but not its code.

A row of threads copies each segment. It takes fewer than 2^31 elements, and writes no padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ridgeline.formats.picks import setting
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.dtypes import I32
from ridgeline.ir.sizes import less
from ridgeline.kernels.builder import Kernel, loop, minimum, select, when
from ridgeline.kernels.families.estimates import Features
from ridgeline.kernels.families.family import Family, Launch, Request
from ridgeline.kernels.families.reorder.family import REORDER
from ridgeline.kernels.families.reorder.problem import ReorderProblem
from ridgeline.kernels.families.reorder.segments import Segments
from ridgeline.kernels.families.variants import expected_us
from ridgeline.targets.gpus import Target


@dataclass(frozen=True)
class RowSchedule:
    threads: int = setting("threads", 1024)
    threads_per_segment: int = setting("threads_per_segment", 32)


class FbgemmStandIn(Family[ReorderProblem, RowSchedule]):
    name = "fbgemm_stand_in"
    schedule_type = RowSchedule
    forms = REORDER.forms

    def match(self, dispatch: Dispatch, request: Request) -> ReorderProblem | None:
        return REORDER.match(dispatch, request)

    def schedules(self, problem: ReorderProblem, target: Target) -> list[RowSchedule]:
        return [RowSchedule()]

    def launches(
        self, problem: ReorderProblem, schedule: RowSchedule, target: Target
    ) -> Sequence[Launch]:
        launch = Launch(
            partial(_reorder, problem, schedule),
            reads=problem.inputs,
            writes=(problem.result,),
            threads=schedule.threads,
            grid=(problem.segments.ceil_div(schedule.threads // schedule.threads_per_segment),),
            when=less(0, problem.result.elements),
            host_sizes=problem.sizes,
        )
        return [launch]

    def features(
        self, problem: ReorderProblem, schedules: Sequence[RowSchedule], request: Request
    ) -> Features:
        """It has no model of its own, so this is the time to beat."""
        return Features(other_us=expected_us(REORDER, problem, request))


def _reorder(problem: ReorderProblem, schedule: RowSchedule, kernel: Kernel) -> None:
    segments, row = Segments.in_kernel(kernel, problem, I32), schedule.threads_per_segment
    source, result = kernel.memory(problem.source), kernel.memory(problem.result)
    number = kernel.workgroup() * (schedule.threads // row) + kernel.thread() // row
    with when(number < segments.count):
        # Neighbouring rows take neighbouring requests of one table, as they do there.
        segment = segments.read(number)
        count, length = segment.stop - segment.start, segment.length
        count = select(length > 0, count, 0) if problem.broadcast else minimum(count, length)
        for step in loop(kernel.thread() % row, count, row):
            element = source.load(segment.source + (step % length if problem.broadcast else step))
            result.store(segment.start + step, element)
