"""Finds the tensors that IREE may place off the 16-byte boundary that our kernels rely on.

IREE places no tied tensor, and copies it instead.
"""

import re

from iree.compiler import ir

from ridgeline.ir.sizes import Size, product, size, total
from ridgeline.passes.analysis.aliasing import (
    SAME_MEMORY,
)
from ridgeline.passes.analysis.handles import (
    attribute_of,
    children,
    definer,
    descendants,
    dtype_of,
    is_tensor,
    mixed_sizes,
    operand_groups,
)
from ridgeline.passes.analysis.host_sizes import HostSizes
from ridgeline.passes.fusion.groups import Group
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES

_SLICE, _UPDATE = "flow.tensor.slice", "flow.tensor.update"
# IREE may yet fold these away, and what passes through them is not followed.
_CONTROL_FLOW = ("scf.", "cf.", "arith.select")


class Misalignments:
    """The slices and updates of one module whose offsets are not known to be aligned.

    IREE binds a `flow.tensor.slice` where it lies, and has a dispatch write straight into the
    target of a `flow.tensor.update`, at any offset.
    """

    def __init__(self, module: ir.Operation) -> None:
        self._ops = set[ir.Operation]()
        for function in (op.operation for op in module.regions[0].blocks[0]):
            ops = [] if function.name.endswith(".executable") else descendants(function)
            if windows := [op for op in ops if op.name in (_SLICE, _UPDATE)]:
                host = HostSizes(function, ops)
                self._ops.update(op for op in windows if not _is_aligned(op, host))

    def at_risk(self, group: Group) -> frozenset[int]:
        """The ids of the buffers that must be tied."""
        if not self._ops:
            return frozenset()
        read = (at for at, value in group.operands.items() if self._may_be_window(value))
        written = (at for at, value in group.results.items() if self._may_be_placed(value))
        return frozenset((*read, *written))

    def _may_be_window(self, value: ir.Value) -> bool:
        while (op := definer(value)) is not None and op.name in SAME_MEMORY:
            if op in self._ops:
                return True
            value = op.operands[0]
        if op is None:
            return is_tensor(value) and not _is_function(value.owner.owner.operation)
        return str(op.name).startswith(_CONTROL_FLOW)

    def _may_be_placed(self, value: ir.Value) -> bool:
        aliases = [value]
        for alias in aliases:
            for user in (use.owner.operation for use in alias.uses):
                is_part = user.name == _UPDATE and alias in operand_groups(user)[3]
                if (is_part and user in self._ops) or user.name.startswith(_CONTROL_FLOW):
                    return True
                # A part may turn out to be the whole.
                if is_part or user.name in SAME_MEMORY:
                    aliases.append(user.result)
        return False


def packs_loosely(module: ir.Operation) -> bool:
    """Whether it, or one of its functions, lets IREE start any tensor off the boundary."""
    configs = (attribute_of(op, "stream.resources") for op in (module, *children(module)))
    # The bindings have no accessors for this attribute.
    alignments = re.findall(r"min_buffer_offset_alignment = (\d+)", "".join(map(str, configs)))
    return any(int(alignment) % WIDEST_ACCESS_BYTES for alignment in alignments)


def _is_function(op: ir.Operation) -> bool:
    return op.name in ("util.func", "func.func") and len(op.regions[0].blocks) == 1


def _is_aligned(window: ir.Operation, host: HostSizes) -> bool:
    """The operands of both ops start with the whole tensor, its dynamic sizes and the corner."""
    (whole,), dynamic_sizes, corner, *_ = operand_groups(window)

    def formula(value: ir.Value) -> Size:
        return host.read(value).formula

    shape = mixed_sizes(whole.type.shape, dynamic_sizes, formula)
    offset = total(formula(at) * product(shape[axis + 1 :]) for axis, at in enumerate(corner))
    element_bits = size(dtype_of(whole.type.element_type).bits)
    return (offset * element_bits).is_multiple_of(8 * WIDEST_ACCESS_BYTES)
