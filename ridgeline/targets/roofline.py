"""Time from a device's ceilings, its launch cost and how well a grid fills it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from ridgeline.ir.dtypes import DType
from ridgeline.targets.gpus import Target

# One compute unit can draw a few times its even share of the memory bandwidth.
_BANDWIDTH_SHARES_PER_UNIT = 3

# Counts are exact integers of any size, and times are floats.
_LARGEST_COUNT = 10**200


Bound: TypeAlias = Literal["compute", "memory", "launch"]


@dataclass(frozen=True)
class Ceilings:
    """The target's limits, so that a report stands alone. The fields are `Target`'s."""

    arch: str
    compute_units: int
    bandwidth_gbps: float
    launch_us: float
    peak_tflops: Mapping[str, float]

    @staticmethod
    def of(target: Target) -> "Ceilings":
        return Ceilings(
            target.arch,
            target.compute_units,
            target.bandwidth_gbps,
            target.launch_us,
            dict(target.peak_tflops),
        )


class Estimate(NamedTuple):
    time_us: float
    bound: Bound


def estimate_time(
    device: Target | Ceilings,
    *,
    flops: Mapping[str, int],
    bytes: int,
    workgroups: int | None = None,
) -> Estimate:
    """A launch, plus the slower of arithmetic and memory traffic.

    `flops` is keyed like `peak_tflops`, and the units work at the same time. `workgroups` counts
    equal pieces of work that each stay on one compute unit; None spreads the work evenly.
    """
    units = device.compute_units
    pieces = units if workgroups is None else max(workgroups, 1)
    compute_fill = pieces / (-(-pieces // units) * units)
    memory_fill = min(pieces * _BANDWIDTH_SHARES_PER_UNIT, units) / units

    def arithmetic_us(unit: str, count: int) -> float:
        return min(count, _LARGEST_COUNT) / (device.peak_tflops[nearest_unit(device, unit)] * 1e6)

    compute_us = max(map(arithmetic_us, flops, flops.values()), default=0.0) / compute_fill
    memory_us = min(bytes, _LARGEST_COUNT) / (device.bandwidth_gbps * 1e3) / memory_fill
    launch_us, busy_us = device.launch_us, max(compute_us, memory_us)
    if launch_us >= busy_us:
        return Estimate(launch_us + busy_us, "launch")
    return Estimate(launch_us + busy_us, "compute" if compute_us > memory_us else "memory")


def floor_time(
    device: Target | Ceilings,
    *,
    flops: int,
    contraction_flops: int,
    bytes: int,
    unit: str,
    parallelism: int,
) -> Estimate:
    """The least time of one launch that does not split its `parallelism` independent results."""
    scalar_unit = "f64" if unit == "f64" else "f32"
    by_unit = {scalar_unit: flops - contraction_flops}
    by_unit[unit] = by_unit.get(unit, 0) + contraction_flops
    workgroups = min(parallelism, device.compute_units)
    return estimate_time(device, flops=by_unit, bytes=bytes, workgroups=workgroups)


def matrix_unit(element: DType) -> str:
    """The unit that multiplies matrices of this type."""
    if element.bits <= 8:
        return "fp8" if element.is_float else "i8"
    return element.name if element.name in ("f16", "bf16", "f64") else "f32"


def nearest_unit(device: Target | Ceilings, unit: str) -> str:
    """`unit`, or the wider one that does its work on a device that lacks it."""
    wider = ("f16",) if unit in ("fp8", "i8") else ()
    return next((name for name in (unit, *wider) if name in device.peak_tflops), "f32")
