"""The skinny gemm's predicted time, with its weights in memory and not in the L2 cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ridgeline.kernels.families.estimates import (
    Estimator,
    Features,
    Floats,
    bytes_per_us,
    instructions_per_us,
    settings,
    slower,
)
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.gemm.problem import Extents
from ridgeline.kernels.families.gemm.skinny.problem import SkinnyProblem
from ridgeline.kernels.families.gemm.skinny.prologue import prologue_schedule
from ridgeline.kernels.families.gemm.skinny.schedule import SkinnySchedule, SkinnyTraits
from ridgeline.kernels.hardware.matrix_cores import Instruction
from ridgeline.kernels.tile.shared import LINE_BYTES
from ridgeline.targets.gpus import SCHEDULERS, Target

# A slot is one thread's share of an instruction.
_SLOTS_PER_CYCLE, _SLOTS_PER_LOAD = 128, 3
_MATRIX_EFFICIENCY = 0.5
_PROLOGUE_WAIT_US = 0.47
_PROLOGUE_SLOTS = 7
# What the prefetch hides within a decode step: of a prologue, and under the kernel before.
_PREFETCH_US, _EARLY_START_US = 1.4, 0.7


@dataclass(frozen=True)
class SkinnyEstimator(Estimator):
    """From what limits it: memory, the busiest compute unit, or a wave's own latencies."""

    start_us: float = 1.53
    latency_us: float = 0.63
    memory_efficiency: float = 0.907
    # What remains of that where a row's accesses are shorter than a line.
    short_access_efficiency: float = 0.95
    # The share of its scheduler's cycles that one wave can fill alone, and that many can.
    one_wave_issues: float = 0.41
    many_waves_issue: float = 0.62
    cycles_per_line: float = 0.36
    cycles_per_activation_line: float = 1.27
    overlap: float = 2.8
    exposed_laps: float = 0.46
    exposed_load_us: float = 0.0135
    partials_us: float = 1.2
    us_per_band_element: float = 8e-5

    def times_us(self, f: Features, target: Target) -> Floats:
        # The L1 cache works on a line at a time.
        cycles = self.cycles_per_line * f.weight_lines + f.shared_cycles
        cycles += self.cycles_per_activation_line * f.activation_lines
        loading = _slots_us(cycles * _SLOTS_PER_CYCLE, target)
        # ptxas waits for the loads of all stages together, so a wave waits once in each lap.
        lap = self.latency_us + f.stages * f.issuing_us * SCHEDULERS / self.one_wave_issues
        efficiency = self.memory_efficiency * self.short_access_efficiency**f.has_short_accesses
        busy = slower(
            f.traffic / (bytes_per_us(target) * efficiency),
            f.unit_steps * f.issuing_us / self.many_waves_issue,
            f.unit_steps * loading,
            f.laps * lap,
            overlap=self.overlap,
        )
        return np.asarray(
            self.start_us
            + busy
            + self.exposed_laps * f.unit_steps * np.maximum(f.issuing_us, loading) / f.laps
            + self.exposed_load_us * f.stages * f.loads
            + self.us_per_band_element * f.busiest * f.band_elements
            + self.partials_us * (f.splits > 1)
            + 8 * f.partial_sums / bytes_per_us(target)
        )


SKINNY_ESTIMATOR = SkinnyEstimator("skinny_gemm")
# With a prologue or a second product, what was learnt of plain products does not hold.
FUSED_ESTIMATOR = SkinnyEstimator("skinny_gemm_fused")


def skinny_features(
    problem: SkinnyProblem,
    schedules: Sequence[SkinnySchedule],
    instruction: Instruction,
    request: Request,
    at: Extents,
    widths: Sequence[int],
) -> Features:
    target = request.target
    s = _at_any_size(problem, tuple(schedules), instruction, target)
    batches, m, n, k = (float(max(size, 1)) for size in (at.batches, at.m, sum(widths), at.k))
    across = sum(np.ceil(max(width, 1) / (s.groups * s.tile_n)) for width in widths)
    tiles = batches * np.ceil(m / s.tile_m) * across * s.splits
    busiest, steps = np.ceil(tiles / target.compute_units), np.ceil(k / (s.step_depth * s.splits))
    rounds, laps = np.ceil(busiest / s.occupancy), np.ceil(steps / (s.waves * s.stages))
    # Each load of a run touches all its lines again.
    lines = 2 * np.minimum(s.tile_m, m) * s.step_depth / LINE_BYTES * np.maximum(s.run // 8, 2)
    bits = sum(weights.bits_per_element for weights in problem.weights)
    prologue_us = rounds * s.prologue_waits * _PROLOGUE_WAIT_US
    prologue_us += busiest * _slots_us(_PROLOGUE_SLOTS * m * k * bool(problem.prologue), target)
    hidden_us = np.minimum(prologue_us / 2, _PREFETCH_US) + _EARLY_START_US * request.follows
    return s.plus(
        m=m,
        n=n,
        k=k,
        tiles=tiles,
        busiest=busiest,
        rounds=rounds,
        laps=rounds * laps,
        unit_steps=busiest * s.groups * steps,
        unit_fill=tiles / (busiest * target.compute_units),
        lap_fill=steps / (laps * s.waves * s.stages),
        unit_waves=np.minimum(busiest, s.occupancy) * s.groups * s.waves,
        epilogue_reads=len(problem.epilogue.reads),
        activation_lines=0 if problem.prologue else lines,
        traffic=batches * k * (n * bits / 8 + 2 * m),
        partial_sums=(s.splits > 1) * s.splits * batches * m * n,
        other_us=prologue_us - hidden_us * s.prefetches,
    )


@lru_cache(maxsize=8)
def _at_any_size(
    problem: SkinnyProblem,
    schedules: tuple[SkinnySchedule, ...],
    instruction: Instruction,
    target: Target,
) -> Features:
    """The settings, and the work of one wave's step."""

    def step(s: SkinnySchedule) -> dict[str, float]:
        traits = SkinnyTraits(problem, s, instruction, target)
        shared_lines = 2 * s.tile_m * traits.step_depth / LINE_BYTES * max(s.run // 16, 1)
        return {
            "occupancy": traits.occupancy,
            "registers": traits.registers,
            "step_depth": traits.step_depth,
            "loads": len(traits.loads),
            "band_elements": traits.band_elements,
            "issuing_us": _issuing_us(traits),
            "weight_lines": target.wave_size // traits.lanes_per_row * len(traits.loads),
            "shared_cycles": shared_lines if problem.prologue else 0,
            "has_short_accesses": traits.step_depth * bits < 8 * LINE_BYTES,
            "prologue_waits": _prologue_waits(traits) if problem.prologue else 0,
            "prefetches": traits.prefetched_bytes > 0,
        }

    bits = problem.weights[0].bits_per_element
    return Features.of_rows(map(step, schedules), **vars(settings(schedules)), bits=bits)


def _issuing_us(traits: SkinnyTraits) -> float:
    """What a step takes of a compute unit's schedulers, or of its matrix cores."""
    s, target, unit = traits.schedule, traits.target, traits.instruction
    flops_per_us = target.peak_tflops["f16"] * _MATRIX_EFFICIENCY * 1e6 / target.compute_units
    elements = traits.products * s.tile_n * traits.step_depth
    slots = elements * traits.weights.instructions(target) * traits.weights.is_packed
    vectors = s.tile_m * traits.step_depth // 8
    slots += _SLOTS_PER_LOAD * (len(traits.loads) * target.wave_size + vectors)
    slots += elements * s.tile_m * target.wave_size / (unit.m * unit.n * unit.depth)
    return max(float(_slots_us(slots, target)), 2 * s.tile_m * elements / flops_per_us)


def _prologue_waits(traits: SkinnyTraits) -> int:
    """A thread waits for each tile of its row, in each sweep unless it holds the row."""
    schedule = prologue_schedule(traits)
    tile = schedule.threads_per_row * schedule.vectors * schedule.vector_width
    return 1 if schedule.in_registers else 2 * traits.problem.k.ceil_div(tile).high


def _slots_us(slots: float | Floats, target: Target) -> Floats:
    return np.asarray(slots * target.compute_units / instructions_per_us(target))
