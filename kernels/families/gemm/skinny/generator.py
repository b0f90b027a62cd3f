"""The skinny gemm's kernel. Its main loop has no barrier, and no weights in shared memory.

A lane loads a run of weights that lie side by side, and unpacks them into the very registers that
the matrix instruction takes. That deals K out among the lanes in an order of its own, which is
harmless because each lane loads the activations of the same K.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product

from ridgeline.ir.dtypes import F32, I32
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    allocate_shared,
    assign,
    from_elements,
    loop,
    select,
    when,
)
from ridgeline.kernels.expression.unpacking import UnpackingBox
from ridgeline.kernels.families.gemm.skinny.problem import as_formula
from ridgeline.kernels.families.gemm.skinny.prologue import run_prologue
from ridgeline.kernels.families.gemm.skinny.schedule import SkinnyTraits
from ridgeline.kernels.families.gemm.skinny.streaming import fetching_lines, prefetch
from ridgeline.kernels.families.gemm.tiling import Tile, Tiling
from ridgeline.kernels.hardware.mma import first_position
from ridgeline.kernels.hardware.nvidia import synchronization as sync
from ridgeline.kernels.tile.addressing import Corner
from ridgeline.kernels.tile.band_store import BandStore
from ridgeline.kernels.tile.collectives import uniform
from ridgeline.kernels.tile.formulas import FormulaBoxes
from ridgeline.kernels.tile.matrices import Formula
from ridgeline.kernels.tile.wave_products import Blocks, WaveProduct, column_blocks, row_blocks


def tiling(traits: SkinnyTraits) -> Tiling:
    return Tiling(traits.problem, traits.schedule.tile_m, traits.columns, traits.step_depth)


class SkinnyGemmKernel:
    def __init__(self, kernel: Kernel, traits: SkinnyTraits) -> None:
        self.kernel, self.traits = kernel, traits
        self.band = allocate_shared(F32, traits.band_elements)
        s, unit, wave_size = traits.schedule, traits.instruction, traits.target.wave_size
        lane = kernel.thread() % wave_size
        wave = uniform(kernel, kernel.thread() // wave_size)
        self.partition, own_rows = wave % s.waves, wave // s.waves * s.tile_n
        rows = row_blocks(unit, s.tile_n, own_rows, lane)
        self.rows = replace(rows, interleave=math.prod(traits.row_box))
        self.columns = column_blocks(unit, s.tile_m, 0, lane)
        self.totals = [WaveProduct(unit, self.rows, self.columns) for _ in range(traits.products)]

    def emit(self) -> None:
        kernel, traits, s = self.kernel, self.traits, self.traits.schedule
        tiles = tiling(traits)
        with tiles.own_tile(kernel) as tile:
            if traits.prefetched_bytes:
                prefetch(kernel, traits, tile)
            if kernel.target.can_start_early:
                sync.wait_for_earlier_kernels()
                sync.let_next_kernel_start()
            self._main_loop(tile)
            first, *others = (total.result.transposed() for total in self.totals)
            BandStore(
                tiles.epilogue(kernel, tile),
                traits.threads,
                self.band,
                s.tile_m,
                traits.band_pitch,
                partitions=s.waves,
                swizzle=0,
                longest_run=1,
            ).finish(first, self.partition, *others)

    def _main_loop(self, tile: Tile) -> None:
        """The waves take turns at the steps, so together they read long stretches of each row.

        A stage is refilled as soon as it is used. The condition on that also keeps the compilers
        from putting the loads off until their use.
        """
        kernel, traits, s = self.kernel, self.traits, self.traits.schedule
        first = tile.k // traits.step_depth
        start, stop, lap = first + self.partition, first + tile.steps, s.waves * s.stages
        weights, activations = self._operands(tile)
        is_in_shared = traits.problem.prologue is not None
        staged = weights if is_in_shared else [*weights, activations]

        def load(step: Value) -> list[Value]:
            return [x for operand in staged for x in operand.load(step)]

        stages = [[*map(Variable, load(start + n * s.waves))] for n in range(s.stages)]
        if is_in_shared:
            kernel.barrier()
        accumulators = [variable for total in self.totals for variable in total.variables]
        for lap_start in loop(
            start, stop, lap, carry=[*chain(*stages), *accumulators], rolled=True
        ):
            for number, stage in enumerate(stages):
                step = lap_start + number * s.waves
                with when(step < stop, carry=accumulators):
                    fresh = activations.load(step) if is_in_shared else []
                    held = chain((each.value for each in stage), fresh)
                    *all_a, b = (each.slices(step, held) for each in (*weights, activations))
                    for total, a in zip(self.totals, all_a, strict=True):
                        for a_blocks, b_blocks in zip(a, b, strict=True):
                            total.add_slice(a_blocks, b_blocks)
                with when(step + lap < stop, carry=stage):
                    assign(stage, load(step + lap))

    def _operands(self, tile: Tile) -> tuple[list["_Operand"], "_Operand"]:
        """Each product's weights, and the activations."""
        kernel, traits, problem = self.kernel, self.traits, self.traits.problem
        (a_corner, b_corner), box = tile.corners(tile.k), traits.row_box
        weights = [
            _Operand(fetching_lines(kernel, each), traits, each, box, self.rows, b_corner)
            for each in problem.weights
        ]
        kernel, a = run_prologue(kernel, traits) if problem.prologue else (kernel, problem.a)
        activations = as_formula(a, problem.m, traits.weights.depth)
        return weights, _Operand(kernel, traits, activations, (1,), self.columns, a_corner)


class _Operand:
    """A lane's share of one operand: in each step, a box for each group of its rows."""

    def __init__(
        self,
        kernel: Kernel,
        traits: SkinnyTraits,
        formula: Formula,
        row_box: Sequence[int],
        blocks: Blocks,
        corner: Corner,
    ) -> None:
        self._kernel, self._traits, self._blocks = kernel, traits, blocks
        self._corner = corner
        self._formula = FormulaBoxes(kernel, formula, traits.problem.batch, row_box, traits.run_box)

    def load(self, step: Value) -> list[Value]:
        return [x for box in self._boxes(step).values() for x in box.load()]

    def slices(self, step: Value, loaded: Iterator[Value]) -> list[list[Value]]:
        """For each instruction's worth of K, the operand of each block."""
        unit, blocks = self._traits.instruction, self._blocks
        length, width = self._traits.schedule.run // 2, unit.run // 2
        rows: dict[tuple[int, int], list[Value]] = {}
        for (block, at), box in self._boxes(step).items():
            box.hold(loaded)
            words = self._within_k(self._formula.words(box), step)
            for member in range(blocks.interleave):
                rows[block + member, at] = words[member * length :][:length]

        def operand(block: int, start: int) -> Value:
            places = product(range(len(unit.k.offsets)), blocks.operand.offsets, range(width))
            return from_elements([rows[block, at][start + n * width + i] for n, at, i in places])

        starts = range(0, length, len(unit.k.offsets) * width)
        return [[operand(block, start) for block in range(blocks.count)] for start in starts]

    def _boxes(self, step: Value) -> dict[tuple[int, int], UnpackingBox]:
        """By their first block, and their row in it."""
        blocks, layout, corner = self._blocks, self._blocks.operand, self._corner
        run = self._run(step)
        own = (corner.row + blocks.origin) // blocks.interleave + first_position(
            layout, blocks.lane
        )
        return {
            (block, at): self._formula.at(corner.batch, own + layout.place(group, at), run)
            for group, block in enumerate(range(0, blocks.count, blocks.interleave))
            for at in layout.offsets
        }

    def _run(self, step: Value) -> Value:
        """Its number along K. The lanes that share a row take neighbouring runs."""
        own = first_position(self._traits.instruction.k, self._blocks.lane)
        return step * self._traits.lanes_per_row + own

    def _within_k(self, words: list[Value], step: Value) -> list[Value]:
        traits = self._traits
        if traits.problem.k.is_multiple_of(traits.step_depth):
            return words
        exists = self._run(step) < self._kernel.size(traits.problem.k // traits.schedule.run, I32)
        return [select(exists, word, 0) for word in words]
