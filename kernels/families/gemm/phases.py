"""A transposed convolution as a gemm for each of its phases, none of which multiplies the gaps."""

from collections.abc import Sequence
from typing import Any

from ridgeline.errors import Declined, Overwrites
from ridgeline.ir.dispatch import Dispatch
from ridgeline.kernels.families.family import Regime, Request
from ridgeline.kernels.families.gemm.family import TiledGemm
from ridgeline.kernels.families.gemm.matching import recognize
from ridgeline.kernels.families.gemm.problem import GemmProblem
from ridgeline.kernels.families.parts import InParts, Part


class PhasedGemm(InParts):
    name = "phased_gemm"
    forms = TiledGemm.forms

    def __init__(self, families: Sequence[TiledGemm[Any]]) -> None:
        self._families = families

    def match(self, dispatch: Dispatch, request: Request) -> list[Part] | None:
        phases = recognize(dispatch, request.target.arch)
        if len(phases) < 2:
            return None
        written = set(phases[0].epilogue.written_buffers)
        if any(written & set(copy.expression.read_buffers) for copy in phases[0].preparation):
            raise Overwrites("it overwrites one of its own factors")
        return [self._fastest(phase, request) for phase in phases]

    def _fastest(self, problem: GemmProblem, request: Request) -> Part:
        """One schedule serves all sizes, since each phase is a kernel to compile."""
        families = [family for family in self._families if family.accepts(problem, request)]
        if not families:
            raise Declined(f"there is no gemm kernel for {problem.dtype} on {request.target.arch}")
        parts = []
        for family in families:
            regime = Regime(family.regime(problem, request).schedules)
            parts.append(Part.of(family, problem, request, regime))
        return min(parts, key=lambda part: part.time_us)
