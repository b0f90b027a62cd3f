"""The machine that runs a pack: its device, and whether PyTorch and CUPTI can serve there."""

import importlib
import importlib.metadata
import importlib.util
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ridgeline.formats.pack import Manifest
from ridgeline.formats.results import Setting
from ridgeline.measure.profilers.cupti import has_cupti
from ridgeline.measure.tensors import NumpyTensors, Tensor, Tensors, TorchTensors
from ridgeline.runtime import DeviceTensor, open_device
from ridgeline.runtime.drivers import LOCAL
from ridgeline.runtime.gpus.gpu import Gpu
from ridgeline.runtime.tensors import upload

_PACKAGES = ("ridgeline", "iree-base-runtime", "cupti-python")


def installed_versions(packages: Sequence[str]) -> dict[str, str]:
    versions = {}
    for package in packages:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def wants_torch(manifest: Manifest) -> bool:
    """On a GPU, PyTorch also makes the inputs and references."""
    is_useful = manifest.driver != LOCAL.name or any(case.peers for case in manifest.cases)
    return is_useful and importlib.util.find_spec("torch") is not None


class Host:
    """`torch` is None where PyTorch is not wanted, is absent, or cannot reach the device.

    `poisoned_device` is the same hardware, but fills all memory that it hands out.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.device = open_device(manifest.driver)
        self.poisoned_device = open_device(manifest.driver, poison=True)
        self._torch_device = self.device.driver.torch_device_type
        self.torch = self._import_torch() if wants_torch(manifest) else None

    def tensors(self, seed: int) -> Tensors:
        if self.torch is None:
            return NumpyTensors(seed)
        return TorchTensors(seed, self.torch, self._torch_device)

    def on_device(self, inputs: Sequence[Tensor]) -> Sequence[Any]:
        """The inputs in a form that a module reads without copying."""
        return [x if self.torch or isinstance(x, int) else upload(self.device, x) for x in inputs]

    def collect(self, returned: Any) -> list[Tensor]:
        """What a call returned, as a list of the references' kind of tensor."""
        results = returned if isinstance(returned, tuple | list) else [returned]
        return [r.numpy() if isinstance(r, DeviceTensor) else r for r in results]

    def release_memory(self) -> None:
        """PyTorch keeps what large references used, and IREE cannot ask for it."""
        with self.device.native:
            if self.torch and self.device.native.is_short_of_memory():
                self.torch.cuda.empty_cache()

    def describe(self, manifest: Manifest) -> Setting:
        peers = dict.fromkeys(name for case in manifest.cases for name in case.peers)
        missing = [] if self.torch else list(peers)
        notes = []
        if missing:
            notes.append(
                f"{' and '.join(missing)} left out: there is no PyTorch for this device "
                "(pip install 'ridgeline[torch]')"
            )
        by_kernel = has_cupti(self.device)
        if manifest.timed and manifest.driver == "cuda" and not by_kernel:
            notes.append("for kernel times and a cold L2: pip install 'ridgeline[cupti]'")
        return Setting(
            target=manifest.target,
            device=self.device.name,
            clock=None if not manifest.timed else "kernel" if by_kernel else "wall",
            versions=self._versions(),
            backends=tuple(name for name in manifest.backends if name not in missing),
            notes=tuple(notes),
        )

    def _import_torch(self) -> Any:
        torch = importlib.import_module("torch")
        return torch if self._torch_device == "cpu" or torch.cuda.is_available() else None

    def _versions(self) -> dict[str, str]:
        versions = {}
        if isinstance(self.device.native, Gpu):
            versions[f"{self.device.driver.name} driver"] = str(self.device.native.driver_version)
        versions |= installed_versions(_PACKAGES)
        return {**versions, "torch": str(self.torch.__version__)} if self.torch else versions
