"""`ridge-compile`: a drop-in for `iree-compile`."""

import gc
import os
from collections.abc import Sequence

from ridgeline.tools.exits import run_command

_COMMAND = "ridgeline.tools.compile_command"


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is not None:
        return run_command("ridge-compile", _COMMAND, arguments)
    # The process is ours. Searching its modules for garbage, as it runs and as it exits, would
    # take a sixth of a cached compilation's time.
    gc.set_threshold(100_000)
    # NumPy's threads would spin on the cores that IREE needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    code = run_command("ridge-compile", _COMMAND, arguments)
    gc.freeze()
    return code
