"""A tile of queries at run time: where it lies, and which blocks of keys it has to visit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ridgeline.ir.dtypes import I1, I32
from ridgeline.ir.sizes import Size, product
from ridgeline.kernels.builder import Kernel, Operand, Value, constant, maximum, select
from ridgeline.kernels.builder.kernel import coordinates
from ridgeline.kernels.families.attention.block_lists import BlockLists
from ridgeline.kernels.families.attention.schedule import Tiling
from ridgeline.kernels.families.attention.visibility import Queries
from ridgeline.kernels.tile.epilogue import EpilogueTile
from ridgeline.kernels.tile.matrices import Epilogue
from ridgeline.kernels.tile.scheduler import band_height, longest_first


class Block(NamedTuple):
    """The keys from `key` on. Unless it `is_masked`, the mask is neutral throughout."""

    key: Value
    is_masked: Value


@dataclass(frozen=True)
class Tile:
    """It visits the blocks from `begin` up to `end`, or those at these places in its `listed`."""

    kernel: Kernel
    tiling: Tiling
    split: Value
    batch: Sequence[Value]
    queries: Queries
    begin: Value
    end: Value
    listed: Value | None

    @staticmethod
    def numbered(kernel: Kernel, tiling: Tiling, number: Value) -> Tile:
        whole, split = coordinates(kernel, number, (tiling.whole_tiles, tiling.splits))
        head, query_tile = _place(kernel, tiling, whole)
        batch = coordinates(kernel, head, tiling.batch)
        queries = Queries.of(kernel, tiling, query_tile)
        if tiling.schedule.scans_mask:
            lists = BlockLists(tiling)
            listed = lists.start(kernel, batch, query_tile)
            begin, end = constant(0), lists.length(kernel, listed)
        else:
            listed, (begin, end) = None, queries.blocks()
        if tiling.splits != 1:
            count, splits = maximum(end - begin, 0), kernel.size(tiling.splits, I32)
            begin, end = (begin + count * part // splits for part in (split, split + 1))
        return Tile(kernel, tiling, split, batch, queries, begin, end, listed)

    @property
    def steps(self) -> Value:
        """At least one, which spares the kernels a path of their own for a tile without keys."""
        return maximum(self.end - self.begin, 1)

    def block(self, step: Operand) -> Block:
        """After the last come blocks beyond all keys, which load as zeros and have no weight."""
        kernel, tiling, place = self.kernel, self.tiling, self.begin + step
        number, is_masked = place, constant(tiling.problem.scores.mask is not None, I1)
        if self.listed is not None:
            number, is_masked = BlockLists(tiling).entry(kernel, self.listed, place)
        exists = place < self.end
        number = select(exists, number, kernel.size(tiling.blocks, I32) + 1)
        return Block(number * tiling.schedule.tile_n, is_masked & exists)

    def of(self, matrices: Epilogue, columns: int, column: Operand = 0) -> EpilogueTile:
        """Its rows of `matrices`, which may be the splits of `Tiling.batch`."""
        tiling = self.tiling
        batch = (self.split, *self.batch)[-len(matrices.batch) :]
        rows = tiling.tile_queries * tiling.pack
        corner = self.queries.first * tiling.pack, constant(0) + column
        is_padded = rows < tiling.schedule.tile_m
        return EpilogueTile(self.kernel, matrices, batch, *corner, rows, columns, is_padded)


def host_sizes(tiling: Tiling) -> tuple[Size, ...]:
    """What would cost each thread a long division."""
    return tiling.splits, tiling.tiles, _band(tiling)


def _place(kernel: Kernel, tiling: Tiling, number: Value) -> tuple[Value, Value]:
    """A tile's head, and its number there. Tiles in flight together share their keys in L2."""
    heads = product(tiling.batch)
    if not tiling.is_triangular:
        head, query_tile = coordinates(kernel, number, (heads, tiling.query_tiles))
        return head, query_tile
    return longest_first(kernel, number, heads, tiling.query_tiles, _band(tiling))


def _band(tiling: Tiling) -> Size:
    return band_height(product(tiling.batch), tiling.query_tiles, tiling.workers)
