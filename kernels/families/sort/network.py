"""Sorts rows of up to a tile with a bitonic network, in registers.

A row is padded to a power of two and spread over as many threads as it needs. Threads exchange
entries by shuffles within a wave, and through shared memory beyond one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ridgeline.ir.dtypes import I32
from ridgeline.ir.sizes import Size, less, total
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    assign,
    constant,
    loop,
    maximum,
    minimum,
    values_of,
)
from ridgeline.kernels.builder.kernel import flat_grid, flat_workgroup
from ridgeline.kernels.families.family import Launch
from ridgeline.kernels.families.sort.entries import (
    Entry,
    EntryArray,
    Operands,
    Rows,
    load_padded,
    precedes,
)
from ridgeline.kernels.tile.collectives import either
from ridgeline.targets.gpus import Target


@dataclass(frozen=True)
class Network:
    """Sorts the first `length` entries of each row of `source` into the results."""

    operands: Operands
    source: Rows
    length: Size
    threads: int
    items: int
    target: Target

    @staticmethod
    def of(operands: Operands, target: Target) -> "Network":
        """For the problem's own rows."""
        schedule, length = operands.schedule, operands.problem.rowwise.length
        return Network(operands, operands, length, schedule.threads, schedule.items, target)

    @cached_property
    def levels(self) -> Size:
        """A row has 2 to the power of this many threads."""
        return total(self._doublings)

    @cached_property
    def workgroups(self) -> Size:
        halves = (more * (self.threads >> level + 1) for level, more in enumerate(self._doublings))
        return self.operands.problem.rowwise.row_count.ceil_div(self.threads - total(halves))

    def launch(self) -> Launch:
        return Launch(
            self._body,
            (*self.source.read_buffers, *self.operands.read_buffers),
            self.operands.written_buffers,
            self.threads,
            flat_grid(self.workgroups, self.target),
            when=less(0, self.operands.problem.rowwise.after.points),
            host_sizes=(self.levels,),
        )

    @property
    def _doublings(self) -> list[Size]:
        return [less(self.items << level, self.length) for level in range(_log2(self.threads))]

    def _body(self, kernel: Kernel) -> None:
        dtype, thread = self.operands.row_type, kernel.thread()
        levels, grid = kernel.size(self.levels, I32), flat_grid(self.workgroups, self.target)
        rows = kernel.size(self.operands.problem.rowwise.row_count, dtype)
        held_rows = constant(self.threads) >> levels
        first_row = flat_workgroup(kernel, grid, dtype) * held_rows
        row = minimum(first_row + (thread >> levels), rows - 1)

        # An entry knows its position, so it may start in any thread.
        member = thread & (constant(1) << levels) - 1
        positions = [member + (constant(item) << levels) for item in range(self.items)]
        entries = load_padded(kernel, self.source, row, positions, kernel.size(self.length, I32))
        shared = EntryArray.shared(self.operands.packing, self.threads * (self.items + 1))
        ordered = self._sort(kernel, entries, member, shared)

        # One more entry for each thread keeps neighbours in different banks.
        for item, entry in enumerate(ordered):
            shared.store(thread * (self.items + 1) + item, entry)
        kernel.barrier()
        kept = kernel.size(self.operands.problem.rowwise.kept, I32)
        results = minimum(rows - first_row, held_rows).to(I32) * kept
        for result in loop(thread, results, self.threads):
            held_row, rank = result // kept, result % kept
            slot = (held_row * self.items << levels) + rank
            entry = shared.load(slot + slot // self.items)
            self.operands.store(kernel, first_row + held_row, rank, entry)

    def _sort(
        self, kernel: Kernel, entries: Sequence[Entry], member: Value, shared: EntryArray
    ) -> list[Entry]:
        """Every other run must descend. Its threads invert their bits, and so all sort upwards."""
        held = _Held(_exchanged(_inverted(entries, member & 1), _odd_even_sort(self.items)))
        if self.levels == 0:
            return held.entries
        wave_levels, thread = _log2(self.target.wave_size), kernel.thread()
        for level in loop(0, kernel.size(self.levels, I32), carry=held.words, rolled=True):
            held.entries = _inverted(held.entries, (member >> level ^ member >> level + 1) & 1)
            far_stages = maximum(level + 1 - wave_levels, 0)
            if self.levels.high > wave_levels:
                for stage in loop(0, far_stages, carry=held.words, rolled=True):
                    distance = constant(1) << level - stage
                    theirs = self._through(kernel, shared, held.entries, thread ^ distance)
                    held.keep_half(theirs, is_upper=(thread & distance) != 0)
            for stage in loop(far_stages, level + 1, carry=held.words, rolled=True):
                distance = constant(1) << level - stage
                theirs = [[kernel.shuffle(w, "xor", distance) for w in e] for e in held.entries]
                held.keep_half(theirs, is_upper=(thread & distance) != 0)
            held.entries = _exchanged(held.entries, _bitonic_merge(self.items))
        return held.entries

    def _through(
        self, kernel: Kernel, shared: EntryArray, entries: Sequence[Entry], partner: Value
    ) -> list[list[Value]]:
        starts = range(0, self.items * self.threads, self.threads)
        for start, entry in zip(starts, entries, strict=True):
            shared.store(kernel.thread() + start, entry)
        kernel.barrier()
        theirs = [shared.load(partner + start) for start in starts]
        kernel.barrier()
        return theirs


class _Held:
    """A thread's entries, as variables that a loop can carry."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._variables = [[Variable(word) for word in entry] for entry in entries]
        self.words = [word for entry in self._variables for word in entry]

    @property
    def entries(self) -> list[Entry]:
        return [values_of(entry) for entry in self._variables]

    @entries.setter
    def entries(self, entries: Sequence[Entry]) -> None:
        assign(self.words, [word for entry in entries for word in entry])

    def keep_half(self, theirs: Sequence[Entry], is_upper: Value) -> None:
        pairs = zip(self.entries, theirs, strict=True)
        self.entries = [either(precedes(own, other) ^ is_upper, own, other) for own, other in pairs]


def _inverted(entries: Sequence[Entry], bit: Value) -> list[Entry]:
    return [[word ^ -bit for word in entry] for entry in entries]


def _exchanged(entries: Sequence[Entry], pairs: Iterator[tuple[int, int]]) -> list[Entry]:
    result = list(entries)
    for low, high in pairs:
        first, second = result[low], result[high]
        result[low] = either(precedes(second, first), second, first)
        # A second choice would become a maximum, which compares 64-bit words anew.
        result[high] = [
            a ^ b ^ least for a, b, least in zip(first, second, result[low], strict=True)
        ]
    return result


def _bitonic_merge(count: int) -> Iterator[tuple[int, int]]:
    for level in reversed(range(_log2(count))):
        yield from ((low, low | 1 << level) for low in range(count) if not low >> level & 1)


def _odd_even_sort(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's other network, which has fewer comparisons but is less regular."""
    for level in range(_log2(count)):
        run = 1 << level
        for distance in (run >> stage for stage in range(level + 1)):
            for low in range(count - distance):
                is_within = low // (2 * run) == (low + distance) // (2 * run)
                if is_within and bool(low & distance) == (distance != run):
                    yield low, low + distance


def _log2(power: int) -> int:
    return power.bit_length() - 1
