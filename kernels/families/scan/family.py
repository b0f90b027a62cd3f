"""The scan family: its schedules, and the rules that choose among them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ridgeline.ir.dispatch import SCAN as SCAN_OP
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.sizes import Size, covering, less, maximum, size
from ridgeline.kernels.families.estimates import Estimator, Features
from ridgeline.kernels.families.family import (
    Launch,
    Request,
    RuledFamily,
    Variant,
    first_that_applies,
)
from ridgeline.kernels.families.rowwise import gain_from_fusing
from ridgeline.kernels.families.scan.contiguous import Contiguous
from ridgeline.kernels.families.scan.estimates import ESTIMATOR, instructions, scan_features
from ridgeline.kernels.families.scan.problem import SCAN_FORM, ScanProblem, match_scan
from ridgeline.kernels.families.scan.schedule import ScanSchedule
from ridgeline.kernels.families.scan.staging import staged_type
from ridgeline.kernels.families.scan.strided import Strided
from ridgeline.targets.gpus import CACHE_LINE_BYTES, WIDEST_ACCESS_BYTES, Target

THREADS, MOST_UNROLL = 256, 8
# One workgroup scans this many in less time than a look-back takes.
_LONGEST_WHOLE_TILES = 2
_USUAL_UNROLL, _CLUSTER = 4, 8
_LIGHT_INSTRUCTIONS = 16
_ROWS_PER_UNIT = 32
# So many share a compute unit, so that some move memory while others wait.
_TILES_PER_UNIT = 6


class Scan(RuledFamily[ScanProblem, ScanSchedule]):
    name = "scan"
    schedule_type = ScanSchedule
    forms = (SCAN_FORM,)

    def match(self, dispatch: Dispatch, request: Request) -> ScanProblem | None:
        return match_scan(dispatch)

    def merges(self, producer: Dispatch, consumer: Dispatch) -> bool:
        return gain_from_fusing(producer, consumer, (SCAN_OP,))

    def schedules(self, problem: ScanProblem, target: Target) -> list[ScanSchedule]:
        chosen = [variant.schedule for variant in _variants(problem, target)]
        others = (other for usual in chosen for other in _neighbours(problem, usual))
        return list(dict.fromkeys((*chosen, *others)))

    def rules(self, problem: ScanProblem, request: Request) -> list[Variant[ScanSchedule]]:
        return _variants(problem, request.target)

    def launches(
        self, problem: ScanProblem, schedule: ScanSchedule, target: Target
    ) -> Sequence[Launch]:
        generator = Strided if schedule.columns else Contiguous
        launches = generator(problem, schedule, target).launches()
        return [replace(launch, occupancy=schedule.occupancy or None) for launch in launches]

    def features(
        self, problem: ScanProblem, schedules: Sequence[ScanSchedule], request: Request
    ) -> Features:
        return scan_features(problem, schedules, request)

    def estimator(self, problem: ScanProblem) -> Estimator:
        return ESTIMATOR


SCAN = Scan()


def contiguous_variants(
    problem: ScanProblem, target: Target, threads: int = THREADS, most_unroll: int = MOST_UNROLL
) -> list[Variant[ScanSchedule]]:
    """Rows that are long and few are shared among workgroups, and others are taken whole."""
    rowwise, width, units = problem.rowwise, _widest(problem), target.compute_units
    room = target.shared_bytes_per_unit // _TILES_PER_UNIT
    fitting = covering(room // (threads * width * staged_type(problem).bytes) + 1) // 2
    long = ScanSchedule(threads, width, max(min(most_unroll, fitting), 1), looks_back=True)
    # Registers are capped only where little else needs them, and ragged rows would take too many.
    is_light = len(rowwise.read_buffers) == 1 and instructions(problem) <= _LIGHT_INSTRUCTIONS
    long = replace(long, occupancy=_TILES_PER_UNIT * (is_light and problem.is_ragged(width)))

    def holding(elements: Size, threads: int = threads, **settings: Any) -> ScanSchedule:
        unroll = covering(elements.ceil_div(threads * width))
        return ScanSchedule(threads, width, min(unroll, _USUAL_UNROLL, long.unroll), **settings)

    # A small problem is spread over more workgroups, since it waits for latency alone.
    share = rowwise.after.points // (units * _TILES_PER_UNIT)
    if rowwise.kept.high <= threads // 2 * width * _USUAL_UNROLL:
        # Half as many threads hold a row, and wait less at their barriers.
        return [Variant(holding(maximum(rowwise.kept, share), threads // 2))]
    whole = holding(maximum(rowwise.kept, share))
    clustered = holding(rowwise.kept.ceil_div(_CLUSTER), cluster=_CLUSTER)
    short = holding(size(2 * threads * width), looks_back=True)
    fits_cluster = less(rowwise.kept, _CLUSTER * clustered.tile + 1) * target.has_clusters
    has_few_rows = less(rowwise.row_count, _ROWS_PER_UNIT * units)
    is_long = less(_LONGEST_WHOLE_TILES * whole.tile, rowwise.kept)
    choices = {
        clustered: less(whole.tile, rowwise.kept)
        * fits_cluster
        * less(rowwise.row_count, units // 2),
        whole: 1 - is_long * has_few_rows,
        short: less(share, short.tile),
        long: size(1),
    }
    return first_that_applies(choices.items())


def _widest(problem: ScanProblem) -> int:
    written = problem.rowwise.results.written_buffers
    return WIDEST_ACCESS_BYTES // max(buffer.dtype.bytes for buffer in written)


def _variants(problem: ScanProblem, target: Target) -> list[Variant[ScanSchedule]]:
    if problem.is_strided or not problem.combiner.is_associative:
        return [Variant(_strided(problem, _widest(problem)))]
    return contiguous_variants(problem, target)


def _strided(problem: ScanProblem, widest: int) -> ScanSchedule:
    """A body that is not associative gets a thread for each row."""
    rowwise = problem.rowwise
    width = math.gcd(widest, rowwise.rows[-1].divisor) if problem.is_strided else 1
    unroll = 16 // min(width, 2)
    if not problem.combiner.is_associative:
        return ScanSchedule(64, width, unroll, columns=64)
    unroll = min(unroll, covering(rowwise.length))
    # Strips are as narrow as a cache line, unless the rows are too short to occupy the threads.
    line = CACHE_LINE_BYTES // WIDEST_ACCESS_BYTES * widest // width
    columns = min(line, covering(rowwise.row_count.high // width))
    columns = max(columns, THREADS // covering(rowwise.length.ceil_div(unroll)))
    return ScanSchedule(THREADS, width, unroll, columns)


def _neighbours(problem: ScanProblem, usual: ScanSchedule) -> list[ScanSchedule]:
    if not problem.combiner.is_associative:
        return [replace(usual, threads=THREADS, columns=THREADS)]
    if usual.columns:
        widths = max(usual.columns // 2, 1), usual.columns, min(2 * usual.columns, THREADS)
        return [replace(usual, columns=n, unroll=unroll) for n in widths for unroll in (8, 16)]
    tiles = [
        replace(usual, threads=threads, unroll=unroll, occupancy=resident // threads)
        for threads in (128, 256)
        for unroll, resident in ((2, 0), (4, 0), (8, 1536))
    ]
    smallest = [replace(usual, threads=THREADS, unroll=1)] if usual.threads < THREADS else []
    return tiles + smallest
