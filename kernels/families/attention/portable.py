"""Attention on `mma.sync` and MFMA, after FlashAttention-2. Each workgroup takes one tile.

Q stays in registers. Shared memory holds one block of K and one of V, and each is loaded while the
other is multiplied.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ridgeline.ir.dtypes import F32, I8, I32
from ridgeline.ir.sizes import size
from ridgeline.kernels.builder import Kernel, Value, allocate_shared, constant, loop, when
from ridgeline.kernels.builder.kernel import flat_grid, flat_workgroup
from ridgeline.kernels.expression.steps import Expression, Read
from ridgeline.kernels.families.attention.footprints import PortableFootprint
from ridgeline.kernels.families.attention.results import finish, start
from ridgeline.kernels.families.attention.schedule import padded
from ridgeline.kernels.families.attention.softmax import OnlineSoftmax, rescale, score
from ridgeline.kernels.families.attention.tiles import Tile
from ridgeline.kernels.hardware.nvidia.ptx import commit_copies, wait_for_copies
from ridgeline.kernels.tile.addressing import Corner
from ridgeline.kernels.tile.epilogue import EpilogueTile
from ridgeline.kernels.tile.loaders import AsyncLoader, RegisterLoader, ThreadLoader
from ridgeline.kernels.tile.matrices import Source
from ridgeline.kernels.tile.registers import RegisterOperand, RegisterTile
from ridgeline.kernels.tile.shared import VECTOR_BYTES
from ridgeline.kernels.tile.wave_products import (
    OperandReader,
    WaveProduct,
    column_blocks,
    row_blocks,
)


class PortableAttentionKernel:
    def __init__(
        self, kernel: Kernel, footprint: PortableFootprint, sources: Sequence[Source]
    ) -> None:
        self.kernel, self.footprint, self.sources = kernel, footprint, sources
        self.tiling, self.unit = footprint.tiling, footprint.instruction
        problem, schedule, unit = self.tiling.problem, self.tiling.schedule, self.unit
        wave_size = kernel.target.wave_size
        wave, self.lane = kernel.thread() // wave_size, kernel.thread() % wave_size
        self.rows = row_blocks(unit, schedule.wave_rows, wave * schedule.wave_rows, self.lane)
        self.k, self.v = (
            OperandReader.of(unit, tile, column_blocks(unit, columns, 0, self.lane))
            for tile, columns in zip(
                footprint.tiles, (schedule.tile_n, padded(problem.width)), strict=True
            )
        )
        self.k_stage = allocate_shared(I8, footprint.shared_bytes).address()
        self.v_stage = self.k_stage + self.k.tile.bytes

    def emit(self) -> None:
        kernel, tiling = self.kernel, self.tiling
        start(kernel, tiling)
        number = flat_workgroup(kernel, flat_grid(tiling.tiles, kernel.target), I32)
        with when(number < kernel.size(tiling.tiles, I32)):
            tile = Tile.numbered(kernel, tiling, number)
            finish(tile, *self._attend(tile), EpilogueTile.store, carry=[])

    def _attend(self, tile: Tile) -> tuple[OnlineSoftmax, RegisterTile]:
        unit, rows, keys = self.unit, self.rows, self.tiling.schedule.tile_n
        k, v = self._loaders(tile)
        softmax = OnlineSoftmax(self.kernel, rows.side)
        accumulators = RegisterTile.zeros(rows.side, self.v.blocks.side, F32)
        with self._loading(k, self.k_stage, down=tile.block(0).key // keys):
            q = self._queries(tile)
        carry = [*softmax.variables, *accumulators.variables]
        for step in loop(0, tile.steps, carry=carry, rolled=True):
            block, following = tile.block(step), tile.block(step + 1)
            with self._loading(v, self.v_stage, along_k=block.key // keys):
                products = WaveProduct(unit, rows, self.k.blocks).add(q, self.k, self.k_stage)
                weights, shrink = softmax.update(score(tile, block, products.result))
            with self._loading(k, self.k_stage, down=following.key // keys):
                weighted = WaveProduct(unit, rows, self.v.blocks, rescale(accumulators, shrink))
                weighted.add(self._as_operand(weights), self.v, self.v_stage)
                accumulators.assign(weighted.result)
        return softmax, accumulators

    def _queries(self, tile: Tile) -> RegisterOperand:
        """Past the head's end they repeat, and meet zeros of K."""
        problem, depth = self.tiling.problem, padded(self.tiling.problem.depth)
        read = Expression((Read(problem.dtype, problem.q.buffer, problem.q.layout),), ())
        points = tile.of(self.tiling.over_rows(read, size(problem.depth)), depth)
        columns = column_blocks(self.unit, depth, 0, self.lane).side
        return self._as_operand(
            points.evaluate(0, RegisterTile.zeros(self.rows.side, columns, F32))
        )

    def _loaders(self, tile: Tile) -> Iterator[ThreadLoader]:
        kernel, corner = self.kernel, Corner(tile.batch, constant(0), constant(0))
        kind = AsyncLoader if kernel.target.backend == "cuda" else RegisterLoader
        for source, shared in zip(self.sources, self.footprint.tiles, strict=True):
            yield kind(
                kernel,
                source,
                shared,
                VECTOR_BYTES,
                kernel.thread(),
                self.footprint.threads,
                corner,
            )

    @contextmanager
    def _loading(self, loader: ThreadLoader, stage: Value, **block: Value) -> Iterator[None]:
        """The block is on its way during the body, and afterwards all waves can read it."""
        if isinstance(loader, AsyncLoader):
            loader.fill(stage, **block)
            commit_copies()
            yield
            wait_for_copies(pending=0)
        else:
            loader.fetch(**block)
            yield
            loader.fill(stage, **block)
        self.kernel.barrier()

    def _as_operand(self, tile: RegisterTile) -> RegisterOperand:
        return tile.as_operand(self.unit, self.tiling.problem.dtype, self.kernel.target)
