"""The skinny gemm's kernel. Its main loop has no shared memory and no barrier.

A lane loads a run of weights that lie side by side, and unpacks them into the very registers that
the matrix instruction takes. That deals K out among the lanes in an order of its own, which is
harmless because each lane loads the activations of the same K.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice, product

from ridgeline.ir.dispatch import Shape, row_major_strides
from ridgeline.ir.dtypes import F32, I32
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    allocate_shared,
    from_elements,
    loop,
    select,
    when,
)
from ridgeline.kernels.builder.kernel import flat_grid, flat_workgroup
from ridgeline.kernels.expression.steps import Expression, Layout, Read
from ridgeline.kernels.expression.unpacking import UnpackingBox
from ridgeline.kernels.families.gemm.skinny.schedule import SkinnyTraits
from ridgeline.kernels.families.gemm.tiling import Tile, Tiling
from ridgeline.kernels.hardware.mma import first_position
from ridgeline.kernels.tile.band_store import BandStore
from ridgeline.kernels.tile.formulas import FormulaBoxes
from ridgeline.kernels.tile.matrices import Formula
from ridgeline.kernels.tile.wave_products import Blocks, WaveProduct, column_blocks, row_blocks


def tiling(traits: SkinnyTraits) -> Tiling:
    s = traits.schedule
    return Tiling(traits.problem, s.tile_m, s.tile_n, traits.step_depth)


def grid(traits: SkinnyTraits) -> Shape:
    return flat_grid(tiling(traits).count, traits.target)


class SkinnyGemmKernel:
    def __init__(self, kernel: Kernel, traits: SkinnyTraits) -> None:
        self.kernel, self.traits = kernel, traits
        self.band = allocate_shared(F32, traits.band_elements)
        s, unit, wave_size = traits.schedule, traits.instruction, traits.target.wave_size
        self.wave, lane = kernel.thread() // wave_size, kernel.thread() % wave_size
        rows = replace(row_blocks(unit, s.tile_n, 0, lane), interleave=math.prod(traits.row_box))
        self.weights = _Operand(kernel, traits, traits.weights, traits.row_box, rows)
        columns = column_blocks(unit, s.tile_m, 0, lane)
        self.activations = _Operand(kernel, traits, _activations(traits), (1,), columns)
        self.total = WaveProduct(unit, rows, columns)

    def emit(self) -> None:
        kernel, traits, s = self.kernel, self.traits, self.traits.schedule
        tiles, launched = tiling(traits), grid(traits)
        number = flat_workgroup(kernel, launched, I32)
        is_exact = launched == (tiles.count,)
        with nullcontext() if is_exact else when(number < kernel.size(tiles.count, I32)):
            tile = tiles.tile(kernel, number)
            self._main_loop(tile)
            BandStore(
                tiles.epilogue(kernel, tile),
                traits.threads,
                self.band,
                s.tile_m,
                traits.band_pitch,
                partitions=s.waves,
                swizzle=0,
                longest_run=1,
            ).finish(self.total.result.transposed(), self.wave)

    def _main_loop(self, tile: Tile) -> None:
        """The waves take turns at the steps, so together they read long stretches of each row."""
        waves, first = self.traits.schedule.waves, tile.k // self.traits.step_depth
        start, stop = first + self.wave, first + tile.steps

        def weights(step: Value) -> list[UnpackingBox]:
            return self.weights.boxes(tile.batch, tile.column, step)

        ahead = [Variable(value) for value in _load(weights(start))]
        for step in loop(start, stop, waves, carry=[*ahead, *self.total.variables], rolled=True):
            activations = self.activations.boxes(tile.batch, tile.row, step)
            b = self.activations.slices(activations, _load(activations), step)
            fetched = [variable.value for variable in ahead]
            with when(step + waves < stop, carry=ahead):
                for variable, value in zip(ahead, _load(weights(step + waves)), strict=True):
                    variable.value = value
            for a_blocks, b_blocks in zip(
                self.weights.slices(weights(step), fetched, step), b, strict=True
            ):
                self.total.add_slice(a_blocks, b_blocks)


class _Operand:
    """A lane's share of one operand: in each step, a box for each run and each group of rows."""

    def __init__(
        self,
        kernel: Kernel,
        traits: SkinnyTraits,
        formula: Formula,
        row_box: Sequence[int],
        blocks: Blocks,
    ) -> None:
        self._traits, self._blocks = traits, blocks
        self._boxes = FormulaBoxes(kernel, formula, traits.problem.batch, row_box, traits.run_box)
        self._groups = list(
            product(range(0, blocks.count, blocks.interleave), blocks.operand.offsets)
        )

    def boxes(self, batch: Sequence[Value], first_row: Value, step: Value) -> list[UnpackingBox]:
        blocks, layout = self._blocks, self._blocks.operand
        own = first_row // blocks.interleave + first_position(layout, blocks.lane)
        rows = [own + layout.place(block // blocks.interleave, at) for block, at in self._groups]
        return [self._boxes.at(batch, row, run) for run in self._runs(step) for row in rows]

    def slices(
        self, boxes: Sequence[UnpackingBox], loaded: Sequence[Value], step: Value
    ) -> list[list[Value]]:
        """For each instruction's worth of K, the operand of each block."""
        traits, unit, values = self._traits, self._traits.instruction, iter(loaded)
        for box in boxes:
            box.hold(values)
        rest, length, slices = iter(boxes), traits.schedule.run // 2, []
        for run in self._runs(step):
            rows: dict[tuple[int, int], list[Value]] = {}
            for (block, at), box in zip(self._groups, islice(rest, len(self._groups)), strict=True):
                words = self._within_k(self._boxes.words(box), run)
                for member in range(self._blocks.interleave):
                    rows[block + member, at] = words[member * length :][:length]
            starts = range(0, length, len(unit.k.offsets) * unit.run // 2)
            slices += [
                [self._operand(rows, block, start) for block in range(self._blocks.count)]
                for start in starts
            ]
        return slices

    def _operand(self, rows: dict[tuple[int, int], list[Value]], block: int, start: int) -> Value:
        unit = self._traits.instruction
        width = unit.run // 2
        places = product(range(len(unit.k.offsets)), self._blocks.operand.offsets, range(width))
        return from_elements([rows[block, at][start + run * width + i] for run, at, i in places])

    def _runs(self, step: Value) -> list[Value]:
        """Their numbers along K. Neighbouring lanes of a row take neighbouring runs."""
        traits, runs = self._traits, self._traits.schedule.runs
        own = first_position(traits.instruction.k, self._blocks.lane)
        return [(step * runs + run) * traits.lanes_per_row + own for run in range(runs)]

    def _within_k(self, words: list[Value], run: Value) -> list[Value]:
        traits = self._traits
        if traits.problem.k.is_multiple_of(traits.step_depth):
            return words
        exists = run < self._boxes.kernel.size(traits.problem.k // traits.schedule.run, I32)
        return [select(exists, word, 0) for word in words]


def _load(boxes: Sequence[UnpackingBox]) -> list[Value]:
    return [value for box in boxes for value in box.load()]


def _activations(traits: SkinnyTraits) -> Formula:
    """A, over the same axes of K as the weights."""
    a, depth = traits.problem.a, traits.weights.depth
    *outer, along_k = a.layout.strides
    strides = (*outer, *(along_k * stride for stride in row_major_strides(depth)))
    read = Read(a.buffer.dtype, a.buffer, Layout(a.layout.offset, strides))
    return Formula(Expression((read,), ()), 0, (traits.problem.m,), depth)
