"""Keeps an image's transpose out of the convolution that reads it, on an imported program for AMD.

IREE would fold it in. Its implicit gemm misreads an image whose axes are then in another order
than the weights', and the way round that in `lowering/convolutions.py` is only a last resort.
"""

from iree.compiler import ir

from ridgeline.passes.analysis.handles import children, definer, descendants
from ridgeline.passes.layout.axes import is_convolution, tied_tensors
from ridgeline.passes.nests import before_views, kept_apart
from ridgeline.passes.options import Options

NAME = "ridge-isolate-images"


def run(module: ir.Operation, options: Options) -> None:
    for op in [op for op in descendants(module) if is_convolution(op) and tied_tensors(op)]:
        if _only_moves(definer(before_views(op.operands[0]))):
            with ir.InsertionPoint(op), op.location:
                op.operands[0] = kept_apart(op.operands[0])


def _only_moves(op: ir.Operation | None) -> bool:
    nests = ("linalg.generic", "linalg.transpose")
    return op is not None and op.name in nests and len(children(op)) == 1
