"""The portable gemm's kernel. Each workgroup computes one tile, in a multistage main loop."""

from ridgeline.ir.dtypes import I8
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    allocate_shared,
    assign,
    constant,
    loop,
    select,
    values_of,
    view_shared,
)
from ridgeline.kernels.families.gemm.portable.schedule import (
    ACCUMULATOR_BYTES,
    KernelTraits,
    StagedOperand,
)
from ridgeline.kernels.families.gemm.tiling import Tile, Tiling
from ridgeline.kernels.hardware.nvidia.ptx import commit_copies, wait_for_copies
from ridgeline.kernels.tile.addressing import Corner
from ridgeline.kernels.tile.band_store import BandStore
from ridgeline.kernels.tile.loaders import (
    AsyncLoader,
    ComputingLoader,
    RegisterLoader,
    ThreadLoader,
    UnpackingLoader,
)
from ridgeline.kernels.tile.matrices import Source
from ridgeline.kernels.tile.wave_products import (
    OperandReader,
    WaveProduct,
    column_blocks,
    row_blocks,
)


def tiling(traits: KernelTraits) -> Tiling:
    s = traits.schedule
    return Tiling(traits.problem, s.tile_m, s.tile_n, s.tile_k)


class PortableGemmKernel:
    def __init__(self, kernel: Kernel, traits: KernelTraits, a: Source, b: Source) -> None:
        self.kernel, self.traits, self.sources = kernel, traits, (a, b)
        self.shared = allocate_shared(I8, traits.shared_bytes)
        self.is_async = traits.a.is_async or traits.b.is_async

        s, unit, wave_size = traits.schedule, traits.instruction, traits.target.wave_size
        wave, lane = kernel.thread() // wave_size, kernel.thread() % wave_size
        self.k_partition = wave // (s.waves_m * s.waves_n) % s.waves_k
        row, column = wave // s.waves_n % s.waves_m * s.wave_rows, wave % s.waves_n * s.wave_columns
        k = self.k_partition * (s.tile_k // s.waves_k)
        self.a = OperandReader.of(unit, traits.a.tile, row_blocks(unit, s.wave_rows, row, lane), k)
        columns = column_blocks(unit, s.wave_columns, column, lane)
        self.b = OperandReader.of(unit, traits.b.tile, columns, k)
        self.total = WaveProduct(unit, self.a.blocks, self.b.blocks)

    def emit(self) -> None:
        kernel, traits, s = self.kernel, self.traits, self.traits.schedule
        tiles = tiling(traits)
        with tiles.own_tile(kernel) as tile:
            self._main_loop(tile)
            elements = traits.shared_bytes // ACCUMULATOR_BYTES
            BandStore(
                tiles.epilogue(kernel, tile),
                traits.threads,
                view_shared(self.shared, 0, traits.problem.accumulator_dtype, elements),
                traits.band_rows,
                traits.band_pitch,
                partitions=s.waves_k,
                swizzle=int(traits.instruction.kind == "fma"),
            ).finish(self.total.result, self.k_partition)

    def _main_loop(self, tile: Tile) -> None:
        """Copies run all but one stage ahead, and reads from a stage one slice of K ahead."""
        traits, ahead = self.traits, self.traits.schedule.stages - 1
        loaders = self._loaders(tile)
        first = self.shared.address()
        last = first + ahead * traits.stage_bytes
        for loader, _ in loaders:
            loader.fetch()
        for early in range(ahead):
            self._load(loaders, constant(early), first + early * traits.stage_bytes)
        self._wait(pending=ahead - 1)
        self.kernel.barrier()

        stage, free_stage = Variable(first), Variable(last)
        operands = [Variable(block) for block in self._read(first, 0)]
        carry = [stage, free_stage, *operands, *self.total.variables]
        carry += [held for loader, _ in loaders for held in loader.carried]
        for step in loop(0, tile.steps, carry=carry, rolled=True):
            self._load(loaders, step + ahead, free_stage.value)
            for following in (*range(1, traits.slices), 0):
                if following == 0:
                    self._wait(pending=ahead - 1)
                    self.kernel.barrier()
                    free_stage.value = stage.value
                    stage.value = select(
                        stage.value == last, first, stage.value + traits.stage_bytes
                    )
                blocks = self._read(stage.value, following)
                held = values_of(operands)
                self.total.add_slice(held[: self.a.blocks.count], held[self.a.blocks.count :])
                assign(operands, blocks)
        self._wait(pending=0)

    def _loaders(self, tile: Tile) -> list[tuple[ThreadLoader, int]]:
        """Each with its place in a stage. One that waits for its loads comes last.

        What lies beyond the tile's split of K arrives as zeros, so steps past the last are
        harmless.
        """
        kernel, traits = self.kernel, self.traits
        threads, depth = (kernel.thread(), traits.threads), tile.steps * traits.schedule.tile_k

        def loader(source: Source, staged: StagedOperand, corner: Corner) -> ThreadLoader:
            computing = UnpackingLoader if staged.unpacks else ComputingLoader
            in_registers = computing if staged.formula else RegisterLoader
            kind = AsyncLoader if staged.is_async else in_registers
            return kind(kernel, source, staged.tile, staged.piece_bytes, *threads, corner, depth)

        a, b = map(loader, self.sources, (traits.a, traits.b), tile.corners(tile.k))
        return sorted([(a, 0), (b, a.tile.bytes)], key=lambda p: not isinstance(p[0], AsyncLoader))

    def _load(self, loaders: list[tuple[ThreadLoader, int]], step: Value, stage: Value) -> None:
        for loader, offset in loaders:
            loader.fill(stage + offset, along_k=step)
        for loader, _ in loaders:
            loader.fetch(along_k=step + 1)
        if self.is_async:
            commit_copies()

    def _wait(self, pending: int) -> None:
        if self.is_async:
            wait_for_copies(pending)

    def _read(self, stage: Value, slice_: int) -> list[Value]:
        """A's blocks, then B's."""
        k = slice_ * self.traits.instruction.depth
        return [*self.a.read(stage, k), *self.b.read(stage + self.traits.a.tile.bytes, k)]
