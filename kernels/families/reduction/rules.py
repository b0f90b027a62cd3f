"""The rules that choose reduction schedules: a few variants that between them serve every size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TypeAlias

from ridgeline.ir.sizes import Size, SizeLike, covering, divides, less, size
from ridgeline.kernels.families.family import (
    Request,
    Variant,
    first_that_applies,
)
from ridgeline.kernels.families.reduction.bundles import can_bundle
from ridgeline.kernels.families.reduction.byte_sums import sums_bytes
from ridgeline.kernels.families.reduction.problem import ReductionProblem
from ridgeline.kernels.families.reduction.schedule import (
    FITTED,
    Geometry,
    ReductionSchedule,
    allows_overlap,
)
from ridgeline.targets.gpus import MOST_THREADS, WIDEST_ACCESS_BYTES, Target

# A schedule, and the sizes at which it is wanted if it applies and no earlier one does.
_Choice: TypeAlias = tuple[ReductionSchedule, SizeLike]

_THREADS = 256
# What a thread loads at a time when it streams, and what it holds of a row in registers.
_STREAMED_BYTES = 64
_HELD_BYTES = 128
# Held values are widened to 32 bits, and a workgroup's must leave it half of the registers.
_HELD_WORDS = 32
_WORDS_PER_WORKGROUP = 32 * 1024
_CLUSTERS = (2, 4, 8)
# In shared memory, a workgroup has so many points of a row, and a thread so many bytes.
_COPIED_POINTS, _COPIED_BYTES = 16 * 1024, 256
_COPYING_THREADS_PER_UNIT = 768
# Rows of up to so many runs have a variant of their own, as they would leave most slots empty.
_SHORT_RUNS = 64
# Rows that are stored too have another, with one slot for each thread, up to so many runs.
_TINY_RUNS = 4
# The most that a thread takes of a staged row, in points and in shared memory.
_STAGED_POINTS = 44
_STAGED_BYTES = 192
# Staging adds latency, which pays only with this much work for each thread of the chip.
_STAGED_POINTS_PER_THREAD = 12
# A row that is only reduced meets its edges once, so they soon cease to matter.
_LONGEST_STAGED_REDUCTION = 64
# So many threads on a unit have 64 registers each, enough to keep a tile's loads in flight.
_THREADS_PER_UNIT = 1024
# The values of a reduction's state that fit beside those loads.
_CAPPED_STATES = 16
# For the all-reduce of columns. AMD's workgroups have 64 KiB.
_ALL_REDUCE_BYTES = 48 * 1024
# Below this much for one workgroup, another launch costs more than it saves.
_UNSPLIT_BYTES = 160 * 1024
# The least and the most values for a thread of a split row. AMD's GPUs want fewer, longer threads.
_VALUES_PER_THREAD = {"cuda": (16, 2048), "hip": (128, 2048)}


def choose_by_rule(problem: ReductionProblem, request: Request) -> list[Variant[ReductionSchedule]]:
    choices = _Chooser(problem, request.target, request.expected).choices()
    return first_that_applies(
        (schedule, Geometry(problem, schedule, request.target).applies * wanted)
        for schedule, wanted in choices
    )


def tunable_schedules(problem: ReductionProblem, target: Target) -> list[ReductionSchedule]:
    """Those that are right at every run-time size."""
    chooser = _Chooser(problem, target, lambda formula: size(formula).low)
    choosers = chooser, replace(chooser, may_copy=False)
    found = list(dict.fromkeys(schedule for each in choosers for schedule, _ in each.choices()))
    found += [
        replace(schedule, threads=threads, threads_per_row=FITTED, vectors=vectors, occupancy=0)
        for schedule, threads, vectors in product(found, (128, 256, 512, 1024), (1, 2, 4, 8))
        if threads <= chooser.most_threads(schedule.vector_width)
        and schedule.cluster == 1
        and not (schedule.staged or schedule.shared_tiles)
    ]
    return [s for s in dict.fromkeys(found) if Geometry(problem, s, target).applies == 1]


@dataclass(frozen=True)
class _Chooser:
    problem: ReductionProblem
    target: Target
    expected: Callable[[SizeLike], int]
    may_copy: bool = True

    def choices(self) -> Iterator[_Choice]:
        """Rows stay in registers if they can. The last choice is right at every size."""
        yield from self._staged()
        yield from self._in_registers()
        wide, bundled = self._base(self._vector_width), self._bundled()
        if bundled:
            yield bundled, self._wants_split(bundled, self._streaming(wide))
        for base in dict.fromkeys((replace(wide, overlap=False), wide, self._base(1))):
            split, unsplit = self._with_occupancy(replace(base, split=True)), self._streaming(base)
            if not (bundled and self._stands_in(bundled, split)):
                yield split, self._wants_split(split, unsplit)
            yield unsplit, 1
            if self._geometry(unsplit).applies == 1:
                return

    def most_threads(self, vector_width: int) -> int:
        """A column reduction all-reduces a vector for each thread in shared memory."""
        if not self.problem.is_column_reduction:
            return MOST_THREADS
        steps = self.problem.expression.steps
        state_bytes = vector_width * sum(
            max(steps[term].dtype.bytes, 4) for term in self.problem.terms
        )
        fitting = max(_ALL_REDUCE_BYTES // state_bytes, self.target.wave_size)
        return min(MOST_THREADS, 1 << (fitting.bit_length() - 1))

    @cached_property
    def _vector_width(self) -> int:
        """The widest run that suits the extent of its axis."""
        problem = self.problem
        if problem.vector_axis is None:
            return 1
        # A store that is wider than a vector would leave gaps between neighbouring threads.
        widths = [problem.element_bytes, *(w.buffer.dtype.bytes for w in problem.point_writes)]
        width, extent = WIDEST_ACCESS_BYTES // max(widths), problem.shape[problem.vector_axis]
        # In a short row, storing the edges point by point costs more than vectors save.
        fewest_runs = 8 if problem.point_writes else 2
        while extent.static is not None and extent.static % width:
            base = self._base(width)
            is_ragged = base.overlap or self._geometry(base).has_edges
            if is_ragged and extent.static >= fewest_runs * width:
                break
            width //= 2
        return width

    @property
    def _reads_one_tensor(self) -> bool:
        """Whether one tensor of up to 32 bits is read in full. More would spill under a cap."""
        return self._full_reads == 1 and self.problem.element_bytes <= 4

    @property
    def _full_reads(self) -> int:
        return len(self.problem.leading_streams) - len(self.problem.point_writes)

    def _staged(self) -> Iterator[_Choice]:
        """In short rows of odd lengths, edges would take more instructions than the runs do."""
        problem, length = self.problem, self.problem.length
        # An operand that bypassed the staging would be read with gaps between threads.
        is_dense = sum(map(len, problem.dense)) >= max(len(problem.leading_streams), 1)
        if not is_dense or problem.is_column_reduction:
            return
        widest = min(WIDEST_ACCESS_BYTES // problem.element_bytes, 8)
        point_bytes = sum(group[0].buffer.dtype.bytes for group in problem.dense)
        # A loop that stores is long enough for wider runs to spare it instructions.
        width = max(widest, 4) if problem.point_writes and length.static is None else 4
        vectors = min(_STAGED_POINTS, _STAGED_BYTES // point_bytes) // width
        if vectors == 0:
            return
        schedule = replace(
            self._base(width), threads=_THREADS // 2, vectors=vectors, overlap=False, staged=True
        )
        geometry = self._geometry(schedule)
        if problem.point_writes and (runs := geometry.runs.static) and geometry.applies == 1:
            schedule = replace(
                schedule, in_registers=True, vectors=-(-runs // geometry.threads_per_row.low)
            )
        is_short = 1 if problem.point_writes else less(length, _LONGEST_STAGED_REDUCTION + 1)
        is_large = less(_STAGED_POINTS_PER_THREAD * geometry.chip_threads, problem.rows * length)
        is_whole = divides(widest, length)
        if not problem.point_writes:
            # Rows of less than a vector are staged too, so that each thread takes several.
            is_whole *= less(WIDEST_ACCESS_BYTES - 1, length * problem.element_bytes)
        yield schedule, (1 - is_whole) * is_short * is_large

    def _bundled(self) -> ReductionSchedule | None:
        problem = self.problem
        width = WIDEST_ACCESS_BYTES // problem.element_bytes
        if not can_bundle(problem) or problem.shape[problem.kept - 1].is_multiple_of(width):
            return None
        schedule = replace(self._base(width), split=True, overlap=False, bundled=True)
        return (
            self._with_occupancy(schedule)
            if self._geometry(schedule).problem.is_column_reduction
            else None
        )

    def _stands_in(self, bundled: ReductionSchedule, split: ReductionSchedule) -> bool:
        """Whether `bundled` serves the sizes that `split` would."""
        has_same_runs = split.vector_width == bundled.vector_width and not split.overlap
        return has_same_runs or self._geometry(bundled).applies == 1

    def _in_registers(self) -> Iterator[_Choice]:
        problem = self.problem
        held = min(
            self._vectors(self._vector_width, _HELD_BYTES), _HELD_WORDS // self._vector_width
        )
        base = replace(self._base(self._vector_width), vectors=held, in_registers=True)
        runs = self._geometry(base).runs
        if base.overlap:
            return
        if runs.static is None and not problem.is_column_reduction:
            if problem.point_writes:
                yield replace(base, vectors=1), less(runs, _TINY_RUNS + 1)
            yield replace(base, vectors=2), less(runs, _SHORT_RUNS + 1)
        if problem.sweeps == 1:
            return
        if runs.static is not None and not problem.is_column_reduction:
            yield from self._fitted_to(runs.static, base)
            return
        smaller = size(0)
        for schedule in self._tiers(base):
            yield schedule, less(smaller, runs)
            smaller = self._geometry(schedule).capacity

    def _tiers(self, base: ReductionSchedule) -> Iterator[ReductionSchedule]:
        """In-register schedules for ever longer rows."""
        yield base
        # A unit has room for few long rows, so each of its registers should hold more of them.
        vectors = min(
            self._vectors(base.vector_width, _HELD_BYTES), 2 * _HELD_WORDS // base.vector_width
        )
        words = vectors * base.vector_width * max(self.problem.element_bytes // 4, 1)
        most = min(_WORDS_PER_WORKGROUP // words, self.most_threads(base.vector_width))
        if self.target.arch != "sm_90a" or self.problem.is_column_reduction:
            yield replace(base, vectors=vectors, threads=most)
            return
        # Two workgroups share a unit, so that one loads while the other all-reduces.
        base = replace(base, vectors=vectors, threads=most // 2)
        yield self._in_shared_memory(cluster=1) or self._paired(base)
        for cluster in _CLUSTERS:
            held = replace(base, threads_per_row=base.threads, cluster=cluster)
            yield self._in_shared_memory(cluster) or self._paired(held)

    def _in_shared_memory(self, cluster: int) -> ReductionSchedule | None:
        """More workgroups then fit a unit, and their threads spend no time on empty slots.

        But each sweep works its terms out anew, so a row that fills its registers stays there,
        unless a cluster would have to wait for weights too.
        """
        problem, base = self.problem, self._base(self._vector_width)
        copied = self._geometry(base).copied_reads
        point_bytes = sum(read.dtype.bytes for read in copied)
        has_weights = any(map(problem.is_shared, problem.expression.reads))
        if problem.length.static is not None and not (has_weights and cluster > 1):
            return None
        if not self.may_copy or len(copied) != self._full_reads or point_bytes not in (2, 4):
            return None
        threads, vectors = _COPIED_POINTS * point_bytes // _COPIED_BYTES, 2
        return replace(
            base,
            threads=threads,
            threads_per_row=threads,
            vectors=vectors,
            cluster=cluster,
            shared_tiles=_COPIED_POINTS // (threads * vectors * base.vector_width),
            # ptxas loads a tile's weights together only if it knows that registers are to spare.
            occupancy=_COPYING_THREADS_PER_UNIT // threads,
        )

    def _paired(self, schedule: ReductionSchedule) -> ReductionSchedule:
        """Caps registers where one workgroup is apt to take the room of two.

        A cap that is not needed invites the compiler to use it up, and so keep out a third.
        """
        if not self._reads_one_tensor:
            return schedule
        is_large = schedule.threads > _THREADS
        is_shifted = bool(self._geometry(schedule).shifted_reads)
        if self.problem.length.static is not None:
            return replace(schedule, occupancy=2 if is_large or is_shifted else 0)
        if not is_shifted:
            return schedule
        if is_large and schedule.cluster == 1:
            return schedule  # With no cluster to wait for, one is faster than two that spill.
        # Run-time addresses take registers in every thread, so fewer threads hold more.
        vectors = schedule.vectors * schedule.threads // _THREADS
        per_row = min(schedule.threads_per_row, _THREADS)
        return replace(
            schedule, threads=_THREADS, threads_per_row=per_row, vectors=vectors, occupancy=2
        )

    def _fitted_to(self, runs: int, base: ReductionSchedule) -> Iterator[_Choice]:
        """The first tier that holds a row of `runs`, with no more slots than it takes."""
        tiers = (s for s in self._tiers(base) if 0 < runs <= self._geometry(s).capacity.low)
        tier = next(tiers, None)
        if tier and tier.shared_tiles:
            tile = tier.cluster * tier.threads * tier.vectors
            yield replace(tier, shared_tiles=-(-runs // tile)), 1
        elif tier:
            per_row = tier.threads_per_row or self._threads_per_row(
                runs, tier.vectors, tier.threads
            )
            yield self._with_threads_per_row(tier, per_row, -(-runs // (per_row * tier.cluster))), 1

    def _streaming(self, base: ReductionSchedule) -> ReductionSchedule:
        base = self._with_occupancy(base)
        geometry, most = self._geometry(base), self.most_threads(base.vector_width)
        if (runs := geometry.runs.static) is None:
            return base
        is_starved = self.expected(geometry.workgroups) < 2 * self.target.compute_units
        if self.problem.is_column_reduction:
            if is_starved and runs >= most and base.vector_width > 1:
                base = self._with_occupancy(replace(base, threads=most))
            per_row = self.expected(self._geometry(base).threads_per_row)
        else:
            per_row = self._threads_per_row(
                runs, base.vectors, most if is_starved else base.threads
            )
        each = max(-(-runs // per_row), 1)
        vectors = each if each <= 2 * base.vectors else base.vectors
        if self.problem.is_column_reduction:
            return replace(base, threads_per_row=per_row, vectors=vectors)
        return self._with_occupancy(self._with_threads_per_row(base, per_row, vectors))

    def _with_occupancy(self, schedule: ReductionSchedule) -> ReductionSchedule:
        """Fixed for a single reduction whose loads take many registers for their bytes."""
        problem = self.problem
        is_shifted = schedule.overlap and problem.element_bytes < 4
        is_scalar = (
            schedule.vector_width == 1 and problem.is_column_reduction and problem.sweeps == 1
        )
        is_wanted = self.target.backend == "cuda" and (is_shifted or is_scalar or schedule.bundled)
        # Run-time addresses leave no room for a second vector of states.
        room = _CAPPED_STATES if problem.is_static else max(schedule.vector_width, 2)
        fits = self._reads_one_tensor and schedule.vector_width * len(problem.terms) <= room
        if not (is_wanted and fits):
            return schedule
        return replace(schedule, occupancy=_THREADS_PER_UNIT // schedule.threads)

    def _threads_per_row(self, runs: int, vectors: int, most: int) -> int:
        """The threads for a row. Where rows are few, each thread takes less."""
        neighbours = 4 if self.problem.point_writes else 2
        spare = self.target.compute_units * _THREADS // max(self.expected(self.problem.rows), 1)
        wanted = max(-(-runs // vectors), min(runs, max(neighbours, spare)), 1)
        return min(covering(wanted), most)

    def _with_threads_per_row(
        self, base: ReductionSchedule, per_row: int, vectors: int
    ) -> ReductionSchedule:
        """Small workgroups wait less at barriers, but too many of them cannot start in time."""
        is_light = vectors * base.vector_width * self.problem.element_bytes < _STREAMED_BYTES
        threads = max(per_row, _THREADS if is_light and per_row < 32 else _THREADS // 2)
        return replace(base, threads=threads, threads_per_row=per_row, vectors=vectors)

    def _wants_split(self, wanted: ReductionSchedule, schedule: ReductionSchedule) -> Size:
        """1 where `schedule`'s threads would have too much to do, or be few while each had much."""
        split, unsplit = self._geometry(wanted), self._geometry(schedule)
        values = unsplit.values_per_thread
        is_starved = less(unsplit.jobs * unsplit.max_threads_per_row, unsplit.chip_threads // 4)
        is_long = less(_UNSPLIT_BYTES // (self.problem.element_bytes * schedule.threads), values)
        can_split = less(2 * schedule.min_values_per_thread, split.values_per_thread)
        must_split = less(schedule.max_values_per_thread, values)
        return less(0, is_starved * is_long * can_split + must_split)

    def _base(self, width: int) -> ReductionSchedule:
        overlap = self._needs_overlap(width)
        # Bytes stay packed until they are added, which leaves registers for twice the loads.
        is_packed = self._sums_static_byte_columns and not overlap
        return ReductionSchedule(
            min(_THREADS, self.most_threads(width)),
            FITTED,
            width,
            self._vectors(width, _STREAMED_BYTES * (2 if is_packed else 1)),
            *_VALUES_PER_THREAD[self.target.backend],
            overlap=overlap,
        )

    @cached_property
    def _sums_static_byte_columns(self) -> bool:
        problem = self.problem
        return (
            problem.is_static and problem.is_column_reduction and sums_bytes(problem, self.target)
        )

    def _vectors(self, width: int, thread_bytes: int) -> int:
        return min(thread_bytes // (width * self.problem.element_bytes), 16)

    def _needs_overlap(self, width: int) -> bool:
        """Runs overlap where they do not divide their axis and edges cannot serve."""
        problem, axis = self.problem, self.problem.vector_axis
        if axis is None or axis == problem.kept:
            return False
        if problem.is_column_reduction and problem.element_bytes >= 4:
            return False  # Single words already load at full speed.
        return allows_overlap(problem) and not problem.shape[axis].is_multiple_of(width)

    def _geometry(self, schedule: ReductionSchedule) -> Geometry:
        return Geometry(self.problem, schedule, self.target)
