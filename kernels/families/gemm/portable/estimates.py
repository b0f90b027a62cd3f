"""The portable gemm's predicted time, from what limits a step: arithmetic, copies or latency."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ridgeline.kernels.expression.steps import count_instructions
from ridgeline.kernels.families.estimates import (
    Estimator,
    Features,
    Floats,
    bytes_per_us,
    settings,
    slower,
)
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.gemm.features import tile_features
from ridgeline.kernels.families.gemm.portable.schedule import (
    ACCUMULATOR_BYTES,
    KernelTraits,
    PortableSchedule,
    StagedOperand,
)
from ridgeline.kernels.families.gemm.problem import Extents, GemmProblem
from ridgeline.kernels.families.gemm.split_k import partials_in_turn
from ridgeline.kernels.hardware.matrix_cores import Instruction
from ridgeline.kernels.tile.matrices import Matrix
from ridgeline.kernels.tile.shared import VECTOR_BYTES
from ridgeline.targets.gpus import SCHEDULERS, Target
from ridgeline.targets.roofline import matrix_unit

# These chips reach their peak only by newer instructions than `mma.sync`. The second is a guess.
_SHARE_OF_PEAK = {"sm_90a": 0.55, "sm_100": 0.3}
_INSTRUCTIONS_PER_COPY = 5


@dataclass(frozen=True)
class PortableEstimator(Estimator):
    """What a compute unit spends: a share of its peak rate, and nanoseconds for the rest."""

    efficiency: float
    per_operand_kb: float
    per_copied_kb: float
    per_piece: float
    per_step: float
    per_tile: float
    per_accumulator: float
    per_partial: float = 100
    memory_latency: float = 450
    memory_efficiency: float = 0.85
    l2_over_memory: float = 1.5
    overlap: float = 20.0
    # Beside the speed of memory.
    partials_speed: float = 1.0
    repacking_speed: float = 1.0
    # Shares of the target's launch time.
    start: float = 1.0
    later_start: float = 1.0
    repacking_start: float = 1.0

    def times_us(self, f: Features, target: Target) -> Floats:
        rounds, rest = np.divmod(f.waves, f.occupancy)
        busy_ns = rounds * self._round_ns(f, f.occupancy) + (rest > 0) * self._round_ns(f, rest)
        rows = np.minimum(f.tile_m, f.m) + np.minimum(f.tile_n, f.n)
        loaded = f.tiles * rows * f.depth / f.splits
        traffic = np.maximum(f.operand_bytes, loaded / self.l2_over_memory) + f.written_bytes
        rate = bytes_per_us(target) * self.memory_efficiency
        return np.asarray(
            (self.start + self.later_start * f.is_split + self.repacking_start * f.repacks)
            * target.launch_us
            + slower(busy_ns / 1000, traffic / rate, overlap=self.overlap)
            + 2 * ACCUMULATOR_BYTES * f.partial_sums / (rate * self.partials_speed)
            + self.per_partial * f.partials_in_turn / 1000
            + f.repacked_bytes / (rate * self.repacking_speed)
        )

    def _round_ns(self, f: Features, workgroups: Floats) -> Floats:
        """For so many workgroups to run side by side on one compute unit."""
        work_ns = (
            f.peak_step_ns / self.efficiency
            + self.per_operand_kb * f.operand_kb
            + self.per_copied_kb * f.copied_kb
            + self.per_piece * f.pieces
        )
        waves = f.waves_m * f.waves_n * f.waves_k
        busiest = np.ceil(workgroups * waves / SCHEDULERS) * SCHEDULERS / waves
        step_ns = np.maximum(busiest * work_ns + self.per_step, self.memory_latency / f.in_flight)
        accumulators = workgroups * f.tile_m * f.tile_n * f.waves_k
        return np.asarray(
            self.per_tile + f.own_steps * step_ns + self.per_accumulator * accumulators
        )


MATRIX_CORE_ESTIMATOR = PortableEstimator("matrix_core_gemm", 0.92, 1.1, 1.5, 0.03, 50, 150, 0.04)
FMA_ESTIMATOR = PortableEstimator("f32_gemm", 0.93, 3.8, 2.0, 0.021, 120, 130, 0.046)


def portable_features(
    problem: GemmProblem,
    schedules: Sequence[PortableSchedule],
    instruction: Instruction,
    request: Request,
    at: Extents,
) -> Features:
    fixed = _at_any_size(problem, tuple(schedules), instruction, request.target)
    f = tile_features(problem, fixed, request, at)
    sides = (problem.a, at.m), (problem.b, at.n)
    unaligned = [rows for matrix, rows in sides if _is_unaligned(matrix, rows, at.k)]
    result_bytes = sum(write.buffer.dtype.bytes for write in problem.epilogue.writes)
    return f.plus(
        written_bytes=f.batches * f.m * f.n * result_bytes,
        own_steps=np.ceil(f.depth / (f.element_bytes * f.tile_k * f.splits)),
        rounds=np.ceil(f.waves / f.occupancy),
        partials_in_turn=partials_in_turn(f.splits),
        repacks=f.repack * len(unaligned),
        repacked_bytes=f.repack * 2 * f.batches * sum(unaligned) * f.depth,
    )


@lru_cache(maxsize=8)
def _at_any_size(
    problem: GemmProblem,
    schedules: tuple[PortableSchedule, ...],
    instruction: Instruction,
    target: Target,
) -> Features:
    """The settings, and the work of a step."""
    is_fma, element = instruction.kind == "fma", problem.dtype.bytes
    unit = "f32" if is_fma else "tf32" if element == 4 else matrix_unit(problem.dtype)
    flops_per_ns = target.peak_tflops[unit] * 1000 / target.compute_units
    flops_per_ns *= 1 if is_fma else _SHARE_OF_PEAK.get(target.arch, 1)

    def step(s: PortableSchedule) -> dict[str, float]:
        traits = KernelTraits(problem, s, instruction, target)
        operand_rows = s.waves_m * s.waves_n * (s.wave_rows + s.wave_columns)
        return {
            "occupancy": traits.occupancy,
            "peak_step_ns": 2 * s.tile_m * s.tile_n * s.tile_k / flops_per_ns,
            "operand_kb": operand_rows * s.tile_k * element / 1024,
            "copied_kb": traits.stage_bytes / 1024,
            "pieces": sum(_copy_instructions(each, target) for each in (traits.a, traits.b)),
            "in_flight": s.stages - 1 if traits.a.is_async and traits.b.is_async else 1,
        }

    return Features.of_rows(map(step, schedules), **vars(settings(schedules)))


def _copy_instructions(operand: StagedOperand, target: Target) -> float:
    per_element = 0.0
    if formula := operand.formula:
        unpacking = formula.instructions(target) / _INSTRUCTIONS_PER_COPY
        per_element = unpacking if operand.unpacks else count_instructions(formula.expression) + 1
    computing = operand.tile.rows * operand.tile.depth * per_element
    return operand.pieces * (1 if operand.is_async else 3) + computing


def _is_unaligned(matrix: Matrix, rows: int, k: int) -> bool:
    """A run-time stride is taken to be the length of a run."""
    if matrix.alignment_bytes == VECTOR_BYTES:
        return False
    stride = matrix.leading_stride.static or (k if matrix.is_k_major else rows)
    return stride * matrix.buffer.dtype.bytes % VECTOR_BYTES != 0
