"""The operands that a kernel has to read from memory, since no earlier kernel leaves them warm."""

from collections import Counter
from collections.abc import Iterable, Iterator

from iree.compiler import ir

from ridgeline.ir.dispatch import Load, View
from ridgeline.ir.sizes import Size, product, size, total
from ridgeline.passes.analysis import Site
from ridgeline.passes.analysis.aliasing import is_from_outside, origin
from ridgeline.passes.analysis.handles import definer
from ridgeline.passes.fusion.groups import Group
from ridgeline.targets.gpus import Target


class ColdOperands:
    """They are the globals and arguments of a function whose products' operands outgrow the cache.

    In any other, only the arguments of work without a product are.
    """

    def __init__(self, sites: Iterable[Site], target: Target) -> None:
        read = {
            (site.function, operand): count
            for site in sites
            if site.dispatch.has_product
            for operand, count in _from_outside(Group.of(site))
        }
        totals = Counter[str]()
        for (function, _), count in read.items():
            totals[function] += count.low
        room = target.last_level_bytes
        self._known: dict[tuple[Site, ...], Size] = {}
        self._overflowing = {name for name, count in totals.items() if count > room}

    def bytes_read_by(self, group: Group) -> Size:
        if group.sites not in self._known:
            self._known[group.sites] = self._count(group)
        return self._known[group.sites]

    def _count(self, group: Group) -> Size:
        operands = dict(_from_outside(group))
        if group.leader.function in self._overflowing:
            return total(operands.values())
        if group.dispatch.has_product:
            return size(0)
        return total(count for (tensor, _), count in operands.items() if not _is_global(tensor))


def _from_outside(group: Group) -> Iterator[tuple[tuple[ir.Value, View], Size]]:
    """With their bytes. Of a table that a product looks into, only a part is read."""
    dispatch = group.dispatch
    walked = {access.tensor for nest in dispatch.nests for access in nest.inputs}
    for op in dispatch.ops:
        if isinstance(op, Load) and (op.result in walked or not dispatch.has_product):
            tensor = group.operands.get(op.view.buffer.id)
            if tensor is not None and is_from_outside(tensor):
                yield (origin(tensor), op.view), product(op.view.shape) * op.view.dtype.bits // 8


def _is_global(tensor: ir.Value) -> bool:
    return (source := definer(tensor)) is not None and source.name == "util.global.load"
