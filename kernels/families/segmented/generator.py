"""The two kernels of a segmented reduction.

The first walks tiles of items, and finishes the segments that begin and end in one. What a tile has
before its first end is its *head*, and after its last its *tail*. The second joins those up.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import I1, I32, I64
from ridgeline.ir.sizes import Size, less
from ridgeline.kernels.builder import (
    Kernel,
    Memory,
    Value,
    Variable,
    allocate_shared,
    assign,
    constant,
    loop,
    loop_while,
    maximum,
    minimum,
    select,
    values_of,
    when,
)
from ridgeline.kernels.expression.numerics import carried_type
from ridgeline.kernels.families.family import Launch
from ridgeline.kernels.families.segmented.schedule import SegmentedSchedule, Tiling
from ridgeline.kernels.families.segmented.segments import NONE, Item, Segments
from ridgeline.kernels.families.segmented.teams import States, Teams, launch_teams
from ridgeline.kernels.tile.collectives import State, either, first_thread_where
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES

# Scratch is an array of `i64`, and is shared out in units that keep every vector aligned.
UNIT_WORDS = WIDEST_ACCESS_BYTES // I64.bytes
# One workgroup sums all the partials of a huge segment, so it has many loads in flight.
_JOINING = SegmentedSchedule(threads=512, unroll=8, tile=1024)


@dataclass(frozen=True)
class SegmentedReduction:
    segments: Segments
    tiling: Tiling

    @property
    def scratch_units(self) -> Size:
        return self.tiling.tiles * self.tiling.blocks * self.record_units[-1]

    @cached_property
    def record_units(self) -> list[int]:
        """Where the parts of a tile's record end: its first end, then each value of its states."""
        segments, ends = self.segments, [1]
        widths = [segments.vector_width * carried_type(segments.dtype).bytes]
        for width in widths + [segments.index_type.bytes] * segments.counts:
            ends.append(ends[-1] + -(-2 * self.tiling.lanes.high * width // WIDEST_ACCESS_BYTES))
        return ends

    def launches(self, scratch: Buffer, start: Size) -> list[Launch]:
        """They use `scratch_units` of `scratch` from `start` on, which the caller must bind."""
        tiling = self.tiling

        def launch(work: Callable[[_Workgroup], None], own: Tiling, count: Size) -> Launch:
            def body(kernel: Kernel, number: Value, block: Value) -> None:
                work(_Workgroup(kernel, self, own, scratch, start, number, block))

            plain = launch_teams(self.segments, own, count, body)
            return replace(plain, host_sizes=(*plain.host_sizes, tiling.share, tiling.tiles, start))

        joining = replace(tiling, schedule=_JOINING)
        join = launch(_Workgroup.join_tiles, joining, tiling.tiles.ceil_div(joining.teams))
        return [
            launch(_Workgroup.walk_tile, tiling, tiling.tiles),
            replace(join, role="join", when=join.when * less(1, tiling.tiles)),
        ]


class _Workgroup(Teams):
    def __init__(
        self,
        kernel: Kernel,
        plan: SegmentedReduction,
        own: Tiling,
        scratch: Buffer,
        start: Size,
        number: Value,
        block: Value,
    ) -> None:
        super().__init__(kernel, plan.segments, own, number, block)
        self.scratch, self.record_units = scratch, plan.record_units
        sizes = start, plan.tiling.share, plan.tiling.blocks, plan.tiling.tiles
        self.start, self.share, self.blocks, self.tiles = (kernel.size(n, I32) for n in sizes)

    def walk_tile(self) -> None:
        segments, thread = self.segments, self.thread
        listed, heads = self._list_items(), self.shared_states()
        heads.store(thread, self.identity)
        first_end = Variable(constant(NONE, segments.index_type))
        state = [Variable(value) for value in self.identity]
        start, share = self.team * self.share, select(self.is_active, self.share, 0)
        for at in loop(start, start + share, self.unroll, carry=[first_end, *state], rolled=True):
            columns = (array.load(at, self.unroll).elements() for array in listed)
            items = [Item(*values) for values in zip(*columns, strict=True)]
            finishers = [self.finisher(item.end) for item in items]
            runs = self.read([item.source for item in items])
            for item, run, finish in zip(items, runs, finishers, strict=True):
                assign(state, segments.take(values_of(state), run, item.source, item.weight))
                with when(item.end != NONE, carry=[first_end, *state]):
                    # A team's first segment may have begun with an earlier team.
                    with when(first_end.value == NONE, carry=[first_end]) as is_first:
                        heads.store(thread, values_of(state))
                        first_end.value = item.end
                    with is_first.otherwise():
                        finish(values_of(state))
                    assign(state, self.identity)

        end, tail = first_end.value, values_of(state)
        finish = self.finisher(end)
        earlier_tails = self._share_tails(tail, end)
        is_last = self.team == self.teams - 1
        with when(self.is_active & ((end != NONE) | is_last)):
            before, is_open = earlier_tails()
            head, has_company = segments.merge(before, heads.load(thread)), self.tiles > 1
            first_ends, at, states = self._record(self.number)
            with when(is_open & has_company) as is_head:
                first_ends.store(at, end)
                states.store(self.lane, head)
            with is_head.otherwise(), when(end != NONE):
                finish(head)
            with when(is_last & has_company):
                tail = either(end != NONE, tail, segments.merge(before, tail))
                states.store(self.lanes + self.lane, tail)

    def join_tiles(self) -> None:
        """Each team has a tile. They all help with the one segment that comes from before those."""
        segments, first = self.segments, self.number * self.teams
        tile = first + self.team
        exists = self.is_active & (tile < self.tiles)
        own = [Variable(v) for v in (constant(NONE, segments.index_type), *self.identity * 2)]
        with when(exists, carry=own):
            first_ends, at, states = self._record(tile)
            head, tail = (states.load(self.lane + skip) for skip in (0, self.lanes))
            assign(own, [first_ends.load(at), *head, *tail])
        end, *both = values_of(own)
        head, tail = both[: len(self.identity)], both[len(self.identity) :]

        with when(first_thread_where(self.kernel, self.threads, end != NONE) < self.threads):
            finish = self.finisher(end)
            begun, partials = self._last_end_before(first), self.shared_states()
            with when(self.is_active):
                partials.store(self.thread, self._sum_of_tails(begun + self.team, first))
            earlier_tails = self._share_tails(tail, end)
            with when(end != NONE):
                before, is_open = earlier_tails()
                helpers = select(is_open, minimum(first - begun, self.teams), 0)
                finish(self.with_partials(segments.merge(before, head), partials, helpers))

    def _list_items(self) -> list[Memory]:
        """The tile's items in shared memory, as an array for each field."""
        capacity = self.tiling.capacity
        first = self.number.to(self.segments.index_type) * (self.teams * self.share)
        items = self.segments.items(self.kernel, self.threads, first, capacity)
        rows = [[v for v in (i.source, i.end, i.weight) if v is not None] for i in items]
        arrays = [allocate_shared(value.dtype, capacity) for value in rows[0]]
        for step, row in enumerate(rows):
            for array, value in zip(arrays, row, strict=True):
                array.store(self.thread + step * self.threads, value)
        self.kernel.barrier()
        return arrays

    def _share_tails(self, tail: State, end: Value) -> Callable[[], tuple[State, Value]]:
        """A barrier. It gives a way to sum the earlier teams' tails, back to the last end.

        That also tells whether it met no end.
        """
        tails, ends = self.shared_states(), allocate_shared(I1, self.threads)
        tails.store(self.thread, tail)
        ends.store(self.thread, end != NONE)
        self.kernel.barrier()

        def earlier_tails() -> tuple[State, Value]:
            other, is_open = Variable(self.thread - self.lanes), Variable(constant(1, I1))
            total = [Variable(value) for value in self.identity]
            carry = [other, is_open, *total]
            for _ in loop_while(lambda: is_open.value & (other.value >= 0), carry=carry):
                assign(total, self.segments.merge(tails.load(other.value), values_of(total)))
                is_open.value = ~ends.load(other.value)
                other.value -= self.lanes
            return values_of(total), is_open.value

        return earlier_tails

    def _last_end_before(self, tile: Value) -> Value:
        """The last earlier tile that has an end, or else tile 0."""
        last, is_open = Variable(tile), Variable(constant(1, I1))
        for _ in loop_while(lambda: is_open.value & (last.value > 0), carry=[last, is_open]):
            first_ends, at, _ = self._record(maximum(last.value - 1 - self.thread, 0))
            nearest = first_thread_where(self.kernel, self.threads, first_ends.load(at) != NONE)
            is_open.value = nearest == self.threads
            last.value = maximum(last.value - minimum(nearest + 1, self.threads), 0)
        return last.value

    def _sum_of_tails(self, start: Value, stop: Value) -> State:
        """Of every tile that is a multiple of the teams on from `start`."""
        total = [Variable(value) for value in self.identity]
        for first in loop(start, stop, self.teams * self.unroll, carry=total, rolled=True):
            tiles = [first + self.teams * step for step in range(self.unroll)]
            records = (self._record(minimum(tile, stop - 1))[2] for tile in tiles)
            tails = [states.load(self.lanes + self.lane) for states in records]
            for tile, tail in zip(tiles, tails, strict=True):
                merged = self.segments.merge(values_of(total), tail)
                assign(total, either(tile < stop, merged, values_of(total)))
        return values_of(total)

    def _record(self, tile: Value) -> tuple[Memory, Value, States]:
        """Where a tile's first end is, and its states: each lane's head, then each lane's tail."""
        *starts, units = self.record_units
        unit = (tile * self.blocks + self.block).to(I64) * units + self.start
        dtypes = self.segments.index_type, *(value.dtype for value in self.identity)
        first_end, *parts = (
            (self.kernel.memory(self.scratch, t), (unit + skip) * (WIDEST_ACCESS_BYTES // t.bytes))
            for t, skip in zip(dtypes, (0, *starts), strict=True)
        )
        return *first_end, States(parts, self.identity)
