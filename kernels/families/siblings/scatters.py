"""Scatters side by side, with elementwise work beside them: a token's keys, values and queries."""

from collections.abc import Sequence
from dataclasses import replace

from ridgeline.ir.dispatch import Dispatch
from ridgeline.kernels.families.elementwise.family import default_features, default_launch
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem, match_elementwise
from ridgeline.kernels.families.estimates import Features
from ridgeline.kernels.families.family import Launch, Request
from ridgeline.kernels.families.scatter.family import SCATTER
from ridgeline.kernels.families.scatter.problem import scatters_in
from ridgeline.kernels.families.scatter.schedule import ScatterSchedule
from ridgeline.kernels.families.siblings.family import Sibling, Siblings
from ridgeline.targets.gpus import Target


class ScatterSiblings(Siblings[ScatterSchedule]):
    """The scatters come first. The elementwise parts keep their default schedules."""

    forms = SCATTER.forms

    def __init__(self) -> None:
        super().__init__(SCATTER)

    def covers(self, earlier: Dispatch, later: Dispatch) -> bool:
        pair = earlier, later
        return any(map(scatters_in, pair)) and all(d.is_parallel or scatters_in(d) for d in pair)

    def match(self, dispatch: Dispatch, request: Request) -> list[Sibling] | None:
        siblings = super().match(dispatch, request) if scatters_in(dispatch) else None
        scatters = [each for each in siblings or () if not _is_elementwise(each)]
        # One schedule is to serve every size.
        if not siblings or any(len(SCATTER.rules(s.problem, request)) > 1 for s in scatters):
            return None
        return sorted(siblings, key=_is_elementwise)

    def problem_of(self, part: Dispatch, request: Request) -> object:
        return match_elementwise(part) if part.is_parallel else super().problem_of(part, request)

    def plan_of(
        self, sibling: Sibling, schedule: ScatterSchedule, target: Target
    ) -> Sequence[Launch]:
        if not _is_elementwise(sibling):
            return super().plan_of(sibling, schedule, target)
        return [replace(default_launch(sibling.problem, target, schedule.threads), occupancy=None)]

    def features_of(
        self, sibling: Sibling, schedules: Sequence[ScatterSchedule], request: Request
    ) -> Features:
        if not _is_elementwise(sibling):
            return super().features_of(sibling, schedules, request)
        return default_features(sibling.problem, request)


def _is_elementwise(sibling: Sibling) -> bool:
    return isinstance(sibling.problem, ElementwiseProblem)
