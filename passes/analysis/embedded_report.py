"""Finds the cost report that `ridge-embed-costs` has put into a module."""

from iree.compiler import ir

from ridgeline.dialects import reflection
from ridgeline.errors import RidgelineError
from ridgeline.formats.report import REPORT_FUNCTION, REPORT_KEY, CostReport
from ridgeline.passes.analysis.handles import children, symbol_name


def report_holder(module: ir.Operation) -> ir.Operation | None:
    return next(
        (op for op in reversed(children(module)) if symbol_name(op) == REPORT_FUNCTION), None
    )


def report_in(holder: ir.Operation) -> CostReport:
    if (text := reflection.read(holder, REPORT_KEY)) is None:
        raise RidgelineError(f"the function name {REPORT_FUNCTION} is reserved for the cost report")
    return CostReport.from_json(text)
