"""The families of the `ridge` ops."""

from collections.abc import Sequence
from dataclasses import replace

from ridgeline.dialects import reorder
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.sizes import size
from ridgeline.kernels.families.estimates import Estimator, Features
from ridgeline.kernels.families.family import Launch, OpForm, Request, RuledFamily, Variant
from ridgeline.kernels.families.memory_bound import MemoryBound, Work, work_features
from ridgeline.kernels.families.reorder.generator import balanced_launch
from ridgeline.kernels.families.reorder.problem import CumsumProblem, ReorderProblem, read_problem
from ridgeline.kernels.families.reorder.schedule import CumsumSchedule, ReorderSchedule, Tiling
from ridgeline.kernels.families.scan.family import MOST_UNROLL, SCAN, THREADS, contiguous_variants
from ridgeline.kernels.families.scan.problem import ScanProblem
from ridgeline.kernels.families.scan.schedule import ScanSchedule
from ridgeline.kernels.families.variants import expected_variant
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES, Target

_ESTIMATOR = MemoryBound("reorder", issue_rate=0.35, overlap=2.0)
# To list a segment, and to find a tile's first one.
_SEGMENT_INSTRUCTIONS, _SEARCH_WAITS = 250, 5


class Reorder(RuledFamily[ReorderProblem, ReorderSchedule]):
    name = "reorder"
    schedule_type = ReorderSchedule
    forms = (
        OpForm(reorder.LENGTHS, tensors=(2,), sizes=(1, 2), attributes=("broadcast",)),
        OpForm(reorder.INDICES, tensors=(4,), sizes=(1,), attributes=("broadcast",)),
        OpForm(reorder.EMBEDDINGS, tensors=(4,), sizes=(1,), attributes=("broadcast",)),
    )

    def match(self, dispatch: Dispatch, request: Request) -> ReorderProblem | None:
        problem = read_problem(dispatch)
        return problem if isinstance(problem, ReorderProblem) else None

    def schedules(self, problem: ReorderProblem, target: Target) -> list[ReorderSchedule]:
        usual = _usual_schedule(problem, target)
        if Tiling(problem, usual, target).fits_32_bits == 1:
            usual = replace(usual, index_bits=32)
        return [
            replace(usual, unroll=unroll, tile_bytes=usual.tile_bytes * halves // 2)
            for unroll in (2, 4)
            for halves in (1, 2, 4)
        ]

    def rules(self, problem: ReorderProblem, request: Request) -> list[Variant[ReorderSchedule]]:
        wide = _usual_schedule(problem, request.target)
        narrow = replace(wide, index_bits=32)
        fits = Tiling(problem, wide, request.target).fits_32_bits
        crowded, is_crowded = _crowded_schedule(problem, narrow), size(0)
        if request.target.backend == "cuda":
            is_crowded = fits * Tiling(problem, narrow, request.target).is_crowded
            is_crowded *= Tiling(problem, crowded, request.target).fits_32_bits
        variants = (
            Variant(narrow, fits - is_crowded),
            Variant(crowded, is_crowded),
            Variant(wide, 1 - fits),
        )
        return [variant for variant in variants if variant.when != 0]

    def launches(
        self, problem: ReorderProblem, schedule: ReorderSchedule, target: Target
    ) -> Sequence[Launch]:
        return [balanced_launch(Tiling(problem, schedule, target))]

    def features(
        self, problem: ReorderProblem, schedules: Sequence[ReorderSchedule], request: Request
    ) -> Features:
        segments, traffic = map(request.expected, (problem.segments, problem.traffic_bytes))
        written = request.expected(problem.result.elements) * problem.result.dtype.bytes

        def work(schedule: ReorderSchedule) -> Work:
            tiles = max(request.expected(Tiling(problem, schedule, request.target).tiles), 1)
            steps = written / (tiles * schedule.threads * schedule.unroll * WIDEST_ACCESS_BYTES)
            return Work(
                read_bytes=max(traffic - written, 0),
                written_bytes=written,
                workgroups=tiles,
                instructions=segments * _SEGMENT_INSTRUCTIONS,
                own_instructions=segments * _SEGMENT_INSTRUCTIONS / (tiles * schedule.threads),
                waits=_SEARCH_WAITS,
                meets=steps,
            )

        return work_features(work, schedules, request, segment_bytes=written / max(segments, 1))

    def estimator(self, problem: ReorderProblem) -> Estimator:
        return _ESTIMATOR


class RunningSum(RuledFamily[CumsumProblem, CumsumSchedule]):
    name = "cumsum"
    schedule_type = CumsumSchedule
    forms = (OpForm(reorder.CUMSUM, tensors=(1,), attributes=("broadcast",)),)

    def match(self, dispatch: Dispatch, request: Request) -> CumsumProblem | None:
        problem = read_problem(dispatch)
        return problem if isinstance(problem, CumsumProblem) else None

    def schedules(self, problem: CumsumProblem, target: Target) -> list[CumsumSchedule]:
        return [CumsumSchedule(THREADS, MOST_UNROLL // share) for share in (1, 2, 4)]

    def rules(self, problem: CumsumProblem, request: Request) -> list[Variant[CumsumSchedule]]:
        return [Variant(CumsumSchedule(THREADS, MOST_UNROLL))]

    def launches(
        self, problem: CumsumProblem, schedule: CumsumSchedule, target: Target
    ) -> Sequence[Launch]:
        return SCAN.plan(*_as_scan(problem, schedule, target), target)

    def features(
        self, problem: CumsumProblem, schedules: Sequence[CumsumSchedule], request: Request
    ) -> Features:
        scans = (_as_scan(problem, schedule, request.target) for schedule in schedules)
        chosen = ((scan, expected_variant(each, request).schedule) for scan, each in scans)
        return Features(other_us=[SCAN.time_us(*case, request) for case in chosen])


def _as_scan(
    problem: CumsumProblem, schedule: CumsumSchedule, target: Target
) -> tuple[ScanProblem, list[Variant[ScanSchedule]]]:
    scan = ScanProblem.of_offsets(problem.source, problem.result)
    return scan, contiguous_variants(scan, target, schedule.threads, schedule.unroll)


def _usual_schedule(problem: ReorderProblem, target: Target) -> ReorderSchedule:
    if target.backend == "hip":
        # Small workgroups spread even a small batch over AMD's many compute units.
        return ReorderSchedule(threads=128, entries=128)
    # Vectors of narrow elements are put together in more registers.
    occupancy = 5 if problem.source.dtype.bytes >= 4 else 4
    return ReorderSchedule(threads=256, entries=512, occupancy=occupancy)


def _crowded_schedule(problem: ReorderProblem, usual: ReorderSchedule) -> ReorderSchedule:
    """Time goes in finding segments, so each search serves more, and more searches overlap."""
    unroll = 4 if problem.source.dtype.bytes == 8 else 2
    return replace(usual, unroll=unroll, element_unroll=4, entries=1024, lookups=2, occupancy=6)


REORDER = Reorder()
CUMSUM = RunningSum()
