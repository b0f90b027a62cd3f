"""Checks and times one model on Ridgeline, on eager PyTorch and under `torch.compile`."""

import copy
import gc
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import ridgeline
from ridgeline.bench.models.suite import Model, Settings
from ridgeline.bench.models.workloads import Workload, build
from ridgeline.formats.model_results import AUTOTUNED, BACKEND, COMPILED, EAGER, OURS, Dispatch, Run
from ridgeline.formats.report import Latency, Measurement
from ridgeline.ir.valuation import input_sizes
from ridgeline.measure.profilers.cupti import has_cupti, time_kernels
from ridgeline.measure.stopwatch import time_dispatches
from ridgeline.measure.timing import Profile, measure_host_time, measure_latency, on_fresh_inputs
from ridgeline.report import sizing
from ridgeline.report.rows import measured_rows
from ridgeline.runtime import Module, open_device

# `torch.compile` warms up on its first call, and records its CUDA graph on the second.
_CALLS_TO_SETTLE = 3
_MOST_CALLS = 200
# At its power limit a card's clock swings, about once a second. In a shorter time, a runner's place
# in the order would decide which part of the swing it met.
_LEAST_GPU_WALL_S = 1.0
_MODES = {COMPILED: "reduce-overhead", AUTOTUNED: "max-autotune"}


class Comparison:
    """Making one does all the compiling, and `measure` all the timing."""

    def __init__(self, model: Model, settings: Settings) -> None:
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True
        self._settings = settings
        self._device = open_device(settings.device)
        self._workload = build(model, self._device.driver.torch_device_type)
        self._calls: dict[str, partial[Any]] = {}
        self._runs: dict[str, Run] = {}
        expected = _in_f32(self._workload)
        torch.cuda.empty_cache()
        for runner in settings.runners:
            self._runs[runner] = self._start(runner, expected)
        # Other models may be waiting for this memory.
        torch.cuda.empty_cache()

    def measure(self) -> tuple[tuple[Run, ...], tuple[Dispatch, ...]]:
        budget_s, inputs = self._settings.budget_s, self._workload.inputs
        wall_s = max(budget_s, _LEAST_GPU_WALL_S) if self._device.driver.open_gpu else budget_s
        # A profiler may slow down every later launch, so all wall times are taken before it starts.
        walls, runs = {}, {}
        for runner, call in self._calls.items():
            fresh = on_fresh_inputs(call.func, inputs)
            walls[runner] = measure_latency(fresh, self._device, wall_s)
            runs[runner] = replace(self._runs[runner], wall_us=walls[runner].median_us)
            if self._device.driver.open_gpu:
                queued = (
                    on_fresh_inputs(self._module.main.queued, inputs) if runner == OURS else fresh
                )
                host_us = measure_host_time(queued, self._device, budget_s / 3).median_us
                runs[runner] = replace(runs[runner], host_us=host_us)
        if has_cupti(self._device):
            # More than a burst of calls, since a GPU under load soon lowers its clock.
            profiles = {
                runner: time_kernels(call, self._device, calls=_MOST_CALLS, budget_s=budget_s)
                for runner, call in self._calls.items()
            }
        else:
            profiles = {OURS: time_dispatches(self._module, "main", inputs)}
        for runner, profile in profiles.items():
            launches = sum(kernel.launches for kernel in profile.kernels)
            runs[runner] = replace(
                runs[runner], launches=launches, kernel_us=profile.total.median_us
            )
        return tuple(runs.values()), _dispatches(
            self._module, inputs, walls[OURS].latency, profiles[OURS]
        )

    def _start(self, runner: str, expected: Sequence[Tensor]) -> Run:
        """Compilers try things out on the first call, so memory is watched from the second on."""
        gc.collect()  # Or what one runner left behind would be taken off the next one's memory.
        before_bytes, start = torch.cuda.memory_allocated(), time.perf_counter()
        call = self._calls[runner] = partial(self._runnable(runner), *self._workload.inputs)
        errors = _errors(tree_leaves(call()), expected)
        run = Run(runner, *errors, first_call_s=time.perf_counter() - start)
        if self._device.driver.open_gpu:
            gc.collect()
            torch.cuda.reset_peak_memory_stats()
        for _ in range(_CALLS_TO_SETTLE - 1):
            call()
        if not self._device.driver.open_gpu:
            return run
        own_bytes = torch.cuda.max_memory_allocated() - before_bytes
        return replace(run, peak_bytes=own_bytes + self._shared_bytes(runner))

    def _shared_bytes(self, runner: str) -> int:
        """The inputs and the weights. An exported module has its own, in IREE's memory."""
        inputs = sum(x.nbytes for x in self._workload.inputs)
        if runner == OURS:
            # What its cache keeps counts as allocated, so this is also the most that a call took.
            counts = self._device.allocator.statistics
            return int(inputs + counts["device_bytes_allocated"] - counts["device_bytes_freed"])
        return int(inputs + sum(x.nbytes for x in self._workload.module.parameters()))

    def _runnable(self, runner: str) -> Any:
        workload, settings = self._workload, self._settings
        module = _copy(workload.module)
        if runner == OURS:
            compiled = ridgeline.compile(
                module,
                workload.inputs,
                dynamic_shapes=workload.dynamic_shapes,
                target=settings.target,
                flags=settings.flags,
            )
            self._module = ridgeline.load(compiled, device=self._device)
            return self._module.main
        if runner == BACKEND:
            options = {"flags": settings.flags} if settings.flags else None
            return torch.compile(module, backend="ridgeline", options=options)
        return module if runner == EAGER else torch.compile(module, mode=_MODES[runner])


def _copy(module: nn.Module, convert: Callable[[Tensor], Tensor] = Tensor.detach) -> nn.Module:
    """A model may update its buffers, so each runner has its own. They can share the weights."""
    weights = {id(x): nn.Parameter(convert(x), requires_grad=False) for x in module.parameters()}
    return copy.deepcopy(module, weights)


def _in_f32(workload: Workload) -> list[Tensor]:
    module = _copy(workload.module, lambda x: x.float() if x.is_floating_point() else x).float()
    inputs = (x.float() if x.is_floating_point() else x for x in workload.inputs)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return list(tree_leaves(module(*inputs)))


def _errors(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> tuple[float, float]:
    """The rms and the largest error of the worst output, as parts of that output's rms."""
    errors = []
    for ours, theirs in zip(actual, expected, strict=True):
        wanted = theirs.float()
        error = torch.where(ours == wanted, 0, ours.float() - wanted).abs()
        scale = wanted.nan_to_num(0, 0, 0).square().mean().sqrt().clamp(min=1e-30)
        errors.append(torch.stack([error.square().mean().sqrt(), error.max()]) / scale)
    rms, largest = torch.stack(errors).nan_to_num(nan=torch.finfo().max).amax(0).tolist()
    return rms, largest


def _dispatches(
    module: Module, inputs: Sequence[Tensor], latency: Latency, profile: Profile
) -> tuple[Dispatch, ...]:
    assert module.report is not None
    sites = sizing.for_inputs(module.report, "main", input_sizes(inputs)).dispatches
    measurement = Measurement(
        "main", module.device.name, (), latency, profile.method, profile.kernels
    )
    return tuple(
        Dispatch(
            row.name,
            row.lead.kernel if row.lead else None,
            row.count,
            row.measured_us,
            row.estimate_us,
        )
        for row in measured_rows(sites, measurement)
        if row.measured_us is not None
    )
