"""What an elementwise kernel has to do, for its predicted time."""

from collections.abc import Sequence

from ridgeline.ir.sizes import product
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.elementwise.schedule import ElementwiseSchedule, Lines, Tiles
from ridgeline.kernels.families.estimates import Features
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.memory_bound import Streaming, Work, work_features
from ridgeline.targets.gpus import SECTOR_BYTES

ESTIMATOR = Streaming("elementwise")

# For a run: each access, and each axis that has to be divided out.
_ACCESS_INSTRUCTIONS, _AXIS_INSTRUCTIONS = 4, 8


def elementwise_features(
    problem: ElementwiseProblem, schedules: Sequence[ElementwiseSchedule], request: Request
) -> Features:
    expected, expression = request.expected, problem.expression
    moved = [expected(elements) * width for elements, width in problem.streams]
    written = sum(moved[-len(expression.writes) :])
    points, row = expected(problem.points), expected(problem.shape[-1])
    transposed, instructions = len(problem.transposed_reads), problem.instructions
    per_run = _ACCESS_INSTRUCTIONS * len(moved) + _AXIS_INSTRUCTIONS * len(problem.shape)

    def work(s: ElementwiseSchedule) -> Work:
        if s.is_tiled:
            tiles = Tiles(problem, s)
            workgroups, has_edges = expected(product(tiles.counts)), tiles.have_edges
            own_points = s.tile_rows * s.tile_columns / s.threads
        else:
            lines = Lines(problem, s)
            workgroups = expected(lines.workgroups)
            has_edges = bool(lines.outer) and lines.have_edges
            own_points = s.vector_width * s.unroll
        slots = max(workgroups * s.threads * own_points, 1)
        is_ragged = has_edges and row % s.vector_width != 0
        per_point = instructions + 2 * transposed + per_run / s.vector_width * (1 + is_ragged)
        return Work(
            read_bytes=sum(moved) - written,
            written_bytes=written,
            workgroups=workgroups,
            instructions=points * per_point,
            cached_bytes=0 if s.is_tiled else points * transposed * SECTOR_BYTES,
            own_instructions=own_points * per_point,
            waits=1 + bool(expression.gathers),
            meets=s.is_tiled,
            traits={
                "fill": points / slots,
                "is_ragged": is_ragged,
                "has_edges": has_edges,
                "own_bytes": own_points * sum(moved) / max(points, 1),
                "store_bytes": s.vector_width * problem.streams[-1][1],
            },
        )

    return work_features(
        work,
        schedules,
        request,
        row=row,
        transposed=transposed,
        per_point=instructions,
        is_static=problem.points.static is not None,
    )
