"""Adds a call's copies and fills to the cost report of a module at IREE's `stream` phase.

They are no dispatch sites: IREE settles on them after our passes, as it plans the memory.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from iree.compiler import ir

from ridgeline.dialects import reflection
from ridgeline.dialects.locations import file_position
from ridgeline.formats.report import REPORT_KEY, CostReport, Transfer
from ridgeline.ir.dtypes import I64
from ridgeline.ir.valuation import Valuation
from ridgeline.passes.analysis.calls import entry_points
from ridgeline.passes.analysis.embedded_report import report_holder, report_in
from ridgeline.passes.analysis.handles import operand_groups, symbol_name
from ridgeline.passes.analysis.host_sizes import HostSizes
from ridgeline.passes.analysis.sites import Placements, host_functions
from ridgeline.report.sizing import given_symbols, resized_transfer

# A driver fills with at most 32 bits, so IREE has kernels for 64.
_FILL_KERNELS = ("__builtin_fill_i64", "__builtin_splat_i64")


def embed(module: ir.Operation) -> CostReport | None:
    """The completed report, if the module has one."""
    if (holder := report_holder(module)) is None:
        return None
    report = report_in(holder)
    report = replace(report, transfers=tuple(_read_transfers(module, report)))
    reflection.write(holder, {REPORT_KEY: report.to_json()})
    return report


def _read_transfers(module: ir.Operation, report: CostReport) -> Iterator[Transfer]:
    functions = host_functions(module)
    placements = Placements(functions)
    for function, ops in functions.items():
        found = [(op, parts) for op in ops if (parts := _parts(op))]
        if not (found := [each for each in found if not placements.of(each[0]).in_initializer]):
            continue
        host, name = HostSizes(function, ops), symbol_name(function)
        valuation = _assumed_sizes(report, name)
        for op, (source, target, count, unit_bytes) in found:
            formula, placement = host.read(count).formula * unit_bytes, placements.of(op)
            transfer = Transfer(
                kind="fill" if source is None else "copy",
                function=name,
                source=source and _lifetime(source),
                target=_lifetime(target),
                location=file_position(op.location) or None,
                in_loop=placement.in_loop,
                in_branch=placement.in_branch,
                formula=formula,
            )
            transfer = resized_transfer(transfer, report.ceilings, valuation)
            # As for a site, only the inputs of a measurement make sizes `given`.
            sizes = "assumed" if transfer.sizes == "given" else transfer.sizes
            yield replace(transfer, sizes=sizes, formula=None if sizes == "static" else formula)


def _parts(op: ir.Operation) -> tuple[ir.Value | None, ir.Value, ir.Value, int] | None:
    """The source, the target, and a count of units with their bytes, if it copies or fills."""
    match op.name:
        case "stream.cmd.copy":
            source, _, _, target, _, _, length = op.operands
            return source, target, length, 1
        case "stream.cmd.fill":
            target, _, _, length, _ = op.operands
            return None, target, length, 1
        case "stream.cmd.dispatch" if entry_points(op)[0][0].startswith(_FILL_KERNELS):
            # Its binding may span other tensors too.
            (count,), _, (target,), *_ = operand_groups(op)
            return None, target, count, I64.bytes
    return None


def _lifetime(resource: ir.Value) -> str:
    # The bindings have no accessors for this type.
    return re.sub(r".*<(.*)>", r"\1", str(resource.type))


def _assumed_sizes(report: CostReport, function: str) -> Valuation:
    signatures = (each for each in report.functions if each.name == function and report.shapes)
    given = next((given_symbols(signature, report.shapes) for signature in signatures), None)
    return Valuation(report.dynamic_size, given or {})
