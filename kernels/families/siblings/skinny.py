"""Skinny gemms side by side, which fill the chip as one wider gemm would."""

from collections.abc import Iterator, Sequence

from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.sizes import total
from ridgeline.kernels.families.estimates import Estimator, Features
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.gemm.problem import Extents
from ridgeline.kernels.families.gemm.skinny.family import SKINNY_GEMM
from ridgeline.kernels.families.gemm.skinny.schedule import SkinnySchedule
from ridgeline.kernels.families.siblings.family import Sibling, Siblings
from ridgeline.kernels.families.variants import by_time


class SkinnySiblings(Siblings[SkinnySchedule]):
    def __init__(self) -> None:
        super().__init__(SKINNY_GEMM)

    def covers(self, earlier: Dispatch, later: Dispatch) -> bool:
        return SKINNY_GEMM.covers(earlier, later)

    def match(self, dispatch: Dispatch, request: Request) -> list[Sibling] | None:
        """They differ only in their widths."""
        siblings = super().match(dispatch, request) or []
        problems = [sibling.problem for sibling in siblings]
        kinds = {(p.batch, p.m, p.k, len(p.weights), p.weights[0].anchor.dtype) for p in problems}
        return siblings if len(kinds) == 1 and not problems[0].prepared(computes=True) else None

    def features(
        self, problem: Sequence[Sibling], schedules: Sequence[SkinnySchedule], request: Request
    ) -> Features:
        first, widths = problem[0].problem, [request.expected(each.problem.n) for each in problem]
        return SKINNY_GEMM.features_at(
            first, schedules, request, Extents.expected(first, request), widths
        )

    def estimator(self, problem: Sequence[Sibling]) -> Estimator:
        return SKINNY_GEMM.estimator(problem[0].problem)

    def preferred(self, problem: Sequence[Sibling], request: Request) -> Iterator[SkinnySchedule]:
        SKINNY_GEMM.check_wanted(problem[0].problem, request)
        n = total(each.problem.n for each in problem)
        schedules = SKINNY_GEMM.schedules(problem[0].problem, request.target, n)
        yield from by_time(self, problem, schedules, request)
