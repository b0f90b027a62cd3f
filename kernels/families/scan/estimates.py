"""What a scan has to do, for its predicted time."""

import math
from collections.abc import Sequence

from ridgeline.kernels.expression.steps import count_instructions
from ridgeline.kernels.families.estimates import Features
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.memory_bound import Streaming, Work, work_features
from ridgeline.kernels.families.scan.contiguous import Contiguous
from ridgeline.kernels.families.scan.problem import ScanProblem
from ridgeline.kernels.families.scan.schedule import ScanSchedule
from ridgeline.kernels.families.scan.strided import Strided
from ridgeline.targets.gpus import SECTOR_BYTES

ESTIMATOR = Streaming("scan", issue_rate=0.6)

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
    length = expected(rowwise.length)
    layouts = (*rowwise.source.layouts, *rowwise.results.layouts)

    def work(s: ScanSchedule) -> Work:
        if s.columns:
            strided = Strided(problem, s, target)
            workgroups, chunks = expected(strided.workgroups), expected(strided.chunks)
            tiles = length / (chunks * s.unroll * s.threads // s.columns)
        else:
            workgroups, chunks = expected(Contiguous(problem, s, target).workgroups), 1
            tiles = points / max(workgroups * s.tile, 1)
        # The idle threads of a tile go through it too.
        is_cut, whole_tiles = chunks > 1, max(math.ceil(tiles), 1)
        steps = whole_tiles * (1 + is_cut)
        # An element that is not beside the last one costs a whole sector.
        scattered = sum(x.strides[-2 if s.columns else -1] not in (-1, 0, 1) for x in layouts)
        meetings = _MEETINGS + _CLUSTER_MEETINGS * (s.cluster > 1)
        return Work(
            read_bytes=read * (1 + is_cut) + scattered * SECTOR_BYTES * points,
            written_bytes=written,
            workgroups=workgroups,
            instructions=per_term * workgroups * steps * s.tile,
            own_instructions=per_term * steps * s.stretch,
            waits=steps,
            meets=steps * meetings + _LOOK_BACK_MEETINGS * s.looks_back,
            launches=1 + s.looks_back + 2 * is_cut,
            traits={
                "cold_share": request.cold_share(read),
                "fill": points / max(workgroups * whole_tiles * s.tile, 1),
                "is_ragged": problem.is_ragged(s.vector_width),
                "strip_bytes": s.columns * s.vector_width * problem.dtype.bytes,
                "stretch": s.stretch,
            },
        )

    return work_features(work, schedules, request, length=length, element_bytes=problem.dtype.bytes)
