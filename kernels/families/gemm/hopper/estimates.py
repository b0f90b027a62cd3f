"""The Hopper gemm's predicted time, from its waves of tiles and the steps of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ridgeline.kernels.expression.steps import IDIOM_INSTRUCTIONS, emitted_ops
from ridgeline.kernels.families.estimates import (
    Estimator,
    Features,
    Floats,
    bytes_per_us,
    settings,
)
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.gemm.features import tile_features
from ridgeline.kernels.families.gemm.hopper.schedule import (
    LOW_BAND,
    HopperSchedule,
    loads_in_place,
    step_depth,
    usable_units,
)
from ridgeline.kernels.families.gemm.problem import Extents, GemmProblem
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES, Target

# Beyond the one that any op counts.
_DIVISION_OPS = 5


@dataclass(frozen=True)
class HopperEstimator(Estimator):
    start_us: float = 2.19
    cold_start_us: float = 0.5
    tensor_maps_us: float = 0.436
    cluster_us: float = 0.396
    launch_us: float = 1.25
    partial_us: float = 0.00916
    tile_us: float = 0.392
    step_us_per_accumulator: float = 1.39e-05
    step_us_per_loaded_row: float = 0.000644
    shortest_step_us: float = 0.17
    copy_us_per_row: float = 0.00146
    # Finding a step's tap.
    window_step_us: float = 0.05
    # A producer that unpacks has one wave on each scheduler, and loads that are one step ahead.
    one_wave_issues: float = 0.565
    load_latency_us: float = 0.55
    # Its loads and stores take the bandwidth of shared memory from the products.
    step_us_per_packed_bit: float = 2.4e-4
    # What static sizes spare: each some divisions, and K the bounds of every row that threads copy.
    spared_us_per_size: float = 0.17
    spared_us_per_row: float = 0.00045
    # A multiprocessor can issue one for 128 threads in a cycle, which so few waves do not reach.
    instruction_us: float = 6.3e-6
    function_instructions: float = 14
    read_instructions: float = 0.5
    # For each of the epilogue's reads, which a short main loop does not hide.
    read_latency_us: float = 0.25
    scalar_store_instructions: float = 10
    l2_bytes_per_us: float = 4.24e6
    memory_efficiency: float = 0.859
    # The share of a group's weights that its further tiles no longer find in the L2 cache.
    group_rereads: float = 0.15
    # Neither limit hides the other completely, which also settles ties between schedules.
    exposed_share: float = 0.05
    # The share of an epilogue's arithmetic that takes its time from the other tile's products.
    exposed_arithmetic: float = 0.9

    @staticmethod
    def of_groups(name: str) -> "HopperEstimator":
        """Experts have long sums, beside which their epilogues were seen to hide."""
        return HopperEstimator(name, instruction_us=4.46e-6, exposed_arithmetic=0.01)

    def times_us(self, f: Features, target: Target) -> Floats:
        memory_rate = bytes_per_us(target) * self.memory_efficiency

        def streaming_us(traffic: Floats) -> Floats:
            return traffic / np.where(traffic <= target.l2_bytes, self.l2_bytes_per_us, memory_rate)

        streaming = np.maximum(
            streaming_us(f.traffic), f.cold_share * f.operand_bytes / memory_rate
        )
        streaming *= 1 + self.group_rereads * (f.groups > 1) * np.minimum(
            f.tiles_down / f.groups - 1, 1
        )
        busy = self._busy_us(f, target)
        time = (
            self.start_us
            + self.cold_start_us * f.cold_share
            + np.maximum(busy, streaming)
            + self.exposed_share * np.minimum(busy, streaming)
            + self.tensor_maps_us * f.tma * (1 + f.occupancy) / 2
            + self.cluster_us * np.log2(f.cluster_m * f.cluster_n)
            + (f.is_split + f.repacks) * self.launch_us
            + f.is_split * f.splits * self.partial_us
            + streaming_us(8 * f.partial_sums)
            + streaming_us(f.repacked_bytes)
        )
        spared = f.steps * f.spared_rows * self.spared_us_per_row
        time = np.maximum(time - spared, np.minimum(time, self.start_us + streaming))
        return np.asarray(np.maximum(time - f.static_sizes * self.spared_us_per_size, time / 2))

    def _busy_us(self, f: Features, target: Target) -> Floats:
        # Groups of more than a tile leave the count open, so the last wave is half full on average.
        is_open = (f.tiles_down > f.groups * f.cluster_m) & (f.groups > 1)
        rounds = np.where(is_open, np.maximum(f.tiles / target.compute_units + 0.5, 1), f.waves)

        accumulators = f.tile_m * f.tile_n
        # Larger clusters spare the L2 cache more, but each workgroup still takes in all its rows.
        asked = f.tile_m / np.minimum(f.cluster_n, 2) + f.tile_n / np.minimum(f.cluster_m, 2)
        rows = (f.tile_m + f.tile_n + asked) / 2
        step = (
            accumulators * self.step_us_per_accumulator
            + rows * self.step_us_per_loaded_row
            + f.packed_bits * self.step_us_per_packed_bit
        )
        unpacking = f.unpacking_instructions * self.instruction_us / self.one_wave_issues
        copying = np.where(
            f.computes,
            np.maximum(unpacking, self.load_latency_us),
            f.has_window * self.window_step_us + f.copied_rows * self.copy_us_per_row,
        )
        products = f.steps * np.maximum(np.maximum(step, self.shortest_step_us), copying)
        arithmetic = f.epilogue_ops + self.function_instructions * f.epilogue_functions
        moves = 1 + self.read_instructions * f.epilogue_reads
        moves = moves + self.scalar_store_instructions * (f.has_scalar_stores + f.swap)
        finishing = accumulators * (arithmetic + moves) * self.instruction_us
        loaded = np.maximum(products, f.epilogue_reads * self.read_latency_us)
        # Workgroups that share a multiprocessor overlap like ping-pong consumers.
        whole, overlap = loaded + finishing + self.tile_us, np.where(f.ping_pong, 2, f.occupancy)
        exposed = self.exposed_arithmetic * accumulators * arithmetic * self.instruction_us
        later = np.maximum(np.maximum(products + exposed, finishing), whole / overlap)
        return np.asarray(whole + (rounds - 1) * later)


def hopper_features(
    problem: GemmProblem, schedules: Sequence[HopperSchedule], request: Request, at: Extents
) -> Features:
    f = tile_features(problem, _at_any_size(problem, tuple(schedules), request.target), request, at)
    # Dynamic sizes are taken to be aligned.
    a, b = (
        np.where(f.tma, not loads_in_place(matrix, tma=True), not loads_in_place(matrix, tma=False))
        * float(matrix.leading_stride.static is not None)
        for matrix in (problem.a, problem.b)
    )
    rows = a * at.m + b * at.n * at.groups
    # A last row of tiles without a neighbour shares no loads, which slows all but a window's steps.
    down = f.tiles_down / f.cluster_m
    has_odd_row = (down > 1) * (down % 2) * (not problem.has_window)
    return f.plus(
        repacks=a + b,
        repacked_bytes=2 * f.batches * rows * f.depth,
        odd_row_share=has_odd_row / down,
        has_band_of_one=has_odd_row * (down % LOW_BAND == 1),
    )


@lru_cache(maxsize=8)
def _at_any_size(
    problem: GemmProblem, schedules: tuple[HopperSchedule, ...], target: Target
) -> Features:
    """The settings, and what the producer's threads do in a step."""
    s, matrices = settings(schedules), (problem.a, problem.b)
    rows = np.where(s.swap, s.tile_n, s.tile_m), np.where(s.swap, s.tile_m, s.tile_n)
    sides, by_threads = list(zip(matrices, rows, strict=True)), 1 - s.tma
    formulas = [(matrix.formula, rows * s.computes) for matrix, rows in sides if matrix.formula]
    if problem.has_window:
        copied_rows = sum(
            rows * (1 if m.window else by_threads) * WIDEST_ACCESS_BYTES / max(m.alignment_bytes, 4)
            for m, rows in sides
        )
    else:
        # An operand that is too narrow for `cp.async` is repacked.
        narrowest = min((m.alignment_bytes for m in matrices if m.alignment_bytes >= 4), default=16)
        copied_rows = by_threads * (s.tile_m + s.tile_n) * WIDEST_ACCESS_BYTES / narrowest
    spares_bounds = problem.k.static is not None and not problem.has_window
    return s.plus(
        usable_units=[usable_units(target, each.cluster) for each in schedules],
        has_window=problem.has_window,
        copied_rows=copied_rows,
        spared_rows=spares_bounds * by_threads * (s.occupancy == 1) * (s.tile_m + s.tile_n),
        packed_bits=sum(rows * formula.bits_per_element for formula, rows in formulas),
        unpacking_instructions=step_depth(problem.dtype)
        * sum(rows * (formula.instructions(target) + 1) for formula, rows in formulas),
        **_epilogue_work(problem),
    )


def _epilogue_work(problem: GemmProblem) -> dict[str, int]:
    """For each element of the result."""
    epilogue = problem.epilogue
    names = list(emitted_ops(epilogue))
    is_scalar = epilogue.writes[0].layout.strides[-1] != 1 or (problem.n.static or 0) % 2
    return {
        "epilogue_ops": sum(IDIOM_INSTRUCTIONS.get(name, 1) for name in names)
        + _DIVISION_OPS * sum(name.startswith("arith.div") for name in names),
        "epilogue_functions": sum(name.startswith("math.") for name in names),
        "epilogue_reads": len(epilogue.reads),
        "has_scalar_stores": bool(is_scalar),
    }
