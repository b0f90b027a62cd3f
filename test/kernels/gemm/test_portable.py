"""The portable gemm, run by the interpreter: every mechanism, under schedules that force it."""

import math
from dataclasses import replace
from functools import cache
from unittest.mock import Mock

import pytest

from ridgeline.driver.api import compile_to_flow
from ridgeline.ir.sizes import less
from ridgeline.kernels.families.family import Request, Variant
from ridgeline.kernels.families.gemm.portable.family import F32_GEMM, MATRIX_CORE_GEMM, PortableGemm
from ridgeline.kernels.families.gemm.portable.schedule import PortableSchedule as Schedule
from ridgeline.measure.operators import find_operator
from ridgeline.targets.gpus import A100, H100
from support.contractions import Contraction
from support.forcing import force_variants
from support.interpreter.tensors import Tensor
from support.interpreting import Interpreted
from support.reading import read_dispatches

RAGGED = {"m": 72, "n": 88, "k": 200}
ODD = {"m": 37, "n": 51, "k": 45}
HEADS = {"b": 2, "s": 40, "h": 3, "d": 16, "k": 72}
SMALL = Schedule(32, 32, 32, stages=2)
ONE_WAVE = Schedule(16, 16, 4, 1, 1)
ANY_SIZE = Contraction("mk,kn->mn", ODD, dynamic="mnk", epilogue="residual")
ANY_F32 = replace(ANY_SIZE, element="f32", result="f32")
INTEGERS = Contraction("km,nk->mn", RAGGED, "i8", "i32", dynamic="m")

# By target and flags, then by name.
CASES = {
    "a100": {
        "two_bands": (Contraction("mk,nk->mn", RAGGED, epilogue="bias"), Schedule(128, 64, 32)),
        "transposing_reads": (Contraction("km,kn->mn", RAGGED, "bf16", "bf16"), SMALL),
        "narrow_copies": (Contraction("mk,kn->mn", {"m": 9, "n": 50, "k": 100}), SMALL),
        "odd_rows": (Contraction("mk,kn->mn", ODD, epilogue="swiglu"), replace(SMALL, stages=3)),
        "one_odd_operand": (Contraction("mk,kn->mn", {**ODD, "n": 48}), SMALL),
        "waves_along_k": (Contraction("mk,nk->mn", RAGGED), Schedule(16, 16, 64, 1, 1, 2)),
        "split": (Contraction("mk,nk->mn", RAGGED, epilogue="row_scale"), replace(SMALL, splits=4)),
        "heads": (Contraction("bsk,khd->bhsd", HEADS, epilogue="bias"), SMALL),
        "integers": (Contraction("km,kn->mn", RAGGED, "i8", "i32"), Schedule(64, 64, 64)),
        "any_size": (ANY_SIZE, replace(SMALL, repack=True)),
        "any_f32": (ANY_F32, Schedule(32, 64, 16, 2, 1, 2)),
        "many_shares": (
            Contraction("bmk,bkn->bmn", {**ODD, "b": 2, "m": 3, "n": 7}, "f32", "f32", "k", "bias"),
            replace(ONE_WAVE, splits=19),
        ),
        "wide_f32": (Contraction("km,nk->mn", RAGGED, "f32", "f16"), Schedule(32, 96, 4, 1, 2)),
    },
    "l4 --ridge-allow-tf32": {
        "fp8": (Contraction("mk,kn->mn", RAGGED, "f8E4M3FN", "bf16"), Schedule(32, 32, 64)),
        "tf32": (Contraction("km,nk->mn", RAGGED, "f32", "f32"), Schedule(64, 32, 16)),
    },
    "gfx90a": {
        "integers": (INTEGERS, SMALL),
        "idle_threads": (Contraction("bmk,bnk->bmn", {**RAGGED, "b": 2}, dynamic="b"), SMALL),
    },
    "gfx942": {
        "any_size": (ANY_SIZE, Schedule(64, 128, 32, stages=2)),
        "integers": (INTEGERS, Schedule(128, 32, 64, stages=2, splits=2)),
    },
    "gfx950": {
        "bf16": (Contraction("km,nk->mn", ODD, "bf16", "bf16", "m"), Schedule(64, 32, 64)),
        "integers": (INTEGERS, Schedule(32, 32, 128, stages=2)),
    },
}


@cache
def program(target):
    """Sites are selected in program order, and no two of these are alike."""
    schedules = (schedule for _, schedule in CASES[target].values())
    with pytest.MonkeyPatch.context() as monkeypatch:
        force_variants(monkeypatch, PortableGemm, lambda *_: [Variant(next(schedules))])
        source = "".join(case.source(name) for name, (case, _) in CASES[target].items())
        return Interpreted(source, *target.split())


@pytest.mark.parametrize(("target", "name"), [(t, name) for t in CASES for name in CASES[t]])
def test_matches_numpy(target, name):
    contraction, schedule = CASES[target][name]
    (site,) = (site for site in program(target).report.dispatches if site.function == name)
    assert Schedule(**site.schedule) == schedule
    contraction.check(lambda *inputs: program(target).run(name, *inputs)[0], is_tf32=name == "tf32")


@pytest.mark.parametrize(
    ("target", "name"), [("a100", "any_size"), ("a100", "any_f32"), ("gfx942", "any_size")]
)
@pytest.mark.parametrize(
    ("m", "n", "k"), [(65, 72, 64), (1, 1, 1), (3, 2, 3), (30, 64, 67), (5, 24, 0), (0, 24, 48)]
)
def test_is_right_at_any_run_time_size(target, name, m, n, k):
    contraction, _ = CASES[target][name]
    contraction.check(lambda *inputs: program(target).run(name, *inputs)[0], m=m, n=n, k=k)


def decisions(target, *contractions):
    source = "".join(each.source(f"f{number}") for number, each in enumerate(contractions))
    _, report = compile_to_flow(source, target=target)
    return [site.reason or site.kernel for site in report.dispatches]


def test_is_a_candidate_on_hopper_only_for_odd_rows_and_uses_tf32_only_when_asked():
    odd = Contraction("mk,nk->mn", {"m": 256, "n": 64, "k": 13})
    cases = {"odd": odd, "unknown": replace(odd, dynamic="k"), "f32": ANY_F32}
    dispatches = read_dispatches("".join(case.source(name) for name, case in cases.items()))

    def bidders(name, target, **options):
        request = Request(target, lambda _: 64, **options)
        return [f for f in (MATRIX_CORE_GEMM, F32_GEMM) if f.match(*dispatches[name], request)]

    assert bidders("odd", H100) == bidders("unknown", A100) == [MATRIX_CORE_GEMM]
    assert bidders("unknown", H100) == []
    assert bidders("f32", H100) == bidders("f32", A100) == [F32_GEMM]
    assert bidders("f32", A100, allow_tf32=True) == [MATRIX_CORE_GEMM]


def test_what_iree_keeps_on_amd_has_a_reason():
    static = Contraction("mk,nk->mn", RAGGED)
    assert decisions("gfx942", static, ANY_F32) == [
        "on AMD, IREE's own code is tuned for gemms of static shape",
        "on AMD, f32 gemms are left to IREE's own code",
    ]
    assert decisions("gfx1100", ANY_SIZE) == ["there is no gemm kernel for f16 on gfx1100"]


def test_allowing_tf32_changes_nothing_on_amd():
    source = find_operator("attention").of({"queries": 32, "precision": "f32"}).program("main")
    for flags in ([], ["--ridge-allow-tf32"]):
        (site,) = Interpreted(source, "gfx942", *flags).report.dispatches
        assert (site.kernel, site.unit) == ("sequence", "f32")


def test_a_schedule_must_fit_the_chip(monkeypatch):
    force_variants(monkeypatch, PortableGemm, lambda *_: [Variant(Schedule(128, 128, 64))])
    rule = "its schedule breaks a rule: the stages must fit in shared memory"
    assert decisions("gfx942", ANY_SIZE) == [rule]


def test_variants_share_their_repacking_and_only_the_running_one_has_scratch(monkeypatch):
    def choose(_, problem, __):
        is_small, repacking = less(problem.m, 8), replace(SMALL, repack=True)
        return [Variant(replace(repacking, splits=16), is_small), Variant(repacking, 1 - is_small)]

    force_variants(monkeypatch, PortableGemm, choose)
    contraction = Contraction("mk,kn->mn", {**ODD, "n": 64}, dynamic="m")
    both = Interpreted(contraction.source("main"), "a100")
    (site,) = both.report.dispatches
    assert [name.removeprefix(f"{site.name}_") for name in site.launches] == [
        *("v0_pack_a", "v0", "v0_sum"),
        "v1",
    ]
    monkeypatch.setattr(Tensor, "empty", allocate := Mock(wraps=Tensor.empty))
    for m in (7, 200):
        contraction.check(lambda *inputs: both.run("main", *inputs)[0], m=m)
    largest = max(math.prod(call.args[0]) for call in allocate.call_args_list)
    assert largest == 200 * 64
