"""What each of the sort's algorithms has to do, for its predicted time."""

from collections.abc import Sequence

from ridgeline.kernels.families.estimates import Features
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.memory_bound import MemoryBound, Work, work_features
from ridgeline.kernels.families.sort.entries import Operands
from ridgeline.kernels.families.sort.network import Network
from ridgeline.kernels.families.sort.problem import SortProblem
from ridgeline.kernels.families.sort.radix import Radix
from ridgeline.kernels.families.sort.schedule import NETWORK, RADIX, SortSchedule
from ridgeline.kernels.families.sort.selection import Selection

ESTIMATOR = MemoryBound("sort", issue_rate=0.42, bandwidth=0.8)

# For each key: in a network's stage for each byte, in a radix pass, and in a selection.
_STAGE_INSTRUCTIONS, _PASS_INSTRUCTIONS, _SELECTION_INSTRUCTIONS = 0.5, 100, 24
# What a workgroup's selections cost, for itself and for each key that it keeps.
_CHUNK_INSTRUCTIONS, _KEPT_INSTRUCTIONS = 50_000, 600
# How often threads meet in a radix pass, and in a selection.
_PASS_MEETINGS, _SELECTION_MEETINGS = 10, 20


def sort_features(
    problem: SortProblem, schedules: Sequence[SortSchedule], request: Request
) -> Features:
    rowwise, target, expected = problem.rowwise, request.target, request.expected
    keys, kept = expected(rowwise.before.points), expected(rowwise.kept)
    read, written = expected(rowwise.before.traffic_bytes), expected(rowwise.after.traffic_bytes)

    def work(s: SortSchedule) -> Work:
        operands = Operands(problem, s)
        entry_bytes, spilled, launches, waits = operands.packing.bytes, 0, 1, 1.0
        levels = row_parts = 0
        if s.algorithm == NETWORK:
            network = Network.of(operands, target)
            levels = expected(network.levels) + s.items.bit_length() - 1
            workgroups, meets = expected(network.workgroups), levels
            each = s.tile * _STAGE_INSTRUCTIONS * entry_bytes * levels * (levels + 1) / 2
        elif s.algorithm == RADIX:
            radix = Radix(operands, target)
            passes, workgroups = expected(radix.passes), expected(radix.tiles)
            row_parts = expected(radix.row_tiles)
            spilled, launches = (passes - 1) * keys * entry_bytes + read // 2, passes + 2
            each, meets, waits = (
                s.tile * _PASS_INSTRUCTIONS * passes,
                _PASS_MEETINGS * passes,
                3 * passes,
            )
        else:
            selection = Selection(operands, target)
            workgroups = expected(selection.chunks * rowwise.row_count)
            row_parts = expected(selection.chunks)
            launches, chunk = 2 + expected(selection.reselects), keys / max(workgroups, 1)
            each = _SELECTION_INSTRUCTIONS * chunk + _CHUNK_INSTRUCTIONS + _KEPT_INSTRUCTIONS * kept
            meets, waits = _SELECTION_MEETINGS * (launches - 1), chunk / s.tile + launches
        return Work(
            read_bytes=read + spilled,
            written_bytes=written + spilled,
            workgroups=workgroups,
            instructions=workgroups * each + keys * rowwise.before.instructions,
            own_instructions=each / s.threads,
            waits=waits,
            meets=meets,
            launches=launches,
            traits={
                "is_network": s.algorithm == NETWORK,
                "is_radix": s.algorithm == RADIX,
                "levels": levels,
                "row_parts": row_parts,
                "fill": min(keys / max(workgroups * s.tile, 1), 1),
                "entry_bytes": entry_bytes,
                "cold_share": request.cold_share(read),
            },
        )

    return work_features(
        work,
        schedules,
        request,
        rows=expected(rowwise.row_count),
        length=expected(rowwise.length),
        wanted=kept,
        key_bits=problem.order.bits,
    )
