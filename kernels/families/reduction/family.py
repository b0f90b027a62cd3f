"""The reduction family: what it takes on, and what it fuses with."""

from collections.abc import Sequence

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Dispatch, Opaque
from ridgeline.kernels.families.estimates import Estimator, Features
from ridgeline.kernels.families.family import (
    Launch,
    Request,
    RuledFamily,
    Variant,
)
from ridgeline.kernels.families.reduction.estimates import reduction_estimator, reduction_features
from ridgeline.kernels.families.reduction.generator import reduction_launches
from ridgeline.kernels.families.reduction.matching import (
    ARG_COMPARE,
    extents_of,
    is_foreign,
    match_reduction,
)
from ridgeline.kernels.families.reduction.problem import ReductionProblem
from ridgeline.kernels.families.reduction.rules import choose_by_rule, tunable_schedules
from ridgeline.kernels.families.reduction.schedule import (
    Geometry,
    ReductionSchedule,
    check_schedule,
)
from ridgeline.targets.gpus import Target


class ReductionFamily(RuledFamily[ReductionProblem, ReductionSchedule]):
    name = "reduction"
    schedule_type = ReductionSchedule
    forms = (ARG_COMPARE,)

    def match(self, dispatch: Dispatch, request: Request) -> ReductionProblem | None:
        return match_reduction(dispatch)

    def schedules(self, problem: ReductionProblem, target: Target) -> Sequence[ReductionSchedule]:
        return tunable_schedules(problem, target)

    def rules(
        self, problem: ReductionProblem, request: Request
    ) -> Sequence[Variant[ReductionSchedule]]:
        return choose_by_rule(problem, request)

    def launches(
        self, problem: ReductionProblem, schedule: ReductionSchedule, target: Target
    ) -> Sequence[Launch]:
        check_schedule(problem, schedule, target)
        return reduction_launches(Geometry(problem, schedule, target))

    def features(
        self, problem: ReductionProblem, schedules: Sequence[ReductionSchedule], request: Request
    ) -> Features:
        return reduction_features(problem, schedules, request)

    def estimator(self, problem: ReductionProblem) -> Estimator:
        return reduction_estimator(problem)

    def merges(self, producer: Dispatch, consumer: Dispatch) -> bool:
        """Two reductions over rows of one length, such as the halves of a LayerNorm.

        IREE fuses nothing into an `arg_compare`, and never sees the copy that guards an update.
        """
        if any(isinstance(op, Opaque) and op.name == ARG_COMPARE.name for op in consumer.ops):
            return producer.is_parallel
        if producer.is_copy and any(buffer.access == "readwrite" for buffer in consumer.buffers):
            return consumer.reduces
        first, second = producer.first_reduction, consumer.first_reduction
        return bool(first and second and extents_of(first)[1] == extents_of(second)[1])

    def covers(self, earlier: Dispatch, later: Dispatch) -> bool:
        """Any work around a reduction, but for transposes, whose reads would be scattered."""
        pair = earlier, later
        return (
            any(each.reduces for each in pair)
            and not any(is_foreign(op) for each in pair for op in each.ops)
            and not any(each.is_parallel and _transposes(each) for each in pair)
        )

    def allows(
        self, problem: ReductionProblem, schedule: ReductionSchedule, target: Target
    ) -> bool:
        try:
            check_schedule(problem, schedule, target)
        except Declined:
            return False
        return Geometry(problem, schedule, target).applies == 1


REDUCTION = ReductionFamily()


def _transposes(dispatch: Dispatch) -> bool:
    """Moving whole rows, as from tokens by heads to heads by tokens, does not count."""
    return any(
        len(nest.extents) - 1 in access.loops[:-1]
        for nest in dispatch.nests
        for access in (*nest.inputs, *nest.inits)
    )
