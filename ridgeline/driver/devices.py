"""Completes IREE's target flags: a default device, and the NVIDIA GPUs that IREE does not know."""

import re

from ridgeline.driver.flags import Flags
from ridgeline.errors import RidgelineError
from ridgeline.targets.gpus import (
    A40,
    CPU,
    L4,
    RTX5090,
    Target,
    find_target,
    is_described,
    target_named,
)

_DEVICE = "iree-hal-target-device"
_BACKENDS = "iree-hal-target-backends"
_CUDA_TARGET = "iree-cuda-target"
_ROCM_TARGET = "iree-rocm-target"

# The architectures that IREE has no description of, with the PTX version that our kernels need.
# A later version would ask for a later driver.
_PTX_FEATURES = {"sm_90a": "+ptx83", "sm_100": "+ptx86"}
_NEAREST_STOCK_ARCH = "sm_80"
_UNNAMED_IN_IREE = (A40, L4, RTX5090)

# `cuda` or `cuda[1]` in `[name=]device[,device...]`.
_CUDA_ALIAS = re.compile(r"(?<![^=,])cuda(?:\[(\d+)\])?(?=,|$)")


def flags_for_target(name: str) -> list[str]:
    """The flags that select a product or an architecture, such as `h100` or `gfx942`."""
    name = name.lower()
    if name.startswith(("gfx", "mi", "rx")):
        return [f"--{_ROCM_TARGET}={name}"]
    if name.startswith(("sm_", "rtx")) or target_named(name) is not CPU:
        return [f"--{_CUDA_TARGET}={name}"]
    return []


def with_stock_target(flags: Flags) -> Flags:
    """Flags for the nearest target that stock IREE accepts."""
    flags = _with_device(_with_architectures(flags))
    gpu = find_target(flags.value(_CUDA_TARGET))
    if gpu and gpu in _UNNAMED_IN_IREE:
        return flags.without(_CUDA_TARGET).plus(f"--{_CUDA_TARGET}={gpu.arch}")
    if gpu and gpu.arch in _PTX_FEATURES:
        return flags.without(_CUDA_TARGET).plus(f"--{_CUDA_TARGET}={_NEAREST_STOCK_ARCH}")
    return flags


def with_target(flags: Flags) -> Flags:
    """Flags with which IREE compiles for the target that `flags` name."""
    name = _with_architectures(flags).value(_CUDA_TARGET).lower()
    gpu = find_target(name)
    flags = with_stock_target(flags)
    if gpu is None or gpu.arch not in _PTX_FEATURES:
        return flags

    devices = flags.values(_DEVICE)
    if flags.values(_BACKENDS) == ["cuda"]:
        flags, devices = flags.without(_BACKENDS), [*devices, "cuda"]
    elif any("cuda" in backends.split(",") for backends in flags.values(_BACKENDS)):
        raise RidgelineError(f"to target {gpu.name} among several back ends, use --{_DEVICE}")

    features = flags.value("iree-cuda-target-features", _PTX_FEATURES[gpu.arch])
    executable = _executable_target(gpu, features, is_product=name == gpu.name)

    def describe(alias: re.Match[str]) -> str:
        ordinal = f"{{ordinal = {alias[1]} : index}}, " if alias[1] else ""
        return f'#hal.device.target<"cuda", {ordinal}[{executable}]> : !hal.device'

    # Without a name of its own, IREE would take all of the description for a device's name.
    named = (d if "=" in d else f"__device_{number}={d}" for number, d in enumerate(devices))
    return flags.without(_DEVICE).plus(
        *(f"--{_DEVICE}={_CUDA_ALIAS.sub(describe, device)}" for device in named)
    )


def names_a_gpu(flags: Flags) -> bool:
    return _CUDA_TARGET in flags or _ROCM_TARGET in flags


def names_an_amd_gpu(flags: Flags) -> bool:
    return _ROCM_TARGET in flags


def described_card(flags: Flags) -> Target | None:
    """The card whose figures are in its name. IREE is told only its architecture."""
    named = (find_target(flags.value(flag)) for flag in (_CUDA_TARGET, _ROCM_TARGET))
    return next((gpu for gpu in named if gpu and is_described(gpu)), None)


def _with_architectures(flags: Flags) -> Flags:
    if (card := described_card(flags)) is None:
        return flags
    flag = _CUDA_TARGET if card.backend == "cuda" else _ROCM_TARGET
    return flags.without(flag).plus(f"--{flag}={card.arch}")


def _with_device(flags: Flags) -> Flags:
    """Devices that the module itself defines take precedence over these."""
    if _DEVICE in flags or _BACKENDS in flags:
        return flags
    gpus = {"cuda": _CUDA_TARGET, "hip": _ROCM_TARGET}
    if devices := [device for device, flag in gpus.items() if flag in flags]:
        return flags.plus(f"--{_DEVICE}={','.join(devices)}")
    flags = flags.plus(f"--{_DEVICE}=local")
    if "iree-hal-local-target-device-backends" not in flags:
        flags = flags.plus("--iree-hal-local-target-device-backends=llvm-cpu")
    if not flags.starting("iree-llvmcpu-target-cpu", "iree-llvmcpu-target-triple").words:
        flags = flags.plus("--iree-llvmcpu-target-cpu=host")
    return flags


def _executable_target(gpu: Target, features: str, is_product: bool) -> str:
    """It offers IREE's own code generation the `mma` ops of sm_80."""
    chip = f', chip = <wgp_count = {gpu.compute_units}, sku = "{gpu.name}">' if is_product else ""
    return (
        '#hal.executable.target<"cuda", "cuda-nvptx-fb", {iree_codegen.target_info = '
        f'#iree_gpu.target<arch = "{gpu.arch}", features = "{features}", wgp = <'
        "compute = fp64|fp32|fp16|int64|int32|int16|int8, storage = b64|b32|b16|b8, "
        "subgroup = shuffle|arithmetic, dot = dp4xi8toi32, "
        "mma = [<NV_MMA_SYNC_F32_16x8x16_F16>, <NV_MMA_SYNC_F16_16x8x16_F16>, "
        "<NV_MMA_SYNC_F32_16x8x16_BF16>, <NV_WMMA_F32_16x16x16_F16>, <NV_WMMA_F16_16x16x16_F16>], "
        f"subgroup_size_choices = [{gpu.wave_size}], max_workgroup_sizes = [1024, 1024, 1024], "
        "max_thread_count_per_workgroup = 1024, "
        f"max_workgroup_memory_bytes = {gpu.shared_bytes_per_workgroup}, "
        f"max_workgroup_counts = [2147483647, 65535, 65535]>{chip}>}}>"
    )
