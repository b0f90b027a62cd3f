"""Has a sort put NaN above every number, as our kernels and PyTorch do, after the import.

It is for programs whose sorts stay IREE's, since no comparison with a NaN holds there.
"""

from iree.compiler import ir

from ridgeline.ir.dispatch import SORT
from ridgeline.kernels.builder.values import Value, compare
from ridgeline.passes.analysis.handles import children, definer, descendants, scalar_type
from ridgeline.passes.analysis.scalar_bodies import FLOAT_PREDICATES
from ridgeline.passes.options import Options

NAME = "ridge-order-nans"


def run(module: ir.Operation, options: Options) -> None:
    for sort in [op for op in descendants(module) if op.name == SORT]:
        for op in children(sort):
            if op.name == "arith.cmpf" and all(definer(key) is None for key in op.operands):
                with ir.InsertionPoint(op), op.location:
                    _order(op)


def _order(comparison: ir.Operation) -> None:
    predicate = FLOAT_PREDICATES[comparison.attributes["predicate"].value]
    if predicate not in ("olt", "ole", "ogt", "oge"):
        return
    keys = [Value(key, scalar_type(key)) for key in comparison.operands]
    lesser, greater = keys if predicate[1] == "l" else keys[::-1]
    if predicate.endswith("e"):
        holds = compare("ole", lesser, greater) | compare("uno", greater, greater)
    else:
        holds = compare("ult", lesser, greater) & compare("ord", lesser, lesser)
    comparison.result.replace_all_uses_with(holds.ir)
    comparison.erase()
