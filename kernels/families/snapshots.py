"""Lets any family run a dispatch that overwrites elements which other threads still read.

IREE forms such dispatches, as from `x[:, 4:] = x[:, :-4]`, and its own code for them is a race.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ridgeline.errors import Overwrites
from ridgeline.ir.dispatch import Dispatch, Load
from ridgeline.kernels.expression.steps import Expression, Layout, Read, Write
from ridgeline.kernels.families.elementwise.family import default_launch, default_launch_us
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.family import Family, Launch, Request, Variant
from ridgeline.kernels.families.parts import scratch_view
from ridgeline.kernels.families.scratch import SNAPSHOT_SCRATCH
from ridgeline.targets.gpus import Target


@dataclass(frozen=True)
class Match:
    """A family's `problem`, which reads what the `snapshots` have copied beforehand."""

    problem: Any
    snapshots: tuple[ElementwiseProblem, ...]

    def plan(
        self, family: Family[Any, Any], variants: Sequence[Variant[Any]], target: Target
    ) -> tuple[Launch, ...]:
        numbered = enumerate(self.snapshots)
        copies = (
            replace(default_launch(copy, target), role=f"snapshot{n}") for n, copy in numbered
        )
        return (*copies, *family.plan(self.problem, variants, target))

    def snapshots_us(self, request: Request) -> float:
        return sum(default_launch_us(copy, request) for copy in self.snapshots)


def find_match(family: Family[Any, Any], dispatch: Dispatch, request: Request) -> Match | None:
    """The family's match, with a snapshot of whatever the dispatch cannot read where it lies."""
    try:
        return _match(family, dispatch, request, dispatch.overlapped)
    except Overwrites:
        updated = {store.view.buffer.id for store in dispatch.stores}
        return _match(family, dispatch, request, dispatch.overlapped | updated)


def _match(
    family: Family[Any, Any], dispatch: Dispatch, request: Request, copied: Collection[int]
) -> Match | None:
    ops, snapshots = list(dispatch.ops), list[ElementwiseProblem]()
    for position, op in enumerate(ops):
        if isinstance(op, Load) and op.view.buffer.id in copied:
            source, copy = op.view, scratch_view(SNAPSHOT_SCRATCH + len(snapshots), op.view)
            read = Read(source.dtype, source.buffer, Layout(source.offset, source.strides))
            write = Write(0, copy.buffer, Layout.dense(copy.shape))
            snapshots.append(ElementwiseProblem.of(copy.shape, Expression((read,), (write,))))
            ops[position] = replace(op, view=copy)
    problem = family.checked_match(
        replace(dispatch, ops=tuple(ops)) if snapshots else dispatch, request
    )
    return None if problem is None else Match(problem, tuple(snapshots))
