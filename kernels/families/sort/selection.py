"""Finds the first k entries of long rows, in one pass over the keys.

A workgroup streams through a chunk, and collects the entries that could still be among the first.
When it runs out of room, a radix selection keeps the best k, and so tightens the bound for the
rest. A second launch selects among the chunks' winners, and a network puts those in order.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from ridgeline.ir import sizes
from ridgeline.ir.dtypes import I1, I32, I64
from ridgeline.ir.sizes import Size, less, size, total
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    add_all,
    allocate_shared,
    assign,
    constant,
    loop,
    loop_while,
    minimum,
    values_of,
    when,
)
from ridgeline.kernels.builder.atomics import atomic
from ridgeline.kernels.builder.kernel import flat_grid, flat_workgroup
from ridgeline.kernels.families.family import Launch
from ridgeline.kernels.families.sort.entries import (
    Entry,
    EntryArray,
    Operands,
    Rows,
    Scratch,
    last_entry,
    precedes,
)
from ridgeline.kernels.families.sort.network import Network
from ridgeline.kernels.families.sort.schedule import DIGIT_BITS, DIGITS, Packing, SortSchedule
from ridgeline.kernels.tile.collectives import workgroup_scan
from ridgeline.targets.gpus import Target

_WORKGROUPS_PER_UNIT = 6
_LEAST_SPARE_ROOM = 512
# A network sorts this many winners in less time than a second selection takes.
_SORTED_AT_ONCE = 1024
_NETWORK_THREADS = 256


def pool_entries(schedule: SortSchedule) -> int:
    """The winners so far, those that may join them before the next selection, and a tile."""
    return schedule.kept + max(schedule.kept // 2, _LEAST_SPARE_ROOM) + schedule.tile


@dataclass(frozen=True)
class Selection:
    operands: Operands
    target: Target

    @cached_property
    def chunks(self) -> Size:
        """Enough to fill the chip, but with no more winners in all than a chunk has keys."""
        rowwise = self.operands.problem.rowwise
        wanted = size(self.target.compute_units * _WORKGROUPS_PER_UNIT)
        ratio = rowwise.length // sizes.maximum(rowwise.kept, 1)
        root = 1 + total(less(4 ** (bit + 1) - 1, ratio) * 2**bit for bit in range(10))
        most = sizes.minimum(root, rowwise.length.ceil_div(self.operands.schedule.tile))
        return sizes.maximum(sizes.minimum(wanted // sizes.maximum(rowwise.row_count, 1), most), 1)

    @property
    def reselects(self) -> Size:
        """1 where the chunks' winners are too many to sort at once."""
        return less(self._capacity, self.chunks * self.operands.problem.rowwise.kept)

    @property
    def _capacity(self) -> int:
        return max(self.operands.schedule.kept, _SORTED_AT_ONCE)

    def launches(self) -> list[Launch]:
        operands, rowwise = self.operands, self.operands.problem.rowwise
        count = self.chunks * rowwise.kept
        winners = Scratch(operands.packing, rowwise.row_count, count)
        are_many = self.reselects
        first = self._launch(operands, rowwise.length, self.chunks, winners)
        second = self._launch(winners, count, size(1), winners)
        left = sizes.choose(are_many, rowwise.kept, count)
        items = self._capacity // _NETWORK_THREADS
        network = Network(operands, winners, left, _NETWORK_THREADS, items, self.target)
        return [
            replace(first, role="select"),
            replace(second, role="reselect", when=second.when * are_many),
            replace(network.launch(), role="order"),
        ]

    def _launch(self, source: Rows, length: Size, chunks: Size, winners: Scratch) -> Launch:
        rowwise, schedule = self.operands.problem.rowwise, self.operands.schedule
        workgroups, dtype = rowwise.row_count * chunks, self.operands.row_type
        grid = flat_grid(workgroups, self.target)

        def body(kernel: Kernel) -> None:
            workgroup, parts = flat_workgroup(kernel, grid, dtype), kernel.size(chunks, I32)
            with when(workgroup < kernel.size(workgroups, dtype)):
                row, chunk = workgroup // parts, (workgroup % parts).to(I64)
                begin, end = (
                    (edge * kernel.size(length) // parts).to(schedule.position_type)
                    for edge in (chunk, chunk + 1)
                )
                pool = _Pool(kernel, source.packing, schedule, kernel.size(rowwise.kept, I32))
                pool.collect(source, row, begin, end)
                for rank in loop(kernel.thread(), pool.kept, schedule.threads, rolled=True):
                    place = chunk.to(I32) * pool.kept + rank
                    winners.store(kernel, row, place, pool.entries.load(rank))

        return Launch(
            body,
            source.read_buffers,
            winners.written_buffers,
            schedule.threads,
            grid,
            when=less(0, rowwise.after.points),
            occupancy=schedule.occupancy or None,
            host_sizes=(chunks,),
        )


class _Pool:
    """Candidates in shared memory, in no order. All that are not after the `bound` are here."""

    def __init__(
        self, kernel: Kernel, packing: Packing, schedule: SortSchedule, kept: Value
    ) -> None:
        self.kept = kept
        self.entries = EntryArray.shared(packing, pool_entries(schedule))
        self._kernel, self._packing, self._schedule = kernel, packing, schedule
        self._winners = EntryArray.shared(packing, schedule.kept)
        self._count, self._histogram = allocate_shared(I32, 1), allocate_shared(I32, DIGITS)
        self._found = allocate_shared(I32, 3)
        self._bound = [Variable(word) for word in last_entry(packing)]

    def collect(self, source: Rows, row: Value, begin: Value, end: Value) -> None:
        """Leaves the first `kept` entries of this chunk at the start of `entries`."""
        kernel, threads, tile = self._kernel, self._schedule.threads, self._schedule.tile
        self._restart()
        for start in loop(begin, end, tile, carry=self._bound):
            positions = [start + kernel.thread() + item for item in range(0, tile, threads)]
            entries = [source.load(kernel, row, minimum(at, end - 1)) for at in positions]
            admitted = [
                (at < end) & self._admits(entry)
                for at, entry in zip(positions, entries, strict=True)
            ]
            self._append(entries, admitted)
            kernel.barrier()
            count = self._count.load(0)
            kernel.barrier()
            is_due = (count > pool_entries(self._schedule) - tile) | (start + tile >= end)
            with when(is_due & (count > self.kept), carry=self._bound):
                self._tighten(count)
                self._drop_losers(count)

    def _restart(self) -> None:
        with when(self._kernel.thread() == 0):
            self._count.store(0, constant(0))
        self._kernel.barrier()

    def _admits(self, entry: Entry) -> Value:
        return ~precedes(values_of(self._bound), entry)

    def _append(self, entries: list[list[Value]], admitted: list[Value]) -> None:
        count = add_all([flag.to(I32) for flag in admitted])
        with when(count > 0):
            slot = atomic(self._kernel, "add", self._count, 0, count)
            for entry, flag in zip(entries, admitted, strict=True):
                with when(flag):
                    self.entries.store(slot, entry)
                slot += flag.to(I32)

    def _tighten(self, count: Value) -> None:
        """Finds the bound digit by digit, until just `kept` entries are within it."""
        rank, is_exact = Variable(self.kept), Variable(constant(0, I1))
        assign(self._bound, last_entry(self._packing))
        for number in range(len(self._bound)):
            self._tighten_word(number, count, rank, is_exact)

    def _tighten_word(self, number: int, count: Value, rank: Variable, is_exact: Variable) -> None:
        """The bound's digits that are not yet known are all ones."""
        kernel, bound, threads = self._kernel, self._bound[number], self._schedule.threads
        word = bound.value.dtype
        shift = Variable(constant(word.bits - DIGIT_BITS, word))
        carry = [bound, shift, rank, is_exact]
        for _ in loop_while(lambda: ~is_exact.value & (shift.value >= 0), carry=carry):
            self._histogram.store(kernel.thread(), constant(0))
            kernel.barrier()
            for slot in loop(kernel.thread(), count, threads):
                entry = self.entries.load(slot)
                differing = (entry[number] ^ bound.value) >> shift.value
                is_rival = differing >> DIGIT_BITS == 0
                for own, known in zip(entry[:number], self._bound, strict=False):
                    is_rival &= own == known.value
                with when(is_rival):
                    atomic(kernel, "add", self._histogram, ~differing.to(I32) & DIGITS - 1, 1)
            kernel.barrier()
            digit, before, within = self._digit_at(rank.value)
            bound.value ^= (digit ^ DIGITS - 1).to(word) << shift.value
            rank.value -= before
            is_exact.value = rank.value == within
            shift.value -= DIGIT_BITS

    def _digit_at(self, rank: Value) -> list[Value]:
        """The digit of the entry of this rank, from 1, and how many have a lower one and this."""
        kernel, digit = self._kernel, self._kernel.thread()
        within = self._histogram.load(digit)
        before, _ = workgroup_scan(kernel, DIGITS, within)
        with when((before < rank) & (rank <= before + within)):
            for at, value in enumerate((digit, before, within)):
                self._found.store(at, value)
        kernel.barrier()
        return self._found.load(0, 3).elements()

    def _drop_losers(self, count: Value) -> None:
        kernel, threads = self._kernel, self._schedule.threads
        self._restart()
        for slot in loop(kernel.thread(), count, threads):
            entry = self.entries.load(slot)
            with when(self._admits(entry)):
                self._winners.store(atomic(kernel, "add", self._count, 0, 1), entry)
        kernel.barrier()
        for slot in loop(kernel.thread(), self.kept, threads, rolled=True):
            self.entries.store(slot, self._winners.load(slot))
        kernel.barrier()
