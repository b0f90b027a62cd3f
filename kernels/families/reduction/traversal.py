"""The points of a job that one thread visits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ridgeline.ir.dispatch import row_major_strides
from ridgeline.ir.dtypes import I32, DType
from ridgeline.ir.sizes import Size, size
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    allocate_shared,
    constant,
    index_type,
    loop,
    maximum,
    minimum,
    select,
    when,
)
from ridgeline.kernels.builder.kernel import flat_grid, flat_workgroup, unravel
from ridgeline.kernels.expression.evaluation import locate
from ridgeline.kernels.expression.steps import Layout, Position, Read
from ridgeline.kernels.families.reduction.all_reduce import ThreadGroup
from ridgeline.kernels.families.reduction.problem import ReductionProblem
from ridgeline.kernels.families.reduction.schedule import Geometry
from ridgeline.kernels.families.reduction.slots import SharedRows, Slot
from ridgeline.kernels.hardware.nvidia.ptx import commit_copies, wait_for_copies
from ridgeline.kernels.tile.prefetch import prefetch_ahead

# Overlapping runs this near the end of a job may have less than a vector of memory after them.
_LAST_RUNS = 2


class Traversal:
    """A job is cut into tiles, in which the threads of a group take the runs round-robin.

    The workgroups that share a job interleave its tiles, and this one is `part` of `parts`.
    `totals` grows as passes finish, and every slot sees it. The groups of a workgroup take the jobs
    of one `batch`.
    """

    def __init__(
        self, kernel: Kernel, geometry: Geometry, batch: Value, shared_rows: SharedRows | None
    ) -> None:
        self._kernel, self._geometry, self.shared_rows = kernel, geometry, shared_rows
        problem, schedule = geometry.problem, geometry.schedule
        index = batch.dtype
        self._vector_width = schedule.vector_width if schedule.vector_width > 1 else None
        self.group = ThreadGroup.of(kernel, geometry)
        self.totals: list[Value] = []
        self._hoisted: dict[int, Value] = {}
        self.state_width = self._vector_width if problem.is_column_reduction else None

        self.part = kernel.workgroup() % schedule.cluster
        self.parts = constant(schedule.cluster)
        if schedule.split:
            self.part, self.parts = kernel.workgroup(2), kernel.workgroup_count(2)

        # A group past the last job repeats that job and stores nothing, so that all reach barriers.
        self._first_job = batch * self.group.count
        job = self._first_job + self.group.number
        jobs = kernel.size(geometry.jobs, index)
        self._has_job = None
        per_workgroup = schedule.threads * geometry.rounds
        is_full = (geometry.jobs * geometry.threads_per_row).is_multiple_of(per_workgroup)
        if len(row_grid(geometry)) > 1 or not is_full:
            self._has_job, job = job < jobs, minimum(job, jobs - 1)
        self._outer = unravel(kernel, job, geometry.shape[: problem.kept])
        self._outer[-1] *= self.state_width or 1
        if schedule.overlap and problem.is_column_reduction:
            self._outer[-1] = self._moved_back(self._outer[-1])
        rows = Layout(size(0), row_major_strides(problem.shape[: problem.kept]))
        self.row, self.column = locate(kernel, rows, self._outer), self._outer[-1]

        # Positions along a row are cheaper in 32 bits, and a row that stays on the chip is short.
        is_short = schedule.in_registers or schedule.staged or schedule.shared_tiles
        self._along = along = I32 if is_short else index_type(geometry.longest_row * 2)
        self._head, self._runs = constant(0, along), kernel.size(geometry.runs, along)
        if geometry.has_head and problem.anchor:
            start = locate(kernel, problem.anchor, [*self._outer, self._head]).to(along)
            length = kernel.size(problem.length, along)
            self._head = minimum(-start & (schedule.vector_width - 1), length)
            if geometry.shifted_reads:
                # Their runs are cut out of aligned vectors, which must not pass the row's end.
                length = maximum(length & -schedule.vector_width, self._head)
            self._runs = (length - self._head) // schedule.vector_width
        if schedule.overlap:
            self._runs = maximum(self._runs - _LAST_RUNS, 0)
        copied = geometry.copied_reads if schedule.shared_tiles else []
        self._copies = {r: allocate_shared(r.dtype, geometry.copied_points) for r in copied}
        self._held = (
            self._tile(self._first_run, constant(0, along)) if schedule.in_registers else None
        )

    def hoist(self, steps: Sequence[int]) -> None:
        """Works out what `steps` need once for the row, if loops walk that in shared memory.

        LLVM would repeat a norm's division and root in each loop, or even in each tile.
        """
        schedule = self._geometry.schedule
        if schedule.shared_tiles or (schedule.staged and not schedule.in_registers):
            row, fixed = self.whole_row(), self._geometry.problem.row_steps(steps)
            self._hoisted |= {step: row.value(step) for step in fixed}

    def tiles(self, steps: Sequence[int], carry: Sequence[Variable] = ()) -> Iterator[list[Slot]]:
        """This thread's slots in each of its tiles, with the reads for `steps` under way."""
        if self._held is not None:
            yield self._fetch(self._held, steps)
            return
        schedule = self._geometry.schedule
        if schedule.staged:
            for run in loop(self.group.rank, self._runs, self.group.size, carry=carry):
                yield self._fetch([self._run(run)], steps)
            return
        if schedule.shared_tiles:
            wait_for_copies(pending=0)
            for slots in self._copied_tiles(carry):
                yield self._fetch(slots, steps)
            return
        stride = self._tile_stride
        if not self._peels:
            for first in loop(self._first_run, self._runs, stride, carry=carry):
                yield self._fetch(self._tile(first, first), steps)
            return
        rest = Variable(self._first_run)
        end = self._runs - self.group.size * (schedule.vectors - 1)
        for first in loop(rest.value, end, stride, carry=[rest, *carry]):
            yield self._fetch(self._tile(first, None), steps)
            rest.value = first + stride
        with when(rest.value < self._runs, carry=carry):
            yield self._fetch(self._tile(rest.value, rest.value), steps)

    def prefetch(self, steps: Sequence[int]) -> None:
        """Starts the reads for `steps` of a row that stays on the chip, ahead of other work."""
        self._fetch(self._held or [], steps)
        if self._copies:
            for slots in self._copied_tiles():
                for slot in slots:
                    slot.start_copies()
            commit_copies()

    def edges(self, carry: Sequence[Variable] = ()) -> Iterator[Slot]:
        """This thread's share of what the tiles leave out at the ends of the job."""
        if self._geometry.schedule.overlap:
            yield from self.runs_from(self._runs, carry)
        if not self._geometry.has_edges:
            return
        first, stride = self._rank_in_job
        covered = self._runs * self._geometry.schedule.vector_width
        count = self._kernel.size(self._geometry.problem.length, self._along) - covered
        for edge in loop(first, count.to(I32), stride, carry=carry, rolled=True):
            yield self._slot([select(edge < self._head, edge, edge + covered)], None)

    def runs_from(self, start: Value, carry: Sequence[Variable]) -> Iterator[Slot]:
        """This thread's share of the job's last few runs."""
        first, stride = self._rank_in_job
        end = self._kernel.size(self._geometry.runs, self._along)
        for run in loop(start.to(self._along) + first, end, stride, carry=carry, rolled=True):
            yield self._run(run)

    def prefetch_later_rows(self) -> None:
        """Run-time sizes take registers, which leaves too few workgroups to hide all-reduces."""
        kernel, problem = self._kernel, self._geometry.problem
        length = kernel.size(problem.length)
        share = (length * self.group.count).ceil_div(self.parts)
        for first, *_ in problem.dense:
            if isinstance(first, Read):
                prefetch_ahead(kernel, first, self._first_job * length + self.part * share, share)

    def whole_row(self) -> Slot:
        """Evaluates what is the same along the row."""
        problem = self._geometry.problem
        origin = [constant(0, self._along)] * (len(problem.shape) - problem.kept)
        return self._slot(origin, self.state_width)

    @contextmanager
    def storing(self, condition: Value | None = None) -> Iterator[None]:
        """Runs its body where `condition` holds and the job is this group's own."""
        present = [each for each in (condition, self._has_job) if each is not None]
        if not present:
            yield
            return
        with when(present[0] & present[-1]):
            yield

    @property
    def _rank_in_job(self) -> tuple[Value, Value]:
        """This thread's place among all those that share the job, and their number."""
        return self.part * self.group.size + self.group.rank, self.parts * self.group.size

    @property
    def _peels(self) -> bool:
        """Whether whole tiles get a loop of their own, free of tests.

        Those cost most where a run is one element, or overlaps and has many states: an argmax, or
        bytes at run-time addresses. Those loops take too many registers unless they are capped.
        """
        problem, schedule = self._geometry.problem, self._geometry.schedule
        if not problem.is_column_reduction or problem.sweeps > 1:
            return False
        is_dynamic_bytes = problem.element_bytes == 1 and problem.length.static is None
        has_states = len(problem.terms) > 1 or is_dynamic_bytes
        is_capped = schedule.overlap and schedule.occupancy > 0
        is_costly = schedule.vector_width == 1 or (has_states and is_capped)
        return is_costly and not self._is_always_present(schedule.vectors - 1)

    @property
    def _first_run(self) -> Value:
        schedule = self._geometry.schedule
        tile = self.group.size * (1 if schedule.in_registers else schedule.vectors)
        return (self.part * tile + self.group.rank).to(self._along)

    @property
    def _tile_stride(self) -> Value:
        return (self.parts * self.group.size * self._geometry.schedule.vectors).to(self._along)

    def _copied_tiles(self, carry: Sequence[Variable] = ()) -> Iterator[list[Slot]]:
        schedule = self._geometry.schedule
        place = Variable(self._kernel.thread() * schedule.vector_width)
        bounds = self._first_run, self._runs, self._tile_stride
        for first in loop(*bounds, carry=[place, *carry], rolled=True):
            slots = self._tile(first, first)
            for slot in slots:
                slot.copies, slot.place = self._copies, place.value
                place.value += schedule.threads * schedule.vector_width
            yield slots

    def _tile(self, first: Value, spare: Value | None) -> list[Slot]:
        """`spare` is a run that exists, for the slots that fall past the end, if any can."""
        schedule, slots = self._geometry.schedule, []
        # A cluster's workgroups share a row in registers evenly, however much of the tile it fills.
        step = self.group.size * (schedule.cluster if schedule.in_registers else 1)
        for vector in range(schedule.vectors):
            run, present = first + step * vector, None
            if spare is not None and not self._is_always_present(vector):
                present = run < self._runs
                run = select(present, run, spare)
            slots.append(self._run(run))
            slots[-1].present, slots[-1].is_last = present, not schedule.overlap
        return slots

    def _is_always_present(self, vector: int) -> bool:
        geometry, schedule = self._geometry, self._geometry.schedule
        tile = geometry.threads_per_row * schedule.vectors
        if schedule.in_registers:
            end = geometry.threads_per_row * schedule.cluster * (vector + 1)
            return end.high <= geometry.runs.low - geometry.has_head
        is_ragged = geometry.has_edges or schedule.overlap
        return vector == 0 or (not is_ragged and geometry.runs.is_multiple_of(tile))

    def _run(self, number: Value) -> Slot:
        problem, schedule = self._geometry.problem, self._geometry.schedule
        inner = unravel(self._kernel, number, self._geometry.shape[problem.kept :])
        if problem.is_column_reduction:
            return self._slot(inner, self._vector_width)
        start = inner.pop() * schedule.vector_width + self._head
        if not schedule.overlap:
            return self._slot([*inner, start], self._vector_width)
        moved = self._moved_back(start)
        slot = self._slot([*inner, moved], self._vector_width)
        slot.stale = (start - moved).to(I32)
        return slot

    def _moved_back(self, start: Value) -> Value:
        geometry = self._geometry
        last = geometry.problem.shape[geometry.axis] - geometry.schedule.vector_width
        return minimum(start, self._kernel.size(last, start.dtype))

    def _slot(self, inner: Sequence[Value], width: int | None) -> Slot:
        geometry = self._geometry
        return Slot(
            self._kernel,
            geometry.problem.expression,
            [*self._outer, *inner],
            geometry.axis,
            width,
            placeholders=self.totals,
            geometry=geometry,
            shared_rows=self.shared_rows,
        ).given(self._hoisted)

    def _fetch(self, slots: list[Slot], steps: Sequence[int]) -> list[Slot]:
        """Starts the reads that come from memory. What all rows share is in the cache."""
        problem = self._geometry.problem
        for step in problem.expression.needed_for(*steps):
            read = problem.expression.steps[step]
            if isinstance(read, Read) and not problem.is_shared(read):
                for slot in slots:
                    slot.value(step)
        return slots


def traversals(kernel: Kernel, geometry: Geometry) -> Iterator[Traversal]:
    """One for each batch of jobs that this workgroup takes, in which each group has one job."""
    schedule, index = geometry.schedule, _index_type(geometry.problem)
    workgroup = flat_workgroup(kernel, row_grid(geometry), index) // schedule.cluster
    if not schedule.staged:
        yield Traversal(kernel, geometry, workgroup, None)
        return
    shared_rows, rounds = SharedRows(kernel, geometry, workgroup), kernel.size(geometry.rounds, I32)
    shared_rows.fill()
    for turn in loop(0, rounds):
        yield Traversal(kernel, geometry, workgroup * rounds + turn, shared_rows)
    if geometry.problem.point_writes:
        shared_rows.drain()


def row_grid(geometry: Geometry) -> tuple[Size, ...]:
    """The first one or two dimensions of the grid. The third counts the splits."""
    return flat_grid(geometry.workgroups * geometry.schedule.cluster, geometry.target)


def _index_type(problem: ReductionProblem) -> DType:
    expression = problem.expression
    buffers = (
        buffer.elements for buffer in (*expression.read_buffers, *expression.written_buffers)
    )
    positions = (step.layout for step in expression.steps if isinstance(step, Position))
    reaches = (layout.reach(problem.shape) for layout in positions)
    return index_type(problem.rows, problem.length, *buffers, *reaches)
