"""Finds the fastest of several candidates that do the same work: checks each, then races them."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from ridgeline.errors import RidgelineError
from ridgeline.formats.pack import CompiledCandidate, Task
from ridgeline.formats.results import Trial
from ridgeline.measure.backends import Call
from ridgeline.measure.checking import Verifier
from ridgeline.measure.host import Host
from ridgeline.measure.stopwatch import time_each_call
from ridgeline.measure.tensors import Tensor
from ridgeline.runtime import Device

Loader: TypeAlias = Callable[[CompiledCandidate, Device], Callable[..., object]]

# The first call of each turn only warms the caches.
_CALLS_PER_TURN = 3
_FINAL_ROUNDS = 2
_MOST_FINALISTS = 12
_FINALIST_LIMIT = 1.15


def _name(number: int) -> str:
    """As `entering` hears it, apart from every back end's."""
    return f"#{number}"


class Benchmarker:
    """`entering` hears of each candidate before it runs."""

    def __init__(
        self,
        host: Host,
        candidates: Sequence[CompiledCandidate],
        load: Loader,
        entering: Callable[[str], None],
    ) -> None:
        self._host = host
        self._candidates = candidates
        self._load = load
        self._entering = entering

    def measure(
        self,
        numbers: Sequence[int],
        arguments: Sequence[Any],
        verifier: Verifier,
        failures: Mapping[str, str],
        *,
        cold: bool = False,
    ) -> list[Trial]:
        """A trial for each of the candidates with these `numbers`.

        `failures` has those that already ended a process, and how. The first always reaches the
        final, since it is what the others are up against.
        """
        trials = {n: self._check(n, arguments, verifier, failures) for n in numbers}
        right = [number for number, trial in trials.items() if trial.status == "ok"]
        calls = {number: self._call(number, arguments, self._host.device) for number in right}

        times_us = self._time(calls, right, cold)
        leaders = sorted(right, key=times_us.__getitem__)[:_MOST_FINALISTS]
        close = [n for n in leaders if times_us[n] <= _FINALIST_LIMIT * times_us[leaders[0]]]
        finalists = list(dict.fromkeys([*right[:1], *close]))
        final = [n for turn in range(_FINAL_ROUNDS) for n in finalists[:: (-1) ** turn]]
        times_us |= self._time(calls, final, cold)
        again_us = self._time(calls, final, cold)
        return [
            replace(trial, time_us=times_us.get(number), again_us=again_us.get(number))
            for number, trial in trials.items()
        ]

    def standard(
        self, task: Task, arguments: Sequence[Any], failures: Mapping[str, str]
    ) -> list[Tensor]:
        """The results of the first candidate, for a task that has no reference."""
        first = task.candidates[0]
        if failure := failures.get(_name(first), self._candidates[first].failure):
            raise RidgelineError(failure)
        self._entering(_name(first))
        return self._host.collect(self._call(first, arguments, self._host.poisoned_device)())

    def _call(self, number: int, arguments: Sequence[Any], device: Device) -> Call:
        function = self._load(self._candidates[number], device)

        def announced() -> object:
            self._entering(_name(number))
            return function(*arguments)

        return announced

    def _check(
        self, number: int, arguments: Sequence[Any], verifier: Verifier, failures: Mapping[str, str]
    ) -> Trial:
        name = _name(number)
        if failure := failures.get(name, self._candidates[number].failure):
            return Trial(number, "failed", failure)
        self._entering(name)
        try:
            call = self._call(number, arguments, self._host.poisoned_device)
        except RidgelineError as error:
            # This raises in turn if the device is at fault.
            self._host.device.synchronize()
            return Trial(number, "failed", str(error))
        fault = verifier(self._host.collect(call()))
        return Trial(number, "wrong" if fault else "ok", fault)

    def _time(
        self, calls: Mapping[int, Call], turns: Sequence[int], cold: bool
    ) -> dict[int, float]:
        sequence = [calls[number] for number in turns for _ in range(_CALLS_PER_TURN)]
        times_us = iter(time_each_call(sequence, self._host.device, cold=cold))
        samples: dict[int, list[float]] = defaultdict(list)
        for number in turns:
            _, *timed = (next(times_us) for _ in range(_CALLS_PER_TURN))
            samples[number] += timed
        return {number: round(statistics.median(found), 3) for number, found in samples.items()}
