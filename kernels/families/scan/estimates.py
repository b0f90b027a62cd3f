"""What a scan has to do, for its predicted time."""

from collections.abc import Sequence

from ridgeline.kernels.expression.steps import count_instructions
from ridgeline.kernels.families.estimates import Features
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.memory_bound import MemoryBound, Work, work_features
from ridgeline.kernels.families.scan.contiguous import Contiguous
from ridgeline.kernels.families.scan.problem import ScanProblem
from ridgeline.kernels.families.scan.schedule import ScanSchedule
from ridgeline.kernels.families.scan.strided import Strided
from ridgeline.targets.gpus import SECTOR_BYTES

ESTIMATOR = MemoryBound("scan", issue_rate=0.6)

# How often the body is applied for each term.
_COMBINES = 4
# How often a tile's threads meet, and how many more a cluster or a look-back is worth.
_MEETINGS, _CLUSTER_MEETINGS, _LOOK_BACK_MEETINGS = 2, 3, 10


def instructions(problem: ScanProblem) -> int:
    """For each term."""
    around = problem.rowwise.before.instructions + problem.rowwise.after.instructions
    return around + _COMBINES * (1 + count_instructions(problem.combiner.expression))


def scan_features(
    problem: ScanProblem, schedules: Sequence[ScanSchedule], request: Request
) -> Features:
    rowwise, target, expected = problem.rowwise, request.target, request.expected
    points, per_term = expected(rowwise.after.points), instructions(problem)
    read, written = expected(rowwise.before.traffic_bytes), expected(rowwise.after.traffic_bytes)
    layouts = (*rowwise.source.layouts, *rowwise.results.layouts)

    def work(s: ScanSchedule) -> Work:
        if s.columns:
            strided = Strided(problem, s, target)
            workgroups, is_cut = expected(strided.workgroups), expected(strided.chunks) > 1
        else:
            workgroups, is_cut = expected(Contiguous(problem, s, target).workgroups), False
        steps = max(points / max(workgroups * s.tile, 1), 1) * (1 + is_cut)
        # An element that is not beside the last one costs a whole sector.
        scattered = sum(x.strides[-2 if s.columns else -1] not in (-1, 0, 1) for x in layouts)
        meetings = _MEETINGS + _CLUSTER_MEETINGS * (s.cluster > 1)
        return Work(
            read_bytes=read * (1 + is_cut) + scattered * SECTOR_BYTES * points,
            written_bytes=written,
            workgroups=workgroups,
            instructions=per_term * points * (1 + is_cut),
            own_instructions=per_term * steps * s.stretch,
            waits=steps,
            meets=steps * meetings + _LOOK_BACK_MEETINGS * s.looks_back,
            launches=1 + s.looks_back + 2 * is_cut,
            traits={"cold_share": request.cold_share(read)},
        )

    return work_features(work, schedules, request, length=expected(rowwise.length))
