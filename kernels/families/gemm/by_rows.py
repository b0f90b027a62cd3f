"""Gives packed weights the skinny gemm for calls with few rows, and a tiled gemm for the rest."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.sizes import Size, less
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.gemm.family import GemmFamily, TiledGemm
from ridgeline.kernels.families.gemm.problem import Problem
from ridgeline.kernels.families.gemm.skinny.family import FEW_ROWS, SKINNY_GEMM, may_be_either
from ridgeline.kernels.families.parts import InParts, Part


class GemmByRows(InParts):
    """Unless few rows are expected, its predicted time takes half of the calls to have one."""

    name = "gemm_by_rows"

    def __init__(self, tiled: Sequence[TiledGemm[Any]]) -> None:
        self._tiled = tiled

    def match(self, dispatch: Dispatch, request: Request) -> list[Part] | None:
        problem = SKINNY_GEMM.problem_of(dispatch, request)
        if problem is None or problem.second_b or problem.prologue or not may_be_either(problem.m):
            return None
        is_few, tiled = less(problem.m, FEW_ROWS + 1), []
        for family in self._tiled:
            with suppress(Declined):
                if whole := family.match(dispatch, request):
                    rows = range(FEW_ROWS + 1, problem.m.high + 1)
                    tiled.append(_part(family, whole, request, rows, 1 - is_few))
        if not tiled:
            return None
        many, share = min(tiled, key=lambda part: part.time_us), 1.0
        if not request.expected(is_few):
            request, share = request.assuming(dict.fromkeys(problem.m.symbols, 1)), 0.5
        few = _part(SKINNY_GEMM, problem, request, range(FEW_ROWS + 1), is_few)
        return [Part(few.plan, few.time_us * share), Part(many.plan, many.time_us * (1 - share))]


def _part(
    family: GemmFamily[Problem, Any], problem: Problem, request: Request, rows: range, when: Size
) -> Part:
    regime = replace(family.regime(problem, request, rows), when=when)
    return Part.of(family, problem, request, regime)
