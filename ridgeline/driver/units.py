"""Compiles our kernels apart from their module: side by side, and only if the cache lacks them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from iree.compiler import ir, version

from ridgeline.driver.fallback import KernelErrors
from ridgeline.driver.flags import Flags
from ridgeline.driver.iree_tools import IreeError, run_tool
from ridgeline.driver.modules import context
from ridgeline.driver.unit_pipelines import unit_pipeline
from ridgeline.errors import KernelError, RidgelineError
from ridgeline.formats.cache import Cache, generator_digest
from ridgeline.ir.fingerprints import Fingerprint
from ridgeline.passes.analysis.handles import children
from ridgeline.passes.lowering.stubs import binary_of
from ridgeline.passes.lowering.units import Specification

# An entry is an executable as IREE's drivers load it: the code, its constants and its bindings.
# The first half of its name stands for the specification, and the second for the stub.
_SHELF, _HALF_NAME = "kernels-1", 32

_TARGET_FLAGS = ("iree-cuda-target", "iree-rocm-target")
# A kernel is verified as it is built, and again as LLVM IR.
_IREE_OPT_FLAGS = ("--verify-each=false", "--mlir-disable-threading", "--emit-bytecode")

# Starting a process costs more than compiling a small kernel, but few batches leave cores idle.
_CORES, _MOST_BATCHES_PER_CORE, _LARGEST_BATCH = os.cpu_count() or 1, 7, 32

# Taken now, since an upgrade may replace the files while this process still runs the old code.
TOOLS = f"{generator_digest().hex()} {version.VERSION} {version.REVISIONS}"


def compile_units(
    kernels: Sequence[Specification], second_half: Connection, flags: Flags, folder: Path
) -> dict[str, bytes]:
    """The binary for each stub that `second_half` will send. Raises `KernelErrors` if any fail."""
    cache, flags = Cache.of_user(), flags.starting(*_TARGET_FLAGS)
    stems = {digest: _stem(digest, flags) for digest in {kernel.digest for kernel in kernels}}
    cached = {name[: len(_SHELF) + 1 + _HALF_NAME] for name in cache.names(_SHELF)}
    with context():
        ready = _generate_ahead((k for k in kernels if stems[k.digest] not in cached), second_half)
        stubs = second_half.recv()
        binaries, missing = {}, []
        for kernel in (each for each in kernels if each.executable in stubs):
            stub = stubs[kernel.executable]
            entry = kernel.digest and f"{stems[kernel.digest]}{_half_name(stub)}.unit"
            if binary := entry and cache.read(entry):
                binaries[kernel.executable] = binary
            else:
                missing.append(_Unit(kernel, stub, entry))
        if not missing:
            return binaries
        outcomes = _built(_batches(missing), ready, flags, folder)
    failures = []
    for unit, outcome in outcomes:
        if isinstance(outcome, KernelError):
            failures.append(outcome)
            continue
        binaries[unit.kernel.executable] = outcome
        # A cache that cannot be written only costs the next compilation its time.
        with suppress(RidgelineError):
            if unit.entry:
                cache.write(unit.entry, outcome)
    cache.trim()
    if failures:
        raise KernelErrors(failures)
    return binaries


class _Unit(NamedTuple):
    kernel: Specification
    stub: str
    entry: str | None


def _stem(digest: str | None, flags: Flags) -> str:
    return f"{_SHELF}/{_half_name((TOOLS, flags, digest))}"


def _half_name(value: object) -> str:
    return Fingerprint(value).digest[:_HALF_NAME]


def _generate_ahead(
    kernels: Iterable[Specification], second_half: Connection
) -> dict[str, ir.Module]:
    """As many as there is time for, while IREE plans the memory."""
    ready = {}
    for kernel in takewhile(lambda _: not second_half.poll(), kernels):
        with suppress(KernelError):  # It fails again, if it is ever launched.
            ready[kernel.name] = kernel.generate()
    return ready


def _batches(units: Sequence[_Unit]) -> Iterator[Sequence[_Unit]]:
    """The first is small, for a quick start. Later ones shrink, so that the cores end together."""
    smallest = length = min(len(units) // (_MOST_BATCHES_PER_CORE * _CORES) + 1, _LARGEST_BATCH)
    while units:
        yield units[:length]
        units = units[length:]
        length = max(smallest, min(len(units) // (_CORES + 1), _LARGEST_BATCH))


def _built(
    batches: Iterable[Sequence[_Unit]], ready: dict[str, ir.Module], flags: Flags, folder: Path
) -> list[tuple[_Unit, bytes | KernelError]]:
    """What is not `ready` is generated here, while IREE compiles earlier batches on every core."""
    workers, jobs, failed = ThreadPoolExecutor(_CORES), [], []
    outcomes: list[tuple[_Unit, bytes | KernelError]] = []
    try:
        for number, batch in enumerate(batches):
            source = folder / f"units{number}.mlirbc"
            try:
                _write(batch, ready, source)
                jobs.append((batch, workers.submit(_compile, batch[0].kernel, source, flags)))
            except KernelError as error:
                failed.append((batch, error))
        for batch, job in jobs:
            try:
                outcomes += zip(batch, _binaries(job.result()), strict=True)
            except KernelError as error:
                failed.append((batch, error))
    finally:
        workers.shutdown(cancel_futures=True)
    # A crash names no kernel, so each of its batch gets a process of its own.
    for batch, failure in failed:
        apart = ([unit] for unit in batch)
        outcomes += _built(apart, ready, flags, folder) if len(batch) > 1 else [(batch[0], failure)]
    return outcomes


def _write(batch: Sequence[_Unit], ready: dict[str, ir.Module], source: Path) -> None:
    module = ir.Module.create()
    for kernel, stub, _ in batch:
        own = kernel.source(stub, ready.pop(kernel.name, None) or kernel.generate())
        module.body.append(own.body.operations[0])
    with source.open("wb") as file:
        module.operation.write_bytecode(file)


def _compile(first: Specification, source: Path, flags: Flags) -> Path:
    pipeline = f"--pass-pipeline={unit_pipeline(first.target)}"
    compiled = source.with_suffix(".compiled")
    arguments: list[str | Path] = [source, pipeline, *_IREE_OPT_FLAGS, *flags, "-o", compiled]
    try:
        run_tool("iree-opt", arguments, f"compiling {first.name}", is_strict=True)
    except IreeError as error:
        raise KernelError(first.site, error) from error
    return compiled


def _binaries(compiled: Path) -> list[bytes]:
    module = ir.Module.parseFile(str(compiled))
    return [
        bytes(memoryview(binary_of(op).attributes["data"])) for op in children(module.operation)
    ]
