"""Runs one case: makes its inputs, checks each back end on them, and then times them all."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from ridgeline.errors import RidgelineError, first_line
from ridgeline.formats.pack import Build, CompiledCandidate, Pack, PackedCase, Task
from ridgeline.formats.results import CaseResult, Measurement, Trial, winner
from ridgeline.measure.backends import PEERS, Call
from ridgeline.measure.benchmarker import Benchmarker
from ridgeline.measure.checking import Expected, Verifier, find_difference, find_error
from ridgeline.measure.dispatch_inputs import close_to, make_argument
from ridgeline.measure.host import Host
from ridgeline.measure.operators import problem_of
from ridgeline.measure.stopwatch import Timing, fastest, time_side_by_side
from ridgeline.measure.tensors import Tensors
from ridgeline.measure.timing import Samples, measure_host_time, measure_latency, on_fresh_inputs
from ridgeline.runtime import Device, Function, Module, load


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Where `cold_l2` is None the operator decides, and where `seed` is, each case draws one."""

    budget_ms: float = 25
    timeout_s: float = 120
    cold_l2: bool | None = None
    seed: int | None = None


class Runner:
    """`entering` hears of each back end before it runs.

    An exception out of `run` may have left the device unusable, so the process should end.
    """

    def __init__(self, pack: Pack, options: RunOptions, entering: Callable[[str], None]) -> None:
        self._pack = pack
        self._options = options
        self._entering = entering
        self._host = Host(pack.manifest)
        self._modules: dict[tuple[str, Device], Module | RidgelineError] = {}
        self._benchmarker = Benchmarker(
            self._host, pack.manifest.candidates, self._function, entering
        )
        self.setting = self._host.describe(pack.manifest)

    def run(self, case: PackedCase, seed: int, failures: Mapping[str, str]) -> CaseResult:
        """`failures` has the back ends that already ended a process on this case, and how."""
        host, problem = self._host, problem_of(case)
        tensors = host.tensors(seed)
        inputs = problem.inputs(tensors)
        expected = problem.reference(tensors, *inputs)
        arguments = host.on_device(inputs)
        host.release_memory()
        cold = problem.cold_l2 if self._options.cold_l2 is None else self._options.cold_l2
        builds = {build.backend: build for build in case.builds}
        tuning_s: dict[str, float] = {}
        for name, build in builds.items():
            if build.candidates and name not in failures:
                start, verifier = time.perf_counter(), Verifier(tensors, expected, ours=True)
                trials = self._benchmarker.measure(
                    build.candidates, arguments, verifier, failures, cold=cold
                )
                builds[name] = self._settled(build, trials)
                tuning_s[name] = build.compile_s + time.perf_counter() - start
        case = replace(case, builds=tuple(builds.values()))
        chosen: dict[str, str] = {}

        @cache
        def peer(name: str) -> Call:
            start = time.perf_counter()
            call = PEERS[name].prepare(host.torch, problem, inputs)
            if isinstance(call, Mapping):
                chosen[name] = fastest(call, host.device, cold=cold)
                call = call[chosen[name]]
            # PyTorch compiles, or refuses a shape, on the first call.
            call()
            if PEERS[name].tunes:
                tuning_s[name] = time.perf_counter() - start
            return call

        def prepare(name: str, device: Device) -> Call:
            if name in builds:
                return partial(self._function(builds[name], device), *arguments)
            return peer(name)

        to_time: dict[str, Call] = {}
        found: dict[str, Measurement] = {}
        for name, blank in _blank_measurements(case).items():
            if name not in self.setting.backends:
                continue
            if failure := failures.get(name, blank.detail):
                found[name] = replace(blank, detail=failure)
                continue
            self._entering(name)
            try:
                call = prepare(name, host.poisoned_device)
            except Exception as error:
                # This raises in turn if the device is at fault.
                host.device.synchronize()
                found[name] = replace(blank, detail=first_line(error))
                continue
            is_checked = name in builds or PEERS[name].checked
            again = self._by_the_other_path(builds[name], arguments) if blank.ours else None
            fault = self._check(call, again, tensors, expected) if is_checked else None
            found[name] = replace(blank, status="wrong" if fault else "ok", detail=fault)
            # A wrong result of ours earns no time. A peer's is timed, and marked.
            if self._pack.manifest.timed and not (fault and blank.ours):
                to_time[name] = prepare(name, host.device)

        for name, call in to_time.items():
            if (
                host.torch
                and host.device.driver.open_gpu
                and (name in builds or PEERS[name].checked)
            ):
                self._entering(name)
                found[name] = self._with_call_times(found[name], call)
        timings = time_side_by_side(
            to_time,
            host.device,
            budget_s=self._options.budget_ms / 1000,
            cold=cold,
            entering=self._entering,
        )
        found |= {name: _timed(found[name], timing) for name, timing in timings.items()}
        found |= {name: replace(found[name], tuning_s=took) for name, took in tuning_s.items()}
        found |= {name: replace(found[name], schedules=(way,)) for name, way in chosen.items()}
        return CaseResult(case.operator, case.parameters, seed, tuple(found.values()))

    def measure(self, task: Task, seed: int, failures: Mapping[str, str]) -> list[Trial]:
        """As `run`, for a task."""
        host, is_whole = self._host, task.operator and not task.arguments
        problem = problem_of(task) if is_whole else None
        tensors = host.tensors(seed)
        if problem:
            inputs = problem.inputs(tensors)
            arguments, expected = host.on_device(inputs), problem.reference(tensors, *inputs)
        else:
            arguments = host.on_device([make_argument(tensors, a) for a in task.arguments])
            expected = close_to(tensors, self._benchmarker.standard(task, arguments, failures))
        host.release_memory()
        verifier = Verifier(tensors, expected, ours=bool(problem))
        cold = task.is_cold if self._options.cold_l2 is None else self._options.cold_l2
        return self._benchmarker.measure(task.candidates, arguments, verifier, failures, cold=cold)

    def _settled(self, search: Build, trials: Sequence[Trial]) -> Build:
        """A search fails if any candidate does, since that is a fault in a kernel of ours."""
        candidates = self._pack.manifest.candidates
        faults = (f"{candidates[t.candidate].pick}: {t.detail}" for t in trials if t.detail)
        best = winner(trials)
        if (fault := next(faults, None)) or best is None:
            return replace(search, failure=fault)
        won = candidates[best.candidate]
        return replace(search, module=won.module, function=won.function, schedules=(str(won.pick),))

    def _function(self, build: Build | CompiledCandidate, device: Device) -> Function:
        key = build.module, device
        if key not in self._modules:
            try:
                self._modules[key] = load(self._pack.modules[build.module], device=device)
            except RidgelineError as error:
                self._modules[key] = error
        module = self._modules[key]
        if isinstance(module, RidgelineError):
            raise RidgelineError(str(module))
        return module[build.function]

    def _by_the_other_path(self, build: Build, arguments: Sequence[Any]) -> Call:
        """Through IREE, whereas the first call on a GPU is a replay."""
        return partial(self._function(build, self._host.poisoned_device).through_iree, *arguments)

    def _check(
        self, call: Call, again: Call | None, tensors: Tensors, expected: Sequence[Expected]
    ) -> str | None:
        """Ours run `again`, and must give the same bits."""
        results = self._host.collect(call())
        fault = find_error(tensors, results, expected, ours=again is not None)
        if fault is None and again is not None:
            return find_difference(tensors, results, self._host.collect(again()))
        return fault

    def _with_call_times(self, measurement: Measurement, call: Any) -> Measurement:
        function, device, budget_s = call.func, self._host.device, self._options.budget_ms / 2000
        queued = function.queued if isinstance(function, Function) else function
        wall = measure_latency(on_fresh_inputs(function, call.args), device, budget_s)
        host = measure_host_time(on_fresh_inputs(queued, call.args), device, budget_s)
        return replace(measurement, wall_us=wall.median_us, host_us=host.median_us)


def failed_case(case: PackedCase, seed: int, cause: str) -> CaseResult:
    failed = (replace(blank, detail=cause) for blank in _blank_measurements(case).values())
    return CaseResult(case.operator, case.parameters, seed, tuple(failed))


def _blank_measurements(case: PackedCase) -> dict[str, Measurement]:
    """Each back end counts as failed until it has run."""
    blanks = {name: Measurement(backend=name, ours=False, status="failed") for name in case.peers}
    for build in case.builds:
        blanks[build.backend] = Measurement(
            backend=build.backend,
            ours=build.ours,
            status="failed",
            detail=build.failure,
            predicted_us=build.predicted_us,
            schedules=build.schedules,
        )
    return blanks


def _timed(measurement: Measurement, timing: Timing) -> Measurement:
    samples = Samples(tuple(timing.times_us))
    scatter_us = samples.percentile_us(75) - samples.percentile_us(25)
    return replace(
        measurement,
        latency_us=samples.median_us,
        spread=scatter_us / samples.median_us if samples.median_us else 0.0,
        samples=len(samples.times_us),
        launches=timing.launches,
    )
