"""The portable gemm as two families, on matrix cores and in true f32."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from ridgeline.errors import Declined
from ridgeline.ir.dtypes import F32
from ridgeline.ir.sizes import Size
from ridgeline.kernels.expression.steps import Placeholder
from ridgeline.kernels.families.estimates import Features
from ridgeline.kernels.families.family import Launch, Request
from ridgeline.kernels.families.gemm.family import TiledGemm
from ridgeline.kernels.families.gemm.portable.estimates import (
    FMA_ESTIMATOR,
    MATRIX_CORE_ESTIMATOR,
    portable_features,
)
from ridgeline.kernels.families.gemm.portable.generator import PortableGemmKernel, tiling
from ridgeline.kernels.families.gemm.portable.schedule import (
    SPLITS,
    KernelTraits,
    PortableSchedule,
    whole_schedules,
)
from ridgeline.kernels.families.gemm.problem import REPACKED_A, REPACKED_B, Extents, GemmProblem
from ridgeline.kernels.families.repacking import repacked, repacking_launches
from ridgeline.kernels.hardware.matrix_cores import FMA, Instruction, matrix_instruction
from ridgeline.kernels.tile.matrices import Matrix, Source, is_aligned
from ridgeline.kernels.tile.shared import VECTOR_BYTES
from ridgeline.targets.gpus import Target

# Up to so many rows IREE uses a sparse MFMA, whose set-up can crash or overfill shared memory.
_SPARSE_ROWS = 8


class PortableGemm(TiledGemm[PortableSchedule]):
    schedule_type = PortableSchedule

    @abstractmethod
    def instruction(self, problem: GemmProblem, target: Target) -> Instruction:
        """For a problem that the family accepts."""

    def traits(
        self, problem: GemmProblem, schedule: PortableSchedule, target: Target
    ) -> KernelTraits:
        return KernelTraits(problem, schedule, self.instruction(problem, target), target)

    def schedules(self, problem: GemmProblem, target: Target) -> list[PortableSchedule]:
        whole = list(whole_schedules(self.instruction(problem, target)))
        if min(problem.a.alignment_bytes, problem.b.alignment_bytes) < VECTOR_BYTES:
            whole += [replace(schedule, repack=True) for schedule in whole]
        if problem.has_formula:
            whole += [replace(schedule, computes=True) for schedule in whole]
        legal = [s for s in whole if not self.traits(problem, s, target).why_illegal()]
        return [
            replace(schedule, splits=splits)
            for splits in (1, *SPLITS)
            for schedule in legal
            if splits == 1 or 2 * splits * schedule.tile_k <= problem.k.high
        ]

    def features_at(
        self,
        problem: GemmProblem,
        schedules: Sequence[PortableSchedule],
        request: Request,
        at: Extents,
    ) -> Features:
        instruction = self.instruction(problem, request.target)
        return portable_features(problem, schedules, instruction, request, at)

    def product(
        self, problem: GemmProblem, schedule: PortableSchedule, target: Target
    ) -> list[Launch]:
        traits = self.traits(problem, schedule, target)
        if rule := traits.why_illegal():
            raise Declined(f"its schedule breaks a rule: {rule}")

        def source(matrix: Matrix, rows: Size, scratch: int) -> Source:
            shape = problem.operand_shape(rows)
            if schedule.repack:
                return repacked(matrix, shape, scratch, must_be_k_major=False)
            return Source(matrix, shape)

        a, b = source(problem.a, problem.m, REPACKED_A), source(problem.b, problem.n, REPACKED_B)
        operands = (each.inputs(computes=schedule.computes) for each in (a, b))
        tiles = tiling(traits)
        product = Launch(
            lambda kernel: PortableGemmKernel(kernel, traits, a, b).emit(),
            reads=(*chain(*operands), *tiles.reads, *problem.epilogue.read_buffers),
            writes=problem.epilogue.written_buffers,
            threads=traits.threads,
            grid=tiles.grid(target),
            occupancy=traits.occupancy,
        )
        return [*repacking_launches({"a": a, "b": b}, target), *tiles.launches(), product]


class MatrixCoreGemm(PortableGemm):
    name = "matrix_core_gemm"
    plain_estimator = MATRIX_CORE_ESTIMATOR

    def accepts(self, problem: GemmProblem, request: Request) -> bool:
        target, dtype = request.target, problem.dtype
        if dtype == F32 and not (request.allow_tf32 and target.uses_tf32):
            return False
        if matrix_instruction(target.arch, dtype) is None:
            raise Declined(f"there is no gemm kernel for {dtype} on {target.arch}")
        if target.backend == "hip" and not request.must_be_ours and _suits_iree_on_amd(problem):
            raise Declined("on AMD, IREE's own code is tuned for gemms of static shape")
        # Hopper's own gemm is faster, unless it must first repack or prepare an operand.
        has_odd_rows = any(map(_has_odd_rows, (problem.a, problem.b)))
        return target.arch != "sm_90a" or has_odd_rows or problem.has_formula

    def instruction(self, problem: GemmProblem, target: Target) -> Instruction:
        instruction = matrix_instruction(target.arch, problem.dtype)
        assert instruction is not None
        return instruction


class F32Gemm(PortableGemm):
    name = "f32_gemm"
    plain_estimator = FMA_ESTIMATOR

    def accepts(self, problem: GemmProblem, request: Request) -> bool:
        is_wanted = request.must_be_ours or problem.choice
        if problem.dtype == F32 and request.target.backend == "hip" and not is_wanted:
            raise Declined("on AMD, f32 gemms are left to IREE's own code")
        return problem.dtype == F32 and not (request.allow_tf32 and request.target.uses_tf32)

    def instruction(self, problem: GemmProblem, target: Target) -> Instruction:
        return FMA


def _suits_iree_on_amd(problem: GemmProblem) -> bool:
    """IREE has matrix cores only for static matrices in memory, and a 32-bit accumulator."""
    extents = (problem.batches, problem.m, problem.n, problem.k)
    accumulators = (step.dtype for step in problem.epilogue.steps if isinstance(step, Placeholder))
    is_plain = not problem.preparation and all(e.static is not None for e in extents)
    is_dense = problem.m.high > _SPARSE_ROWS
    return is_plain and is_dense and not problem.choice and all(s.bits >= 32 for s in accumulators)


def _has_odd_rows(matrix: Matrix) -> bool:
    """Whether its runs are known not to start on 4 bytes."""
    run_axis, elements = -1 if matrix.is_k_major else -2, 4 // matrix.buffer.dtype.bytes
    return is_aligned(matrix.layout, run_axis, elements) == 0


MATRIX_CORE_GEMM, F32_GEMM = MatrixCoreGemm(), F32Gemm()
