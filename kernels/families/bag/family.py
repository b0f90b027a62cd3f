"""The bag family: its choice of schedules."""

from collections.abc import Sequence

from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.sizes import total
from ridgeline.kernels.families.bag.generator import BagSegments
from ridgeline.kernels.families.bag.problem import BAG_FORMS, Bags, bags_in, match_bags
from ridgeline.kernels.families.estimates import Estimator, Features
from ridgeline.kernels.families.family import Launch, Request, RuledFamily, Variant
from ridgeline.kernels.families.memory_bound import Streaming, Work, work_features
from ridgeline.kernels.families.segmented.launches import segmented_launches, segmented_work
from ridgeline.kernels.families.segmented.schedule import SCHEDULES, SegmentedSchedule
from ridgeline.targets.gpus import Target

_ESTIMATOR = Streaming("bag", bandwidth=0.84)


class BagFamily(RuledFamily[Sequence[Bags], SegmentedSchedule]):
    name = "bag"
    schedule_type = SegmentedSchedule
    forms = tuple(BAG_FORMS.values())

    def match(self, dispatch: Dispatch, request: Request) -> Sequence[Bags] | None:
        return match_bags(dispatch)

    def merges(self, producer: Dispatch, consumer: Dispatch) -> bool:
        pair = producer, consumer
        return any(map(bags_in, pair)) and all(each.is_parallel or bags_in(each) for each in pair)

    def covers(self, earlier: Dispatch, later: Dispatch) -> bool:
        return bool(bags_in(earlier) and bags_in(later))

    def schedules(self, problem: Sequence[Bags], target: Target) -> list[SegmentedSchedule]:
        return SCHEDULES

    def rules(self, problem: Sequence[Bags], request: Request) -> list[Variant[SegmentedSchedule]]:
        """Fitted on an H100. Weights take the registers of half the loads in flight."""
        unroll = 4 if any(bags.weights for bags in problem) else 8
        return [Variant(SegmentedSchedule(threads=128, unroll=unroll, tile=64 * unroll))]

    def launches(
        self, problem: Sequence[Bags], schedule: SegmentedSchedule, target: Target
    ) -> list[Launch]:
        return segmented_launches([*map(BagSegments.of, problem)], schedule, target)

    def features(
        self, problem: Sequence[Bags], schedules: Sequence[SegmentedSchedule], request: Request
    ) -> Features:
        lists, traffic = [*map(BagSegments.of, problem)], total(b.traffic_bytes for b in problem)

        def work(schedule: SegmentedSchedule) -> Work:
            tilings = [each.tiling(schedule, request.target) for each in lists]
            return segmented_work(tilings, traffic, request)

        return work_features(work, schedules, request)

    def estimator(self, problem: Sequence[Bags]) -> Estimator:
        return _ESTIMATOR


BAG = BagFamily()
