"""Lists the tensors of each allocation largest first, just after IREE has scheduled it.

IREE gives each in turn the best gap among those whose lifetimes it overlaps. In program order,
small tensors that live long cut the memory into gaps that are too short for the large ones.

Ties go by the program's order. IREE's own is not the same in every run: it lists the unused results
of concurrent dispatches, such as a kernel's scratch, by their addresses in the compiler's memory.
"""

from collections.abc import Mapping

from iree.compiler import ir

from ridgeline.passes.analysis.handles import constant_integer, operand_groups
from ridgeline.passes.analysis.sites import host_functions
from ridgeline.passes.options import Options

NAME = "ridge-sort-transients"


def run(module: ir.Operation, options: Options) -> None:
    sort(module)


def sort(module: ir.Operation) -> None:
    for ops in host_functions(module).values():
        places = {op: at for at, op in enumerate(ops)}
        for pack in (op for op in ops if op.name == "stream.resource.pack"):
            _sort_slices(pack, places)


def _sort_slices(pack: ir.Operation, places: Mapping[ir.Operation, int]) -> None:
    """Each slice has a size among the operands, two ends of a lifetime, and an offset as result."""
    base, sizes = operand_groups(pack)
    ends, (_, *offsets) = list(pack.attributes["lifetime_intervals"]), pack.results
    uses = [[(use.owner, use.operand_number) for use in offset.uses] for offset in offsets]

    def rank(at: int) -> tuple[int, int, list[tuple[int, int]]]:
        """IREE packs the dynamic ones apart, so they all tie in size."""
        used_at = sorted((places[user.operation], position) for user, position in uses[at])
        return -(constant_integer(sizes[at]) or 0), ends[2 * at].value, used_at

    order = sorted(range(len(sizes)), key=rank)
    for new, old in enumerate(order):
        pack.operands[len(base) + new] = sizes[old]
        for user, position in uses[old]:
            user.operands[position] = offsets[new]
    lifetimes = [end for old in order for end in ends[2 * old : 2 * old + 2]]
    pack.attributes["lifetime_intervals"] = ir.ArrayAttr.get(lifetimes, pack.context)
