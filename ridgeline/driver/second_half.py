"""`iree-compile` from `flow` or later to the end, with stops at `stream` and `hal`.

    python -m ridgeline.driver.second_half INPUT OUTPUT REPORT PHASE VERIFY [flag]...

The first completes the cost report, which also goes to the file REPORT. The second embeds the host
program. The module stays in memory throughout: written out, its weights would be text, or lost.
"""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

from iree.compiler import api


def main(source: str, destination: str, report: str, start: str, verify: str, *flags: str) -> int:
    api._initializeGlobalCL("iree-compile", *flags)
    session, verifies = api.Session(), verify == "true"
    _ = session.context  # Python can reach a module only once it holds the context.
    stop = "stream" if start in ("flow", "stream") else "hal"
    first = _invocation(session, start, stop, verifies)
    with ThreadPoolExecutor(1) as background:
        transfers, host_program = (
            background.submit(import_module, f"ridgeline.passes.embed_{name}")
            for name in ("transfers", "host_program")
        )
        if not first.parse_source(api.Source.open_file(session, source)):
            return 1
        if start != stop and not first.execute():
            return 1
        module = first.export_module()
        if stop == "stream":
            if completed := transfers.result().embed(module):
                Path(report).write_text(completed.to_json())
            to_hal = _invocation(session, "stream", "hal", verifies)
            to_hal.import_module(module)
            if not to_hal.execute():
                return 1
            module = to_hal.export_module()
    host_program.result().embed(module)
    to_end = _invocation(session, "hal", "end", verifies)
    to_end.import_module(module)
    if not to_end.execute():
        return 1
    with api.Output.open_file(destination) as output:
        to_end.output_vm_bytecode(output)
        output.keep()
    return 0


def _invocation(session: Any, start: str, stop: str, verify: bool) -> Any:
    """The bindings leave out these three functions of IREE's C API."""
    invocation, library = session.invocation(), api.ctypes_dl._dylib
    invocation.enable_console_diagnostics()
    handle = ctypes.c_void_p(invocation._inv_p)
    library.ireeCompilerInvocationSetCompileFromPhase(handle, start.encode())
    library.ireeCompilerInvocationSetCompileToPhase(handle, stop.encode())
    library.ireeCompilerInvocationSetVerifyIR(handle, ctypes.c_bool(verify))
    return invocation


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
