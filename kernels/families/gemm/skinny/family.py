"""The skinny gemm as a kernel family, and its predicted time."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Dispatch
from ridgeline.kernels.families.family import Launch, Request
from ridgeline.kernels.families.gemm.family import GemmFamily
from ridgeline.kernels.families.gemm.problem import Extents, GemmProblem
from ridgeline.kernels.families.gemm.skinny.generator import SkinnyGemmKernel, grid
from ridgeline.kernels.families.gemm.skinny.schedule import (
    SkinnySchedule,
    SkinnyTraits,
    whole_schedules,
)
from ridgeline.kernels.hardware.matrix_cores import Instruction, matrix_instruction
from ridgeline.targets.gpus import Target

_SPLITS = (2, 4, 8, 16)

# None of these has been fitted to measurements.
_MEMORY_EFFICIENCY = 0.9
_ISSUE_EFFICIENCY = 0.7
_MATRIX_EFFICIENCY = 0.5
_LATENCY_US = 0.6
_INSTRUCTIONS_PER_LOAD = 3
# What a compute unit can load, beside each instruction that one of its threads issues.
_BYTES_PER_INSTRUCTION = 0.3


class SkinnyGemm(GemmFamily[SkinnySchedule]):
    name = "skinny_gemm"
    schedule_type = SkinnySchedule

    def match(self, dispatch: Dispatch, request: Request) -> GemmProblem | None:
        problem = super().match(dispatch, request)
        problem = problem and problem.with_packed_b()
        return problem if problem and self.schedules(problem, request.target) else None

    def accepts(self, problem: GemmProblem, request: Request) -> bool:
        has_unit = matrix_instruction(request.target.arch, problem.dtype) is not None
        return has_unit and problem.is_packed and not problem.overwrites_a_formula

    def schedules(self, problem: GemmProblem, target: Target) -> list[SkinnySchedule]:
        assert problem.b.formula is not None
        unit = _instruction(problem, target)
        whole = (
            SkinnyTraits(problem, s, unit, target)
            for s in whole_schedules(problem.b.formula, unit)
            if s.tile_m == unit.n or s.tile_m < 2 * problem.m.high
        )
        legal = [traits for traits in whole if not traits.why_illegal()]
        return [
            replace(t.schedule, splits=splits)
            for splits in (1, *_SPLITS)
            for t in legal
            if splits == 1 or _is_worth_splitting(t, splits)
        ]

    def times_us(
        self, problem: GemmProblem, schedules: Sequence[SkinnySchedule], target: Target, at: Extents
    ) -> list[float]:
        unit = _instruction(problem, target)
        return [_estimate_us(SkinnyTraits(problem, s, unit, target), at) for s in schedules]

    def product(
        self, problem: GemmProblem, schedule: SkinnySchedule, target: Target
    ) -> list[Launch]:
        traits = SkinnyTraits(problem, schedule, _instruction(problem, target), target)
        if rule := traits.why_illegal():
            raise Declined(f"its schedule breaks a rule: {rule}")
        inputs = (problem.a.buffer, *traits.weights.expression.read_buffers)
        product = Launch(
            lambda kernel: SkinnyGemmKernel(kernel, traits).emit(),
            reads=(*inputs, *problem.epilogue.read_buffers),
            writes=problem.epilogue.written_buffers,
            threads=traits.threads,
            grid=grid(traits),
            occupancy=traits.occupancy,
        )
        return [product]


SKINNY_GEMM = SkinnyGemm()


def _instruction(problem: GemmProblem, target: Target) -> Instruction:
    instruction = matrix_instruction(target.arch, problem.dtype)
    assert instruction is not None
    return instruction


def _is_worth_splitting(traits: SkinnyTraits, splits: int) -> bool:
    """Each wave still gets a step, and half as many splits might leave compute units idle."""
    problem, s = traits.problem, traits.schedule
    has_steps = splits * s.waves * traits.step_depth <= problem.k.high
    tiles = problem.n.ceil_div(s.tile_n).low * splits // 2
    return has_steps and tiles < traits.target.compute_units * traits.occupancy


def _estimate_us(traits: SkinnyTraits, at: Extents) -> float:
    """From what limits it: memory, the busiest compute unit, or the loads that are in flight."""
    s, target, weights = traits.schedule, traits.target, traits.weights
    tiles = at.batches * math.ceil(at.m / s.tile_m) * math.ceil(at.n / s.tile_n) * s.splits
    busiest = math.ceil(tiles / target.compute_units)
    steps = math.ceil(at.k / (traits.step_depth * s.splits))
    bytes_per_us = target.bandwidth_gbps * 1000 * _MEMORY_EFFICIENCY
    streaming = at.batches * at.k * (at.n * weights.bits_per_element / 8 + 2 * at.m) / bytes_per_us

    elements, activations = s.tile_n * traits.step_depth, min(s.tile_m, at.m) * traits.step_depth
    loads = len(traits.loads) * target.wave_size + s.tile_m * traits.step_depth // 8
    instructions = elements * weights.instructions(target) + _INSTRUCTIONS_PER_LOAD * loads
    loaded = 4 * sum(traits.loads) * target.wave_size + 2 * activations
    flops = 2 * s.tile_m * elements
    step = max(instructions / _ISSUE_EFFICIENCY, loaded / _BYTES_PER_INSTRUCTION)
    step_us = 2 * step / target.peak_tflops["f32"]
    step_us += flops / (target.peak_tflops["f16"] * _MATRIX_EFFICIENCY)
    busy = busiest * steps * step_us * target.compute_units / 1e6

    rounds = math.ceil(busiest / traits.occupancy)
    waiting = rounds * (math.ceil(steps / s.waves) + 1) * _LATENCY_US
    limits = streaming, busy, waiting
    # No limit hides the others completely, which also settles ties between schedules.
    time = 0.9 * max(limits) + 0.1 * sum(limits)
    partials = 8 * s.splits * at.batches * at.m * at.n / bytes_per_us + target.launch_us
    return target.launch_us / 2 + time + (partials if s.splits > 1 else 0)
