"""Families that cut a dispatch into parts, and have other families run those in turn."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from ridgeline.ir.dispatch import (
    Buffer,
    Dispatch,
    Load,
    Op,
    Store,
    Tensor,
    View,
    live_ops,
    operands_of,
    results_of,
    row_major_strides,
)
from ridgeline.ir.sizes import product, size
from ridgeline.kernels.families.estimates import Features
from ridgeline.kernels.families.family import Family, Launch, Regime, Request, scratch_buffer
from ridgeline.kernels.families.variants import choose_variants, expected_variant
from ridgeline.targets.gpus import Target


@dataclass(frozen=True)
class Part:
    """The untuned kernels of one part of the dispatch."""

    plan: Sequence[Launch]
    time_us: float

    @staticmethod
    def of(
        family: Family[Any, Any], problem: Any, request: Request, regime: Regime[Any] | None = None
    ) -> "Part":
        """In the family's own regimes by default."""
        variants = choose_variants(family, problem, request, [regime] if regime else None)
        expected = expected_variant(variants, request)
        plan = family.plan(problem, variants, request.target)
        return Part(plan, family.time_us(problem, expected.schedule, request))


@dataclass(frozen=True)
class NoSchedule:
    """There is nothing to choose."""


class InParts(Family[Sequence[Part], NoSchedule]):
    schedule_type = NoSchedule

    def schedules(self, problem: Sequence[Part], target: Target) -> list[NoSchedule]:
        return [NoSchedule()]

    def launches(
        self, problem: Sequence[Part], schedule: NoSchedule, target: Target
    ) -> list[Launch]:
        found: list[Launch] = []
        rewritten: set[Buffer] = set()
        for number, part in reversed([*enumerate(problem)]):
            role = f"part{number}_{{}}"
            found[:0] = (
                _holding(replace(launch, role=role.format(launch.role).rstrip("_")), rewritten)
                for launch in part.plan
            )
            rewritten.update(b for launch in part.plan for b in launch.writes if b.id < 0)
        return found

    def features(
        self, problem: Sequence[Part], schedules: Sequence[NoSchedule], request: Request
    ) -> Features:
        return Features(other_us=sum(part.time_us for part in problem))


def storing(dispatch: Dispatch, *stores: Store) -> Dispatch:
    """The work that these stores need, in place of its own."""
    work = (op for op in dispatch.ops if not isinstance(op, Store))
    return replace(dispatch, ops=live_ops([*work, *stores]))


def cut(dispatch: Dispatch, last: Op, scratch_numbers: Iterator[int]) -> tuple[Dispatch, Dispatch]:
    """The work up to `last`, which stores its results in scratch, and the rest that loads them."""
    at, used = dispatch.ops.index(last), {t for op in dispatch.ops for t in operands_of(op)}
    results = (result for result in results_of(last) if result.id in used)
    views = {result: scratch_view(next(scratch_numbers), result) for result in results}
    head = storing(dispatch, *(Store(*stored) for stored in views.items()))
    rest = list(dispatch.ops)
    rest[at : at + 1] = (Load(*loaded) for loaded in views.items())
    return head, replace(dispatch, ops=live_ops(rest))


def scratch_view(number: int, like: Tensor | View) -> View:
    buffer = scratch_buffer(number, like.dtype, product(like.shape))
    return View(buffer, size(0), like.shape, row_major_strides(like.shape))


def _holding(launch: Launch, rewritten: Set[Buffer]) -> Launch:
    """Scratch that a later part rewrites counts as written, or IREE may run that part first."""
    held = tuple(
        dict.fromkeys(b for b in launch.reads if b in rewritten and b not in launch.writes)
    )
    reads = tuple(buffer for buffer in launch.reads if buffer not in held)
    return replace(launch, reads=reads, writes=(*launch.writes, *held))
