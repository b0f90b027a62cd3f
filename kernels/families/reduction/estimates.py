"""A reduction's predicted time: its traffic, the work that its rows repeat, and its latency."""

import math
from collections.abc import Callable

from ridgeline.ir.bodies import Apply
from ridgeline.ir.sizes import SizeLike
from ridgeline.kernels.families.reduction.problem import ReductionProblem
from ridgeline.kernels.families.reduction.schedule import Geometry
from ridgeline.kernels.tile.matrices import holds_fields
from ridgeline.targets.roofline import estimate_time

# A conversion from an integer runs at an eighth of the rate, and a rounding and products follow.
_UNPACKING_FLOPS = 40

# These were fitted on Hopper.
_MEMORY_EFFICIENCY = 0.92
# What remains of it where a row spreads over a cluster, or a thread has only a few bytes in flight.
_CLUSTER_EFFICIENCY = 0.8
_ENOUGH_BYTES_PER_THREAD = 16
# Shares of the target's launch time: for a kernel itself, and for each all-reduce.
_LAUNCH_SHARE = 0.45
_ALL_REDUCE_SHARE = 0.2
# Of the time for work that every row repeats, the share that the loads are not taken to hide.
_EXPOSED_SHARE = 0.5


def estimate_us(geometry: Geometry, expected: Callable[[SizeLike], int]) -> float:
    problem, schedule = geometry.problem, geometry.schedule
    moved = [expected(problem.bytes_of(stream)) for stream in problem.streams]
    writes = len(problem.expression.writes)
    read, written = sum(moved[:-writes]), sum(moved[-writes:])
    # Some of the writes are still in the L2 cache when the kernel ends.
    traffic = read + written - min(written // 2, geometry.target.l2_bytes // 3)
    if not (schedule.in_registers or schedule.staged):
        traffic += (problem.sweeps - 1) * read

    runs = min(
        schedule.vectors, max(expected(geometry.runs) / expected(geometry.threads_per_row), 1)
    )
    in_flight = runs * schedule.vector_width * problem.element_bytes * min(problem.sweeps, 2)
    efficiency = _MEMORY_EFFICIENCY * min(in_flight / _ENOUGH_BYTES_PER_THREAD, 1) ** 0.5
    busy = estimate_time(
        geometry.target,
        flops={"f32": _unpacking_flops(problem, expected)},
        bytes=traffic,
        workgroups=expected(geometry.workgroups * geometry.splits) * schedule.cluster,
        launches=0,
        memory_efficiency=efficiency * (_CLUSTER_EFFICIENCY if schedule.cluster > 1 else 1),
    )
    repeated = problem.repeated_instructions * expected(problem.rows * problem.length)
    # The peak counts two operations for an instruction.
    repeating = estimate_time(geometry.target, flops={"f32": 2 * repeated}, bytes=0, launches=0)
    return busy.time_us + _EXPOSED_SHARE * repeating.time_us + latency_us(geometry)


def latency_us(geometry: Geometry) -> float:
    passes = len(geometry.problem.passes)
    launches = 1 + passes * geometry.schedule.split
    return (launches * _LAUNCH_SHARE + passes * _ALL_REDUCE_SHARE) * geometry.target.launch_us


def _unpacking_flops(problem: ReductionProblem, expected: Callable[[SizeLike], int]) -> int:
    """Quantised weights are converted one by one, which takes longer than reading them."""
    steps = problem.expression.steps
    is_product = any(isinstance(step, Apply) and step.name == "arith.mulf" for step in steps)
    is_packed = holds_fields(max(problem.streams, key=problem.typical_bytes).dtype)
    return _UNPACKING_FLOPS * math.prod(map(expected, problem.shape)) * (is_product and is_packed)
