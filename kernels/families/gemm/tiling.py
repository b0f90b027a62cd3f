"""A gemm cut into tiles of its result, and into steps of K."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from ridgeline.ir.dispatch import Shape
from ridgeline.ir.dtypes import I32
from ridgeline.ir.sizes import Size, size
from ridgeline.kernels.builder import Kernel, Value, maximum, minimum, when
from ridgeline.kernels.builder.kernel import coordinates, flat_grid, flat_workgroup
from ridgeline.kernels.families.gemm.problem import GemmProblem
from ridgeline.kernels.tile.addressing import Corner
from ridgeline.kernels.tile.epilogue import EpilogueTile
from ridgeline.kernels.tile.scheduler import in_bands
from ridgeline.targets.gpus import Target

_BAND_ROWS = 2048


@dataclass(frozen=True)
class Tile:
    """The block of the result from (`row`, `column`) on, and its `steps` steps of K from `k` on."""

    split: Value
    batch: Sequence[Value]
    row: Value
    column: Value
    k: Value
    steps: Value

    def moved(self, rows: Value, columns: Value) -> "Tile":
        return replace(self, row=self.row + rows, column=self.column + columns)

    def corners(self, k: Value) -> tuple[Corner, Corner]:
        """Of its operands A and B."""
        return Corner(self.batch, self.row, k), Corner(self.batch, self.column, k)


@dataclass(frozen=True)
class Tiling:
    """Cuts a problem into tiles of `rows` by `columns`, and K into steps of `depth`."""

    problem: GemmProblem
    rows: int
    columns: int
    depth: int

    @property
    def count(self) -> Size:
        p = self.problem
        return p.splits * p.batches * p.m.ceil_div(self.rows) * p.n.ceil_div(self.columns)

    def tile(self, kernel: Kernel, number: Value) -> Tile:
        p = self.problem
        down, across = p.m.ceil_div(self.rows), p.n.ceil_div(self.columns)
        shape = (size(p.splits), *p.batch, down * across)
        split, *batch, place = coordinates(kernel, number, shape)
        row, column = in_bands(kernel, place, down, across, max(_BAND_ROWS // self.rows, 1))

        all_steps = p.k.ceil_div(self.depth)
        steps = kernel.size(all_steps.ceil_div(p.splits), I32)
        first = split * steps
        if not all_steps.is_multiple_of(p.splits):
            steps = maximum(minimum(steps, kernel.size(all_steps, I32) - first), 0)
        return Tile(split, batch, row * self.rows, column * self.columns, first * self.depth, steps)

    def grid(self, target: Target) -> Shape:
        """With a workgroup for each tile."""
        return flat_grid(self.count, target)

    @contextmanager
    def own_tile(self, kernel: Kernel) -> Iterator[Tile]:
        """Workgroups of the `grid` that have none skip the block."""
        grid = self.grid(kernel.target)
        number = flat_workgroup(kernel, grid, I32)
        is_exact = grid == (self.count,)
        with nullcontext() if is_exact else when(number < kernel.size(self.count, I32)):
            yield self.tile(kernel, number)

    def epilogue(self, kernel: Kernel, tile: Tile) -> EpilogueTile:
        batch = tile.split, *tile.batch
        result = self.problem.result
        return EpilogueTile(kernel, result, batch, tile.row, tile.column, self.rows, self.columns)
