"""The Hopper gemm as a kernel family."""

from collections.abc import Sequence
from itertools import chain

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Shape
from ridgeline.ir.dtypes import BF16, F8E4M3, F8E5M2, F16, F32, I8
from ridgeline.ir.sizes import minimum
from ridgeline.kernels.families.estimates import Estimator, Features
from ridgeline.kernels.families.family import Launch, Request, scratch_buffer
from ridgeline.kernels.families.gemm.family import TiledGemm
from ridgeline.kernels.families.gemm.hopper.estimates import HopperEstimator, hopper_features
from ridgeline.kernels.families.gemm.hopper.generator import (
    MAPS_PER_WORKGROUP,
    HopperGemmKernel,
    cluster_tiling,
)
from ridgeline.kernels.families.gemm.hopper.schedule import (
    STEP_BYTES,
    HopperSchedule,
    all_schedules,
    grouped_schedules,
    loads_in_place,
    must_be_k_major,
    packed_schedules,
    plain_schedules,
    usable_units,
    why_illegal,
    window_schedules,
)
from ridgeline.kernels.families.gemm.problem import (
    FIRST_FREE_SCRATCH,
    REPACKED_A,
    REPACKED_B,
    Extents,
    GemmProblem,
)
from ridgeline.kernels.families.repacking import repacked, repacking_launches
from ridgeline.kernels.hardware.nvidia.synchronization import WARPGROUP
from ridgeline.kernels.hardware.nvidia.tensor_map import maps_bytes
from ridgeline.kernels.tile.matrices import Matrix, Source
from ridgeline.targets.gpus import Target


class HopperGemm(TiledGemm[HopperSchedule]):
    name = "hopper_gemm"
    schedule_type = HopperSchedule
    scales_blocks = True
    times_unpacking = True
    takes_pairs = True
    plain_estimator = HopperEstimator(name)

    def accepts(self, problem: GemmProblem, request: Request) -> bool:
        types = [F16, BF16, I8, F8E4M3, F8E5M2, *([F32] if request.allow_tf32 else [])]
        if scales := problem.block_scales:
            # Only fp8 has a pause after each step, in which its sum can be scaled.
            types = [F8E4M3, F8E5M2] if scales.depth.is_multiple_of(STEP_BYTES) else []
        if problem.is_paired and (problem.has_formula or not problem.b.is_k_major):
            return False
        return request.target.arch == "sm_90a" and problem.dtype in types

    def schedules(self, problem: GemmProblem, target: Target) -> list[HopperSchedule]:
        oriented = {False: problem, True: problem.transposed()}
        is_plain = not (problem.has_formula or problem.choice or problem.block_scales)
        schedules = plain_schedules() if is_plain else all_schedules()
        schedules = window_schedules() if problem.has_window else schedules
        if problem.is_grouped:
            by_tma = all(loads_in_place(matrix, tma=True) for matrix in (problem.a, problem.b))
            schedules = tuple(s for s in grouped_schedules() if s.tma or not by_tma)
        schedules = packed_schedules() if problem.is_packed else schedules
        return [s for s in schedules if not why_illegal(oriented[s.swap], s)]

    def estimator(self, problem: GemmProblem) -> Estimator:
        usual = super().estimator(problem)
        return HopperEstimator.of_groups(usual.name) if problem.choice else usual

    def features_at(
        self,
        problem: GemmProblem,
        schedules: Sequence[HopperSchedule],
        request: Request,
        at: Extents,
    ) -> Features:
        return hopper_features(problem, schedules, request, at)

    def product(
        self, problem: GemmProblem, schedule: HopperSchedule, target: Target
    ) -> list[Launch]:
        if rule := why_illegal(problem, schedule):
            raise Declined(f"its schedule breaks a rule: {rule}")
        a = _source(problem.a, problem.operand_shape(problem.m), REPACKED_A, schedule)
        b = _source(problem.b, problem.operand_shape(problem.n), REPACKED_B, schedule)
        workgroups = usable_units(target, schedule.cluster) * schedule.occupancy
        maps = scratch_buffer(FIRST_FREE_SCRATCH, I8, maps_bytes(workgroups, MAPS_PER_WORKGROUP))
        tiling = cluster_tiling(problem, schedule)
        clusters = minimum(tiling.count, workgroups // schedule.cluster)
        scaling = (
            problem.block_scales.scaling.expression.read_buffers if problem.block_scales else ()
        )
        operands = (each.inputs(computes=schedule.computes) for each in (a, b))
        product = Launch(
            lambda kernel: HopperGemmKernel(
                kernel, problem, schedule, (a, b), maps, clusters
            ).emit(),
            reads=(*chain(*operands), *scaling, *tiling.reads, *problem.epilogue.read_buffers),
            writes=(*problem.epilogue.written_buffers, *([maps] if schedule.tma else [])),
            waits_itself=True,
            threads=(1 + schedule.consumers) * WARPGROUP,
            grid=(clusters * schedule.cluster,),
            cluster=schedule.cluster,
            occupancy=schedule.occupancy,
        )
        return [*repacking_launches({"a": a, "b": b}, target), *tiling.launches(), product]


def _source(matrix: Matrix, shape: Shape, scratch: int, schedule: HopperSchedule) -> Source:
    if loads_in_place(matrix, schedule.tma) or (schedule.computes and matrix.formula):
        return Source(matrix, shape)
    return repacked(matrix, shape, scratch, must_be_k_major=must_be_k_major(matrix))


HOPPER_GEMM = HopperGemm()
