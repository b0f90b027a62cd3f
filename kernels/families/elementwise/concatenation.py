"""Runs the parts of a concatenation in one launch.

Their workgroups are interleaved, so the parts of a row meet in the cache. Apart, each would write
half sectors at its ends, which memory has to read before it can write them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ridgeline.formats.picks import setting
from ridgeline.ir.dispatch import Dispatch, Store
from ridgeline.ir.dtypes import I32
from ridgeline.ir.merging import fills_parts
from ridgeline.ir.sizes import maximum, minimum, total
from ridgeline.kernels.builder import Kernel, when
from ridgeline.kernels.builder.nesting import NestedKernel
from ridgeline.kernels.families.elementwise.estimates import ESTIMATOR
from ridgeline.kernels.families.elementwise.family import (
    default_features,
    default_launch,
    default_schedule,
)
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem, match_elementwise
from ridgeline.kernels.families.estimates import Features
from ridgeline.kernels.families.family import Launch, Request, RuledFamily, Variant
from ridgeline.targets.gpus import Target

_MOST_ROUNDS = 65535

Parts = tuple[ElementwiseProblem, ...]


@dataclass(frozen=True)
class ConcatenationSchedule:
    """The parts share each round of about `round_workgroups` in proportion to their sizes."""

    threads: int = setting("threads")
    round_workgroups: int = setting("round_workgroups", 1024)


class Concatenation(RuledFamily[Parts, ConcatenationSchedule]):
    name = "concatenation"
    schedule_type = ConcatenationSchedule

    def merges(self, producer: Dispatch, consumer: Dispatch) -> bool:
        return all(d.is_parallel and not d.stores[0].view.is_dense for d in (producer, consumer))

    def match(self, dispatch: Dispatch, request: Request) -> Parts | None:
        if len(dispatch.stores) < 2 or not fills_parts(dispatch):
            return None
        work = tuple(op for op in dispatch.ops if not isinstance(op, Store))
        parts = [match_elementwise(replace(dispatch, ops=(*work, s))) for s in dispatch.stores]
        # The tiles of several transposes would add up in shared memory.
        streamed = tuple(p for p in parts if p and not default_schedule(p, request.target).is_tiled)
        return streamed if len(streamed) == len(parts) else None

    def schedules(self, problem: Parts, target: Target) -> list[ConcatenationSchedule]:
        threads = max(default_schedule(part, target).threads for part in problem)
        return [ConcatenationSchedule(threads, count) for count in (1024, 256, 4096)]

    def rules(self, problem: Parts, request: Request) -> list[Variant[ConcatenationSchedule]]:
        return [Variant(self.schedules(problem, request.target)[0])]

    def launches(
        self, problem: Parts, schedule: ConcatenationSchedule, target: Target
    ) -> list[Launch]:
        parts = [default_launch(part, target, schedule.threads) for part in problem]
        return [_interleaved(parts, schedule)]

    def features(
        self, problem: Parts, schedules: Sequence[ConcatenationSchedule], request: Request
    ) -> Features:
        parts = [default_features(part, request) for part in problem]
        return Features(other_us=request.together_us(ESTIMATOR, parts))


def _interleaved(parts: Sequence[Launch], schedule: ConcatenationSchedule) -> Launch:
    """A row of the grid is a round, in which each part has a stretch of the workgroups."""
    counts = [part.workgroups for part in parts]
    rounds = minimum(maximum(total(counts).ceil_div(schedule.round_workgroups), 1), _MOST_ROUNDS)
    lengths = [count.ceil_div(rounds) for count in counts]

    def body(kernel: Kernel) -> None:
        start = kernel.size(0, I32)
        for part, count, per_round in zip(parts, counts, lengths, strict=True):
            length, within = kernel.size(per_round, I32), kernel.workgroup() - start
            number = kernel.workgroup(1) * length + within
            with when((within >= 0) & (within < length) & (number < kernel.size(count, I32))):
                part.body(NestedKernel.of(kernel, part.grid, number, {}))
            start += length

    return Launch(
        body,
        reads=tuple(buffer for part in parts for buffer in part.reads),
        writes=parts[0].writes,
        threads=schedule.threads,
        grid=(total(lengths), rounds),
        host_sizes=(*counts, *lengths),
    )


CONCATENATION = Concatenation()
