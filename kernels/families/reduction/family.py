"""The reduction family: a few variants that between them serve every size."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TypeAlias

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Dispatch, Opaque
from ridgeline.ir.sizes import Size, SizeLike, covering, divides, less, size
from ridgeline.kernels.families.estimates import Estimator, Features
from ridgeline.kernels.families.family import Launch, Request, RuledFamily, Variant
from ridgeline.kernels.families.reduction.estimates import ESTIMATOR, reduction_features
from ridgeline.kernels.families.reduction.generator import reduction_launches
from ridgeline.kernels.families.reduction.matching import (
    ARG_COMPARE,
    extents_of,
    is_foreign,
    match_reduction,
)
from ridgeline.kernels.families.reduction.problem import VECTOR_BYTES, ReductionProblem
from ridgeline.kernels.families.reduction.schedule import (
    FITTED,
    MOST_THREADS,
    Geometry,
    ReductionSchedule,
    allows_overlap,
    can_bundle,
    check_schedule,
)
from ridgeline.targets.gpus import Target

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


class ReductionFamily(RuledFamily[ReductionProblem, ReductionSchedule]):
    name = "reduction"
    schedule_type = ReductionSchedule
    forms = (ARG_COMPARE,)

    def match(self, dispatch: Dispatch, request: Request) -> ReductionProblem | None:
        return match_reduction(dispatch)

    def schedules(self, problem: ReductionProblem, target: Target) -> Sequence[ReductionSchedule]:
        return _tunable_schedules(problem, target)

    def rules(
        self, problem: ReductionProblem, request: Request
    ) -> Sequence[Variant[ReductionSchedule]]:
        return _choose_variants(problem, request.target, request.expected)

    def launches(
        self, problem: ReductionProblem, schedule: ReductionSchedule, target: Target
    ) -> Sequence[Launch]:
        check_schedule(problem, schedule, target)
        return reduction_launches(Geometry(problem, schedule, target))

    def features(
        self, problem: ReductionProblem, schedules: Sequence[ReductionSchedule], request: Request
    ) -> Features:
        return reduction_features(problem, schedules, request)

    def estimator(self, problem: ReductionProblem) -> Estimator:
        return ESTIMATOR

    def merges(self, producer: Dispatch, consumer: Dispatch) -> bool:
        """Two reductions over rows of one length, such as the halves of a LayerNorm.

        IREE fuses nothing into an `arg_compare`, and never sees the copy that guards an update.
        """
        if any(isinstance(op, Opaque) and op.name == ARG_COMPARE.name for op in consumer.ops):
            return producer.is_parallel
        if producer.is_copy and any(buffer.access == "readwrite" for buffer in consumer.buffers):
            return consumer.reduces
        first, second = producer.first_reduction, consumer.first_reduction
        return bool(first and second and extents_of(first)[1] == extents_of(second)[1])

    def covers(self, earlier: Dispatch, later: Dispatch) -> bool:
        """Any work around a reduction, but for transposes, whose reads would be scattered."""
        pair = earlier, later
        return (
            any(each.reduces for each in pair)
            and not any(is_foreign(op) for each in pair for op in each.ops)
            and not any(each.is_parallel and _transposes(each) for each in pair)
        )

    def allows(
        self, problem: ReductionProblem, schedule: ReductionSchedule, target: Target
    ) -> bool:
        try:
            check_schedule(problem, schedule, target)
        except Declined:
            return False
        return Geometry(problem, schedule, target).applies == 1


REDUCTION = ReductionFamily()


def _transposes(dispatch: Dispatch) -> bool:
    """Moving whole rows, as from tokens by heads to heads by tokens, does not count."""
    return any(
        len(nest.extents) - 1 in access.loops[:-1]
        for nest in dispatch.nests
        for access in (*nest.inputs, *nest.inits)
    )


def _choose_variants(
    problem: ReductionProblem, target: Target, expected: Callable[[SizeLike], int]
) -> list[Variant[ReductionSchedule]]:
    variants, unserved = [], size(1)
    for schedule, wanted in _Chooser(problem, target, expected).choices():
        serves = Geometry(problem, schedule, target).applies * wanted
        if unserved * serves != 0:
            variants.append(Variant(schedule, unserved * serves))
        unserved *= less(serves, 1)
    return variants


def _tunable_schedules(problem: ReductionProblem, target: Target) -> list[ReductionSchedule]:
    """Those that are right at every run-time size."""
    chooser = _Chooser(problem, target, lambda formula: size(formula).low)
    found = [schedule for schedule, _ in chooser.choices()]
    found += [
        replace(schedule, threads=threads, threads_per_row=FITTED, vectors=vectors, occupancy=0)
        for schedule, threads, vectors in product(found, (128, 256, 512, 1024), (1, 2, 4, 8))
        if threads <= chooser.most_threads(schedule.vector_width)
        and schedule.cluster == 1
        and not schedule.staged
    ]
    return [s for s in dict.fromkeys(found) if Geometry(problem, s, target).applies == 1]


@dataclass(frozen=True)
class _Chooser:
    problem: ReductionProblem
    target: Target
    expected: Callable[[SizeLike], int]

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
        width, extent = VECTOR_BYTES // max(widths), problem.shape[problem.vector_axis]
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
        problem = self.problem
        is_one = len(problem.leading_streams) - len(problem.point_writes) == 1
        return is_one and problem.element_bytes <= 4

    def _staged(self) -> Iterator[_Choice]:
        """In short rows of odd lengths, edges would take more instructions than the runs do."""
        problem, length = self.problem, self.problem.length
        # An operand that bypassed the staging would be read with gaps between threads.
        is_dense = sum(map(len, problem.dense)) >= max(len(problem.leading_streams), 1)
        if not is_dense or problem.is_column_reduction:
            return
        widest = min(VECTOR_BYTES // problem.element_bytes, 8)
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
        yield schedule, (1 - divides(widest, length)) * is_short * is_large

    def _bundled(self) -> ReductionSchedule | None:
        problem = self.problem
        width = VECTOR_BYTES // problem.element_bytes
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
        yield self._paired(base)
        for cluster in _CLUSTERS:
            yield self._paired(replace(base, threads_per_row=base.threads, cluster=cluster))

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
        if tier := next(tiers, None):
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
        is_static = (problem.rows * problem.length).static is not None
        room = _CAPPED_STATES if is_static else max(schedule.vector_width, 2)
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
        return ReductionSchedule(
            min(_THREADS, self.most_threads(width)),
            FITTED,
            width,
            self._vectors(width, _STREAMED_BYTES),
            *_VALUES_PER_THREAD[self.target.backend],
            overlap=self._needs_overlap(width),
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
