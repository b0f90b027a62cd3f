"""Devices, which all modules share, and the memory cached on them."""

import ctypes
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

from ridgeline.errors import RidgelineError
from ridgeline.runtime.call_queue import CallQueue
from ridgeline.runtime.drivers import DRIVERS, LOCAL, Driver, Host
from ridgeline.runtime.failures import IREE_ERRORS, cause_of
from ridgeline.runtime.gpus.gpu import Gpu, check_index
from ridgeline.targets.gpus import CPU, Target

# IREE's cache matches sizes exactly and never evicts, so it is emptied after this many workloads.
_CACHED_WORKLOADS = 16
_UNTHREADED = "local-sync"


@cache
def iree_runtime() -> Any:
    """`iree.runtime`, which is slow to import."""
    import iree.runtime

    # Devices outlive the interpreter on purpose, which the checker would report at length.
    iree.runtime._binding.disable_leak_checker()
    return iree.runtime


@cache
def vm_instance() -> Any:
    return immortal(iree_runtime().VmInstance())


class Device:
    """Made by `open_device`. `hal` is IREE's device, and `native` the vendor's view of it.

    `forks` counts those between the process that opened it and this one.
    """

    def __init__(self, driver: Driver, hal_name: str, index: int, poison: bool) -> None:
        self.driver = driver
        self.hal_name = hal_name
        self.index = index
        self.dlpack_id = driver.dlpack_device_type, index
        # Set once another library holds our memory or we hold its, and may have work in flight.
        self.is_shared = False
        # Exports that their library has dropped, though its stream may still be reading them.
        self.returned: deque[Any] = deque()
        self._returned_lock = threading.Lock()
        self.queue = CallQueue()
        # Replays patch their commands under it, and share a scratch for each memory and stream.
        self.launch_lock = threading.RLock()
        self.scratch: dict[Hashable, tuple[Any, int, int]] = {}
        self.is_poisoned = poison
        self.forks = 0
        # Changes with each call through IREE, restart and fork, which replays have to catch up on.
        self.epoch = 0
        self.restart_lock = threading.RLock()
        self._hal: Any = None
        self._workloads: set[Hashable] = set()
        self._allocators = ["caching", "debug"] if poison else ["caching"]
        try:
            self.native: Gpu | Host = driver.open_gpu(index) if driver.open_gpu else Host()
            # IREE makes its GPU the thread's current one.
            with self.native:
                self._start()
        except (*IREE_ERRORS, OSError, RidgelineError) as error:
            raise RidgelineError(f"cannot use the {self} device: {cause_of(error)}") from None
        os.register_at_fork(after_in_child=self._after_fork)

    def __str__(self) -> str:
        return f"{self.hal_name}:{self.index}" if self.driver.open_gpu else self.hal_name

    @property
    def name(self) -> str:
        """The product, such as `NVIDIA H100 80GB HBM3`."""
        return self.native.name

    @property
    def hal(self) -> Any:
        if self._hal is None:
            with self.restart_lock, self.native:
                if self._hal is None:
                    self._start()
        return self._hal

    @property
    def allocator(self) -> Any:
        return self.hal.allocator

    @cached_property
    def stream(self) -> int:
        """On a GPU, the stream of the replays that block."""
        assert isinstance(self.native, Gpu)
        with self.native:
            return self.native.new_stream()

    def call_hal(self, name: str, *arguments: Any) -> Any:
        """Calls a function of IREE's HAL module, for what its bindings lack. Gives any result."""
        runtime = iree_runtime()
        module, context = _hal_module(self.hal)
        inputs, outputs = runtime.VmVariantList(len(arguments)), runtime.VmVariantList(1)
        for argument in arguments:
            (inputs.push_int if isinstance(argument, int) else inputs.push_ref)(argument)
        context.invoke(module.lookup_function(name), inputs, outputs)
        return outputs.get_variant(0) if len(outputs) else None

    def synchronize(self) -> None:
        """Waits for all work on the device: started calls, and PyTorch's too."""
        self.queue.wait()
        with self.native:
            self.native.synchronize()

    def wait_for_other_libraries(self) -> None:
        """They may be writing an argument, or reading a result whose memory is to be reused."""
        if self.is_shared:
            # Only what was dropped before the wait is sure to be idle after it.
            with self._returned_lock:
                idle = [self.returned.popleft() for _ in range(len(self.returned))]
            self.native.synchronize()
            idle.clear()

    def empty_cache(self) -> None:
        """Frees the memory that is kept for reuse."""
        # IREE lets go of a submission's buffers after signalling it, but before the next is done.
        with self.native:
            self._takes_work()
            # A fault in a kernel is for the call to report.
            with suppress(RidgelineError), self.launch_lock:
                self.wait_for_other_libraries()
                if self.scratch:
                    self.native.synchronize()
                    self.scratch.clear()
            self.allocator.trim()
        self._workloads.clear()

    def expect(self, workload: Hashable) -> None:
        """Makes room for the buffers of a workload, if it is one that the cache has not seen."""
        if workload not in self._workloads:
            if len(self._workloads) >= _CACHED_WORKLOADS or self.native.is_short_of_memory():
                self.empty_cache()
            self._workloads.add(workload)

    def out_of_memory(self, purpose: str) -> RidgelineError:
        self.empty_cache()
        return RidgelineError(f"{self} ({self.name}) has too little free memory {purpose}")

    def restart_if_failed(self) -> None:
        """After one failed launch, IREE's device refuses all work. Its tensors stay valid."""
        with self.native:
            if not self._takes_work():
                self.empty_cache()
                # A fault in a kernel ruins the vendor's context too, and nothing can mend that.
                with suppress(*IREE_ERRORS, RidgelineError):
                    self._start()

    def _after_fork(self) -> None:
        """Only the forking thread survives: none of ours, of IREE's or of the vendor's."""
        self.forks += 1
        self.epoch += 1
        self.queue = CallQueue()
        self._returned_lock, self.restart_lock = threading.Lock(), threading.RLock()
        if isinstance(self.native, Gpu):
            self.native.is_inherited = True
        if self.hal_name != _UNTHREADED:
            self._hal = None

    def _start(self) -> None:
        self.epoch += 1
        if self.driver.flags:
            iree_runtime().flags.parse_flags(*self.driver.flags)
        hal_driver = _hal_driver(self.hal_name, os.getpid())
        available = hal_driver.query_available_devices()
        check_index(self.index, len(available))
        self._hal = immortal(
            hal_driver.create_device(available[self.index], allocators=self._allocators)
        )

    def _takes_work(self) -> bool:
        try:
            done = self.hal.create_semaphore(0)
            commands = iree_runtime().HalCommandBuffer(self.hal)
            commands.end()
            self.hal.queue_execute(commands, [], [(done, 1)])
            done.wait(1)
        except IREE_ERRORS:
            return False
        return True


def open_device(name: str, *, poison: bool = False) -> Device:
    """The device called `cuda`, `hip:1`, `cuda://1`, `local` (or `cpu`) or `local-sync`.

    With `poison`, every result and scratch buffer starts as 0xCD bytes, so that what a kernel fails
    to write cannot hold an earlier answer. That takes time: check on such a device, but time on a
    plain one. The two can read each other's tensors.
    """
    hal_name, index = parse_device_name(name)
    if poison and hal_name == LOCAL.hal_name:
        # The threaded CPU driver allocates from pools of its own, which cannot be poisoned.
        hal_name = _UNTHREADED
    return _open(hal_name, index, poison)


def open_torch_device(place: Any) -> Device:
    """The one for a `torch.device`. PyTorch for ROCm calls its GPUs `cuda` too."""
    if place.type != "cuda":
        return open_device(LOCAL.name)
    return open_device(
        f"{'hip' if sys.modules['torch'].version.hip else 'cuda'}:{place.index or 0}"
    )


def parse_device_name(name: str) -> tuple[str, int]:
    """IREE's name for the driver, and the device's index."""
    match = re.fullmatch(r"(cuda|hip|cpu|local(?:-task|-sync)?)(?::(?://)?([0-9]{1,4}))?", name)
    if not match:
        raise RidgelineError(f"unknown device {name!r}; use cuda, hip, local, or such as cuda:1")
    kind = "local" if match[1] == "cpu" else match[1]
    return DRIVERS[kind].hal_name if kind in DRIVERS else kind, int(match[2] or 0)


def driver_of(hal_name: str) -> Driver:
    return DRIVERS[hal_name.partition("-")[0]]


def available_gpu() -> str | None:
    """`cuda` or `hip`, if this machine has a GPU that works."""
    for driver in DRIVERS.values():
        if driver.open_gpu:
            try:
                open_device(driver.name)
            except RidgelineError:
                continue
            return driver.name
    return None


def host_target() -> Target:
    """This machine's GPU, or else its CPU."""
    driver = available_gpu()
    return CPU if driver is None else open_device(driver).native.target


def local_target() -> str:
    """The `target` to compile for, to run on this machine's first GPU, or else on its CPU."""
    return host_target().name


@cache
def _open(hal_name: str, index: int, poison: bool) -> Device:
    return Device(driver_of(hal_name), hal_name, index, poison)


@cache
def _hal_driver(hal_name: str, process: int) -> Any:
    """It owns threads, so a forked process needs another than its parent's."""
    return immortal(iree_runtime()._binding.create_hal_driver(hal_name))


@cache
def _hal_module(hal: Any) -> tuple[Any, Any]:
    module = iree_runtime().create_hal_module(vm_instance(), hal)
    return module, immortal(iree_runtime().VmContext(vm_instance(), [module]))


def immortal(value: Any) -> Any:
    """A buffer points at its allocator without owning it, and PyTorch may free one last of all."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value
