"""Times calls and their dispatches, by the best method that the device has."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ridgeline.measure.backends import Call
from ridgeline.measure.profilers.cpu import time_on_cpu
from ridgeline.measure.profilers.cupti import has_cupti, record_launches, time_kernels
from ridgeline.measure.profilers.markers import time_with_markers
from ridgeline.measure.timing import Profile, measure_latency
from ridgeline.runtime import Device
from ridgeline.runtime.drivers import LOCAL
from ridgeline.runtime.modules import Module

_ROUNDS = 4
_CALLS_PER_ROUND = 10
# A call that takes the whole budget, and this many times the fastest, is timed for one round.
_HOPELESS = 4
_CALLS_TO_CHOOSE = 3


@dataclass
class Timing:
    times_us: list[float] = field(default_factory=list)
    launches: tuple[str, ...] = ()


def time_side_by_side(
    calls: Mapping[str, Call],
    device: Device,
    *,
    budget_s: float,
    cold: bool,
    entering: Callable[[str], None],
) -> dict[str, Timing]:
    """The order reverses after each round. `entering` hears of each call before it runs."""
    timings = {name: Timing() for name in calls}
    order, round_s = list(calls), budget_s / _ROUNDS
    for _ in range(_ROUNDS if calls else 0):
        for name in order:
            entering(name)
            call, timing = calls[name], timings[name]
            if has_cupti(device):
                profile = time_kernels(
                    call, device, cold=cold, calls=_CALLS_PER_ROUND, budget_s=round_s
                )
                timing.times_us += profile.total.times_us
                timing.launches = tuple(kernel.name for kernel in profile.kernels)
            else:
                timing.times_us += measure_latency(call, device, round_s).times_us
        medians_us = {name: statistics.median(timings[name].times_us) for name in order}
        limit_us = max(budget_s * 1e6, _HOPELESS * min(medians_us.values()))
        order = [name for name in reversed(order) if medians_us[name] <= limit_us]
    return timings


def time_each_call(calls: Sequence[Call], device: Device, *, cold: bool) -> list[float]:
    """The kernel time of each call, in microseconds. Without CUPTI it is the wall time."""
    if has_cupti(device):
        recorded = record_launches(calls, device, cold=cold)
        return [sum(time_us for _, time_us in launches) for launches in recorded]
    times_us = []
    for call in calls:
        start = time.perf_counter()
        call()
        times_us.append((time.perf_counter() - start) * 1e6)
    return times_us


def fastest(calls: Mapping[str, Call], device: Device, *, cold: bool) -> str:
    """The name of the call with the least time, out of a few tries of each in turn."""
    names = [*calls] * _CALLS_TO_CHOOSE
    times_us = time_each_call([calls[name] for name in names], device, cold=cold)
    return min(zip(times_us, names, strict=True))[1]


def time_dispatches(module: Module, function: str, inputs: Sequence[Any]) -> Profile:
    """`inputs` are numbers and tensors on the device."""
    device = module.device
    if has_cupti(device):
        return time_kernels(lambda: module[function](*inputs), device, budget_s=0.5)
    if device.driver is LOCAL:
        return time_on_cpu(module, function, inputs)
    return time_with_markers(module, function, inputs)
