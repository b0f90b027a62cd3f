"""Several segmented reductions in the two launches that one takes, and the work that they are."""

from collections.abc import Sequence
from dataclasses import replace

from ridgeline.ir.dtypes import I64
from ridgeline.ir.sizes import Size, minimum, total
from ridgeline.kernels.families.family import Launch, Request, scratch_buffer
from ridgeline.kernels.families.memory_bound import Work
from ridgeline.kernels.families.scratch import SEGMENTED_SCRATCH
from ridgeline.kernels.families.segmented.generator import UNIT_WORDS, SegmentedReduction
from ridgeline.kernels.families.segmented.schedule import SegmentedSchedule, Tiling
from ridgeline.kernels.families.segmented.segments import Segments
from ridgeline.kernels.families.siblings.generator import side_by_side
from ridgeline.targets.gpus import Target

# Each of the two kernels waits for memory several times over, beside its steps through a tile.
_WAITS = 6
# For each vector of a row that is combined.
_RUN_INSTRUCTIONS = 40


def segmented_launches(
    lists: Sequence[Segments], schedule: SegmentedSchedule, target: Target
) -> list[Launch]:
    """They share one scratch buffer, since a launch may bind few."""
    plans = [SegmentedReduction(each, each.tiling(schedule, target)) for each in lists]
    units = [plan.scratch_units for plan in plans]
    scratch = scratch_buffer(SEGMENTED_SCRATCH, I64, total(units) * UNIT_WORDS)
    apart = [plan.launches(scratch, total(units[:at])) for at, plan in enumerate(plans)]
    joined = side_by_side(apart, target) if len(apart) > 1 else apart[0]
    return [
        replace(
            launch, writes=(*launch.writes, scratch), when=minimum(total(p.when for p in parts), 1)
        )
        for launch, *parts in zip(joined, *apart, strict=True)
    ]


def segmented_work(tilings: Sequence[Tiling], traffic_bytes: Size, request: Request) -> Work:
    at, first = request.expected, tilings[0]
    return Work(
        read_bytes=at(traffic_bytes),
        written_bytes=0,
        workgroups=sum(at(each.tiles) * at(each.blocks) for each in tilings),
        instructions=_RUN_INSTRUCTIONS * sum(at(each.items * each.runs) for each in tilings),
        own_instructions=_RUN_INSTRUCTIONS * at(first.share),
        waits=_WAITS,
        meets=at(first.share) / first.schedule.unroll,
        launches=2,
    )
