"""Compiling from Python."""

import hashlib
import os
import platform
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from iree.compiler import ir

import ridgeline.report
from ridgeline.driver.compiler import compile_source, open_flow
from ridgeline.driver.devices import flags_for_target, with_stock_target
from ridgeline.driver.iree_tools import run_tool
from ridgeline.driver.request import Phase, Request, read_request
from ridgeline.driver.sources import Source
from ridgeline.driver.units import TOOLS
from ridgeline.errors import RidgelineError
from ridgeline.files import atomic_output, read_bytes
from ridgeline.formats.cache import Cache
from ridgeline.formats.picks import Pick
from ridgeline.formats.report import CostReport
from ridgeline.ir.fingerprints import Fingerprint
from ridgeline.kernels.families.family import Family
from ridgeline.passes.options import Options
from ridgeline.targets.gpus import CPU

Program: TypeAlias = str | bytes | os.PathLike[str]

_SHELF = "modules-1"


@dataclass(frozen=True)
class Compiled:
    """A compiled program, which `ridgeline.load` accepts, and what its dispatches cost.

    `weights` are a PyTorch program's own tensors, which the module names but does not hold.
    """

    vmfb: bytes = field(repr=False)
    report: CostReport = field(repr=False)
    weights: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Any weights go beside it, with the suffix `.irpa`."""
        with atomic_output(path) as draft:
            draft.write_bytes(self.vmfb)
            if self.weights:
                from ridgeline.runtime.parameters import write_parameters

                if Path(path).suffix == ".irpa":
                    raise RidgelineError(f"{path} is where the weights would go; name a .vmfb")
                write_parameters(Path(path).with_suffix(".irpa"), self.weights)


def compile(source: Program, *, target: str | None = None, flags: Iterable[str] = ()) -> Compiled:
    """`ridgeline.compile`, for MLIR text, bytecode or the file at a path."""
    return Compiled(*_compile(source, _request(target, flags)))


def compile_or_recall(program: bytes, *, target: str, flags: Iterable[str]) -> bytes:
    """The .vmfb, from the cache if it is there. `flags` must ask for no other output."""
    request, cache = _request(target, flags), Cache.of_user()
    options = request.options
    ranker = options.ranker and hashlib.sha256(read_bytes(options.ranker)).digest()
    # Code for the CPU uses this processor's extensions, and other machines may share the folder.
    machine = platform.node() if target == CPU.name else target
    parts = request.flags.words, replace(options, ranker=None), ranker, machine, TOOLS
    entry = f"{_SHELF}/{Fingerprint((hashlib.sha256(program).digest(), *parts)).digest}.vmfb"
    if (vmfb := cache.read(entry)) is None:
        vmfb, _ = _compile(program, request)
        cache.keep(entry, vmfb)
    return vmfb


def compile_pinned(
    source: Program,
    pins: Mapping[str, Pick],
    extra_families: Iterable[Family[Any, Any]] = (),
    *,
    target: str | None,
    flags: Iterable[str],
) -> Compiled:
    """As `compile`, but each function in `pins` is run by that kernel and schedule."""
    request = _request(target, flags)
    options = replace(request.options, pins=pins, extra_families=tuple(extra_families))
    return Compiled(*_compile(source, replace(request, options=options)))


def compile_to_flow(
    source: Program, *, target: str | None = None, flags: Iterable[str] = ()
) -> tuple[str, CostReport]:
    """The IR just after our passes, as text, and its report."""
    text, report = _compile(source, replace(_request(target, flags), stop=Phase.FLOW))
    return text.decode(), report


def read_at_flow(
    source: Program, *, target: str | None, flags: Iterable[str]
) -> AbstractContextManager[tuple[ir.Operation, Options]]:
    """The module just before our passes, and the options that they would get."""
    return open_flow(_source(source), _request(target, flags))


def compile_with_stock_iree(
    source: Program, *, target: str | None = None, flags: Iterable[str] = ()
) -> bytes:
    """The .vmfb that IREE alone makes, for the nearest target that it accepts."""
    request, program = _request(target, flags), _source(source)
    arguments = [f"--compile-from={request.start}", *with_stock_target(request.flags)]
    with program.staged() as (staged, folder):
        output = folder / "output"
        run_tool("iree-compile", [staged, *arguments, "-o", output], f"compiling {program.name}")
        return output.read_bytes()


def _compile(source: Program, request: Request) -> tuple[bytes, CostReport]:
    with TemporaryDirectory(prefix="ridge-") as folder:
        output = Path(folder, "output")
        report = compile_source(_source(source), request, output)
        assert report is not None
        for path in request.reports:
            ridgeline.report.write(report, path)
        return output.read_bytes(), report


def _request(target: str | None, flags: Iterable[str]) -> Request:
    if isinstance(flags, str):
        raise RidgelineError(f"flags must be a list of strings, such as [{flags!r}]")
    request = read_request([*(flags_for_target(target) if target is not None else ()), *flags])
    if request.input or request.output or request.split_input:
        raise RidgelineError("flags cannot name an input or an output, or split the input")
    if request.stop != Phase.END or not request.runs_passes:
        raise RidgelineError("ridgeline.compile makes a whole .vmfb; use ridge-compile for a part")
    return request


def _source(source: Program) -> Source:
    if isinstance(source, bytes):
        return Source("<source>", source)
    if isinstance(source, str) and ("\n" in source or "{" in source or not source.strip()):
        return Source("<source>", source.encode())
    return Source.named(os.fspath(source))
