"""Ridgeline: costs, names and fast GPU kernels for IREE programs.

docs/python-api.md lists what is public. Everything else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ridgeline.errors import (
    CompileError,
    EagerFallbackWarning,
    KernelFallbackWarning,
    RidgelineError,
)

if TYPE_CHECKING:
    from ridgeline.api import compile
    from ridgeline.bench.module import measure_module
    from ridgeline.runtime import load
    from ridgeline.runtime.devices import local_target

__all__ = [
    "CompileError",
    "EagerFallbackWarning",
    "KernelFallbackWarning",
    "RidgelineError",
    "compile",
    "load",
    "local_target",
    "measure_module",
    "ops",
    "report",
]

# Each half of IREE is slow to import, and a machine may have only one of them.
_LAZY_MODULES = {
    "compile": "ridgeline.api",
    "load": "ridgeline.runtime",
    "local_target": "ridgeline.runtime.devices",
    "measure_module": "ridgeline.bench.module",
}


def __getattr__(name: str) -> object:
    if name in ("ops", "report"):
        return import_module(f"ridgeline.{name}")
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'ridgeline' has no attribute '{name}'")
    return getattr(import_module(_LAZY_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
