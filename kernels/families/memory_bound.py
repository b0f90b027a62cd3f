"""The predicted time of kernels without matrix products. Each family only counts its `Work`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ridgeline.kernels.families.estimates import (
    Estimator,
    Features,
    Floats,
    bytes_per_us,
    instructions_per_us,
    settings,
    slower,
)
from ridgeline.kernels.families.family import Request, Schedule
from ridgeline.targets.gpus import MOST_THREADS, Target


@dataclass(frozen=True, kw_only=True)
class Work:
    """What a schedule's launches do. `cached_bytes` are moved again, and so through a cache.

    A thread issues `own_instructions`, and `waits` for memory and `meets` other threads so many
    times, one after another. `traits` are further features, for the ranker alone.
    """

    read_bytes: float
    written_bytes: float
    workgroups: float
    instructions: float = 0
    cached_bytes: float = 0
    own_instructions: float = 0
    waits: float = 1
    meets: float = 0
    launches: float = 1
    traits: Mapping[str, float] = field(default_factory=dict)


def work_features(
    work_of: Callable[[Schedule], Work],
    schedules: Sequence[Schedule],
    request: Request,
    **shared: ArrayLike,
) -> Features:
    def row(work: Work) -> dict[str, float]:
        counts = {name: count for name, count in vars(work).items() if name != "traits"}
        per_unit = max(work.workgroups, 1) / request.target.compute_units
        return {
            **counts,
            "cold_share": request.cold_share(work.read_bytes),
            "unit_fill": per_unit / math.ceil(per_unit),
            **work.traits,
        }

    return Features.of_rows(map(row, map(work_of, schedules)), **vars(settings(schedules)) | shared)


@dataclass(frozen=True)
class MemoryBound(Estimator):
    """Latencies are shares of the target's launch time, and rates are shares of its peak rates."""

    start: float = 0.45
    cached_wait: float = 0.07
    cold_wait: float = 0.16
    meeting: float = 0.05
    lone_instruction: float = 4e-4
    bandwidth: float = 0.92
    cache_bandwidth: float = 1.7
    reread_bandwidth: float = 4.0
    # One compute unit can draw a few times its even share.
    shares_per_unit: float = 3.0
    issue_rate: float = 1.0
    workgroup_start: float = 0.02
    # Shares of the L2 cache: what warm tensors can fill, and what is still unwritten at the end.
    warm_room: float = 0.6
    unwritten_room: float = 0.33
    overlap: float = 7.0
    # What the largest workgroups add: their threads load, and then all wait, at the same time.
    lockstep: float = 0.1

    # Long streams reach it. A fit would lower it to excuse the kernels that are slow otherwise.
    fixed = ("bandwidth",)
    extensive = ("read_bytes", "written_bytes", "cached_bytes", "instructions", "workgroups")

    def times_us(self, f: Features, target: Target) -> Floats:
        traffic, rate = np.maximum(f.read_bytes + f.written_bytes, 1), bytes_per_us(target)
        kept = 1 / (1 + (traffic / (self.warm_room * target.last_level_bytes)) ** 4)
        missed = 1 - (1 - f.cold_share) * kept
        unwritten = np.minimum(f.written_bytes / 2, self.unwritten_room * target.l2_bytes)
        per_unit = np.maximum(f.workgroups, 1) / target.compute_units
        fill = np.minimum(per_unit * self.shares_per_unit, 1)
        unit_fill = per_unit / np.ceil(per_unit)
        busy = slower(
            missed * (traffic - unwritten) / (rate * self.bandwidth * fill),
            (traffic / self.cache_bandwidth + f.cached_bytes / self.reread_bandwidth)
            / (rate * fill),
            f.instructions / (instructions_per_us(target) * self.issue_rate * unit_fill),
            per_unit * self.workgroup_start * target.launch_us,
            overlap=self.overlap,
        )
        crowding = 1 + self.lockstep * (f.threads / MOST_THREADS) ** 2
        latency = (
            f.launches * self.start
            + f.waits * (self.cached_wait + missed * self.cold_wait)
            + f.meets * self.meeting
            + f.own_instructions * self.lone_instruction
        )
        return np.asarray(latency * target.launch_us + busy * crowding)


class Streaming(MemoryBound):
    """Beyond the cache its rules come near a copy, so the ranker has more to lose than to gain."""

    def keeps_its_rule(self, f: Features, target: Target) -> bool:
        return bool(np.min(f.read_bytes + f.written_bytes) > target.l2_bytes)
