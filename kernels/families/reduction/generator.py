"""The kernel: reduce a row once for each pass, and then store what the totals give."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import product

from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import I32, I64
from ridgeline.ir.sizes import Size, SizeLike, size
from ridgeline.kernels.builder import Kernel, Value, assign, loop, select, values_of, when
from ridgeline.kernels.expression.numerics import widen
from ridgeline.kernels.families.family import Launch, scratch_buffer
from ridgeline.kernels.families.reduction.all_reduce import Reducer, Stretch, state_types
from ridgeline.kernels.families.reduction.byte_sums import add_bytes
from ridgeline.kernels.families.reduction.schedule import Geometry, power_of_two_above
from ridgeline.kernels.families.reduction.slots import Slot
from ridgeline.kernels.families.reduction.traversal import Traversal, row_grid, traversals
from ridgeline.kernels.tile.collectives import State, either
from ridgeline.targets.gpus import MOST_THREADS

_PARTIALS_IN_FLIGHT = 4
_FINISHING_THREADS = 256


def reduction_launches(geometry: Geometry) -> list[Launch]:
    """One launch, or for split rows one for each pass and one that finishes."""
    passes = len(geometry.problem.passes)
    if not geometry.schedule.split:
        return [
            _ReductionKernel(geometry, geometry.splits, finished_passes=0).launch(
                "", geometry.applies
            )
        ]
    kernels = {
        f"pass{n}": _ReductionKernel(geometry, geometry.splits, n, is_last=False)
        for n in range(passes)
    }
    lines = geometry.bundled_lines
    partials = geometry.splits * lines
    kernels["finish"] = _ReductionKernel(
        _finishing(geometry, partials), partials, passes, bundled_lines=lines
    )
    return [each.launch(role, geometry.applies) for role, each in kernels.items()]


@dataclass(frozen=True)
class _ReductionKernel:
    """Earlier launches left partial states of the first `finished_passes`, `splits` for each row.

    If they took `bundled_lines` at a time, they also left out the lines that make no whole bundle.
    """

    geometry: Geometry
    splits: Size
    finished_passes: int
    is_last: bool = True
    bundled_lines: SizeLike = 1

    def body(self, kernel: Kernel) -> None:
        for traversal in traversals(kernel, self.geometry):
            self._do_job(kernel, traversal)

    def _do_job(self, kernel: Kernel, traversal: Traversal) -> None:
        problem = self.geometry.problem
        self._prefetch(traversal)
        for number, reductions in enumerate(problem.passes):
            reducer = Reducer(problem.expression, reductions)
            if number < self.finished_passes:
                state = self._reduce_partials(kernel, traversal, reducer, number)
            else:
                state = _reduce_row(traversal, reducer)
            ends_launch = number == self.finished_passes and not self.is_last
            is_read_by_all = number + 1 < problem.sweeps and not ends_launch
            state = traversal.group.all_reduce(reducer, state, for_all=is_read_by_all)
            if ends_launch:
                self._store_partials(kernel, traversal, state)
                return
            traversal.totals += state
        self._store_rows(traversal)
        if problem.point_writes:
            self._store_points(kernel, traversal)

    def launch(self, role: str, applies: Size) -> Launch:
        geometry, schedule = self.geometry, self.geometry.schedule
        expression = geometry.problem.expression
        partials = [buffer for n in range(self.finished_passes) for buffer in self._partials(n)]
        staging = (geometry.rounds, geometry.staged_rows) if schedule.staged else ()
        return Launch(
            self.body,
            reads=(*expression.read_buffers, *partials),
            writes=expression.written_buffers
            if self.is_last
            else self._partials(self.finished_passes),
            threads=schedule.threads,
            grid=(*(*row_grid(geometry), size(1))[:2], geometry.splits),
            role=role,
            when=applies,
            cluster=schedule.cluster,
            occupancy=schedule.occupancy or None,
            host_sizes=(geometry.threads_per_row, self.splits, *staging),
        )

    def _prefetch(self, traversal: Traversal) -> None:
        problem = self.geometry.problem
        traversal.prefetch([*problem.terms, *(write.step for write in problem.point_writes)])
        if problem.sweeps > 1 and problem.length.static is None:
            traversal.prefetch_later_rows()
        if self.geometry.reads_early:
            for slots in traversal.tiles(()):
                for slot in slots:
                    slot.prefetch()

    def _store_rows(self, traversal: Traversal) -> None:
        problem = self.geometry.problem
        if problem.row_writes:
            with traversal.storing((traversal.group.rank | traversal.part) == 0):
                row = traversal.whole_row()
                # A result that starts from its own old value is read before any is stored.
                for write in problem.row_writes:
                    row.value(write.step)
                for write in problem.row_writes:
                    row.store(write)

    def _store_points(self, kernel: Kernel, traversal: Traversal) -> None:
        geometry = self.geometry
        if traversal.shared_rows:
            kernel.barrier()  # Results overwrite the rows that spare groups read too.
        with traversal.storing():
            steps = [write.step for write in geometry.problem.point_writes]
            traversal.hoist(steps)
            for slots in traversal.tiles(steps):
                if not geometry.shifted_reads or geometry.is_even == 0:
                    self._store_slots(slots)
                    continue
                # A branch for each read would make it wait for the one before.
                with when(kernel.size(geometry.is_even, I32) != 0) as even:
                    self._store_slots([slot.knowing(is_even=True) for slot in slots])
                with even.otherwise():
                    self._store_slots([slot.knowing(is_even=False) for slot in slots])
            for edge in traversal.edges():
                self._store_slots([edge])

    def _store_slots(self, slots: Sequence[Slot]) -> None:
        writes = self.geometry.problem.point_writes
        if self.geometry.schedule.shared_tiles:
            # Weights come from L2, and a branch would part their loads. Repeats do no harm.
            for slot, write in product(slots, writes):
                slot.value(write.step)
            for slot, write in product(slots, writes):
                slot.store(write)
            return
        # Outside the branches, what is the same along the row is computed once for all of them.
        for write in writes:
            slots[0].value(write.step)
        for slot in slots:
            with nullcontext() if slot.present is None else when(slot.present):
                for write in writes:
                    slot.store(write)

    def _partials(self, number: int) -> tuple[Buffer, ...]:
        problem = self.geometry.problem
        first = sum(
            len(reduction.terms)
            for reductions in problem.passes[:number]
            for reduction in reductions
        )
        dtypes = state_types(problem.expression, problem.passes[number])
        elements = problem.rows * self.splits
        return tuple(scratch_buffer(first + n, dtype, elements) for n, dtype in enumerate(dtypes))

    def _partial_index(self, kernel: Kernel, traversal: Traversal, split: Value) -> Value:
        """Neighbouring threads of the next launch read neighbouring partial states."""
        problem, splits = self.geometry.problem, kernel.size(self.splits, I32)
        if not problem.is_column_reduction:
            return traversal.row.to(I64) * splits + split
        matrix = (traversal.row - traversal.column).to(I64) * splits
        return matrix + split * kernel.size(problem.shape[problem.kept - 1]) + traversal.column

    def _store_partials(self, kernel: Kernel, traversal: Traversal, state: State) -> None:
        overlap = self.geometry.schedule.overlap
        with traversal.storing(traversal.group.rank == 0):
            index = self._partial_index(kernel, traversal, traversal.part)
            for buffer, value in zip(self._partials(self.finished_passes), state, strict=True):
                kernel.memory(buffer).store(index, value, 1 if overlap else None)

    def _reduce_partials(
        self, kernel: Kernel, traversal: Traversal, reducer: Reducer, number: int
    ) -> State:
        group, state = traversal.group, reducer.start(traversal.state_width)
        splits = kernel.size(self.splits, I32)
        memories = [kernel.memory(buffer) for buffer in self._partials(number)]
        if self.bundled_lines != 1:
            lines = self.geometry.problem.length
            for slot in traversal.runs_from(kernel.size(lines - lines % self.bundled_lines), state):
                assign(state, _accumulate(traversal, reducer, values_of(state), slot))
        for first in loop(group.rank, splits, group.size * _PARTIALS_IN_FLIGHT, carry=state):
            for ahead in range(_PARTIALS_IN_FLIGHT):
                split = first + group.size * ahead
                index = self._partial_index(kernel, traversal, select(split < splits, split, first))
                theirs = [memory.load(index, traversal.state_width) for memory in memories]
                ours = values_of(state)
                assign(state, either(split < splits, reducer.merge(ours, theirs), ours))
        return values_of(state)


def _reduce_row(traversal: Traversal, reducer: Reducer) -> State:
    """The state of this thread's share of the row."""
    traversal.hoist(reducer.terms)
    ends = reducer.start(traversal.state_width)
    for edge in traversal.edges(carry=ends):
        assign(ends, _accumulate(traversal, reducer, values_of(ends), edge))
    state = reducer.start(traversal.state_width)
    for slots in traversal.tiles(reducer.terms, carry=state):
        for slot in slots:
            assign(state, _accumulate(traversal, reducer, values_of(state), slot))
    return reducer.merge(values_of(state), values_of(ends))


def _accumulate(traversal: Traversal, reducer: Reducer, state: State, slot: Slot) -> State:
    if (summed := add_bytes(reducer, state, slot)) is not None:
        return summed
    terms = [widen(slot.value(term)).broadcast(slot.vector_width) for term in reducer.terms]
    points: list[Stretch] = [(terms, None)]
    if traversal.state_width is None:
        points = [([term[i] for term in terms], fresh) for i, fresh in enumerate(slot.fresh)]
    return either(slot.present, reducer.accumulate(state, points), state)


def _finishing(geometry: Geometry, partials: Size) -> Geometry:
    """The last launch of a split. If it only merges partials, its groups are sized to those."""
    problem = geometry.unbundled
    if problem.point_writes:
        return geometry
    # Neighbouring groups share sectors, unless that would leave units idle.
    has_many_rows = problem.rows.high > geometry.target.compute_units
    groups = 8 if problem.is_column_reduction and has_many_rows else 1
    # A dynamic count's bound is seldom reached, and many states would outgrow shared memory.
    may_grow = partials.static is not None and len(problem.terms) == 1
    most = MOST_THREADS if may_grow else _FINISHING_THREADS
    wanted = size(partials.high).ceil_div(_PARTIALS_IN_FLIGHT)
    per_row = power_of_two_above(wanted, most // groups).high
    threads = max(per_row * groups, _FINISHING_THREADS)
    schedule = replace(geometry.schedule, threads=threads, threads_per_row=per_row, vector_width=1)
    schedule = replace(schedule, split=False, overlap=False, bundled=False, occupancy=0)
    return replace(geometry, schedule=schedule)
