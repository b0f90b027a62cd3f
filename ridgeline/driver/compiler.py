"""One compilation: IREE up to `flow`, our passes, and IREE from there on."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn, TypeVar

from iree.compiler import ir

from ridgeline.driver import imported
from ridgeline.driver.devices import names_a_gpu, with_target
from ridgeline.driver.fallback import (
    Denials,
    KernelErrors,
    blame_a_type,
    blame_the_target,
    suspects,
)
from ridgeline.driver.flags import Flags
from ridgeline.driver.frontend import blame_an_op, prepare_for_import
from ridgeline.driver.iree_tools import IreeError, run_tool, running_module
from ridgeline.driver.modules import convert_to_bytecode, reading, rewriting, run_iree_opt
from ridgeline.driver.progress import announcing
from ridgeline.driver.request import Phase, Request
from ridgeline.driver.sources import Source
from ridgeline.errors import CompileError, KernelError
from ridgeline.formats.report import IREE_KERNEL, CostReport
from ridgeline.passes.analysis.signatures import misread_types
from ridgeline.passes.analysis.target import read_target
from ridgeline.passes.options import Options
from ridgeline.targets.gpus import CPU, Target

if TYPE_CHECKING:
    from ridgeline.passes.lowering.units import Specification

_BYTECODE_FLAGS = ("emit-mlir-bytecode", "emit-mlir-bytecode-version")
# Only iree-compile itself knows these. With other values than the usual, it does all the work.
_TOOL_FLAGS = {
    "compile-mode": "std",
    "output-format": "vm-bytecode",
    "dump-compilation-phases-to": "",
    "remarks-filter": "",
    "remarks-output-file": "",
}
# How the flags start that neither change our kernels' code nor ask to see it. Under any other, such
# as a flag that dumps executables, the kernels stay in the module for IREE to treat as its own.
_FLAGS_BESIDE_KERNELS = (
    *("iree-hal-target-", "iree-hal-default-device", "iree-cuda-target", "iree-rocm-target"),
    *("iree-input-", "iree-torch-", "iree-preprocessing-", "iree-parameter-", "iree-opt-"),
    *("iree-global-opt", "iree-dispatch-creation-", "iree-flow-", "iree-stream-"),
    *("iree-scheduling-", "iree-vm-", "iree-hal-memoization", "iree-hal-indirect-"),
    *("iree-hal-benchmark-", "mlir-timing", "mlir-disable-threading", "verify"),
)
_LOADED_LATE = ("ridgeline.passes.pipeline", "ridgeline.driver.decisions")
_SECOND_HALF = "ridgeline.driver.second_half"
# With the copies and fills, which only the second half knows.
_FULL_REPORT = "report.json"
_DEMOTE_F64 = "iree-input-demote-f64-to-f32"
# Our attention reads V where it lies.
_TRANSPOSE_V = "iree-global-opt-enable-attention-v-transpose"


Result = TypeVar("Result")


class _Retry(Exception):
    """An attempt has shown how the next one must differ."""

    def __init__(self, amended: "_Compilation") -> None:
        self.amended = amended


def compile_source(source: Source, request: Request, output: Path) -> CostReport | None:
    """Writes `output`. There is a report if the request's phases include our passes."""
    request = replace(request, flags=with_target(request.flags))
    with source.staged() as (program, folder):
        compilation = _Compilation(source, request, folder, output)
        program = prepare_for_import(program, source.name, request, folder)
        if Phase.FLOW < request.start <= Phase.HAL and _makes_vmfb(request.stop, request.flags):
            with compilation.second_half(program, request.start) as second_half:
                verifies = "verify" not in request.flags or request.flags.is_on("verify")
                second_half.send((verifies, ()))
            return None
        if not request.runs_passes:
            compilation.run_from_source(program, request.stop, request.flags, output)
            return None
        # The passes and the kernels take a while to load, so they do that while IREE works.
        with ThreadPoolExecutor(1) as background:
            background.map(import_module, _LOADED_LATE)
            return _retrying(compilation, lambda each: each.finish(each.lower_to_flow(program)))


@contextmanager
def open_flow(source: Source, request: Request) -> Iterator[tuple[ir.Operation, Options]]:
    """The module just before our passes, and the options that they would get."""
    request = replace(request, flags=with_target(request.flags))
    with source.staged() as (program, folder):
        program = prepare_for_import(program, source.name, request, folder)
        compilation = _Compilation(source, request, folder, folder / "unused")
        flow = _retrying(compilation, lambda each: each.lower_to_flow(program))
        with reading(flow.path) as module:
            yield module, replace(request.options, target=flow.target)


def _retrying(compilation: "_Compilation", attempt: Callable[["_Compilation"], Result]) -> Result:
    while True:
        try:
            return attempt(compilation)
        except _Retry as retry:
            compilation = retry.amended


class _Flow(NamedTuple):
    path: Path
    target: Target


@dataclass(frozen=True)
class _Compilation:
    """One attempt. An earlier one may have left it the first half's `flow`, and some `denials`."""

    source: Source
    request: Request
    folder: Path
    output: Path
    flow: _Flow | None = None
    denials: Denials = field(default_factory=Denials)

    @property
    def name(self) -> str:
        return self.source.name

    def run_iree(
        self, program: Path, start: Phase, stop: Phase, flags: Flags, to: Path, detail: str = ""
    ) -> None:
        task = f"compiling {self.name} from {start} to {stop}"
        phases = f"--compile-from={start}", f"--compile-to={stop}"
        try:
            with announcing(task + detail):
                run_tool("iree-compile", [program, *phases, *flags, "-o", to], task)
        except IreeError as error:
            if unknown := blame_the_target(error, flags):
                raise unknown from None
            if not error.errors and start == Phase.START:
                # iree-compile crashes on an op of an unknown dialect. iree-opt says where it is.
                run_tool("iree-opt", [program, "--emit-bytecode", "-o", os.devnull], task)
            if start == Phase.START:
                raise blame_an_op(error, self.source, self.request) from None
            raise

    def second_half(self, program: Path, start: Phase) -> AbstractContextManager[Connection]:
        """IREE from `start` to the end, with our stops. It begins when the block tells it to."""
        flags = self.request.flags.without(*_TOOL_FLAGS, *_BYTECODE_FLAGS, "verify")
        arguments: list[str | Path] = [
            program,
            self.output,
            self.folder / _FULL_REPORT,
            str(start),
            *flags,
        ]
        return running_module(_SECOND_HALF, arguments, f"compiling {self.name} from {start} to end")

    def run_from_source(self, program: Path, stop: Phase, flags: Flags, to: Path) -> None:
        """Runs IREE, with a stop after its import if one of our passes may have work there."""
        start = self.request.start
        is_due = self.request.is_whole_program and start <= Phase.INPUT < stop
        if is_due and (passes := imported.passes_for(program, self.request)):
            before, after = self.folder / "imported.mlirbc", self.folder / "corrected.mlirbc"
            if start == Phase.INPUT:
                convert_to_bytecode(program, before, self.name)
            else:
                self.run_iree(program, start, Phase.INPUT, _to_bytecode(flags), before)
            imported.run_passes(passes, before, after, self.request)
            program, start = after, Phase.INPUT
        self.run_iree(program, start, stop, flags, to)

    def lower_to_flow(self, program: Path) -> _Flow:
        if self.flow:
            return self.flow
        path, flags = self.folder / "flow.mlirbc", self.request.flags
        if self.request.options.kernels and names_a_gpu(flags) and _TRANSPOSE_V not in flags:
            flags = flags.plus(f"--{_TRANSPOSE_V}=false")
        if self.request.start == Phase.FLOW:
            convert_to_bytecode(program, path, self.name)
        else:
            try:
                self.run_from_source(program, Phase.FLOW, _to_bytecode(flags), path)
            except IreeError as error:
                # IREE cannot demote the f64 operands of a `ridge` op's call.
                if "types that are being demoted" in error.log:
                    self._keep_f64()
                raise
        with reading(path) as module:
            misread, target = misread_types(module), _target(module, self.request)
        if "f64" in misread:
            self._keep_f64()
        for declared, used in misread.items():
            raise CompileError(
                f"{self.name} takes or returns tensors of {declared}, whose bytes IREE would treat "
                f"as {used}; its --iree-input flag that converts {declared} must be off"
            )
        return _Flow(path, target)

    def finish(self, flow: _Flow) -> CostReport:
        """Runs the passes and the second half, leaving to IREE each kernel of ours that fails."""
        processed, denials, target = self.folder / "processed.mlirbc", self.denials, flow.target
        flags, stop = self.request.flags, self.request.stop
        has_stops = target.name != CPU.name and _makes_vmfb(stop, flags)
        options = replace(self.request.options, target=target, denied=frozenset(denials.causes))
        units: list[Specification] | None = [] if has_stops and _allows_units(flags) else None
        starting = self.second_half(processed, Phase.FLOW) if has_stops else nullcontext()
        try:
            with starting as second_half:
                report = self._run_passes(flow.path, processed, options, units)
                if kinds := imported.left_unprepared(report, self.request):
                    left = self.request.left_to_iree | kinds
                    self._start_over(replace(self.request, left_to_iree=left))
                if second_half:
                    self._direct(second_half, report, units or [])
                else:
                    self._lower_from_flow(processed, report)
        except KernelError as error:
            denials.add({error.kernel_name}, error)
        except KernelErrors as errors:
            for site, failure in errors.by_site.items():
                denials.add({site}, failure)
        except IreeError as error:
            with reading(processed) as module:
                cause = blame_the_target(error, flags) or blame_a_type(module, report, target)
            denials.add(suspects(report, error.log), cause or error)
        else:
            denials.warn()
            full = self.folder / _FULL_REPORT
            return CostReport.from_json(full.read_bytes()) if full.exists() else report
        raise _Retry(replace(self, flow=flow))

    def _keep_f64(self) -> None:
        """Starts over with f64 as it is, unless the flags already say what becomes of it."""
        if _DEMOTE_F64 not in (flags := self.request.flags):
            self._start_over(replace(self.request, flags=flags.plus(f"--{_DEMOTE_F64}=false")))

    def _start_over(self, request: Request) -> NoReturn:
        raise _Retry(_Compilation(self.source, request, self.folder, self.output))

    def _run_passes(
        self, flow: Path, processed: Path, options: Options, units: "list[Specification] | None"
    ) -> CostReport:
        from ridgeline.driver.decisions import select_or_recall
        from ridgeline.passes import lower_kernels, select_kernels
        from ridgeline.passes.pipeline import Pass, run_pipeline

        stand_ins: dict[str, Pass] = {
            select_kernels.NAME: partial(select_or_recall, flow),
            lower_kernels.NAME: partial(lower_kernels.run, units=units),
        }
        with (
            announcing(f"generating kernels for {self.name}"),
            rewriting(flow, processed) as module,
        ):
            return run_pipeline(module, options, stand_ins)

    def _direct(
        self, second_half: Connection, report: CostReport, units: "list[Specification]"
    ) -> None:
        """Has it begin, and compiles the kernels for its stubs while it goes on to `hal`."""
        from ridgeline.driver.units import compile_units

        flags = self.request.flags
        with announcing(f"compiling {self.name} from flow to end{_irees_part(report)}"):
            second_half.send((_verifies(flags, report), {unit.executable for unit in units}))
            if units:
                second_half.send(compile_units(units, second_half, flags, self.folder))
            second_half.poll(None)  # It hangs up as it ends.

    def _lower_from_flow(self, processed: Path, report: CostReport) -> None:
        flags, stop = self.request.flags, self.request.stop
        if stop > Phase.FLOW:
            if "verify" not in flags and not _verifies(flags, report):
                flags = flags.plus("--verify=false")
            self.run_iree(processed, Phase.FLOW, stop, flags, self.output, _irees_part(report))
            return
        # iree-compile refuses to start and stop at one phase, so iree-opt writes the module.
        printing = flags.starting("mlir-").plus(
            *(flag.replace("emit-mlir-", "emit-") for flag in flags.starting(*_BYTECODE_FLAGS))
        )
        run_iree_opt(processed, self.output, printing, f"printing {self.name}")


def _verifies(flags: Flags, report: CostReport) -> bool:
    """Whether IREE is to check the module after each of its passes, which takes 40% of its time.

    Our kernels need not be: they are checked as they are built, and again as LLVM IR.
    """
    if "verify" in flags:
        return flags.is_on("verify")
    return any(entry.kernel == IREE_KERNEL for entry in report.dispatches)


def _to_bytecode(flags: Flags) -> Flags:
    return flags.without(*_BYTECODE_FLAGS).plus("--emit-mlir-bytecode")


def _makes_vmfb(stop: Phase, flags: Flags) -> bool:
    return stop == Phase.END and all(
        flags.value(f, usual) == usual for f, usual in _TOOL_FLAGS.items()
    )


def _allows_units(flags: Flags) -> bool:
    return flags.starting(*_FLAGS_BESIDE_KERNELS) == flags


def _target(module: ir.Operation, request: Request) -> Target:
    recorded, card = read_target(module), request.card
    return (
        card
        if card and card.arch == recorded.arch and not recorded.unsupported_reason
        else recorded
    )


def _irees_part(report: CostReport) -> str:
    """Its own code generation is what can take minutes."""
    left = [entry for entry in report.dispatches if entry.kernel == IREE_KERNEL]
    names = list(dict.fromkeys(e.name for e in sorted(left, key=lambda e: -e.contraction_flops)))
    others = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return f", where IREE generates the code of {', '.join(names[:3])}{others}" if names else ""
