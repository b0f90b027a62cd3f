"""Several launches as one, in which each has a stretch of the workgroups."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from iree.compiler import ir
from iree.compiler.dialects import memref

from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import I32
from ridgeline.ir.sizes import size, total
from ridgeline.kernels.builder import Kernel, when
from ridgeline.kernels.builder.kernel import flat_grid, flat_workgroup
from ridgeline.kernels.builder.nesting import NestedKernel
from ridgeline.kernels.families.family import Launch
from ridgeline.kernels.families.scratch import SIBLING_STRIDE
from ridgeline.targets.gpus import Target


def side_by_side(plans: Sequence[Sequence[Launch]], target: Target) -> list[Launch]:
    """The plans' first launches as one, then their second ones, and so on. They must be alike."""
    scratch = [_own_scratch(plan, number) for number, plan in enumerate(plans)]
    return [_as_one(parts, scratch, target) for parts in zip(*plans, strict=True)]


def are_alike(plans: Sequence[Sequence[Launch]]) -> bool:
    """Whether one kernel can stand for each set of launches."""
    forms = {
        tuple((each.role, each.threads, each.occupancy, each.waits_itself) for each in plan)
        for plan in plans
    }
    return len(forms) == 1 and all(launch.cluster == 1 for plan in plans for launch in plan)


def _own_scratch(plan: Sequence[Launch], number: int) -> dict[Buffer, Buffer]:
    written = (buffer for launch in plan for buffer in launch.writes if buffer.id < 0)
    return {b: replace(b, id=b.id - (number + 1) * SIBLING_STRIDE) for b in written}


def _as_one(
    parts: Sequence[Launch], scratch: Sequence[Mapping[Buffer, Buffer]], target: Target
) -> Launch:
    counts, pairs = [part.workgroups for part in parts], [*zip(parts, scratch, strict=True)]
    grid = flat_grid(total(counts), target)

    def body(kernel: Kernel) -> None:
        number, branches = flat_workgroup(kernel, grid, I32), []
        for at, (part, own) in enumerate(pairs):
            within = number - kernel.size(total(counts[:at]), I32)
            with when((within >= 0) & (within < kernel.size(counts[at], I32))):
                branches.append(ir.InsertionPoint.current.block.owner.operation)
                part.body(NestedKernel.of(kernel, part.grid, within, own))
        _overlay_shared_memory(branches, kernel.entry)

    return replace(
        parts[0],
        body=body,
        reads=tuple(own.get(b, b) for part, own in pairs for b in part.reads),
        writes=tuple(own.get(b, b) for part, own in pairs for b in part.writes),
        grid=grid,
        when=size(1),
        host_sizes=(*(each for part in parts for each in part.host_sizes), *counts),
        shared_work=None,
    )


def _overlay_shared_memory(branches: Sequence[ir.Operation], entry: ir.Block) -> None:
    """A workgroup takes only one branch, so each branch's nth array of a type is the same one."""
    overlaid = defaultdict(list)
    for branch in branches:
        by_type = defaultdict(list)
        for op in ir.get_ops_of_type(branch, memref.AllocOp):
            by_type[op.result.type.element_type].append(op)
        for element_type, ops in by_type.items():
            for number, op in enumerate(ops):
                overlaid[element_type, number].append(op)
    for ops in overlaid.values():
        *others, largest = sorted(ops, key=lambda op: op.result.type.shape)
        largest.move_before(entry.operations[0])
        for op in others:
            op.result.replace_all_uses_with(largest.result)
            op.erase()
