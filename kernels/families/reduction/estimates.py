"""What a reduction has to do, for its predicted time."""

import math
from collections.abc import Sequence

from ridgeline.ir.bodies import Apply
from ridgeline.kernels.families.estimates import Features, instructions_per_us
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.memory_bound import Streaming, Work, work_features
from ridgeline.kernels.families.reduction.problem import ReductionProblem
from ridgeline.kernels.families.reduction.schedule import Geometry, ReductionSchedule
from ridgeline.kernels.tile.matrices import holds_fields

_PLAIN = Streaming("reduction")
# Rows that are looked up often repeat, so what was learnt of streams does not hold for them.
_GATHERING = Streaming("reduction_gathers")

# A conversion from an integer runs at an eighth of the rate, and a rounding and products follow.
_UNPACKING_INSTRUCTIONS = 12
# For each access of a run, and for each step of a term's all-reduce.
_ACCESS_INSTRUCTIONS, _SHUFFLE_INSTRUCTIONS = 4, 3
# Of the time for work that every row repeats, the share that the loads are not taken to hide.
_EXPOSED_SHARE = 0.5


def reduction_estimator(problem: ReductionProblem) -> Streaming:
    return _GATHERING if problem.expression.gathers else _PLAIN


def reduction_features(
    problem: ReductionProblem, schedules: Sequence[ReductionSchedule], request: Request
) -> Features:
    expected, target = request.expected, request.target
    moved = [expected(problem.bytes_of(stream)) for stream in problem.streams]
    written = sum(moved[-len(problem.expression.writes) :])
    read, passes, terms = sum(moved) - written, len(problem.passes), len(problem.terms)
    rows, length = expected(problem.rows), expected(problem.length)
    per_point = problem.point_instructions + terms + _UNPACKING_INSTRUCTIONS * _unpacks(problem)

    def work(s: ReductionSchedule) -> Work:
        geometry = Geometry(problem, s, target)
        per_row, splits = expected(geometry.threads_per_row), expected(geometry.splits)
        workgroups = expected(geometry.workgroups) * splits * s.cluster
        runs = expected(geometry.runs) / (per_row * splits * s.cluster)
        tiles, sweeps = max(math.ceil(runs / s.vectors), 1), problem.sweeps
        reloads = 0 if s.in_registers or s.staged or s.shared_tiles else sweeps - 1
        accesses = _ACCESS_INSTRUCTIONS * len(moved) * (1 + reloads)
        own: float = math.ceil(runs) * (s.vector_width * per_point + accesses)
        across = s.vector_width if problem.is_column_reduction else 1
        own += _SHUFFLE_INSTRUCTIONS * terms * across * math.log2(per_row)
        resident = (
            min(workgroups * s.threads, geometry.chip_threads) * max(runs, 1) * s.vector_width
        )
        # What the running workgroups read between two sweeps has to stay in the cache.
        lost = min(resident * problem.element_bytes / target.l2_bytes, 1)
        launches = 1 + passes * s.split
        return Work(
            read_bytes=read * (1 + reloads * lost),
            written_bytes=written,
            cached_bytes=read * reloads,
            workgroups=workgroups,
            instructions=own * workgroups * s.threads,
            own_instructions=own,
            waits=tiles * (1 + reloads) + launches - 1,
            meets=passes * (1 + (per_row > target.wave_size) + 3 * (s.cluster > 1)) + s.staged,
            launches=launches,
            traits={
                "row_threads": per_row,
                "splits": splits,
                "own_runs": runs,
                "fill": runs / (tiles * s.vectors),
                "own_bytes": min(runs, s.vectors) * s.vector_width * problem.element_bytes,
                "slots": s.vectors * s.vector_width,
                "is_ragged": length % s.vector_width != 0,
                "has_edges": geometry.has_edges,
                "cold_share": request.cold_share(read),
            },
        )

    repeated = problem.repeated_instructions * rows * length
    return work_features(
        work,
        schedules,
        request,
        rows=rows,
        length=length,
        passes=passes,
        streams=len(moved),
        per_point=per_point,
        is_static=problem.is_static,
        element_bytes=problem.element_bytes,
        is_column_reduction=problem.is_column_reduction,
        other_us=_EXPOSED_SHARE * repeated / instructions_per_us(target),
    )


def _unpacks(problem: ReductionProblem) -> bool:
    """Quantised weights are converted one by one, which takes longer than reading them."""
    steps = problem.expression.steps
    is_product = any(isinstance(step, Apply) and step.name == "arith.mulf" for step in steps)
    return is_product and holds_fields(max(problem.streams, key=problem.typical_bytes).dtype)
