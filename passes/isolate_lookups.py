"""Keeps a relative position bias apart from its users, on an imported program.

It is looked up in a table with a column for each head, and transposed. IREE would fuse that with
the mask, and attention would then follow an index at every score of every text in the batch.
"""

from collections.abc import Iterator

from iree.compiler import ir

from ridgeline.passes.analysis.handles import definer, descendants
from ridgeline.passes.layout.axes import COLLAPSE, EXPAND, indexing_maps, loops_in
from ridgeline.passes.nests import kept_apart
from ridgeline.passes.options import Options

NAME = "ridge-isolate-lookups"

_RESHAPES = (COLLAPSE, EXPAND, "tensor.cast")


def run(module: ir.Operation, options: Options) -> None:
    for op in descendants(module):
        if op.name != "linalg.transpose" or not _is_looked_up(op.operands[0]):
            continue
        order, bias = list(op.attributes["permutation"]), op.results[0]
        if order[-1] != len(order) - 1 and any(map(_repeats, _uses(bias))):
            uses = [(use.owner, use.operand_number) for use in bias.uses]
            with ir.InsertionPoint.after(op), op.location:
                apart = kept_apart(bias)
            for user, at in uses:
                user.operands[at] = apart


def _is_looked_up(tensor: ir.Value) -> bool:
    """A table of integers is a mask, from whose formula attention learns what to skip."""
    if (op := definer(tensor)) is None or not isinstance(tensor.type.element_type, ir.FloatType):
        return False
    if op.name in _RESHAPES:
        return _is_looked_up(op.operands[0])
    return op.name == "linalg.generic" and any(x.name == "tensor.extract" for x in descendants(op))


def _uses(tensor: ir.Value) -> Iterator[ir.OpOperand]:
    for use in tensor.uses:
        yield from _uses(use.owner.result) if use.owner.name in _RESHAPES else [use]


def _repeats(use: ir.OpOperand) -> bool:
    user = use.owner.operation
    if user.name != "linalg.generic":
        return bool(user.name == "iree_linalg_ext.attention")
    indices = indexing_maps(user)[use.operand_number]
    moved = {loop for index in indices.results for loop in loops_in(index)}
    shape = user.results[0].type.shape
    return any(extent != 1 and loop not in moved for loop, extent in enumerate(shape))
