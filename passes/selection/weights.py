"""The weights that a call has to read from memory, since they cannot all stay in a cache."""

from collections import Counter
from collections.abc import Iterable, Iterator

from iree.compiler import ir

from ridgeline.ir.dispatch import Load, Softmax, View
from ridgeline.ir.sizes import product
from ridgeline.passes.analysis import Site
from ridgeline.passes.analysis.aliasing import origin
from ridgeline.passes.analysis.handles import definer
from ridgeline.passes.fusion.groups import Group
from ridgeline.targets.gpus import Target

# Under `torch.compile`, weights are arguments.
_KEPT = ("util.global.load", "hal.tensor.import")


class ColdWeights:
    def __init__(self, sites: Iterable[Site], target: Target) -> None:
        read = {
            (site.function, weight): count
            for site in sites
            for weight, count in _weights(Group.of(site))
        }
        totals = Counter[str]()
        for (function, _), count in read.items():
            totals[function] += count
        room = target.last_level_bytes
        self._functions = {name for name, count in totals.items() if count > room}

    def bytes_read_by(self, group: Group) -> int:
        is_cold = group.leader.function in self._functions
        return sum(dict(_weights(group)).values()) if is_cold else 0


def _weights(group: Group) -> Iterator[tuple[tuple[ir.Value, View], int]]:
    """The weights that a product reads throughout, and their bytes. Attention may skip keys."""
    dispatch = group.dispatch
    if not dispatch.has_product or any(isinstance(op, Softmax) for op in dispatch.ops):
        return
    walked = {access.tensor for nest in dispatch.nests for access in nest.inputs}
    for op in dispatch.ops:
        if isinstance(op, Load) and op.result in walked and op.view.buffer.id in group.operands:
            tensor = origin(group.operands[op.view.buffer.id])
            if (source := definer(tensor)) is not None and source.name in _KEPT:
                yield (tensor, op.view), product(op.view.shape).low * op.view.dtype.bits // 8
