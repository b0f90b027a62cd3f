"""Compiles many small programs, several to a module, and finds those that do not compile."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, TypeAlias

from ridgeline.driver import api
from ridgeline.errors import CompileError, KernelFallbackWarning
from ridgeline.formats.pack import CompiledCandidate
from ridgeline.formats.picks import Pick
from ridgeline.formats.report import IREE_KERNEL, DispatchCost
from ridgeline.kernels.families.family import Family
from ridgeline.measure.operators.operator import ANY_KERNEL, FUNCTIONS_PER_MODULE
from ridgeline.targets.gpus import CPU, Target


@dataclass(frozen=True)
class Batch:
    """Programs by their functions' names. Those in `pins` must be run in the way it says."""

    programs: Mapping[str, str]
    flags: tuple[str, ...]
    stock: bool = False
    pins: Mapping[str, Pick] = field(default_factory=dict)

    def part(self, functions: Iterable[str]) -> "Batch":
        return replace(self, programs={name: self.programs[name] for name in functions})

    def split(self, step: int = FUNCTIONS_PER_MODULE) -> list["Batch"]:
        """Into batches that each make one module."""
        names = list(self.programs)
        return [self.part(names[start : start + step]) for start in range(0, len(names), step)]


Progress: TypeAlias = Callable[[Sequence[Batch]], Iterable[Batch]]


@dataclass(frozen=True)
class Outcome:
    """What became of one program."""

    module: str = ""
    dispatches: Sequence[DispatchCost] = ()
    failure: str | None = None

    def unmet(self, requires: str) -> str | None:
        """IREE may keep none of the dispatches, and a named kernel must have at least one."""
        kernels = {dispatch.kernel for dispatch in self.dispatches}
        for dispatch in self.dispatches:
            if dispatch.kernel == IREE_KERNEL != requires:
                return f"{dispatch.name} was left to IREE: {dispatch.reason}"
        if not kernels or requires not in (ANY_KERNEL, *kernels):
            found = ", ".join(sorted(kernels)) or "none"
            return f"it requires the kernel {requires}, but got {found}"
        return None


class BatchCompiler:
    """Without a `target`, each batch's flags name it. `modules` are named as in a pack."""

    def __init__(self, target: str | None, extra_families: Sequence[Family[Any, Any]] = ()) -> None:
        self._target = target
        self._extra_families = extra_families
        self.modules: dict[str, bytes] = {}

    def add(self, batch: Batch) -> dict[str, Outcome]:
        outcomes = self._try(batch)
        if isinstance(outcomes, str) and batch.flags:
            # Where an empty module fails too, the flags are at fault, which ends the command.
            self._compile(batch.part([]))
        return self._isolate(batch, outcomes)

    def _isolate(self, batch: Batch, outcomes: dict[str, Outcome] | str) -> dict[str, Outcome]:
        """Halves a batch that failed, until the programs at fault stand alone."""
        functions = list(batch.programs)
        if not isinstance(outcomes, str):
            return outcomes
        if len(functions) == 1:
            return {functions[0]: Outcome(failure=outcomes)}
        middle = len(functions) // 2
        first, second = map(batch.part, (functions[:middle], functions[middle:]))
        return self._isolate(first, self._try(first)) | self._isolate(second, self._try(second))

    def _try(self, batch: Batch) -> dict[str, Outcome] | str:
        """Each program's outcome, or why the batch failed."""
        try:
            vmfb, dispatches = self._compile(batch)
        except (CompileError, KernelFallbackWarning) as error:
            return f"compiling failed: {error}"
        module = f"{len(self.modules)}.vmfb"
        self.modules[module] = vmfb
        return {
            function: Outcome(module, [d for d in dispatches if d.belongs_to(function)])
            for function in batch.programs
        }

    def _compile(self, batch: Batch) -> tuple[bytes, Sequence[DispatchCost]]:
        source = "".join(["module {\n", *batch.programs.values(), "}\n"])
        if batch.stock:
            return api.compile_with_stock_iree(source, target=self._target, flags=batch.flags), ()
        with warnings.catch_warnings(action="error", category=KernelFallbackWarning):
            compiled = api.compile_pinned(
                source, batch.pins, self._extra_families, target=self._target, flags=batch.flags
            )
        return compiled.vmfb, compiled.report.dispatches


@dataclass(frozen=True)
class Entry:
    """`program` writes the MLIR for a function of the given name."""

    program: Callable[[str], str]
    pick: Pick
    flags: tuple[str, ...] = ()


def compile_entries(
    entries: Sequence[Entry], compiler: BatchCompiler, progress: Progress = iter
) -> list[CompiledCandidate]:
    """A candidate for each entry, in order. One that does not compile carries the cause."""
    named = {f"candidate_{number}": entry for number, entry in enumerate(entries)}
    pins = {name: entry.pick for name, entry in named.items()}
    batches = []
    for flags, names in groupby(named, key=lambda name: named[name].flags):
        programs = {name: named[name].program(name) for name in names}
        batches += Batch(programs, flags, pins=pins).split()
    outcomes: dict[str, Outcome] = {}
    for batch in progress(batches):
        outcomes |= compiler.add(batch)
    return [_candidate(name, entry.pick, outcomes[name]) for name, entry in named.items()]


def _candidate(function: str, pick: Pick, outcome: Outcome) -> CompiledCandidate:
    return CompiledCandidate(
        pick, outcome.module, function, outcome.failure or outcome.unmet(pick.kernel)
    )


def driver_for(target: Target) -> str:
    return "local" if target.backend == CPU.backend else target.backend
