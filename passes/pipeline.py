"""Our passes, in the order in which they run on a module at IREE's `flow` phase."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from iree.compiler import ir

from ridgeline.formats.report import CostReport
from ridgeline.passes import (
    assign_layouts,
    clone_masks,
    crop_windows,
    embed_costs,
    embed_host_program,
    estimate_costs,
    gather_preludes,
    guard_updates,
    inline_indices,
    inline_positions,
    isolate_images,
    isolate_lookups,
    isolate_padding,
    isolate_updates,
    isolate_vectors,
    keep_sorted_keys,
    lower_kernels,
    mask_scatters,
    name_dispatches,
    order_nans,
    rewrite_ops,
    select_kernels,
    sort_transients,
    spell_out_attention,
    widen_conversions,
    wrap_ops,
)
from ridgeline.passes.analysis.sites import sharing_dispatches
from ridgeline.passes.options import Options

Pass: TypeAlias = Callable[[ir.Operation, Options], None]

_FLOW_PASSES: Mapping[str, Pass] = {
    gather_preludes.NAME: gather_preludes.run,
    guard_updates.NAME: guard_updates.run,
    clone_masks.NAME: clone_masks.run,
    estimate_costs.NAME: estimate_costs.run,
    name_dispatches.NAME: name_dispatches.run,
    select_kernels.NAME: select_kernels.run,
    lower_kernels.NAME: lower_kernels.run,
    embed_costs.NAME: embed_costs.run,
}

# The first two run on a program's source, the next ones after its import, and the last two within
# IREE's second half.
PASSES: Mapping[str, Pass] = {
    rewrite_ops.NAME: rewrite_ops.run,
    wrap_ops.NAME: wrap_ops.run,
    widen_conversions.NAME: widen_conversions.run,
    spell_out_attention.NAME: spell_out_attention.run,
    crop_windows.NAME: crop_windows.run,
    assign_layouts.NAME: assign_layouts.run,
    isolate_padding.NAME: isolate_padding.run,
    isolate_images.NAME: isolate_images.run,
    isolate_vectors.NAME: isolate_vectors.run,
    isolate_lookups.NAME: isolate_lookups.run,
    isolate_updates.NAME: isolate_updates.run,
    mask_scatters.NAME: mask_scatters.run,
    inline_indices.NAME: inline_indices.run,
    inline_positions.NAME: inline_positions.run,
    keep_sorted_keys.NAME: keep_sorted_keys.run,
    order_nans.NAME: order_nans.run,
    **_FLOW_PASSES,
    sort_transients.NAME: sort_transients.run,
    embed_host_program.NAME: embed_host_program.run,
}


def run_pipeline(
    module: ir.Operation, options: Options, stand_ins: Mapping[str, Pass] | None = None
) -> CostReport:
    """`stand_ins` run in place of the passes of their names.

    A module that has been through the passes stays as it is.
    """
    if not embed_costs.is_embedded(module):
        with sharing_dispatches():
            for run in {**_FLOW_PASSES, **(stand_ins or {})}.values():
                run(module, options)
    return embed_costs.read_report(module, options)


def selection_of(module: ir.Operation, options: Options) -> select_kernels.Selection:
    """What the pipeline would choose from, for a tuner. It lacks the copies that guard updates."""
    for earlier in (gather_preludes, clone_masks, estimate_costs, name_dispatches):
        earlier.run(module, options)
    return select_kernels.Selection(module, options)
