"""Gives packed weights the skinny gemm for calls with few rows, and a tiled gemm for the rest."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.sizes import Size, less
from ridgeline.kernels.families.family import Request, Variant
from ridgeline.kernels.families.gemm.family import GemmFamily
from ridgeline.kernels.families.gemm.skinny.family import SKINNY_GEMM
from ridgeline.kernels.families.parts import InParts, Part

_FEW_ROWS = 64


class GemmByRows(InParts):
    """Its time is that of the part that serves the expected size, so it must be offered first."""

    name = "gemm_by_rows"

    def __init__(self, tiled: Sequence[GemmFamily[Any]]) -> None:
        self._tiled = tiled

    def match(self, dispatch: Dispatch, request: Request) -> list[Part] | None:
        problem = SKINNY_GEMM.match(dispatch, request)
        if problem is None or not problem.m.low <= _FEW_ROWS < problem.m.high:
            return None
        is_few, others = less(problem.m, _FEW_ROWS + 1), []
        for family in self._tiled:
            with suppress(Declined):
                if whole := family.match(dispatch, request):
                    variants = family.choose(
                        whole, request, range(_FEW_ROWS + 1, problem.m.high + 1)
                    )
                    others.append(Part.of(family, whole, _only(variants, 1 - is_few), request))
        if not others:
            return None
        variants = SKINNY_GEMM.choose(problem, request, range(_FEW_ROWS + 1))
        parts = (
            Part.of(SKINNY_GEMM, problem, _only(variants, is_few), request),
            min(others, key=lambda part: part.time_us),
        )
        return [replace(part, time_us=min(p.time_us for p in parts) / len(parts)) for part in parts]


def _only(variants: Sequence[Variant[Any]], when: Size) -> list[Variant[Any]]:
    return [replace(variant, when=variant.when * when) for variant in variants]
