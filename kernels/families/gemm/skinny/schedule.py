"""The skinny gemm's schedules: what a lane holds of a step, and which are worth trying."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from ridgeline.formats.picks import setting
from ridgeline.kernels.families.gemm.skinny.problem import SkinnyProblem
from ridgeline.kernels.hardware.matrix_cores import Instruction
from ridgeline.kernels.tile.matrices import Formula, run_extents
from ridgeline.targets.gpus import MOST_THREADS, WIDEST_ACCESS_BYTES, Target

_WORD_BITS = 32
# Addresses, counters and the values on their way to an instruction.
_OTHER_REGISTERS = 36
_LONGEST_RUN = 64
_MOST_COLUMNS = 128
_SPLITS = (2, 4, 8, 16)
_ALL_REDUCE_BYTES = 2048
# For each workgroup. More delays the loads that are needed first.
_PREFETCHED_BYTES = 32 * 1024
# In 16-bit elements: one access, and one line of shared memory.
VECTOR, _BANKS = 8, 64


@dataclass(frozen=True)
class SkinnySchedule:
    """A workgroup has `groups` tiles side by side, and `waves` for each, which share out K.

    In a step, a lane takes a `run` of K from each of its rows. Its registers hold `stages` steps.
    """

    tile_m: int = setting("tile_m")
    tile_n: int = setting("tile_n")
    run: int = setting("run")
    stages: int = setting("stages", 2)
    waves: int = setting("waves", 8)
    splits: int = setting("splits", 1)
    groups: int = setting("groups", 1)

    @property
    def swap(self) -> bool:
        return False

    @property
    def computes(self) -> bool:
        return True


@dataclass(frozen=True)
class SkinnyTraits:
    """All that follows from a schedule. The weights are B, and are the instruction's operand A."""

    problem: SkinnyProblem
    schedule: SkinnySchedule
    instruction: Instruction
    target: Target

    @cached_property
    def weights(self) -> Formula:
        """Those of the first product. A second has the same layout."""
        return self.problem.weights[0]

    @property
    def products(self) -> int:
        return 2 if self.problem.second_b else 1

    @property
    def columns(self) -> int:
        """Of a workgroup."""
        return self.schedule.groups * self.schedule.tile_n

    @property
    def threads(self) -> int:
        return self.schedule.groups * self.schedule.waves * self.target.wave_size

    @property
    def lanes_per_row(self) -> int:
        return sum(self.instruction.k.weights) + 1

    @property
    def step_depth(self) -> int:
        return self.lanes_per_row * self.schedule.run

    @cached_property
    def run_box(self) -> tuple[int, ...]:
        """A run along each of K's axes. It has all the fields of a word, wherever K has them.

        The order of a sum is free, so the activations simply follow.
        """
        fields, depth = self.weights.field_axes, self.weights.depth
        whole = {axis: fields[axis] for axis in range(-len(depth), 0) if axis in fields}
        words = max(self.schedule.run // math.prod(whole.values()), 1)
        others = [extent for axis, extent in enumerate(depth, -len(depth)) if axis not in whole]
        along = iter(run_extents(others, words))
        return tuple(whole.get(axis) or next(along) for axis in range(-len(depth), 0))

    @cached_property
    def row_box(self) -> tuple[int, ...]:
        """Where N is contiguous, a load has a row for each of several instructions."""
        blocks = self.schedule.tile_n // self.instruction.m
        return run_extents(self.weights.rows, 1 if self.weights.lies_along_k else blocks & -blocks)

    @property
    def band_pitch(self) -> int:
        return self.columns + 4

    @property
    def band_elements(self) -> int:
        return self.products * self.schedule.waves * self.schedule.tile_m * self.band_pitch

    @property
    def shared_pitch(self) -> int:
        """Of a prologue's rows. Two are read together, so the second starts in the other banks."""
        skew = _BANKS // 2 if self.schedule.run == VECTOR else VECTOR
        return self.problem.k.round_up(_BANKS).high + skew

    @property
    def prefetched_bytes(self) -> int:
        """Of each row. Packed weights are loaded too soon after to gain."""
        if self.weights.is_packed or self.schedule.splits > 1 or not self.target.can_start_early:
            return 0
        share = _PREFETCHED_BYTES // (self.products * self.columns)
        return min(share, 2 * self.problem.k.low) & -WIDEST_ACCESS_BYTES

    @cached_property
    def loads(self) -> list[int]:
        """The words of each load of the weights' inputs that a lane has in a step."""
        s, box = self.schedule, (*[1] * len(self.problem.batch), *self.row_box, *self.run_box)
        rows = s.tile_n * self.lanes_per_row // self.target.wave_size
        found = []
        for read in self.weights.expression.reads:
            moving = zip(box, read.layout.strides, strict=True)
            elements = math.prod(extent for extent, stride in moving if stride != 0)
            length = math.prod(box[axis] for axis in read.layout.contiguous_axes(box))
            length = min(length, WIDEST_ACCESS_BYTES // read.dtype.bytes)
            found += [math.ceil(length * read.dtype.bits / _WORD_BITS)] * (elements // length)
        return found * (self.products * rows // math.prod(self.row_box))

    @property
    def registers(self) -> int:
        """An estimate: the stages of both operands, and the accumulators."""
        s, lanes = self.schedule, self.target.wave_size
        stages = 1 if self.problem.prologue else s.stages
        activations = stages * s.tile_m * self.step_depth // 2 // lanes
        accumulators = self.products * s.tile_m * s.tile_n // lanes
        return s.stages * sum(self.loads) + activations + accumulators + _OTHER_REGISTERS

    @cached_property
    def occupancy(self) -> int:
        shared_bytes = 4 * self.band_elements
        if self.problem.prologue:
            shared_bytes += 2 * self.problem.m.high * self.shared_pitch + _ALL_REDUCE_BYTES
        return self.target.occupancy(self.threads, max(self.registers, 64), shared_bytes)

    def why_illegal(self) -> str | None:
        s, unit, problem = self.schedule, self.instruction, self.problem
        if min(s.tile_m, s.tile_n, s.run, s.stages, s.waves, s.splits, s.groups) < 1:
            return "every count is at least 1"
        if s.tile_m % unit.n or s.tile_n % unit.m or s.run * self.lanes_per_row % unit.depth:
            return "a tile and a run are whole instructions"
        if math.prod(self.run_box) != s.run:
            return "K is known to be whole runs"
        if s.splits > 1 and (problem.prologue or problem.second_b):
            return "a prologue, and a second product, need all of K"
        if problem.prologue and problem.m.high > min(s.tile_m, self.threads):
            return "a prologue's rows are one tile"
        if self.threads > MOST_THREADS or self.occupancy < 1:
            return "a workgroup must fit on a compute unit"
        return None


def worthwhile(
    problem: SkinnyProblem, unit: Instruction, target: Target, n: int
) -> Iterator[SkinnySchedule]:
    """Legal schedules for `n` rows of weights, in which no stage or split is idle."""
    weights, m = problem.weights[0], problem.m
    full_load = int(8 * WIDEST_ACCESS_BYTES / weights.bits_per_element)
    depth = math.prod(extent.divisor for extent in weights.depth)
    runs = sorted({math.gcd(run, _LONGEST_RUN, depth) for run in (full_load, 2 * VECTOR)})
    heights = [h for h in (8, 16, 32, 64) if max(min(m.low, 32), unit.n) <= h]
    heights = [h for h in heights if h < 2 * m.high] or heights[:1]
    for tile_m, (tile_n, groups), run, waves, stages in product(
        heights, _widths(n, target), runs, (2, 4, 8, 16), (1, 2, 3, 4)
    ):
        whole = SkinnySchedule(tile_m, tile_n, run, stages, waves, 1, groups)
        tiles = -(-n // (groups * tile_n))
        # Half as many splits would leave compute units idle.
        needed = (splits for splits in _SPLITS if tiles * splits < target.compute_units * 3 // 2)
        for splits in (1, *needed) if 4 <= groups * waves <= 32 else ():
            traits = SkinnyTraits(problem, replace(whole, splits=splits), unit, target)
            is_busy = splits * waves * stages * traits.step_depth <= problem.k.high
            if (is_busy or splits * stages == 1) and not traits.why_illegal():
                yield traits.schedule


def _widths(n: int, target: Target) -> list[tuple[int, int]]:
    """Tiles, and the fewest groups of them that give each compute unit one workgroup or two."""
    found = [(tile_n, 1) for tile_n in (16, 32, 48, 64)]
    for tile_n, share in product((16, 32), (1, 2)):
        groups = -(-n // (tile_n * share * target.compute_units))
        found.append((tile_n, min(max(groups, 1), _MOST_COLUMNS // tile_n)))
    return list(dict.fromkeys(found))
