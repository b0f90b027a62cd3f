"""PyTorch's devices as the runtime's."""

import torch

from ridgeline.runtime import Device, open_device


def device_of(place: torch.device) -> Device:
    if place.type != "cuda":
        return open_device("cpu")
    # PyTorch for ROCm calls its GPUs `cuda` too.
    return open_device(f"{'hip' if torch.version.hip else 'cuda'}:{place.index or 0}")
