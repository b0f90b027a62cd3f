"""The portable gemm's schedules: what each takes of a compute unit, and which are worth trying."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, cached_property

from ridgeline.formats.picks import setting
from ridgeline.kernels.families.gemm.problem import GemmProblem
from ridgeline.kernels.hardware.matrix_cores import Instruction
from ridgeline.kernels.tile.matrices import Formula, Matrix
from ridgeline.kernels.tile.shared import VECTOR_BYTES, SharedTile
from ridgeline.targets.gpus import Target

ACCUMULATOR_BYTES = 4

# Addresses, counters and the epilogue's values, beside a thread's accumulators and operands.
_OTHER_REGISTERS = 32

# Rows, columns and bytes of K of a tile; its waves along each of those; and its stages.
_MMA_SYNC = (
    (128, 256, 128, 2, 4, 1, 3),
    (128, 256, 64, 2, 4, 1, 4),
    (128, 128, 128, 2, 2, 1, 3),
    (128, 128, 64, 2, 2, 1, 4),
    (64, 128, 128, 2, 2, 1, 3),
    (128, 64, 64, 2, 2, 1, 4),
    (64, 64, 128, 2, 2, 1, 4),
    (64, 64, 64, 2, 2, 1, 2),
    (32, 64, 128, 2, 2, 1, 4),
    (32, 32, 256, 2, 2, 1, 4),
    (16, 64, 256, 1, 4, 1, 4),
    (64, 16, 256, 4, 1, 1, 4),
    (16, 16, 512, 1, 1, 4, 3),
    (16, 16, 128, 1, 1, 1, 2),
)
_MFMA = (
    (256, 128, 128, 4, 2, 1, 2),
    (256, 128, 64, 4, 2, 1, 2),
    (128, 128, 128, 2, 4, 1, 2),
    (128, 128, 64, 2, 4, 1, 2),
    (128, 64, 64, 2, 2, 1, 2),
    (64, 64, 128, 2, 2, 1, 2),
    (32, 32, 128, 2, 2, 1, 2),
    (32, 32, 256, 2, 2, 1, 2),
    (16, 64, 256, 1, 4, 1, 2),
    (64, 16, 256, 4, 1, 1, 2),
)
# A step of more than about 1,800 instructions runs far slower, as if it outgrew a cache.
_FMA = (
    (128, 128, 32, 2, 2, 1, 4),
    (96, 128, 64, 2, 2, 1, 3),
    (128, 64, 64, 4, 1, 1, 3),
    (128, 64, 64, 2, 1, 2, 3),
    (96, 64, 64, 2, 1, 2, 3),
    (64, 64, 64, 2, 1, 2, 3),
    (32, 64, 128, 1, 1, 4, 3),
    (32, 48, 128, 1, 1, 4, 3),
    (32, 32, 128, 1, 1, 4, 3),
    (16, 32, 256, 1, 1, 8, 3),
)
_TILES = {"mma.sync": _MMA_SYNC, "mfma": _MFMA, "fma": _FMA}
SPLITS = (2, 3, 4, 6, 8, 16, 32, 64, 128, 256, 512)


@dataclass(frozen=True)
class PortableSchedule:
    """A workgroup's waves divide its tile `waves_m` by `waves_n`, and each step `waves_k` ways.

    `stages` steps of `tile_k` are in shared memory at once. With `repack`, an operand whose rows do
    not start on 16 bytes is first copied to where they do, and is otherwise read in small pieces.
    If it `computes`, an operand with a formula is worked out on its way to shared memory.
    """

    tile_m: int = setting("tile_m")
    tile_n: int = setting("tile_n")
    tile_k: int = setting("tile_k")
    waves_m: int = setting("waves_m", 2)
    waves_n: int = setting("waves_n", 2)
    waves_k: int = setting("waves_k", 1)
    stages: int = setting("stages", 3)
    splits: int = setting("splits", 1)
    repack: bool = setting("repack", False)
    computes: bool = setting("computes", False)

    @property
    def swap(self) -> bool:
        return False

    @property
    def waves(self) -> int:
        return self.waves_m * self.waves_n * self.waves_k

    @property
    def wave_rows(self) -> int:
        return self.tile_m // self.waves_m

    @property
    def wave_columns(self) -> int:
        return self.tile_n // self.waves_n


@dataclass(frozen=True)
class KernelTraits:
    """All that follows from running `problem` with `schedule` and `instruction` on `target`."""

    problem: GemmProblem
    schedule: PortableSchedule
    instruction: Instruction
    target: Target

    @property
    def threads(self) -> int:
        return self.schedule.waves * self.target.wave_size

    @property
    def slices(self) -> int:
        """The instructions' worth of K that one wave takes of a step."""
        return self.schedule.tile_k // (self.schedule.waves_k * self.instruction.depth)

    @cached_property
    def a(self) -> StagedOperand:
        return self._staged(self.problem.a, self.schedule.tile_m)

    @cached_property
    def b(self) -> StagedOperand:
        return self._staged(self.problem.b, self.schedule.tile_n)

    @property
    def stage_bytes(self) -> int:
        return self.a.tile.bytes + self.b.tile.bytes

    @property
    def band_pitch(self) -> int:
        """From one row of accumulators to the next in shared memory, in elements."""
        return self.schedule.tile_n + 8

    @property
    def band_rows(self) -> int:
        """Accumulators leave through the stages' memory, at once or a row of waves at a time."""
        s = self.schedule
        room = max(s.stages * self.stage_bytes, 24 * 1024)
        return s.tile_m if self._band_bytes(s.tile_m) <= room else s.wave_rows

    @property
    def shared_bytes(self) -> int:
        return max(self.schedule.stages * self.stage_bytes, self._band_bytes(self.band_rows))

    @property
    def registers(self) -> int:
        """An estimate of what each thread needs."""
        s, unit = self.schedule, self.instruction
        accumulators = s.wave_rows * s.wave_columns // self.target.wave_size
        a, b = (
            side // rows.extent * len(rows.offsets)
            for side, rows in ((s.wave_rows, unit.a_rows), (s.wave_columns, unit.b_rows))
        )
        operands = (a + b) * len(unit.k.offsets) * unit.run * unit.dtype.bytes // 4
        in_flight = sum(
            math.ceil(side.pieces / self.threads) * math.ceil(side.piece_bytes / 4)
            for side in (self.a, self.b)
            if not side.is_async
        )
        return accumulators + 2 * operands + in_flight + _OTHER_REGISTERS

    @cached_property
    def occupancy(self) -> int:
        """The workgroups that fit on one compute unit."""
        return self.target.occupancy(self.threads, max(self.registers, 96), self.shared_bytes)

    def why_illegal(self) -> str | None:
        """Why the schedule cannot run the problem."""
        s, unit, target = self.schedule, self.instruction, self.target
        counts = (s.tile_m, s.tile_n, s.tile_k, s.waves_m, s.waves_n, s.waves_k, s.splits)
        if min(counts) < 1:
            return "every count is at least 1"
        rules = {
            "a wave's tile goes in 16s": not (
                s.tile_m % (16 * s.waves_m) or s.tile_n % (16 * s.waves_n)
            ),
            "a wave takes two or more whole instructions of a step": (
                s.tile_k % (s.waves_k * unit.depth) == 0 and self.slices >= 2
            ),
            "a step is a multiple of 16 bytes": s.tile_k * unit.dtype.bytes % VECTOR_BYTES == 0,
            "there are two stages or more": s.stages >= 2,
            "the stages must fit in shared memory": (
                self.shared_bytes <= target.shared_bytes_per_workgroup
            ),
            "the accumulators and operands must fit in registers": self.occupancy >= 1,
            "only a formula is computed": not s.computes
            or (self.problem.has_formula and not s.repack),
            "a computed operand is not the result": not s.computes
            or not self.problem.overwrites_a_formula,
            "only NVIDIA's matrix cores repack": unit.kind == "mma.sync" or not s.repack,
        }
        return next((rule for rule, holds in rules.items() if not holds), None)

    def _staged(self, matrix: Matrix, rows: int) -> StagedOperand:
        element, is_cuda = matrix.buffer.dtype.bytes, self.target.backend == "cuda"
        # An outer product reads neighbouring rows at one K, so `fma` transposes a K-major operand.
        is_k_major = matrix.is_k_major and self.instruction.kind != "fma"
        formula = matrix.formula if self.schedule.computes else None
        if is_k_major != matrix.is_k_major:
            piece_bytes = element
        elif formula and (run := matrix.unpacked_run(rows, self.schedule.tile_k, self.threads)):
            piece_bytes = run * element
        elif formula:
            along = formula.depth[-1].divisor if is_k_major else 1
            piece_bytes = math.gcd(along * element, VECTOR_BYTES)
        elif matrix.window or (is_cuda and not self.schedule.repack):
            piece_bytes = matrix.alignment_bytes
        else:
            # Repacked rows are aligned, and AMD's global loads take any address.
            piece_bytes = VECTOR_BYTES
        # `ldmatrix` can transpose only 16-bit elements.
        has_ldmatrix = self.instruction.kind == "mma.sync" and (is_k_major or element == 2)
        tile = SharedTile(rows, self.schedule.tile_k, element, is_k_major, is_swizzled=has_ldmatrix)
        return StagedOperand(
            tile, piece_bytes, is_cuda and piece_bytes >= 4 and not formula, formula
        )

    def _band_bytes(self, rows: int) -> int:
        return self.schedule.waves_k * rows * self.band_pitch * ACCUMULATOR_BYTES


@dataclass(frozen=True)
class StagedOperand:
    """A tile that is copied `piece_bytes` at a time, by `cp.async` or else through registers."""

    tile: SharedTile
    piece_bytes: int
    is_async: bool
    formula: Formula | None

    @property
    def unpacks(self) -> bool:
        """Whether a thread works on whole words of a packed formula."""
        return self.formula is not None and self.formula.is_packed and self.piece_bytes >= 4

    @property
    def pieces(self) -> int:
        return self.tile.rows * self.tile.depth * self.tile.element_bytes // self.piece_bytes


@cache
def whole_schedules(instruction: Instruction) -> tuple[PortableSchedule, ...]:
    """Those that neither split K nor repack."""
    element = instruction.dtype.bytes
    return tuple(
        PortableSchedule(m, n, step_bytes // element, waves_m, waves_n, waves_k, stages)
        for m, n, step_bytes, waves_m, waves_n, waves_k, stages in _TILES[instruction.kind]
    )
