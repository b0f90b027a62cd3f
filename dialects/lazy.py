"""The largest of MLIR's own dialects, each loaded at its first use.

Loading them all takes as long as all of our own modules, for which IREE's first half would have to wait.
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
