"""The skinny gemm as a kernel family."""

from collections.abc import Iterator, Sequence

from ridgeline.errors import Declined, Overwrites
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.sizes import Size
from ridgeline.kernels.families.estimates import Estimator, Features
from ridgeline.kernels.families.family import Launch, Regime, Request
from ridgeline.kernels.families.gemm.family import GemmFamily
from ridgeline.kernels.families.gemm.problem import Extents
from ridgeline.kernels.families.gemm.skinny.estimates import (
    FUSED_ESTIMATOR,
    SKINNY_ESTIMATOR,
    skinny_features,
)
from ridgeline.kernels.families.gemm.skinny.generator import SkinnyGemmKernel, tiling
from ridgeline.kernels.families.gemm.skinny.problem import SkinnyProblem, match_skinny
from ridgeline.kernels.families.gemm.skinny.schedule import (
    SkinnySchedule,
    SkinnyTraits,
    worthwhile,
)
from ridgeline.kernels.hardware.matrix_cores import Instruction, matrix_instruction
from ridgeline.targets.gpus import Target

FEW_ROWS = 64
# Its estimate for plain weights is fitted no further.
_FEW_PLAIN_ROWS = 16


class SkinnyGemm(GemmFamily[SkinnyProblem, SkinnySchedule]):
    name = "skinny_gemm"
    schedule_type = SkinnySchedule

    def match(self, dispatch: Dispatch, request: Request) -> SkinnyProblem | None:
        problem = self.problem_of(dispatch, request)
        return None if problem is None or may_be_either(problem.m) else problem

    def problem_of(self, dispatch: Dispatch, request: Request) -> SkinnyProblem | None:
        """The other gemms give the reasons for declining."""
        try:
            problem = match_skinny(dispatch, request.target.arch) if dispatch.has_product else None
        except Overwrites:
            raise
        except Declined:
            return None
        return problem if problem and self.accepts(problem, request) else None

    def accepts(self, problem: SkinnyProblem, request: Request) -> bool:
        return (
            matrix_instruction(request.target.arch, problem.dtype) is not None
            and (problem.is_packed or problem.m.high <= _FEW_PLAIN_ROWS)
            and any(_worthwhile(problem, request.target, problem.n))
        )

    def covers(self, earlier: Dispatch, later: Dispatch) -> bool:
        return earlier.reduces and later.has_product

    def allows(self, problem: SkinnyProblem, schedule: SkinnySchedule, target: Target) -> bool:
        return not _traits(problem, schedule, target).why_illegal()

    def regime(
        self, problem: SkinnyProblem, request: Request, within: range | None = None
    ) -> Regime[SkinnySchedule]:
        self.check_wanted(problem, request)
        return super().regime(problem, request, within)

    def check_wanted(self, problem: SkinnyProblem, request: Request) -> None:
        """Its times are for weights that come from memory. The tuner may still try it on others."""
        if not (problem.is_packed or request.cold_bytes):
            raise Declined("its weights may be in the cache")

    def schedules(
        self, problem: SkinnyProblem, target: Target, n: Size | None = None
    ) -> list[SkinnySchedule]:
        """With siblings, `n` counts their rows of weights too."""
        return list(_worthwhile(problem, target, problem.n if n is None else n))

    def features_at(
        self,
        problem: SkinnyProblem,
        schedules: Sequence[SkinnySchedule],
        request: Request,
        at: Extents,
        widths: Sequence[int] = (),
    ) -> Features:
        """Siblings give the `widths` of them all, in place of N."""
        instruction = _instruction(problem, request.target)
        return skinny_features(problem, schedules, instruction, request, at, widths or [at.n])

    def estimator(self, problem: SkinnyProblem) -> Estimator:
        return FUSED_ESTIMATOR if problem.prologue or problem.second_b else SKINNY_ESTIMATOR

    def product(
        self, problem: SkinnyProblem, schedule: SkinnySchedule, target: Target
    ) -> list[Launch]:
        traits = _traits(problem, schedule, target)
        if rule := traits.why_illegal():
            raise Declined(f"its schedule breaks a rule: {rule}")
        product = Launch(
            lambda kernel: SkinnyGemmKernel(kernel, traits).emit(),
            reads=problem.read_buffers,
            writes=problem.epilogue.written_buffers,
            threads=traits.threads,
            grid=tiling(traits).grid(target),
            occupancy=traits.occupancy,
            waits_itself=True,
        )
        return [product]


SKINNY_GEMM = SkinnyGemm()


def may_be_either(rows: Size) -> bool:
    """Whether some calls have few rows and some many, so that it needs a tiled gemm beside it."""
    return rows.low <= FEW_ROWS < rows.high


def _traits(problem: SkinnyProblem, schedule: SkinnySchedule, target: Target) -> SkinnyTraits:
    return SkinnyTraits(problem, schedule, _instruction(problem, target), target)


def _instruction(problem: SkinnyProblem, target: Target) -> Instruction:
    instruction = matrix_instruction(target.arch, problem.dtype)
    assert instruction is not None
    return instruction


def _worthwhile(problem: SkinnyProblem, target: Target, n: Size) -> Iterator[SkinnySchedule]:
    return worthwhile(problem, _instruction(problem, target), target, n.low)
