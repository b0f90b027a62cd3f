"""`iree-compile` from `flow` or later to the end, with stops for our passes.

    python -m ridgeline.driver.second_half CONNECTION INPUT OUTPUT REPORT PHASE [flag]...

It starts early, and waits to be told that INPUT is there, whether to verify, and the names of the
stubs in it. On the way to `stream` it sorts the transient tensors. There it completes the cost
report, which also goes to the file REPORT. At `executable-sources` it sends the stubs, and at `hal`
it receives their binaries and embeds the host program. The module stays in memory throughout:
written out, its weights would be text, or lost.
"""

import ctypes
import gc
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from iree.compiler import api
from iree.compiler.dialects import hal, stream  # noqa: F401  They load while it waits.

from ridgeline.passes import embed_host_program, embed_transfers, sort_transients
from ridgeline.passes.lowering.stubs import put_binaries, take_stubs

# IREE's `stream` phase, cut between the listing of an allocation's tensors and their packing.
# The second part starts by scheduling allocations again, and finds none left.
_UNTIL_PACKING = """iree-util-verify-initialization-order,
    iree-stream-tensor-transformation-pipeline, iree-stream-async-transformation-pipeline,
    iree-stream-schedule-allocation"""
_FROM_PACKING = """iree-stream-cmd-transformation-pipeline, iree-stream-optimization-pipeline,
    iree-stream-cleanup-pipeline, symbol-dce"""
# These flags reach only the phase as a whole.
_STREAM_OPTIONS = "--iree-scheduling-"


def main(
    driver: Connection, source: str, output: str, report: str, start: str, *flags: str
) -> None:
    api._initializeGlobalCL("iree-compile", *flags)
    verifies, stub_names = driver.recv()
    compilation = _Compilation(source, start, verifies)
    if start == "flow" and not any(flag.startswith(_STREAM_OPTIONS) for flag in flags):
        sort_transients.sort(compilation.after(_UNTIL_PACKING, "flow"))
        compilation.after(_FROM_PACKING, "stream")
    if start in ("flow", "stream") and (full := embed_transfers.embed(compilation.at("stream"))):
        Path(report).write_text(full.to_json())
    if stub_names:
        driver.send(take_stubs(compilation.at("executable-sources"), stub_names))
    module = compilation.at("hal")
    if stub_names:
        put_binaries(module, driver.recv())
    embed_host_program.embed(module)
    compilation.finish(output)


class _Compilation:
    """IREE prints its own errors, so a failure only ends the process."""

    def __init__(self, source: str, phase: str, verifies: bool) -> None:
        self._session, self._phase, self._verifies = api.Session(), phase, verifies
        _ = self._session.context  # Python can reach a module only once it holds the context.
        parser = _invocation(self._session, phase, "end", verifies)
        if not parser.parse_source(api.Source.open_file(self._session, source)):
            sys.exit(1)
        self._module = parser.export_module()

    def at(self, phase: str) -> Any:
        if phase != self._phase:
            self._module = self._run_to(phase).export_module()
        return self._module

    def after(self, passes: str, phase: str) -> Any:
        """`phase` is the last that is complete once they have run."""
        invocation = self._invocation_to(phase)
        if not invocation.execute_text_pass_pipeline(passes):
            sys.exit(1)
        self._module = invocation.export_module()
        return self._module

    def finish(self, destination: str) -> None:
        invocation = self._run_to("end")
        with api.Output.open_file(destination) as output:
            invocation.output_vm_bytecode(output)
            output.keep()

    def _run_to(self, phase: str) -> Any:
        invocation = self._invocation_to(phase)
        if not invocation.execute():
            sys.exit(1)
        return invocation

    def _invocation_to(self, phase: str) -> Any:
        invocation = _invocation(self._session, self._phase, phase, self._verifies)
        invocation.import_module(self._module)
        self._phase = phase
        return invocation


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
    gc.freeze()  # Spares each collection, and the exit, a walk over all that was imported.
    main(Connection(int(sys.argv[1])), *sys.argv[2:])
