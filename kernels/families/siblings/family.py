"""Runs several problems of one family, under one schedule, in the launches that one would take.

The projections of Q, K and V are such siblings. Each reads its own weights where they lie.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Dispatch, Load, Store
from ridgeline.ir.sizes import Size, product, total
from ridgeline.kernels.families.estimates import IN_PARTS, Estimator, Features, bytes_per_us
from ridgeline.kernels.families.family import Family, Launch, Regime, Request, Schedule
from ridgeline.kernels.families.siblings.generator import are_alike, side_by_side
from ridgeline.kernels.families.siblings.problem import independent_parts
from ridgeline.kernels.families.variants import by_time, choose_variants, expected_variant
from ridgeline.targets.gpus import LARGEST_I32_INDEX, Target

# With more results for each compute unit, persistent siblings keep the chip busy one at a time.
_MOST_RESULTS_PER_UNIT = 64 * 128


@dataclass(frozen=True)
class Sibling:
    problem: Any
    bytes: Size


class Siblings(Family[Sequence[Sibling], Schedule], Generic[Schedule]):
    """Its problem lists the siblings from the largest down, so that the last to start are short.

    A family that `is_persistent` shares out its work among workgroups that all run at once.
    """

    def __init__(self, family: Family[Any, Schedule], *, is_persistent: bool = False) -> None:
        self._family, self._is_persistent = family, is_persistent
        self.name = f"{family.name}_siblings"
        self.schedule_type, self.revision = family.schedule_type, family.revision

    def covers(self, earlier: Dispatch, later: Dispatch) -> bool:
        is_parallel = earlier.is_parallel and later.is_parallel
        return is_parallel or (earlier.has_product and later.has_product)

    def match(self, dispatch: Dispatch, request: Request) -> list[Sibling] | None:
        """Only where the family cannot take them as one problem, which would share more."""
        parts = independent_parts(dispatch)
        results = total(product(store.view.shape) for store in dispatch.stores)
        is_large = results.high > _MOST_RESULTS_PER_UNIT * request.target.compute_units
        if not parts or (self._is_persistent and is_large):
            return None
        with suppress(Declined):
            if self.problem_of(dispatch, request) is not None:
                return None
        with suppress(Declined):
            siblings = [Sibling(self.problem_of(part, request), _bytes(part)) for part in parts]
            if all(sibling.problem is not None for sibling in siblings):
                return sorted(siblings, key=lambda sibling: -sibling.bytes.low)
        return None

    def schedules(self, problem: Sequence[Sibling], target: Target) -> list[Schedule]:
        listed = self._family.schedules(problem[0].problem, target)
        return [schedule for schedule in listed if self.allows(problem, schedule, target)]

    def allows(self, problem: Sequence[Sibling], schedule: Schedule, target: Target) -> bool:
        with suppress(Declined):
            return bool(self.launches(problem, schedule, target))
        return False

    def regimes(self, problem: Sequence[Sibling], request: Request) -> list[Regime[Schedule]]:
        """Only planning its launches tells whether a schedule suits them all, so one is sought."""
        for schedule in self.preferred(problem, request):
            if self.allows(problem, schedule, request.target):
                return [Regime([schedule])]
        raise Declined("no schedule suits all its parts")

    def launches(
        self, problem: Sequence[Sibling], schedule: Schedule, target: Target
    ) -> list[Launch]:
        plans = [self.plan_of(each, schedule, target) for each in problem]
        if not are_alike(plans):
            raise Declined("its parts take different launches")
        launches = side_by_side(plans, target)
        if not all(self._fits(launch, target) for launch in launches):
            raise Declined("its parts have too many workgroups for one launch")
        return launches

    def features(
        self, problem: Sequence[Sibling], schedules: Sequence[Schedule], request: Request
    ) -> Features:
        if not self._is_persistent:
            parts = [self.features_of(each, schedules, request) for each in problem]
            estimator = self._family.estimator(problem[0].problem)
            return Features(other_us=request.together_us(estimator, parts))
        largest = self.features_of(problem[0], schedules, request)
        # They all run at once, so the others only take bandwidth from the largest.
        moved = request.expected(total(each.bytes for each in problem[1:]))
        return largest.plus(other_us=largest.other_us + moved / bytes_per_us(request.target))

    def estimator(self, problem: Sequence[Sibling]) -> Estimator:
        return self._family.estimator(problem[0].problem) if self._is_persistent else IN_PARTS

    def preferred(self, problem: Sequence[Sibling], request: Request) -> Iterator[Schedule]:
        """The largest sibling's own choice, and then its other schedules by their times."""
        family, largest = self._family, problem[0].problem
        own = request if self._is_persistent else _on_its_share(problem, request)
        yield expected_variant(choose_variants(family, largest, own), own).schedule
        yield from by_time(family, largest, family.schedules(largest, request.target), request)

    def problem_of(self, part: Dispatch, request: Request) -> object:
        return self._family.checked_match(part, request)

    def plan_of(self, sibling: Sibling, schedule: Schedule, target: Target) -> Sequence[Launch]:
        if not self._family.allows(sibling.problem, schedule, target):
            raise Declined("its schedule does not suit all its parts")
        return self._family.launches(sibling.problem, schedule, target)

    def features_of(
        self, sibling: Sibling, schedules: Sequence[Schedule], request: Request
    ) -> Features:
        return self._family.features(sibling.problem, schedules, request)

    def _fits(self, launch: Launch, target: Target) -> bool:
        most = LARGEST_I32_INDEX
        if self._is_persistent and launch.occupancy:
            most = target.compute_units * launch.occupancy
        return launch.workgroups.high <= most


def _on_its_share(siblings: Sequence[Sibling], request: Request) -> Request:
    """Rules spread a small problem thinly to fill the chip, but the first has only a part of it."""
    moved, target = [max(request.expected(each.bytes), 1) for each in siblings], request.target
    units = max(target.compute_units * moved[0] // sum(moved), 1)
    return replace(request, target=replace(target, compute_units=units))


def _bytes(dispatch: Dispatch) -> Size:
    views = (op.view for op in dispatch.ops if isinstance(op, Load | Store))
    return total(product(view.shape) * view.dtype.bytes for view in views)
