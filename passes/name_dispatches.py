"""Renames each export after the `summary` in its sites' `ridge.cost`.

The export's name is the kernel's name in PTX and in AMD code objects, so profilers show it. Names
that the user chose stay.
"""

from collections import defaultdict

from iree.compiler import ir

from ridgeline.dialects import cost
from ridgeline.passes import estimate_costs
from ridgeline.passes.analysis.calls import Export, entry_points, find_exports
from ridgeline.passes.analysis.handles import children
from ridgeline.passes.analysis.sites import site_ops
from ridgeline.passes.costing.summaries import split_name
from ridgeline.passes.options import Options

NAME = "ridge-name-dispatches"


def run(module: ir.Operation, options: Options) -> None:
    callers = defaultdict(list)
    ops = site_ops(module)
    estimate_costs.run_if_missing(module, options, ops)
    for op in ops:
        for entry_point in entry_points(op):
            callers[entry_point].append(op)
    exports = find_exports(module)
    taken = {name for _, name in exports}
    for (executable, old_name), export in exports.items():
        sites = callers.get((executable, old_name), [])
        parts = split_name(old_name)
        if not sites or not parts or any(len(entry_points(op)) > 1 for op in sites):
            continue
        costs = [cost.read(op, formulas=False) for op in sites]
        # Sizes can differ between the sites of one export, and with them the main op.
        summary = max(costs, key=lambda site: (site.flops, site.bytes)).summary
        name = "_".join(filter(None, (parts[0], summary)))
        if name in taken or _has_siblings(export):
            continue
        taken.add(name)
        with module.context:
            _rename(export, name)
            for op in sites:
                reference = ir.SymbolRefAttr.get([executable, name])
                op.attributes["entry_points"] = ir.ArrayAttr.get([reference])
                cost.rename(op, name)


def _has_siblings(export: Export) -> bool:
    """Only a hand-written executable has several exports, which may refer to one another's code."""
    return sum(op.name == export.op.name for op in children(export.executable)) > 1


def _rename(export: Export, name: str) -> None:
    ir.SymbolTable.set_symbol_name(export.op, name)
    ir.SymbolTable.set_symbol_name(export.function, name)
    export.op.attributes["function_ref"] = ir.FlatSymbolRefAttr.get(name)
