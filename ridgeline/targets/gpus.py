"""Per-GPU facts, in one table.

Unit counts, bandwidths and dense rates are vendor figures, as quoted by each row's source:

- IREE: `KnownTargets.cpp` in iree-org/iree, which `iree-compile` prints for a product name.
- PyTorch: `torch/_inductor/analysis/device_info.py` of version 2.13.
- ROCm: the table of GPU specifications in its documentation.
- Listings: third-party specification pages.

The other figures (caches, threads, shared memory per unit, `f64`, and `bf16` on AMD) are commonly
published values that were not checked against a datasheet. `launch_us` is an estimate.
A row that is marked as unverified has no figure that was checked.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from ridgeline.errors import RidgelineError

Backend = Literal["cuda", "hip", "cpu", "other"]

# On every GPU here. Kernels take it that each buffer starts on such a boundary.
WIDEST_ACCESS_BYTES = 16
# The least that memory moves for an access.
SECTOR_BYTES = 32
CACHE_LINE_BYTES = 128
# The width of a bank of shared memory.
BANK_BYTES = 4
# Of a compute unit. Each issues the instructions of one wave at a time.
SCHEDULERS = 4
# Of a workgroup.
MOST_THREADS = 1024
# Indices up to this leave room in 32 bits for a tile's overhang.
LARGEST_I32_INDEX = 2**31 - 2**24

# The registers of a compute unit and of a thread.
_REGISTERS = {"cuda": (65536, 256), "hip": (131072, 512)}


@dataclass(frozen=True)
class Target:
    """One device as a kernel sees it. `peak_tflops` is keyed by `f16`, `bf16`, `f32`, `tf32`,
    `f64`, `fp8` and `i8`: the dense rate of its fastest unit, absent where it has none.

    `unsupported_reason` says why IREE keeps every dispatch, and is None where our kernels apply.
    `default_for` is set where the user named only an architecture, which this product stands for.
    `l3_bytes` is AMD's Infinity Cache, which lies between the L2 caches and the memory.
    """

    name: str
    backend: Backend
    arch: str
    compute_units: int
    wave_size: int
    shared_bytes_per_workgroup: int
    shared_bytes_per_unit: int
    max_threads_per_unit: int
    l2_bytes: int
    bandwidth_gbps: float
    launch_us: float
    peak_tflops: Mapping[str, float] = field(hash=False)
    unsupported_reason: str | None = None
    default_for: str | None = field(default=None, compare=False)
    l3_bytes: int = 0

    @property
    def last_level_bytes(self) -> int:
        """The most that can stay in a cache from one call to the next."""
        return max(self.l2_bytes, self.l3_bytes)

    @property
    def has_clusters(self) -> bool:
        return self.arch == "sm_90a"

    @property
    def uses_tf32(self) -> bool:
        """Where it is allowed. No kernel has AMD's counterpart."""
        return self.backend == "cuda"

    @property
    def can_start_early(self) -> bool:
        """Whether it has programmatic dependent launch."""
        return self.backend == "cuda" and int(self.arch[3:].rstrip("a")) >= 90

    @property
    def reserved_shared_bytes(self) -> int:
        """The system keeps this much for each workgroup."""
        return 1024 if self.backend == "cuda" else 0

    def occupancy(self, threads: int, registers: int, shared_bytes: int) -> int:
        """The workgroups that fit on a compute unit, where a thread has so many `registers`."""
        per_unit, per_thread = _REGISTERS[self.backend]
        if registers > per_thread or shared_bytes > self.shared_bytes_per_workgroup:
            return 0
        by_memory = self.shared_bytes_per_unit // (shared_bytes + self.reserved_shared_bytes)
        return min(by_memory, per_unit // (threads * registers))


# Source: PyTorch and listings, for the SXM card.
H100 = Target(
    name="h100",
    backend="cuda",
    arch="sm_90a",
    compute_units=132,
    wave_size=32,
    shared_bytes_per_workgroup=227 * 1024,
    shared_bytes_per_unit=228 * 1024,
    max_threads_per_unit=2048,
    l2_bytes=50 * 2**20,
    bandwidth_gbps=3350,
    launch_us=2.0,
    peak_tflops={
        "f64": 67,
        "f32": 67,
        "tf32": 494.7,
        "f16": 989.4,
        "bf16": 989.4,
        "fp8": 1978.9,
        "i8": 1978.9,
    },
)

# Source: listings. The same processor with faster memory.
H200 = replace(H100, name="h200", bandwidth_gbps=4800)

# Source: listings, with their sparse rates halved. It has fewer units, at a lower clock.
H100_PCIE = replace(
    H100,
    name="h100-pcie",
    compute_units=114,
    bandwidth_gbps=2000,
    peak_tflops={
        "f64": 51,
        "f32": 51,
        "tf32": 378,
        "f16": 756.5,
        "bf16": 756.5,
        "fp8": 1513,
        "i8": 1513,
    },
)

# Unverified: commonly published figures for one GPU of an HGX board.
B200 = Target(
    name="b200",
    backend="cuda",
    arch="sm_100",
    compute_units=148,
    wave_size=32,
    shared_bytes_per_workgroup=227 * 1024,
    shared_bytes_per_unit=228 * 1024,
    max_threads_per_unit=2048,
    l2_bytes=126 * 2**20,
    bandwidth_gbps=7700,
    launch_us=2.0,
    peak_tflops={
        "f64": 37,
        "f32": 75,
        "tf32": 1100,
        "f16": 2250,
        "bf16": 2250,
        "fp8": 4500,
        "i8": 4500,
    },
)

# Source: IREE and PyTorch, for the 80 GB SXM card.
A100 = Target(
    name="a100",
    backend="cuda",
    arch="sm_80",
    compute_units=108,
    wave_size=32,
    shared_bytes_per_workgroup=163 * 1024,
    shared_bytes_per_unit=164 * 1024,
    max_threads_per_unit=2048,
    l2_bytes=40 * 2**20,
    bandwidth_gbps=2039,
    launch_us=2.5,
    peak_tflops={"f64": 19.5, "f32": 19.5, "tf32": 156, "f16": 312, "bf16": 312, "i8": 624},
)

# Source: listings, and PyTorch's sparse rates halved.
L4 = Target(
    name="l4",
    backend="cuda",
    arch="sm_89",
    compute_units=58,
    wave_size=32,
    shared_bytes_per_workgroup=99 * 1024,
    shared_bytes_per_unit=100 * 1024,
    max_threads_per_unit=1536,
    l2_bytes=48 * 2**20,
    bandwidth_gbps=300,
    launch_us=2.5,
    peak_tflops={
        "f64": 0.47,
        "f32": 30.3,
        "tf32": 60,
        "f16": 121,
        "bf16": 121,
        "fp8": 242.5,
        "i8": 242.5,
    },
)

# Source: IREE and listings. The f16 and fp8 rates are those with f32 accumulation.
RTX4090 = Target(
    name="rtx4090",
    backend="cuda",
    arch="sm_89",
    compute_units=128,
    wave_size=32,
    shared_bytes_per_workgroup=99 * 1024,
    shared_bytes_per_unit=100 * 1024,
    max_threads_per_unit=1536,
    l2_bytes=72 * 2**20,
    bandwidth_gbps=1008,
    launch_us=2.0,
    peak_tflops={
        "f64": 1.29,
        "f32": 82.6,
        "tf32": 82.6,
        "f16": 165.2,
        "bf16": 165.2,
        "fp8": 330.3,
        "i8": 660.6,
    },
)

# Unverified. The tensor rates with f32 accumulation are taken to relate as on the RTX 4090.
RTX5090 = replace(
    RTX4090,
    name="rtx5090",
    arch="sm_120",
    compute_units=170,
    l2_bytes=96 * 2**20,
    bandwidth_gbps=1792,
    peak_tflops={kind: round(rate * 104.8 / 82.6, 1) for kind, rate in RTX4090.peak_tflops.items()},
)

# Unverified.
A40 = replace(
    L4,
    name="a40",
    arch="sm_86",
    compute_units=84,
    l2_bytes=6 * 2**20,
    bandwidth_gbps=696,
    peak_tflops={"f64": 0.58, "f32": 37.4, "tf32": 74.8, "f16": 149.7, "bf16": 149.7, "i8": 299.3},
)

# Source: IREE, halved: each of the card's two dies is a device of its own.
MI250X = Target(
    name="mi250x",
    backend="hip",
    arch="gfx90a",
    compute_units=110,
    wave_size=64,
    shared_bytes_per_workgroup=64 * 1024,
    shared_bytes_per_unit=64 * 1024,
    max_threads_per_unit=2048,
    l2_bytes=8 * 2**20,
    bandwidth_gbps=1600,
    launch_us=4.0,
    peak_tflops={"f64": 47.85, "f32": 47.85, "f16": 191.5, "bf16": 191.5, "i8": 191.5},
)

# Source: IREE, PyTorch and ROCm. On the MI300 family, `l2_bytes` sums the chiplets' caches.
MI300X = Target(
    name="mi300x",
    backend="hip",
    arch="gfx942",
    compute_units=304,
    wave_size=64,
    shared_bytes_per_workgroup=64 * 1024,
    shared_bytes_per_unit=64 * 1024,
    max_threads_per_unit=2048,
    l2_bytes=32 * 2**20,
    l3_bytes=256 * 2**20,
    bandwidth_gbps=5300,
    launch_us=4.0,
    peak_tflops={
        "f64": 163.4,
        "f32": 163.4,
        "tf32": 653.7,
        "f16": 1307.4,
        "bf16": 1307.4,
        "fp8": 2614.9,
        "i8": 2614.9,
    },
)

# Source: IREE and ROCm.
MI355X = Target(
    name="mi355x",
    backend="hip",
    arch="gfx950",
    compute_units=256,
    wave_size=64,
    shared_bytes_per_workgroup=160 * 1024,
    shared_bytes_per_unit=160 * 1024,
    max_threads_per_unit=2048,
    l2_bytes=32 * 2**20,
    l3_bytes=256 * 2**20,
    bandwidth_gbps=8000,
    launch_us=4.0,
    peak_tflops={"f64": 78.6, "f32": 157.3, "f16": 2500, "bf16": 2500, "fp8": 5000, "i8": 5000},
)

# Source: IREE. A unit is a workgroup processor, which is two of AMD's compute units.
RX7900XTX = Target(
    name="rx7900xtx",
    backend="hip",
    arch="gfx1100",
    compute_units=48,
    wave_size=32,
    shared_bytes_per_workgroup=64 * 1024,
    shared_bytes_per_unit=128 * 1024,
    max_threads_per_unit=2048,
    l2_bytes=6 * 2**20,
    l3_bytes=96 * 2**20,
    bandwidth_gbps=960,
    launch_us=4.0,
    peak_tflops={"f64": 1.9, "f32": 61.4, "f16": 123, "bf16": 123, "i8": 123},
)

# A bare architecture stands for its first product here.
GPUS = (
    *(A100, A40, L4, RTX4090, H100, H100_PCIE, H200, B200, RTX5090),
    *(MI250X, MI300X, MI355X, RX7900XTX),
)

# Round figures for a desktop processor, the same on every host. They only rank dispatches.
CPU = Target(
    name="cpu",
    backend="cpu",
    arch="generic",
    compute_units=8,
    wave_size=1,
    shared_bytes_per_workgroup=0,
    shared_bytes_per_unit=0,
    max_threads_per_unit=1,
    l2_bytes=8 * 2**20,
    bandwidth_gbps=50,
    launch_us=1.0,
    peak_tflops={"f64": 0.25, "f32": 0.5},
    unsupported_reason="IREE generates all code for the CPU",
)

# Such as `sm_89-142sm-864gbps` or `gfx942-228cu`.
_DESCRIBED = re.compile(
    r"(?P<arch>\w+)-(?P<units>[1-9]\d{0,3})(?:sm|cu)(?:-(?P<gbps>\d{1,5})gbps)?"
)
# A card whose memory is within this share of a row's is taken for that product.
_BANDWIDTH_TOLERANCE = 0.1

_BY_NAME = {
    **{gpu.arch: gpu for gpu in reversed(GPUS)},
    "sm_90": H100,
    **{target.name: target for target in (*GPUS, CPU)},
}


def find_target(name: str) -> Target | None:
    """The product called `name`, the default product of that architecture, or a described card."""
    described = _DESCRIBED.fullmatch(name.lower())
    if described and (like := _BY_NAME.get(described["arch"])):
        card = replace(_scaled(like, int(described["units"])), name=described[0])
        return replace(card, bandwidth_gbps=int(described["gbps"] or 0) or card.bandwidth_gbps)
    return _BY_NAME.get(name.lower())


def is_described(target: Target) -> bool:
    """Whether it has no row, and its name gives its figures."""
    return _DESCRIBED.fullmatch(target.name) is not None


def target_named(name: str) -> Target:
    if target := find_target(name):
        return target
    raise RidgelineError(f"unknown target '{name}'; choose from {', '.join(sorted(_BY_NAME))}")


def target_of_nvidia_card(capability: int, units: int, gbps: int) -> Target:
    """`capability` is such as 89. PTX runs on later GPUs, unless its architecture ends in `a`."""
    by_capability = {
        int(gpu.arch[3:].rstrip("a")): gpu.arch for gpu in GPUS if gpu.backend == "cuda"
    }
    older = [known for known in by_capability if known <= capability]
    usable = [known for known in older if known == capability or by_capability[known][-1] != "a"]
    if not usable:
        return _without_kernels(f"sm_{min(capability // 10 * 10, 70)}", "cuda")
    arch = by_capability[max(usable)]
    for gpu in GPUS:
        is_like = abs(gbps / gpu.bandwidth_gbps - 1) <= _BANDWIDTH_TOLERANCE
        if (gpu.arch, gpu.compute_units) == (arch, units) and is_like:
            return gpu
    return target_named(f"{arch}-{units}sm-{gbps}gbps")


def target_of_amd_card(arch: str, units: int) -> Target:
    """HIP's figures for a memory's clock do not give its bandwidth."""
    listed = (gpu for gpu in GPUS if (gpu.arch, gpu.compute_units) == (arch, units))
    return next(listed, None) or find_target(f"{arch}-{units}cu") or _without_kernels(arch, "hip")


def unlisted_gpu(name: str, arch: str, compute_units: int | None) -> Target:
    """A GPU that has no row. Its name admits that its figures are borrowed.

    On a listed architecture it is that architecture's default product, scaled to `compute_units`.
    On any other we know too little to generate code, and it gets a mid-range card's figures.
    """
    like = find_target(arch) or _without_kernels(arch, "other")
    return replace(
        _scaled(like, compute_units or like.compute_units), name=f"{name} (generic figures)"
    )


def _without_kernels(arch: str, backend: Backend) -> Target:
    reason = f"there are no kernels for {arch}"
    return replace(L4, name=arch, backend=backend, arch=arch, unsupported_reason=reason)


def _scaled(like: Target, compute_units: int) -> Target:
    scale = compute_units / like.compute_units
    return replace(
        like,
        compute_units=compute_units,
        bandwidth_gbps=like.bandwidth_gbps * scale,
        peak_tflops={kind: rate * scale for kind, rate in like.peak_tflops.items()},
    )
