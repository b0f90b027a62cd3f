import warnings
from dataclasses import dataclass

import pytest

from ridgeline.bench.packing import build_pack
from ridgeline.driver import api
from ridgeline.errors import CompileError, KernelFallbackWarning
from ridgeline.measure.backends import OURS, Compiled, Search
from ridgeline.measure.operators.convolution.convolutions import Depthwise
from ridgeline.measure.operators.gemm import Gemm
from ridgeline.measure.operators.operator import ANY_KERNEL, Case
from ridgeline.targets.gpus import CPU, H100

SMALL = Gemm(m=2, n=2, k=2, precision="f32")


@dataclass(frozen=True)
class Misspelt(Gemm):
    def program(self, function):
        return super().program(function).replace("return", "retrun")


def builds(cases, backend=OURS):
    pack = build_pack(cases, [backend], CPU, timed=False)
    return [case.builds[0] for case in pack.manifest.cases]


def test_cases_share_modules_and_functions_and_can_require_a_kernel():
    dynamic = [Gemm(m=m, n=2, k=2, precision="f32", dynamic="m") for m in (1, 9)]
    one, nine, static = builds([*map(Case, dynamic), Case(SMALL, ANY_KERNEL)])
    assert one == nine
    assert (one.schedules, one.failure) == (("iree",), None)
    assert one.module == static.module
    assert one.function != static.function
    assert "was left to IREE" in static.failure


def test_a_search_tries_only_schedules_that_every_dispatch_takes():
    cases = [Case(SMALL), Case(Depthwise(batch=64, channels=96, size=56, kernel=7))]
    manifest = build_pack(cases, [Search("top2", 2)], H100, timed=False).manifest
    single, several = (case.builds[0] for case in manifest.cases)
    assert (single.candidates, single.failure) == ((0, 1), None)
    assert several.failure == "no one schedule of ours suits all its dispatches"
    assert [candidate.failure for candidate in manifest.candidates] == [None, None]


def test_a_program_that_fails_to_compile_spares_the_others():
    bad, good = builds([Case(Misspelt()), Case(SMALL)], Compiled("iree", stock=True))
    assert "retrun" in bad.failure
    assert good.failure is None


@pytest.mark.filterwarnings("ignore")
def test_a_fallback_to_iree_is_a_failure(monkeypatch):
    def compile_with_fallback(*_, **__):
        warnings.warn("left it to IREE", KernelFallbackWarning, stacklevel=1)

    monkeypatch.setattr(api, "compile_pinned", compile_with_fallback)
    assert builds([Case(SMALL)])[0].failure == "compiling failed: left it to IREE"


def test_a_bad_flag_ends_the_command():
    with pytest.raises(CompileError, match="no-such-flag"):
        builds([Case(SMALL)], Compiled("mine", ("--no-such-flag",)))
