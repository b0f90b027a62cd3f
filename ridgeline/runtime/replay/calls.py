"""Replays the calls of one function. This is the path whose every microsecond a caller pays."""

import sys
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from itertools import compress
from operator import call
from typing import Any

from ridgeline.errors import RidgelineError
from ridgeline.formats.report import Signature
from ridgeline.ir.dtypes import I8
from ridgeline.runtime.arguments import (
    Sizes,
    TorchReader,
    TorchReading,
    as_device_tensor,
    is_tensor,
    is_torch,
    read_torch,
    readied,
    result_converter,
    scalar_number,
)
from ridgeline.runtime.devices import Device
from ridgeline.runtime.replay.memory import IreeMemory, Memory, TorchMemory
from ridgeline.runtime.replay.plans import Plan
from ridgeline.runtime.replay.replays import Replay, Scalars, prepare_replay
from ridgeline.runtime.replay.residents import Residents
from ridgeline.runtime.replay.tracing import NotReplayable
from ridgeline.runtime.tensors import DeviceTensor

_MOST_REPLAYS = 64


class Replayer:
    """A call raises `NotReplayable`, before it has launched anything, if IREE has to make it."""

    def __init__(
        self,
        residents: Residents,
        signature: Signature,
        check_sizes: Callable[[tuple[Sizes, ...]], None],
    ) -> None:
        self._residents, self._signature = residents, signature
        self._device, self._gpu = residents.device, residents.gpu
        self._takes_tensor = tuple(map(is_tensor, signature.inputs))
        self._scalars = [at for at, takes in enumerate(self._takes_tensor) if not takes]
        prepare = partial(prepare_replay, residents, signature, check_sizes)
        self._replay_for = lru_cache(_MOST_REPLAYS)(prepare)
        self._read_torch = TorchReader().read
        self._last: tuple[object, Scalars, Replay | str] = None, (), ""
        self._epoch = -1

    def call(self, arguments: Sequence[Any], blocking: bool, reading: TorchReading | None) -> Any:
        """`reading` is that of its tensors, if the caller has made one."""
        if len(arguments) != len(self._takes_tensor):
            raise NotReplayable("it was given another number of arguments")
        if self._epoch != self._device.epoch:
            self._catch_up()
        tensors, scalars = self._split(arguments) if self._scalars else (arguments, ())
        with self._gpu:
            if reading := reading or self._read_torch(tensors):
                results = self._run(torch_memory(self._device), tensors, reading, scalars, blocking)
            else:
                results = self._convert_and_run(tensors, scalars, blocking)
        return results[0] if len(results) == 1 else tuple(results) or None

    def _catch_up(self) -> None:
        """With whatever has gone through IREE, or has happened to the device."""
        device, context = self._device, self._residents.context
        epoch = device.epoch
        device.queue.wait()
        with self._gpu:
            context.prepare_call()
            if not context.is_settled:
                self._residents.settle()
        self._epoch = epoch

    def _split(self, arguments: Sequence[Any]) -> tuple[Sequence[Any], Scalars]:
        scalars = []
        for at in self._scalars:
            if type(number := arguments[at]) is not int:
                try:
                    number = scalar_number(number, self._signature.inputs[at])
                except RidgelineError as error:
                    raise NotReplayable(str(error)) from None
                number = number.hex() if isinstance(number, float) else number
            scalars.append(number)
        return list(compress(arguments, self._takes_tensor)), tuple(scalars)

    def _convert_and_run(self, given: Sequence[Any], scalars: Scalars, blocking: bool) -> list[Any]:
        device = self._device
        if all(map(is_torch, given)):
            copies = [readied(device, tensor, wait=blocking) for tensor in given]
            if reading := read_torch(copies):
                return self._run(torch_memory(device), copies, reading, scalars, blocking)
        expected = compress(self._signature.inputs, self._takes_tensor)
        try:
            tensors = list(map(partial(as_device_tensor, device), given, expected))
        except RidgelineError as error:
            raise NotReplayable(str(error)) from None
        types = tuple((each.shape, each.dtype, each.is_read_only) for each in tensors)
        device.expect((id(self), types, scalars))
        reading = types, [each.address for each in tensors]
        results = self._run(iree_memory(device), tensors, reading, scalars, blocking=True)
        convert = result_converter(tuple(given))
        return [convert(each) if isinstance(each, DeviceTensor) else each for each in results]

    def _run(
        self,
        memory: Any,
        tensors: Sequence[Any],
        reading: TorchReading,
        scalars: Scalars,
        blocking: bool,
    ) -> list[Any]:
        types, addresses = reading
        # Hundreds of weights take longer to hash than the rest of the call takes.
        last_types, last_scalars, replay = self._last
        if not types or types is not last_types or scalars != last_scalars:
            replay = self._replay_for(memory, types, scalars)
            self._last = types, scalars, replay
        if isinstance(replay, str):
            raise NotReplayable(replay)
        plan, makers, results = replay
        device = self._device
        try:
            with device.launch_lock:
                if not self._residents.context.is_settled:
                    self._residents.settle()
                if blocking:
                    made = self._launch_alone(memory, replay, addresses)
                else:
                    made = list(map(call, makers))
                    addresses += map(memory.address, made)
                    self._launch_in_line(memory, plan, addresses)
            if results is None:
                return made
            slots = (*tensors, *made, None)
            return [slots[at] if part is None else part(slots[at]) for at, part in results]
        except memory.errors:
            raise device.out_of_memory(f"to run {self._signature.name}") from None
        finally:
            if blocking:
                self._gpu.wait(device.stream)

    def _launch_alone(self, memory: Memory, replay: Replay, addresses: list[int]) -> list[Any]:
        """On our own stream, once the device is idle. Gives the tensors that it made."""
        plan, stream = replay.plan, self._device.stream
        if memory.is_being_captured():
            raise RidgelineError(f"to capture {self._signature.name}, load it with blocking=False")
        before = memory.use_own_stream()
        try:
            made = [make() for make in replay.makers]
            scratch = plan.scratch_bytes and memory.scratch(stream, plan.scratch_bytes)
        finally:
            memory.use_stream(before)
        self._device.wait_for_other_libraries()
        plan.launch([*addresses, *map(memory.address, made), scratch], stream, False)
        return made

    def _launch_in_line(self, memory: TorchMemory, plan: Plan, addresses: list[int]) -> None:
        """On PyTorch's current stream."""
        stream, scratch = memory.current_stream(), plan.scratch_bytes
        is_captured = bool(stream and (scratch or plan.is_graph)) and memory.is_being_captured()
        if scratch and is_captured:
            # The caller's graph will use it for good, so it has to come from that graph's pool.
            held = memory.maker((scratch,), I8)()
            scratch = held.data_ptr()
        elif scratch:
            scratch = memory.scratch(stream, scratch)
        addresses.append(scratch)
        self._residents.is_in_flight = True
        plan.launch(addresses, stream, is_captured)


@cache
def torch_memory(device: Device) -> TorchMemory:
    return TorchMemory(device, sys.modules["torch"])


iree_memory = cache(IreeMemory)
