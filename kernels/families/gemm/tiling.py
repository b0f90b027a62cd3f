"""A gemm cut into tiles of its result, and into steps of K."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from ridgeline.ir.dispatch import Buffer, Shape
from ridgeline.ir.dtypes import I32
from ridgeline.ir.sizes import Size, SizeLike, product, size
from ridgeline.kernels.builder import Kernel, Value, loop, maximum, minimum, select, when
from ridgeline.kernels.builder.kernel import coordinates, flat_grid, flat_workgroup
from ridgeline.kernels.families.family import Launch
from ridgeline.kernels.families.gemm.problem import GemmProblem
from ridgeline.kernels.families.gemm.row_groups import Group, RowGroups, chosen_matrix
from ridgeline.kernels.tile.addressing import Corner
from ridgeline.kernels.tile.collectives import uniform
from ridgeline.kernels.tile.epilogue import EpilogueTile
from ridgeline.kernels.tile.scheduler import in_bands
from ridgeline.targets.gpus import Target

_BAND_ROWS = 2048


@dataclass(frozen=True)
class Tile:
    """The block of the result from (`row`, `column`) on, and its `steps` steps of K from `k` on.

    `chosen` is the operands' first batch coordinate, if data chooses that. A `group`'s tile stores
    only that group's rows.
    """

    split: Value
    batch: Sequence[Value]
    row: Value
    column: Value
    k: Value
    steps: Value
    chosen: Sequence[Value] = ()
    group: Group | None = None

    def moved(self, rows: Value, columns: Value) -> "Tile":
        return replace(self, row=self.row + rows, column=self.column + columns)

    def choosing(self, matrix: Value, count: Value) -> "Tile":
        """One of `count`. Without a matrix there are no steps."""
        exists = matrix < count
        steps, chosen = select(exists, self.steps, 0), select(exists, matrix, 0)
        return replace(self, steps=steps, chosen=[chosen])

    def corners(self, k: Value) -> tuple[Corner, Corner]:
        """Of its operands A and B."""
        batch, is_ragged = (*self.chosen, *self.batch), self.group is not None
        return Corner(batch, self.row, k, is_ragged), Corner(batch, self.column, k)


@dataclass(frozen=True)
class Tiling:
    """Cuts a problem into tiles of `rows` by `columns`, and K into steps of `depth`.

    Tiles go in bands that are `height` tiles high, or else tall enough to share operands in L2.
    """

    problem: GemmProblem
    rows: int
    columns: int
    depth: int
    height: SizeLike | None = None

    @property
    def groups(self) -> RowGroups | None:
        choice = self.problem.choice
        return RowGroups(choice, self.rows, self.band) if choice and choice.rows else None

    @property
    def count(self) -> Size:
        """Where rows are grouped, it only bounds the `exact_count` for sorted ones."""
        down = self.groups.sorted_tiles if self.groups else self.problem.m.ceil_div(self.rows)
        return product(self._outer) * down * self._across

    def exact_count(self, kernel: Kernel) -> Size | Value:
        if not self.groups:
            return self.count
        return self.groups.tiles(kernel) * kernel.size(product(self._outer) * self._across, I32)

    @property
    def reads(self) -> tuple[Buffer, ...]:
        """What finding a tile takes."""
        if self.groups:
            return self.groups.buffers
        return self.problem.choice.expression.read_buffers if self.problem.choice else ()

    def launches(self) -> list[Launch]:
        """Those that must come before the product."""
        return [self.groups.launch()] if self.groups else []

    def tile(self, kernel: Kernel, number: Value) -> Tile:
        if self.groups:
            return self._grouped_tile(kernel, self.groups, number)
        down, across = self.problem.m.ceil_div(self.rows), self._across
        split, *batch, place = coordinates(kernel, number, (*self._outer, down * across))
        height = self.band if self.height is None else self.height
        row, column = in_bands(kernel, place, down, across, height)
        k, steps = self._steps(kernel, split)
        tile = Tile(split, batch, row * self.rows, column * self.columns, k, steps)
        if not (choice := self.problem.choice):
            return tile
        matrix = uniform(kernel, chosen_matrix(kernel, choice, batch))
        return tile.choosing(matrix, kernel.size(choice.count, I32))

    def grid(self, target: Target) -> Shape:
        """With a workgroup for each tile."""
        return flat_grid(self.count, target)

    @contextmanager
    def own_tile(self, kernel: Kernel) -> Iterator[Tile]:
        """Workgroups of the `grid` that have none skip the block. Unsorted rows may repeat it."""
        grid = self.grid(kernel.target)
        own, count = flat_workgroup(kernel, grid, I32), self.exact_count(kernel)
        if isinstance(count, Value):
            for number in loop(own, count, kernel.size(product(grid), I32), rolled=True):
                yield self.tile(kernel, number)
                kernel.barrier()
            return
        with nullcontext() if grid == (count,) else when(own < kernel.size(count, I32)):
            yield self.tile(kernel, own)

    def epilogue(self, kernel: Kernel, tile: Tile) -> EpilogueTile:
        corner = (tile.split, *tile.batch), tile.row, tile.column
        has_row = tile.group.has if tile.group else None
        result = self.problem.result
        return EpilogueTile(kernel, result, *corner, self.rows, self.columns, has_row=has_row)

    def _grouped_tile(self, kernel: Kernel, groups: RowGroups, number: Value) -> Tile:
        outer = kernel.size(product(self._outer), I32)
        split, *batch = coordinates(kernel, number % outer, self._outer)
        group, row, column = groups.tile(kernel, number // outer, kernel.size(self._across, I32))
        k, steps = self._steps(kernel, split)
        tile = Tile(split, batch, row, column * self.columns, k, steps, group=group)
        return tile.choosing(group.number, kernel.size(groups.choice.count, I32))

    def _steps(self, kernel: Kernel, split: Value) -> tuple[Value, Value]:
        """Where a split starts along K, and how many steps it has."""
        p = self.problem
        all_steps = p.k.ceil_div(self.depth)
        steps = kernel.size(all_steps.ceil_div(p.splits), I32)
        first = split * steps
        if not all_steps.is_multiple_of(p.splits):
            steps = maximum(minimum(steps, kernel.size(all_steps, I32) - first), 0)
        return first * self.depth, steps

    @property
    def _outer(self) -> Shape:
        return (size(self.problem.splits), *self.problem.batch)

    @property
    def _across(self) -> Size:
        return self.problem.n.ceil_div(self.columns)

    @property
    def band(self) -> int:
        return max(_BAND_ROWS // self.rows, 1)
