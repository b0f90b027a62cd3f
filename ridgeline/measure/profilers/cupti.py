"""Times whatever a Python callable runs on a CUDA device, through NVIDIA's CUPTI."""

import importlib.util
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ridgeline.errors import RidgelineError
from ridgeline.ir.dtypes import I8
from ridgeline.measure.timing import Profile, repetitions
from ridgeline.runtime.devices import Device
from ridgeline.runtime.drivers import CUDA
from ridgeline.runtime.gpus.gpu import Kernel, Launch
from ridgeline.runtime.tensors import allocate

_RECORD_BUFFER_BYTES = 2**20
_FORCED_FLUSH = 1

# The L2 is not strictly least-recently-used, so it takes several times its size to empty it.
_SWEEPS_PER_EVICTION = 4
_SWEEP_THREADS = 256
_SWEEP_BLOCK_BYTES = 16 * _SWEEP_THREADS
_SWEEP = "ridge_sweep"
# Only reads, so that it leaves no dirty lines to be written back while the next kernel runs.
_SWEEP_PTX = f"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry {_SWEEP}(.param .u64 base) {{
  .reg .b32 %block, %thread, %index, %word<4>;
  .reg .b64 %base, %address;
  ld.param.u64 %base, [base];
  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  mad.lo.u32 %index, %block, {_SWEEP_THREADS}, %thread;
  mad.wide.u32 %address, %index, 16, %base;
  ld.volatile.global.v4.b32 {{%word0, %word1, %word2, %word3}}, [%address];
  ret;
}}
"""


def has_cupti(device: Device) -> bool:
    return device.driver is CUDA and importlib.util.find_spec("cupti") is not None


def time_kernels(
    call: Callable[[], object],
    device: Device,
    *,
    cold: bool = False,
    calls: int = 20,
    budget_s: float = 0.05,
) -> Profile:
    """Kernels, `memset`s and `memcpy`s of up to `calls` calls, after one that warms up.

    With `cold`, the L2 cache is emptied before each call. Slow calls stop at `budget_s`.
    """
    with device.native:
        call()
    repeated = (call for _ in repetitions(calls, budget_s))
    return Profile.of(record_launches(repeated, device, cold=cold), "CUPTI")


def record_launches(
    calls: Iterable[Callable[[], object]], device: Device, *, cold: bool = False
) -> list[list[tuple[str, float]]]:
    """The name and microseconds of each launch of each call, from a single recording."""
    if not has_cupti(device):
        raise RidgelineError("kernel times need a CUDA device and: pip install 'ridgeline[cupti]'")
    sweep, count = _sweep(device), 0
    with device.native:
        device.native.synchronize()
        with _recorder().recording() as activities:
            for call in calls:
                count += 1
                sweep.run(evict=cold)
                call()
                device.native.synchronize()
    launches: list[list[tuple[str, float]]] = []
    busy_until_ns = 0
    for start_ns, end_ns, name in sorted(activities):
        # A kernel that starts early only waits while the one before it runs.
        start_ns, busy_until_ns = (
            min(max(start_ns, busy_until_ns), end_ns),
            max(end_ns, busy_until_ns),
        )
        if name == _SWEEP:
            launches.append([])
        elif launches:
            launches[-1].append((name, (end_ns - start_ns) / 1000))
    if len(launches) != count:
        raise RidgelineError("CUPTI lost kernel records; is another profiler running?")
    return launches


class _Sweep:
    """A kernel that marks the start of each call in the records, and can empty the L2 as well."""

    def __init__(self, device: Device) -> None:
        from ridgeline.runtime.gpus.cuda import Cuda

        assert isinstance(device.native, Cuda)
        self._gpu = gpu = device.native
        with gpu:
            function = gpu.function(gpu.load(_SWEEP_PTX.encode()), _SWEEP, 0)
        kernel = Kernel(function, (_SWEEP_THREADS, 1, 1), 0)
        blocks = _SWEEPS_PER_EVICTION * gpu.attribute("L2_CACHE_SIZE") // _SWEEP_BLOCK_BYTES
        self._memory = allocate(device, (blocks, _SWEEP_BLOCK_BYTES), I8)
        self._mark, self._evict = (
            Launch(kernel, (n, 1, 1), [self._memory.address]) for n in (1, blocks)
        )

    def run(self, evict: bool) -> None:
        self._gpu.enqueue(self._evict if evict else self._mark, stream=0)
        self._gpu.synchronize()


class _Recorder:
    """Collects the start, end and name of everything that runs on the GPU."""

    def __init__(self) -> None:
        from cupti import cupti

        self._cupti = cupti
        kinds = cupti.ActivityKind
        self._names = {kinds.CONCURRENT_KERNEL: "", kinds.MEMSET: "memset", kinds.MEMCPY: "memcpy"}
        self._activities: list[tuple[int, int, str]] = []

    @contextmanager
    def recording(self) -> Iterator[list[tuple[int, int, str]]]:
        """The list is filled when the block ends."""
        self._activities = []
        try:
            # Each time, since PyTorch's profiler installs its own.
            self._cupti.activity_register_callbacks(_request_buffer, self._collect)
            for kind in self._names:
                self._cupti.activity_enable(kind)
        except self._cupti.cuptiError as error:
            raise RidgelineError(f"CUPTI cannot record kernels: {error}") from None
        try:
            yield self._activities
        finally:
            self._cupti.activity_flush_all(_FORCED_FLUSH)
            for kind in self._names:
                self._cupti.activity_disable(kind)

    def _collect(self, records: list[Any]) -> None:
        self._activities += [
            (record.start, record.end, self._names[record.kind] or record.name)
            for record in records
            if record.kind in self._names
        ]


def _request_buffer() -> tuple[int, int]:
    """Its size, and no limit on its records."""
    return _RECORD_BUFFER_BYTES, 0


_sweep = cache(_Sweep)
_recorder = cache(_Recorder)
