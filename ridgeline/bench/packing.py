"""Compiles cases into a pack."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from ridgeline.bench.fbgemm_stand_in import FbgemmStandIn
from ridgeline.driver import api
from ridgeline.formats.pack import Build, CompiledCandidate, Manifest, Pack, PackedCase
from ridgeline.formats.picks import Pick
from ridgeline.formats.report import IREE_KERNEL
from ridgeline.measure.backends import Backend, Compiled, Peer, Search
from ridgeline.measure.compiling import (
    Batch,
    BatchCompiler,
    Entry,
    Outcome,
    Progress,
    compile_entries,
    driver_for,
)
from ridgeline.measure.operators.operator import Case, Operator
from ridgeline.measure.operators.programs import STATIC
from ridgeline.passes.pipeline import selection_of
from ridgeline.passes.selection.selector import Candidate
from ridgeline.targets.gpus import Target

# Programs that can share modules: their flags, and how many go into one.
_Kind: TypeAlias = tuple[tuple[str, ...], int]


def build_pack(
    cases: Sequence[Case],
    backends: Sequence[Backend],
    target: Target,
    *,
    timed: bool,
    progress: Progress = iter,
) -> Pack:
    """A case that does not compile is packed with the cause. `progress` wraps the slow loop."""
    compiled = [backend for backend in backends if isinstance(backend, Compiled)]
    peers = tuple(backend.name for backend in backends if isinstance(backend, Peer))

    names: dict[tuple[str, tuple[str, ...]], str] = {}
    programs: dict[_Kind, dict[str, str]] = defaultdict(dict)
    functions = []
    for case in cases:
        problem, flags = case.problem, case.problem.compile_flags
        name = names.setdefault((problem.program("f"), flags), f"{problem.name}_{len(names)}")
        programs[flags, problem.functions_per_module][name] = problem.program(name)
        functions.append(name)

    compiler = BatchCompiler(target.name, [FbgemmStandIn()])
    batches = [(backend, batch) for backend in compiled for batch in _batches(backend, programs)]
    outcomes: dict[Compiled, dict[str, Outcome]] = defaultdict(dict)
    for batch, (backend, _) in zip(progress([b for _, b in batches]), batches, strict=True):
        outcomes[backend] |= compiler.add(batch)
    searches = [backend for backend in backends if isinstance(backend, Search)]
    problems = [case.problem for case in cases]
    searched, candidates = _build_searches(problems, searches, target, compiler, progress)

    packed = (
        PackedCase(
            case.problem.name,
            case.problem.parameters,
            (*(_build(b, function, outcomes[b][function], case.requires) for b in compiled), *own),
            peers,
        )
        for case, function, own in zip(cases, functions, searched, strict=True)
    )
    manifest = Manifest(target.name, driver_for(target), timed, tuple(packed), candidates)
    return Pack(manifest, compiler.modules)


def _batches(backend: Compiled, programs: Mapping[_Kind, Mapping[str, str]]) -> list[Batch]:
    pins = {name: backend.pick for group in programs.values() for name in group if backend.pick}
    batches = []
    for (own_flags, per_module), group in programs.items():
        flags = *(() if backend.stock else own_flags), *backend.flags
        batches += Batch(group, flags, backend.stock, pins).split(per_module)
    return batches


def _build(backend: Compiled, function: str, outcome: Outcome, requires: str | None) -> Build:
    failure, requires = outcome.failure, backend.pick.kernel if backend.pick else requires
    if requires and not (failure or backend.stock):
        failure = outcome.unmet(requires)
    picks = (Pick(d.kernel, d.schedule or {}) for d in outcome.dispatches if d.merged_into is None)
    is_predicted = outcome.dispatches and all(
        d.kernel != IREE_KERNEL and d.sizes == "static" for d in outcome.dispatches
    )
    return Build(
        backend=backend.name,
        ours=not (backend.stock or backend.pick),
        module=outcome.module,
        function=function,
        schedules=tuple(map(str, picks)),
        predicted_us=sum(d.time_us for d in outcome.dispatches) if is_predicted else None,
        failure=failure,
    )


def _build_searches(
    problems: Sequence[Operator],
    searches: Sequence[Search],
    target: Target,
    compiler: BatchCompiler,
    progress: Progress,
) -> tuple[list[list[Build]], tuple[CompiledCandidate, ...]]:
    """Each problem's builds, and the candidates that they refer to."""
    numbers: dict[tuple[str, Pick, tuple[str, ...]], int] = {}
    entries: list[Entry] = []

    def enter(problem: Operator, pick: Pick) -> int:
        key = problem.program("f"), pick, problem.compile_flags
        if key not in numbers:
            numbers[key] = len(entries)
            entries.append(Entry(problem.program, pick, problem.compile_flags))
        return numbers[key]

    fields = []
    for problem in problems:
        picks = _ranking(problem, target) if searches else []
        fields.append([tuple(enter(problem, p) for p in picks[: s.top_k]) for s in searches])
    start = time.perf_counter()
    candidates = tuple(compile_entries(entries, compiler, progress))
    # Searches share candidates here, but each is charged for all that it would compile alone.
    each_s = (time.perf_counter() - start) / max(len(entries), 1)

    def build(search: Search, field: tuple[int, ...]) -> Build:
        built = Build(backend=search.name, ours=True, candidates=field)
        if not field:
            return replace(built, failure="no one schedule of ours suits all its dispatches")
        return replace(built, compile_s=each_s * len(field))

    return [list(map(build, searches, own)) for own in fields], candidates


def _ranking(problem: Operator, target: Target) -> list[Pick]:
    """At the problem's real sizes. A pin holds for a whole function, so all dispatches take it."""
    if "dynamic" in problem.parameters:
        problem = problem.of({**problem.parameters, "dynamic": STATIC})
    source, flags = problem.program("f"), problem.compile_flags
    with api.read_at_flow(source, target=target.name, flags=flags) as (module, options):
        selection = selection_of(module, options)
        rankings = [
            selection.selector.ranking(group.dispatch, selection.request(group))
            for group, outcome in selection.outcomes()
            if isinstance(outcome, Candidate)
        ]
    first, *others = rankings or [[]]
    return [pick for pick in first if all(pick in ranking for ranking in others)]
