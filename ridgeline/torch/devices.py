"""PyTorch's devices as the runtime's."""

import torch
from torch.fx import Graph

from ridgeline.runtime import Device, open_device
from ridgeline.torch.support import tensors_of


def device_of(place: torch.device) -> Device:
    if place.type != "cuda":
        return open_device("cpu")
    # PyTorch for ROCm calls its GPUs `cuda` too.
    return open_device(f"{'hip' if torch.version.hip else 'cuda'}:{place.index or 0}")


def place_of(graph: Graph) -> torch.device:
    """The first GPU that it uses, or else the CPU."""
    places = (x.device for node in graph.nodes for x in tensors_of(node))
    return next((each for each in places if each.type == "cuda"), torch.device("cpu"))
