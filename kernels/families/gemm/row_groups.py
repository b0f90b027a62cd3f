"""The tiles of a gemm whose rows choose their matrices, which a launch of its own lists.

A group is the rows with one choice. Its tiles reach from its first row to its last, and store only
its own. So sorted rows are multiplied once, and rows in any order are right.
"""

from dataclasses import dataclass

from ridgeline.ir import sizes
from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import I32, I64
from ridgeline.ir.sizes import Size, product, size
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    allocate_shared,
    constant,
    from_elements,
    loop,
    maximum,
    minimum,
    select,
    when,
)
from ridgeline.kernels.builder.atomics import atomic
from ridgeline.kernels.builder.kernel import coordinates
from ridgeline.kernels.expression.evaluation import Run
from ridgeline.kernels.families.family import Launch, scratch_buffer
from ridgeline.kernels.families.gemm.problem import ROW_CHOICES, ROW_TILES, Choice
from ridgeline.kernels.tile.collectives import uniform, workgroup_scan

_THREADS = 1024
_ENTRY_WORDS = 4
_NO_GROUP = -1


def chosen_matrix(kernel: Kernel, choice: Choice, point: list[Value]) -> Value:
    """Its number, or the count of them for any choice that is out of range."""
    run = Run(kernel, choice.expression, [at.to(I64) for at in point])
    number, count = run.value(choice.step).to(I64), kernel.size(choice.count)
    return select(number < 0, count, minimum(number, count)).to(I32)


@dataclass(frozen=True)
class Group:
    """The rows that chose the matrix of this `number`. They all lie before `stop`."""

    kernel: Kernel
    choices: Buffer
    number: Value
    stop: Value

    def has(self, row: Value) -> Value:
        return self.kernel.memory(self.choices).load(row) == self.number


@dataclass(frozen=True)
class RowGroups:
    """For tiles of `tile_rows`, which go column by column through a `band` of one group's.

    The list starts with its length. Each row of tiles has an entry there, which describes its
    band: the group, the first row, the group's end, and the band's first entry.
    """

    choice: Choice
    tile_rows: int
    band: int

    @property
    def buffers(self) -> tuple[Buffer, Buffer]:
        """Each row's choice, and the list."""
        entries = 1 + self._groups * self._rows.ceil_div(self.tile_rows)
        return (
            scratch_buffer(ROW_CHOICES, I32, sizes.maximum(self._rows, 1)),
            scratch_buffer(ROW_TILES, I32, entries * _ENTRY_WORDS),
        )

    @property
    def sorted_tiles(self) -> Size:
        """At least as many rows of tiles as sorted rows take."""
        return self._rows // self.tile_rows + self._groups

    def launch(self) -> Launch:
        reads = self.choice.expression.read_buffers
        return Launch(self._list, reads, self.buffers, _THREADS, (size(1),), role="group")

    def tiles(self, kernel: Kernel) -> Value:
        """How many rows of them there are."""
        return uniform(kernel, kernel.memory(self.buffers[1]).load(0))

    def tile(self, kernel: Kernel, index: Value, across: Value) -> tuple[Group, Value, Value]:
        """Its group, its first row, and its number among the `across` tiles of a row."""
        choices, tiles = self.buffers
        entry = kernel.memory(tiles).load((1 + index // across) * _ENTRY_WORDS, _ENTRY_WORDS)
        number, row, stop, first = uniform(kernel, entry).elements()
        height = minimum((stop - row).ceil_div(self.tile_rows), self.band)
        within = index - first * across
        group = Group(kernel, choices, number, stop)
        return group, row + within % height * self.tile_rows, within // height

    def _list(self, kernel: Kernel) -> None:
        """A thread lists the tiles of one group. The last group has the rows without a matrix."""
        tiles, listed = kernel.memory(self.buffers[1]), Variable(constant(0))
        groups = kernel.size(self.choice.count + 1, I32)
        for lowest in loop(0, groups, _THREADS, carry=[listed]):
            start, stop = self._bounds(kernel, lowest)
            count = maximum(stop - start, 0).ceil_div(self.tile_rows)
            before, total = workgroup_scan(kernel, _THREADS, count)
            first = listed.value + before
            for number in loop(0, count, rolled=True):
                band = number - number % self.band
                entry = lowest + kernel.thread(), start + band * self.tile_rows, stop, first + band
                tiles.store((1 + first + number) * _ENTRY_WORDS, from_elements(entry))
            listed.value += total
        with when(kernel.thread() == 0):
            tiles.store(0, listed.value)

    def _bounds(self, kernel: Kernel, lowest: Value) -> tuple[Value, Value]:
        """Of the group that is this thread's, from `lowest` on. Only a change of choice counts."""
        thread, rows = kernel.thread(), kernel.size(self._rows, I32)
        starts, stops = (allocate_shared(I32, _THREADS) for _ in range(2))
        starts.store(thread, rows)
        stops.store(thread, constant(0))
        kernel.barrier()
        for row in loop(thread, rows, _THREADS):
            before, own, after = (self._choice_of(kernel, row + step) for step in (-1, 0, 1))
            kernel.memory(self.buffers[0]).store(row, own)
            is_in_turn = (own >= lowest) & (own - lowest < _THREADS)
            with when(is_in_turn & (own != before)):
                atomic(kernel, "min", starts, own - lowest, row)
            with when(is_in_turn & (own != after)):
                atomic(kernel, "max", stops, own - lowest, row + 1)
        kernel.barrier()
        return starts.load(thread), stops.load(thread)

    def _choice_of(self, kernel: Kernel, row: Value) -> Value:
        inside = maximum(minimum(row, kernel.size(self._rows - 1, I32)), 0)
        chosen = chosen_matrix(kernel, self.choice, coordinates(kernel, inside, self.choice.rows))
        return select(row == inside, chosen, _NO_GROUP)

    @property
    def _rows(self) -> Size:
        return product(self.choice.rows)

    @property
    def _groups(self) -> Size:
        """At most so many have rows."""
        return sizes.minimum(self.choice.count + 1, self._rows)
