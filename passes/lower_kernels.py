"""Carries out each site's `ridge.kernel`: builds the kernels and dispatches them in its place.

Sites disappear in this, so their attributes move to the module's `ridge.sites`. A `ridge` op that
is left to IREE becomes a dispatch of ordinary ops. It also corrects the dispatches that stay
IREE's, and where IREE would place tensors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from iree.compiler import ir

from ridgeline.dialects import cost, external, kernel
from ridgeline.dialects.kernel import Decision
from ridgeline.errors import CompileError, Declined, KernelError
from ridgeline.formats.picks import schedule_of
from ridgeline.formats.report import IREE_KERNEL
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.fingerprints import Fingerprint
from ridgeline.kernels.families.family import Launch, Request, Variant
from ridgeline.kernels.families.registry import find_family
from ridgeline.kernels.families.snapshots import find_match
from ridgeline.passes.analysis import Site, read_sites
from ridgeline.passes.analysis.assumed_sizes import AssumedSizes
from ridgeline.passes.analysis.calls import entry_points, find_exports
from ridgeline.passes.analysis.handles import children
from ridgeline.passes.fusion.attention import gather_attention
from ridgeline.passes.fusion.groups import Group, form_groups, sites_outside
from ridgeline.passes.fusion.padding import gather_padding
from ridgeline.passes.fusion.subgraphs import regroup
from ridgeline.passes.lowering.bounds import bound_gathers
from ridgeline.passes.lowering.convolutions import fix_convolutions
from ridgeline.passes.lowering.flow_executables import expand_call
from ridgeline.passes.lowering.functions import fix_functions
from ridgeline.passes.lowering.grids import keep_workloads_distinct, skip_empty_grids
from ridgeline.passes.lowering.launches import (
    Interface,
    build_executable,
    interfaces,
    replace_sites,
)
from ridgeline.passes.lowering.manifests import leave_manifest
from ridgeline.passes.lowering.masked_attention import fix_attention
from ridgeline.passes.lowering.misalignments import Misalignments
from ridgeline.passes.lowering.placement import (
    overwrite_arguments_in_place,
    placed_over_operands,
    put_off_placing,
)
from ridgeline.passes.lowering.scratch_copies import hide_carried_offsets, separate_self_copies
from ridgeline.passes.lowering.units import Specification
from ridgeline.passes.options import Options

NAME = "ridge-lower-kernels"


def run(module: ir.Operation, options: Options, units: list[Specification] | None = None) -> None:
    """Given `units`, it lists the kernels there, and builds only their stubs."""
    sites = read_sites(module)
    decisions = [kernel.read(site.op) for site in sites]
    assumed = AssumedSizes(module, options)
    exports = find_exports(module)
    replaced, still_called = set[str](), set[str]()
    for site, decision in zip(sites, decisions, strict=True):
        executables = (parts[0] for parts in entry_points(site.op))
        (still_called if decision.kernel == IREE_KERNEL else replaced).update(executables)

    kept = [site for site, d in zip(sites, decisions, strict=True) if d.kernel == IREE_KERNEL]
    left = [site.op for site in kept]

    with module.context:
        _archive(module, sites)
        leave_manifest(module, sites)
        built: dict[tuple[str, ...], tuple[Dispatch, list[Interface]]] = {}
        groups = list(_groups(sites, decisions))
        for group, decision in groups:
            if decision.launches not in built:
                request = Request(
                    options.target, assumed.of(group.leader), options.allow_tf32, must_be_ours=True
                )
                kernels = _specify(group, decision, request, options)
                _build(module, group.principal, kernels, as_stubs=units is not None)
                built[decision.launches] = group.dispatch, [each.interface for each in kernels]
                if units is not None:
                    units += kernels
        misalignments = cache(lambda: Misalignments(module))
        tied = [misalignments().at_risk(group) | placed_over_operands(group) for group, _ in groups]
        misplaced = [s.results[at] for s in kept for at in placed_over_operands(Group.of(s))]
        # Backwards, because a site's handles on its operands die with the sites that made them.
        for group, decision in reversed(groups):
            dispatch, signatures = built[decision.launches]
            replace_sites(_renamed(group, dispatch), decision.launches, signatures, tied.pop())
        for result in misplaced:
            put_off_placing(result)
        keep_workloads_distinct(left, exports)
        separate_self_copies(module)
        for op in left:
            if declaration := external.callee(op):
                expand_call(op, declaration)
        for function in (op for op in children(module) if op.name == "util.func"):
            overwrite_arguments_in_place(function)
            hide_carried_offsets(function)
        for (name, _), export in exports.items():
            if name in still_called:
                bound_gathers(export)
                fix_functions(export)
                fix_attention(export, options.target)
                if options.target.backend in ("cuda", "hip"):
                    skip_empty_grids(export)
                if options.target.backend == "hip":
                    fix_convolutions(export)

    unused = {
        name: export for (name, _), export in exports.items() if name in replaced - still_called
    }
    for export in unused.values():
        export.executable.erase()
    for declaration in filter(external.is_declaration, children(module)):
        declaration.erase()


def _archive(module: ir.Operation, sites: Sequence[Site]) -> None:
    entries = []
    for site in sites:
        attributes = site.op.attributes
        entry = {"cost": attributes[cost.ATTRIBUTE], "kernel": attributes[kernel.ATTRIBUTE]}
        entries.append(ir.DictAttr.get(entry))
    module.attributes[kernel.SITES_ATTRIBUTE] = ir.ArrayAttr.get(entries)


def _groups(
    sites: Sequence[Site], decisions: Sequence[Decision]
) -> Iterator[tuple[Group, Decision]]:
    """In the order of their last sites."""

    def owner(site: Site) -> int:
        merged_into = decisions[site.id].merged_into
        return site.id if merged_into is None else merged_into

    def join(producer: Group, consumer: Group) -> Group | None:
        is_decided = owner(producer.leader) == owner(consumer.leader)
        return producer.followed_by(consumer) if is_decided else None

    def is_one(group: Group) -> bool:
        return len(set(map(owner, group.sites))) == 1

    ours = [site for site in sites if decisions[site.id].kernel != IREE_KERNEL]
    attention = gather_attention(ours, is_one)
    rest = sites_outside(attention, ours)
    chains = form_groups(rest, join, attention, list(gather_padding(rest, is_one)))
    for group in regroup(chains, owner):
        site = group.principal
        if owner(site) != site.id:
            raise _unfit(site, f"it cannot be merged into site {owner(site)}")
        yield group, decisions[site.id]


def _specify(
    group: Group, decision: Decision, request: Request, options: Options
) -> list[Specification]:
    site = group.principal
    try:
        plan = _plan(group, decision, request, options)
        signatures = interfaces(group.dispatch, plan)
    except Declined as refusal:
        raise _unfit(site, str(refusal)) from None
    is_foreign = any(family.name == decision.kernel for family in options.extra_families)
    digest = None if is_foreign else _digest(group.dispatch, decision, request)
    return [
        Specification(name, site.name, launch, interface, request.target, digest)
        for name, launch, interface in zip(decision.launches, plan, signatures, strict=True)
    ]


def _digest(dispatch: Dispatch, decision: Decision, request: Request) -> str:
    """Of all that `_plan` works from."""
    work = Fingerprint((dispatch, decision.kernel, decision.variants, decision.launches))
    sizes = [(symbol.name, request.assumed(symbol)) for symbol in work.symbols]
    settings = [value for value in vars(request).values() if value is not request.assumed]
    return Fingerprint((work.digest, sizes, settings)).digest


def _build(
    module: ir.Operation, site: Site, kernels: Sequence[Specification], *, as_stubs: bool
) -> None:
    with ir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]), site.op.location:
        for k in kernels:
            try:
                build_executable(k.name, k.launch, k.interface, k.target, as_stub=as_stubs)
            except Exception as error:
                raise KernelError(site.name, error) from error


def _renamed(group: Group, dispatch: Dispatch) -> Group:
    """Groups that share their kernels may have other names for the same symbols."""
    values = map(group.symbols.__getitem__, group.dispatch.symbols)
    symbols = dict(zip(dispatch.symbols, values, strict=True))
    return (
        group if dispatch == group.dispatch else replace(group, dispatch=dispatch, symbols=symbols)
    )


def _plan(group: Group, decision: Decision, request: Request, options: Options) -> Sequence[Launch]:
    family = find_family(decision.kernel, options.extra_families)
    match = find_match(family, group.dispatch, request) if family else None
    if family is None or match is None:
        raise Declined(f"{decision.kernel} is not a kernel for it")
    kind = family.schedule_type
    variants = [Variant(schedule_of(kind, v.schedule), v.when) for v in decision.variants]
    plan = match.plan(family, variants, request.target)
    if len(plan) != len(decision.launches):
        raise Declined(f"it names {len(decision.launches)} launches, and the plan has {len(plan)}")
    return plan


def _unfit(site: Site, why: str) -> CompileError:
    return CompileError(f"{site.location or site.name}: {kernel.ATTRIBUTE} does not fit: {why}")
