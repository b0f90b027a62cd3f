"""Turns the sites' `ridge.cost` and `ridge.kernel` into the cost report that the .vmfb carries.

The report and the manifest are JSON in the reflection data of an empty public function.
"""

from dataclasses import replace

from iree.compiler import ir

from ridgeline.dialects import cost, kernel, reflection
from ridgeline.formats.manifest import MANIFEST_KEY
from ridgeline.formats.report import (
    IREE_KERNEL,
    REPORT_FUNCTION,
    REPORT_KEY,
    CostReport,
    DispatchCost,
)
from ridgeline.passes import estimate_costs
from ridgeline.passes.analysis.embedded_report import report_holder, report_in
from ridgeline.passes.analysis.sites import site_ops
from ridgeline.passes.lowering.manifests import take_manifest
from ridgeline.passes.options import Options
from ridgeline.targets.roofline import Ceilings, nearest_unit

NAME = "ridge-embed-costs"


def run(module: ir.Operation, options: Options) -> None:
    if is_embedded(module):
        return
    manifest = take_manifest(module)
    report = CostReport(
        target=options.target.name,
        default_for=options.target.default_for,
        ceilings=Ceilings.of(options.target),
        dynamic_size=options.dynamic_size,
        shapes=options.shapes,
        functions=manifest.functions,
        parameters=manifest.parameters,
        ties=manifest.equal_dims,
        dispatches=tuple(_entry(*site, options) for site in _take_sites(module, options)),
    )
    with module.context, ir.Location.unknown():
        template = ir.Module.parse(f"util.func public @{REPORT_FUNCTION}() {{ util.return }}")
        end = ir.InsertionPoint(module.regions[0].blocks[0])
        holder = template.body.operations[0].operation.clone(ip=end)
        reflection.write(holder, {REPORT_KEY: report.to_json(), MANIFEST_KEY: manifest.to_json()})


def is_embedded(module: ir.Operation) -> bool:
    return report_holder(module) is not None


def read_report(module: ir.Operation, options: Options) -> CostReport:
    """The module's report, which is embedded first if it has none yet."""
    run(module, options)
    holder = report_holder(module)
    assert holder is not None
    return report_in(holder)


def _take_sites(module: ir.Operation, options: Options) -> list[tuple[cost.Cost, kernel.Decision]]:
    """From the list that lowering leaves, or else from the sites themselves."""
    if kernel.SITES_ATTRIBUTE in module.attributes:
        entries = module.attributes[kernel.SITES_ATTRIBUTE]
        del module.attributes[kernel.SITES_ATTRIBUTE]
        return [
            (cost.from_attribute(e["cost"]), kernel.from_attribute(e["kernel"])) for e in entries
        ]
    ops = site_ops(module)
    estimate_costs.run_if_missing(module, options, ops)
    return [(site, _left_to_iree(site, options)) for site in map(cost.read, ops)]


def _left_to_iree(site: cost.Cost, options: Options) -> kernel.Decision:
    time_us, bound = site.floor(options.target)
    reason = "ridge-lower-kernels did not run"
    return kernel.Decision(time_us=time_us, bound=bound, reason=reason, launches=(site.name,))


def _entry(site: cost.Cost, decision: kernel.Decision, options: Options) -> DispatchCost:
    is_ours = decision.kernel != IREE_KERNEL
    may_round = is_ours and options.allow_tf32 and options.target.uses_tf32
    uses_tf32 = may_round and site.unit == "f32" and site.contraction_flops
    return DispatchCost(
        id=site.id,
        name=site.name,
        function=site.function,
        kind=site.kind,
        flops=site.flops,
        contraction_flops=site.contraction_flops,
        bytes=site.bytes,
        sizes=site.sizes,
        time_us=decision.time_us,
        bound=decision.bound,
        kernel=decision.kernel,
        reason=decision.reason,
        launches=decision.launches,
        merged_into=decision.merged_into,
        saved_bytes=decision.saved_bytes,
        location=site.location or None,
        time_is="prediction" if is_ours else "floor",
        unit=nearest_unit(options.target, "tf32") if uses_tf32 else site.unit,
        schedule=decision.schedule,
        chosen_by=decision.chosen_by,
        initializer=site.initializer,
        in_loop=site.in_loop,
        in_branch=site.in_branch,
        formulas=site.formulas and replace(site.formulas, saved_bytes=decision.saved_formula),
    )
