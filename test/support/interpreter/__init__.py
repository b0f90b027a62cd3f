"""Runs generated kernels on the CPU, and fails on what would be wrong or undefined on a GPU.

    (total,) = results = run(module_after_our_passes, "main", x)
    results.launches  # [Launch(name="main_dispatch_0_reduction", grid=(4, 1, 1))]

It shares no code with the generators, so that it cannot share their mistakes. Importing a module
of this package adds its ops to the table in `decoding`.
"""

from . import (  # noqa: F401
    accesses,
    arithmetic,
    barriers,
    collectives,
    control,
    copies,
    library,
    matrix_units,
    ptx,
    tensor_maps,
    vectors,
    wgmma,
)
from .faults import Fault, Unsupported
from .host import Launch, Program, Results

__all__ = ["Fault", "Launch", "Program", "Results", "Unsupported", "run"]


def run(module, function, *inputs):
    """Calls `function` of a module at the `flow` phase. To call it often, keep a `Program`."""
    return Program(module).run(function, *inputs)
