"""How rows are divided among threads."""

import math
from dataclasses import dataclass
from functools import cached_property

from ridgeline.errors import Declined
from ridgeline.formats.picks import setting
from ridgeline.ir.sizes import Size, SizeLike, divides, less, maximum, minimum, product, size, total
from ridgeline.kernels.expression.steps import Layout, Read
from ridgeline.kernels.families.reduction.bundles import bundle, can_bundle, starts_aligned
from ridgeline.kernels.families.reduction.problem import (
    ReductionProblem,
)
from ridgeline.targets.gpus import LARGEST_I32_INDEX, MOST_THREADS, WIDEST_ACCESS_BYTES, Target

FITTED = 0

# Neighbouring threads cover at least this many bytes, so that every sector they fetch is used.
_SEGMENT_BYTES = 128
# From this width on, bundled lines are not whole segments, so neighbours cover several.
_WIDE = 512
_SEGMENTS_IF_WIDE = 4
# With so many bundles, the lines that are left over take no time to speak of.
_TALL = 1024
# Registers for this many values of each operand are affordable from the kernel's start.
_FEW_VALUES = 24
_MOST_SPLITS = 4096
_LONGEST_OVERLAPPED_ROW = LARGEST_I32_INDEX // 2 - 1
# What one asynchronous copy can move.
_COPY_BYTES = (4, 8, 16)
# So many rows of any length and type make up whole vectors.
_FEWEST_STAGED_ROWS = WIDEST_ACCESS_BYTES


@dataclass(frozen=True)
class ReductionSchedule:
    """`threads_per_row` threads share a row, and each holds `vectors` runs at a time.

    That number is a power of two, or `FITTED` to be worked out from the run-time sizes. A row
    `in_registers` stays there from pass to pass. A row also spreads over a `cluster` of workgroups,
    or is `split` among workgroups that meet in a later launch. A split adds a workgroup only if
    each thread keeps `min_values_per_thread`, and always to stay under `max_values_per_thread`.
    With `overlap`, runs need not divide their axis: the last one moves back to end with it.
    With `shared_tiles`, a row stays in shared memory, so many times `vectors` runs for each thread.
    `staged` rows pass through shared memory, where each thread takes up to `vectors` runs.
    A `bundled` split of columns takes several lines of the matrix as one, if its width is odd.
    Registers are shared out so that `occupancy` workgroups fit a unit; 0 leaves it to the compiler.
    """

    threads: int = setting("threads")
    threads_per_row: int = setting("threads_per_row")
    vector_width: int = setting("vector_width")
    vectors: int = setting("vectors")
    min_values_per_thread: int = setting("min_values_per_thread")
    max_values_per_thread: int = setting("max_values_per_thread")
    in_registers: bool = setting("in_registers", False)
    cluster: int = setting("cluster", 1)
    split: bool = setting("split", False)
    overlap: bool = setting("overlap", False)
    staged: bool = setting("staged", False)
    bundled: bool = setting("bundled", False)
    occupancy: int = setting("occupancy", 0)
    shared_tiles: int = setting("shared_tiles", 0)


@dataclass(frozen=True)
class Geometry:
    """A schedule laid over a problem, as formulas of the run-time sizes.

    A job is what one group of threads reduces: a row, or in a column reduction a vector of them.
    """

    unbundled: ReductionProblem
    schedule: ReductionSchedule
    target: Target

    @cached_property
    def problem(self) -> ReductionProblem:
        """The problem as the threads see it."""
        if not self.schedule.bundled:
            return self.unbundled
        return bundle(self.unbundled, self.bundled_lines, self.schedule.vector_width)

    @cached_property
    def bundled_lines(self) -> Size:
        """Enough to make whole runs, or whole segments where a matrix is narrow and tall."""
        if not self.schedule.bundled:
            return size(1)
        vector_width, (width, lines) = self.schedule.vector_width, self.unbundled.shape[-2:]
        segment = vector_width * _SEGMENT_BYTES // WIDEST_ACCESS_BYTES
        is_tall = less(vector_width, width) * less(width, _WIDE) * less(segment * _TALL, lines)
        if width.static is not None:
            short, long = (
                count // math.gcd(count, width.static) for count in (vector_width, segment)
            )
            return short + is_tall * (long - short)
        count = vector_width + is_tall * (segment - vector_width)
        return maximum(count * (1 - divides(vector_width, width)), 1)

    @property
    def axis(self) -> int:
        """The axis along which a run's elements lie."""
        return (
            self.problem.kept - 1
            if self.problem.is_column_reduction
            else len(self.problem.shape) - 1
        )

    @cached_property
    def shape(self) -> tuple[Size, ...]:
        """The problem's shape, counted in runs."""
        shape, width = list(self.problem.shape), self.schedule.vector_width
        shape[self.axis] = (shape[self.axis] + (width - 1) * self.schedule.overlap) // width
        return tuple(shape)

    @cached_property
    def jobs(self) -> Size:
        return product(self.shape[: self.problem.kept])

    @cached_property
    def runs(self) -> Size:
        """The whole runs in a job. One that has a head may have one fewer."""
        return product(self.shape[self.problem.kept :])

    @cached_property
    def has_edges(self) -> bool:
        """Whether the runs leave single points at a row's ends."""
        problem = self.problem
        is_line = self.axis == problem.kept and not self.schedule.overlap
        return is_line and problem.anchor is not None and self.is_even != 1

    @property
    def has_head(self) -> bool:
        """Whether some of those come first, so that runs start where memory is aligned."""
        return self.has_edges and not self.schedule.staged

    @property
    def reads_early(self) -> bool:
        """Whether even what all rows share is read at the kernel's start."""
        schedule = self.schedule
        return schedule.in_registers and schedule.vectors * schedule.vector_width <= _FEW_VALUES

    @cached_property
    def shifted_reads(self) -> list[Read]:
        """Those that all rows share from a vector's boundary on, while edges move the runs."""
        if not self.has_head or (self.reads_early and self.is_even != 0):
            return []
        return [
            read
            for read in self.problem.expression.reads
            if self.problem.is_shared(read)
            and read.layout.strides[self.axis] == 1
            and read.layout.offset.is_multiple_of(self.schedule.vector_width)
            and read.dtype.bytes * self.schedule.vector_width >= WIDEST_ACCESS_BYTES // 2
        ]

    @cached_property
    def copied_reads(self) -> list[Read]:
        """Those of the passes that can be copied to shared memory as they lie, run by run."""
        problem, width = self.problem, self.schedule.vector_width
        return [
            read
            for read in problem.term_steps
            if isinstance(read, Read)
            and not problem.is_shared(read)
            and read.layout.strides[self.axis] == 1
            and self.alignment(read.layout) == width
            and read.dtype.bits >= 8
            and read.dtype.bytes * width in _COPY_BYTES
        ]

    def alignment(self, layout: Layout) -> int:
        """What divides the start of every run in `layout`, up to a run's width."""
        if self.schedule.overlap:
            return 1
        anchor, parts = self.problem.anchor, [layout.offset, *layout.strides]
        if self.has_edges and anchor:
            parts = [a - b for a, b in zip(parts, (anchor.offset, *anchor.strides), strict=True)]
        else:
            # The schedule applies only where runs divide their axis, and so all its multiples.
            extent = self.problem.shape[self.axis]
            parts = [size(0) if part.is_multiple_of(extent) else part for part in parts]
        del parts[1 + self.axis]
        return math.gcd(self.schedule.vector_width, *(part.divisor for part in parts))

    @cached_property
    def threads_per_row(self) -> Size:
        schedule = self.schedule
        if schedule.threads_per_row != FITTED or schedule.split:
            return self.max_threads_per_row
        wanted = self.runs.ceil_div(schedule.vectors)
        if not (self.problem.is_column_reduction or schedule.staged):
            wanted = maximum(wanted, minimum(self.runs, self._neighbours // 2))
        elif self.problem.is_column_reduction and not schedule.in_registers:
            # The all-reduce of columns is dear, so groups grow only until the chip is busy.
            busy = size(self.chip_threads // 2).ceil_div(maximum(self.jobs, 1))
            if schedule.occupancy:
                # Rounded down, as a second wave of such long workgroups would be half empty.
                places = schedule.occupancy * schedule.threads * self.target.compute_units
                busy = size(places // 2) // maximum(self.jobs, 1) + 1
            short = (self.runs * schedule.vector_width).ceil_div(schedule.max_values_per_thread)
            wanted = minimum(wanted, maximum(busy, short))
        return minimum(power_of_two_above(wanted, schedule.threads), self.max_threads_per_row)

    @cached_property
    def max_threads_per_row(self) -> Size:
        if self.schedule.threads_per_row != FITTED:
            return size(self.schedule.threads_per_row)
        if self.schedule.staged:
            return size(self.schedule.threads // _FEWEST_STAGED_ROWS)
        side_by_side = self.jobs if self.problem.is_column_reduction else 1
        groups = power_of_two_above(side_by_side, self._neighbours)
        if self.schedule.bundled:
            wide = min(self._neighbours * _SEGMENTS_IF_WIDE, self.schedule.threads)
            groups = maximum(groups, less(_WIDE - 1, self.unbundled.shape[-2]) * wide)
        return size(self.schedule.threads) // groups

    @cached_property
    def workgroups(self) -> Size:
        """Those that it takes to give every job a group."""
        return (self.jobs * self.threads_per_row).ceil_div(self.schedule.threads * self.rounds)

    @cached_property
    def rounds(self) -> Size:
        """The jobs that a group does in turn. One tiny row each would be too little to load."""
        schedule = self.schedule
        if not schedule.staged or schedule.threads_per_row != FITTED or self.problem.point_writes:
            return size(1)
        room = size(schedule.vectors * schedule.vector_width)
        return maximum(room // maximum(self.problem.length, 1), 1)

    @property
    def staged_rows(self) -> Size:
        """Those of one workgroup."""
        return self.rounds * (size(self.schedule.threads) // self.threads_per_row)

    @cached_property
    def values_per_thread(self) -> Size:
        """What each thread of the largest group takes of a job that is not split."""
        return self.runs * self.schedule.vector_width // self.max_threads_per_row

    @cached_property
    def splits(self) -> Size:
        schedule, values = self.schedule, self.values_per_thread
        if not schedule.split:
            return size(1)
        filling = size(self.chip_threads // 2 // schedule.threads) // maximum(self.workgroups, 1)
        affordable = minimum(filling, values // schedule.min_values_per_thread)
        wanted = maximum(affordable, values.ceil_div(schedule.max_values_per_thread))
        return maximum(minimum(wanted, _MOST_SPLITS), 1)

    @property
    def capacity(self) -> Size:
        """The most runs that a job in registers or shared memory can have."""
        schedule = self.schedule
        tile = self.max_threads_per_row * schedule.vectors
        return tile * max(schedule.shared_tiles, 1) * schedule.cluster

    @property
    def copied_points(self) -> int:
        """The room that a workgroup has for each of the `copied_reads`."""
        schedule = self.schedule
        return schedule.threads * schedule.shared_tiles * schedule.vectors * schedule.vector_width

    @property
    def copied_bytes(self) -> int:
        points = self.copied_points
        return points and points * sum(read.dtype.bytes for read in self.copied_reads)

    @property
    def staged_points(self) -> int:
        """The most that a workgroup's rows can have."""
        threads, length = self.schedule.threads, self.problem.length
        if length.static is not None:
            return self.staged_rows.high * length.static
        return threads * (self.schedule.vectors + 1) * self.schedule.vector_width

    @property
    def chip_threads(self) -> int:
        return self.target.compute_units * self.target.max_threads_per_unit

    @cached_property
    def longest_row(self) -> int:
        """Overlapping runs spend most instructions on their positions, so those get 32 bits.

        That takes no further variant where lines that are shorter than a run need one anyway.
        """
        schedule, length = self.schedule, self.problem.length
        has_fallback = self.problem.shape[self.axis].low < schedule.vector_width
        if schedule.overlap and has_fallback and not self.problem.is_column_reduction:
            return min(length.high, _LONGEST_OVERLAPPED_ROW)
        return length.high

    @cached_property
    def applies(self) -> Size:
        """1 at the sizes for which the schedule is right."""
        schedule = self.schedule
        extent = self.problem.shape[self.axis]
        if schedule.bundled:
            return starts_aligned(self.unbundled, schedule.vector_width)
        if schedule.overlap:
            fits = less(self.problem.length, self.longest_row + 1)
            return less(schedule.vector_width - 1, extent) * fits
        whole = 1 if self.has_edges else divides(schedule.vector_width, extent)
        fits = less(self.runs, self.capacity + 1)
        if not (schedule.in_registers or schedule.shared_tiles):
            return whole * (fits if schedule.staged else size(1))
        # A thread that has no run of its own loads the first one again, so there must be one.
        has_run = less(1 - self.is_even if self.has_head else 0, self.runs)
        return whole * has_run * fits

    @property
    def _neighbours(self) -> int:
        """The threads whose runs make up one segment of memory."""
        return max(_SEGMENT_BYTES // (self.problem.element_bytes * self.schedule.vector_width), 1)

    @cached_property
    def is_even(self) -> Size:
        """1 where every row of the anchor starts and ends on a vector's boundary."""
        parts = [self.problem.shape[self.axis]]
        if anchor := self.problem.anchor:
            parts += [anchor.offset, *anchor.strides[: self.problem.kept]]
        others = (part for part in parts[1:] if not part.is_multiple_of(parts[0]))
        return product(divides(self.schedule.vector_width, part) for part in (parts[0], *others))


def allows_overlap(problem: ReductionProblem) -> bool:
    """Two threads may then store the same result, so neither may read its old value."""
    written = problem.expression.written_buffers
    return problem.sweeps == 1 and all(r.buffer not in written for r in problem.expression.reads)


def check_schedule(problem: ReductionProblem, schedule: ReductionSchedule, target: Target) -> None:
    """Raises `Declined` for a schedule that could give a wrong result."""
    powers = (
        schedule.threads,
        schedule.threads_per_row or 1,
        schedule.vector_width,
        schedule.cluster,
    )
    counts = (schedule.vectors, schedule.min_values_per_thread, schedule.max_values_per_thread)
    is_one_group = schedule.threads_per_row == schedule.threads and not problem.is_column_reduction
    geometry = Geometry(problem, schedule, target)
    rules = {
        "threads, threads_per_row, vector_width and cluster must be powers of two": all(
            number > 0 and number.bit_count() == 1 for number in powers
        ),
        "vectors and values per thread must be positive": min(counts) > 0,
        "occupancy must fit the threads of a unit": (
            0 <= schedule.occupancy * schedule.threads <= target.max_threads_per_unit
        ),
        f"threads must cover a wave and a row, up to {MOST_THREADS}": (
            max(target.wave_size, schedule.threads_per_row) <= schedule.threads <= MOST_THREADS
        ),
        "a cluster needs Hopper, and all threads of a workgroup along one row": (
            schedule.cluster == 1 or (target.has_clusters and is_one_group)
        ),
        "a split row is neither in registers nor in a cluster": (
            not schedule.split or not (schedule.in_registers or schedule.cluster > 1)
        ),
        "overlapping runs need one streamed pass that updates nothing in place": (
            not schedule.overlap or (allows_overlap(problem) and not schedule.in_registers)
        ),
        "staging needs many whole, dense rows in each workgroup": (
            not schedule.staged
            or (
                bool(problem.dense)
                and schedule.threads_per_row * _FEWEST_STAGED_ROWS <= schedule.threads
                and schedule.cluster == 1
                and not (schedule.split or schedule.overlap or problem.is_column_reduction)
            )
        ),
        "a row stays in shared memory only on NVIDIA, where one launch streams it along memory": (
            schedule.shared_tiles == 0
            or (
                target.backend == "cuda"
                and is_one_group
                and not (schedule.in_registers or schedule.split or schedule.overlap)
            )
        ),
        "shared_tiles must fit the shared memory of a workgroup": (
            schedule.shared_tiles >= 0 and geometry.copied_bytes < target.shared_bytes_per_workgroup
        ),
        "bundles need a split of dense columns, and whole runs": (
            not schedule.bundled
            or (
                can_bundle(problem)
                and schedule.split
                and not schedule.overlap
                and geometry.problem.is_column_reduction
            )
        ),
    }
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise Declined(broken[0])


def power_of_two_above(count: SizeLike, limit: int) -> Size:
    """The least power of two that reaches `count`, up to the power of two `limit`."""
    powers = (1 << exponent for exponent in range(limit.bit_length() - 1))
    return 1 + total(less(power, count) * power for power in powers)
