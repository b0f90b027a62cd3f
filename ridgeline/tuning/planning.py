"""The tuner's steps that need the compiler: it enumerates, ranks and compiles the candidates."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from iree.compiler import ir

from ridgeline.dialects import external
from ridgeline.driver import api
from ridgeline.errors import Declined, RidgelineError, TuningWarning
from ridgeline.formats.keys import tuning_key
from ridgeline.formats.pack import Argument, Manifest, Pack, Task
from ridgeline.formats.picks import Pick
from ridgeline.formats.report import IREE_KERNEL
from ridgeline.measure.compiling import BatchCompiler, Entry, Progress, compile_entries, driver_for
from ridgeline.passes.fusion.groups import Group
from ridgeline.passes.options import Options
from ridgeline.passes.pipeline import selection_of
from ridgeline.passes.selection.selector import Candidate
from ridgeline.passes.selection.tuned import expected_sizes, revision_of
from ridgeline.targets.gpus import Target
from ridgeline.tuning.extraction import Extract, arguments_for, extract


@dataclass(frozen=True, kw_only=True)
class Tunable:
    """One distinct dispatch. The first of `picks` is the untuned choice, which takes `time_us`."""

    key: str
    sizes: tuple[int, ...]
    name: str
    sites: int = 1
    time_us: float
    picks: tuple[Pick, ...]
    extract: Extract
    arguments: tuple[Argument, ...]

    @property
    def revisions(self) -> dict[str, int]:
        return {pick.kernel: revision_of(pick.kernel) for pick in self.picks}


@dataclass(frozen=True)
class Plan:
    """`tunables` has the costliest first."""

    target: Target
    allow_tf32: bool
    tunables: tuple[Tunable, ...]


def plan_tuning(source: api.Program, flags: Sequence[str], top_k: int | None) -> Plan:
    """`flags` are those of `ridge-compile`. Without `top_k`, every schedule is a candidate."""
    with api.read_at_flow(source, target=None, flags=flags) as (module, options):
        if options.target.unsupported_reason or not options.kernels:
            why = options.target.unsupported_reason or "kernels are off"
            raise RidgelineError(f"there is nothing to tune: {why}")
        tunables = _tunables(module, options, top_k)
    tunables.sort(key=lambda tunable: -tunable.sites * tunable.time_us)
    return Plan(options.target, options.allow_tf32, tuple(tunables))


def compile_tunables(plan: Plan, tunables: Sequence[Tunable], progress: Progress = iter) -> Pack:
    flags = ("--ridge-allow-tf32",) if plan.allow_tf32 else ()
    entries: list[Entry] = []
    tasks = []
    for tunable in tunables:
        task = Task(
            name=tunable.name,
            candidates=tuple(range(len(entries), len(entries) + len(tunable.picks))),
            arguments=tunable.arguments,
            key=tunable.key,
            sizes=tunable.sizes,
            sites=tunable.sites,
        )
        tasks.append(task)
        entries += [Entry(tunable.extract.program, pick, flags) for pick in tunable.picks]
    compiler = BatchCompiler(plan.target.name)
    candidates = tuple(
        replace(candidate, revision=revision_of(candidate.pick.kernel))
        for candidate in compile_entries(entries, compiler, progress)
    )
    driver = driver_for(plan.target)
    manifest = Manifest(plan.target.name, driver, True, (), candidates, tuple(tasks))
    return Pack(manifest, compiler.modules)


def _tunables(module: ir.Operation, options: Options, top_k: int | None) -> list[Tunable]:
    selection = selection_of(module, options)
    sites, tunables = Counter[tuple[str, tuple[int, ...]]](), []
    for group, candidate in selection.outcomes():
        if not isinstance(candidate, Candidate) or group.leader.in_initializer:
            continue
        request, name = selection.request(group), group.principal.name
        key = tuning_key(group.dispatch, allow_tf32=request.allow_tf32)
        sizes = expected_sizes(group.dispatch, request)
        sites[key, sizes] += 1
        if sites[key, sizes] > 1:
            continue
        lifted = extract(module, group)
        try:
            arguments = arguments_for(lifted, group.dispatch, request)
        except Declined as refusal:
            warnings.warn(f"not tuning {name}: {refusal}", TuningWarning, stacklevel=2)
            continue
        ranked = selection.selector.ranking(group.dispatch, request)[:top_k]
        picks = tuple(dict.fromkeys([candidate.pick, *ranked, *_stock_code(group)]))
        tunable = Tunable(
            key=key,
            sizes=sizes,
            name=name,
            time_us=candidate.time_us,
            picks=picks,
            extract=lifted,
            arguments=arguments,
        )
        tunables.append(tunable)
    return [replace(tunable, sites=sites[tunable.key, tunable.sizes]) for tunable in tunables]


def _stock_code(group: Group) -> list[Pick]:
    """IREE has no code of its own for the call of a `ridge` op."""
    return [] if external.callee(group.leader.op) else [Pick(IREE_KERNEL)]
