"""The sort family: its schedules, and the rules that choose an algorithm."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.sizes import UNBOUNDED, Size, covering, less, maximum, size
from ridgeline.kernels.families.estimates import Estimator, Features
from ridgeline.kernels.families.family import Launch, Request, RuledFamily, Variant
from ridgeline.kernels.families.rowwise import gain_from_fusing
from ridgeline.kernels.families.sort.entries import Operands
from ridgeline.kernels.families.sort.estimates import ESTIMATOR, sort_features
from ridgeline.kernels.families.sort.network import Network
from ridgeline.kernels.families.sort.problem import SORT_FORMS, SortProblem, match_sort
from ridgeline.kernels.families.sort.radix import Radix
from ridgeline.kernels.families.sort.schedule import (
    DIGITS,
    NETWORK,
    RADIX,
    SELECTION,
    SortSchedule,
)
from ridgeline.kernels.families.sort.selection import Selection, pool_entries
from ridgeline.targets.gpus import LARGEST_I32_INDEX, Target

_LONGEST_NETWORK = 8192
# A row's network runs on one compute unit. With few rows, the passes of a radix sort soon win.
_FEW_ROWS, _LONE_NETWORK = 16, 2048
# Up to this length, or where it keeps more than this share, a top-k sorts the whole row.
_SHORTEST_SELECTION = 512
_KEPT_SHARE = 4
_SHORT_SELECTION = 2**14
_LEAST_KEPT, _USUAL_KEPT, _MOST_KEPT = 64, 1024, 4096
_SMALL_ARRAYS_BYTES = 2048


class Sort(RuledFamily[SortProblem, SortSchedule]):
    name = "sort"
    schedule_type = SortSchedule
    forms = SORT_FORMS

    def match(self, dispatch: Dispatch, request: Request) -> SortProblem | None:
        return match_sort(dispatch)

    def merges(self, producer: Dispatch, consumer: Dispatch) -> bool:
        return gain_from_fusing(producer, consumer, [form.name for form in self.forms])

    def schedules(self, problem: SortProblem, target: Target) -> list[SortSchedule]:
        chosen = (variant.schedule for variant in _variants(problem, target))
        return [
            schedule
            for schedule in dict.fromkeys((*chosen, *_neighbours(problem)))
            if _serves(problem, schedule) == 1 and _fits(problem, schedule, target)
        ]

    def rules(self, problem: SortProblem, request: Request) -> list[Variant[SortSchedule]]:
        return _variants(problem, request.target)

    def launches(
        self, problem: SortProblem, schedule: SortSchedule, target: Target
    ) -> Sequence[Launch]:
        operands = Operands(problem, schedule)
        if schedule.algorithm == NETWORK:
            return [Network.of(operands, target).launch()]
        return (Radix if schedule.algorithm == RADIX else Selection)(operands, target).launches()

    def features(
        self, problem: SortProblem, schedules: Sequence[SortSchedule], request: Request
    ) -> Features:
        return sort_features(problem, schedules, request)

    def estimator(self, problem: SortProblem) -> Estimator:
        return ESTIMATOR


SORT = Sort()


def sort_launches(problem: SortProblem, target: Target) -> list[Launch]:
    """The untuned launches for every size, as a part of another family's plan."""
    plan = SORT.plan(problem, _variants(problem, target), target)
    return [replace(launch, role=f"sort_{launch.role}".rstrip("_")) for launch in plan]


def _serves(problem: SortProblem, schedule: SortSchedule) -> Size:
    """1 at the sizes for which the schedule is right."""
    longest = schedule.longest_row
    serves = size(1) if longest == UNBOUNDED else less(problem.rowwise.length, longest + 1)
    if schedule.algorithm == SELECTION:
        return serves * less(problem.rowwise.kept, schedule.kept + 1)
    return serves


def _fits(problem: SortProblem, schedule: SortSchedule, target: Target) -> bool:
    entries, counts = schedule.tile + schedule.threads, 0
    if schedule.algorithm == SELECTION:
        entries = pool_entries(schedule) + schedule.kept
    elif schedule.algorithm == RADIX:
        entries, counts = schedule.tile, (schedule.threads // target.wave_size + 1) * DIGITS
    needed = entries * Operands(problem, schedule).packing.bytes + 4 * counts
    return needed + _SMALL_ARRAYS_BYTES <= target.shared_bytes_per_workgroup


def _variants(problem: SortProblem, target: Target) -> list[Variant[SortSchedule]]:
    """A top-k of a long row is a selection, and anything else sorts whole rows."""
    length, kept = problem.rowwise.length, problem.rowwise.kept
    room = max(covering(kept), _LEAST_KEPT) if kept.high <= _MOST_KEPT else _USUAL_KEPT
    # All of a chunk's first tile is collected, so a short row wants a small one.
    items, occupancy = (4, 8) if length.high <= _SHORT_SELECTION else (8, 6)
    occupancy = occupancy if problem.order.bits <= 32 else 0
    selection = SortSchedule(SELECTION, DIGITS, items, room, occupancy=occupancy)
    selection = _fitted(problem, selection, target)
    selections = (selection, _wide(selection)) if length.high > LARGEST_I32_INDEX else (selection,)
    if kept == length or not all(_fits(problem, each, target) for each in selections):
        return _in_turn(problem, _whole_sorts(problem, length.high, target), size(1), target)

    shortest = maximum(
        _KEPT_SHARE * (kept.high if kept.high <= room else kept), _SHORTEST_SELECTION
    )
    selects = less(shortest, length) * less(kept, room + 1)
    longest = shortest.high if kept.high <= room else length.high
    return [
        *_in_turn(problem, selections, selects, target),
        *_in_turn(problem, _whole_sorts(problem, longest, target), 1 - selects, target),
    ]


def _in_turn(
    problem: SortProblem, schedules: Iterable[SortSchedule], sizes: Size, target: Target
) -> list[Variant[SortSchedule]]:
    """Each takes those of the `sizes` that it serves and that no earlier one does."""
    variants = []
    for schedule in (_fitted(problem, each, target) for each in schedules):
        variants.append(Variant(schedule, sizes * _serves(problem, schedule)))
        sizes -= variants[-1].when
    return [variant for variant in variants if variant.when != 0]


def _whole_sorts(problem: SortProblem, longest: int, target: Target) -> Iterator[SortSchedule]:
    """For rows of up to `longest`. A small problem waits for latency, so it gets more threads."""
    rowwise, length = problem.rowwise, problem.rowwise.length
    keys_per_unit, longest = (
        rowwise.before.points // target.compute_units,
        min(longest, length.high),
    )
    tile = min(covering(longest), _LONGEST_NETWORK)
    if rowwise.row_count.high <= _FEW_ROWS:
        tile = min(tile, _LONE_NETWORK * (1 if problem.order.bits <= 32 else 2))
    most = 16
    if rowwise.row_count.static is None and length.static is not None:
        # The rows may turn out few, which then gain much more by these limits than many lose.
        tile = min(tile, _LONGEST_NETWORK // (2 if problem.order.bits <= 32 else 1))
        most = 8 if tile <= _LONE_NETWORK else 16
    items = max(min(max(covering(keys_per_unit) // 512, 2), most, tile), tile // 512)
    network = SortSchedule(NETWORK, max(tile // items, 128), items)
    while not _fits(problem, network, target):
        network = replace(network, threads=network.threads // 2)
    if network.threads > 256 and length.low <= network.tile // 4:
        yield replace(network, threads=network.threads // 4)
    yield network

    if longest > network.tile:
        radix = SortSchedule(RADIX, DIGITS, 16, occupancy=3 if problem.order.bits <= 32 else 2)
        if keys_per_unit.high < radix.tile // 2:
            radix = SortSchedule(RADIX, DIGITS, 4)
        elif keys_per_unit.high < 2 * radix.tile:
            radix = SortSchedule(RADIX, 2 * DIGITS, 8, occupancy=2)
        yield radix
        if longest > LARGEST_I32_INDEX:
            yield _wide(radix)


def _wide(schedule: SortSchedule) -> SortSchedule:
    """It is compiled for every unbounded size and hardly ever runs, so its code is kept short."""
    return replace(schedule, items=4, index_bits=64, occupancy=0)


def _fitted(problem: SortProblem, schedule: SortSchedule, target: Target) -> SortSchedule:
    while not _fits(problem, schedule, target) and schedule.items > 4:
        schedule = replace(schedule, items=schedule.items // 2)
    return schedule


def _neighbours(problem: SortProblem) -> Iterator[SortSchedule]:
    length, kept = problem.rowwise.length, problem.rowwise.kept
    bits = 32 if length.high <= LARGEST_I32_INDEX else 64
    for items in (2, 4, 8, 16):
        if (threads := max(covering(length) // items, 128)) <= 1024:
            yield SortSchedule(NETWORK, threads, items)
    for items in (4, 8, 16):
        if kept != length and kept.high <= _MOST_KEPT:
            room = max(covering(kept), _LEAST_KEPT)
            yield SortSchedule(SELECTION, DIGITS, items, room, bits)
        if length.high > _USUAL_KEPT:
            yield from (SortSchedule(RADIX, n, items, index_bits=bits) for n in (256, 512))
