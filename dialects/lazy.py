"""The largest of MLIR's own dialects, each loaded at its first use.

Together they take as long to load as our own modules, and IREE's first half would wait for that.
"""

from importlib import import_module
from typing import Any


class _Dialect:
    def __init__(self, name: str) -> None:
        self._module = f"iree.compiler.dialects.{name}"

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = getattr(import_module(self._module), name)
        return found


amdgpu, gpu, hal, linalg = map(_Dialect, ("amdgpu", "gpu", "hal", "linalg"))
llvm, nvvm, rocdl, stream = map(_Dialect, ("llvm", "nvvm", "rocdl", "stream"))
