"""The Hopper gemm, run by the interpreter: every mechanism, under schedules that force it."""

from dataclasses import replace

import pytest

from ridgeline.formats.picks import schedule_of
from ridgeline.kernels.families.family import Variant
from ridgeline.kernels.families.gemm.family import GemmFamily
from ridgeline.kernels.families.gemm.hopper.family import HOPPER_GEMM, HopperGemm
from ridgeline.kernels.families.gemm.hopper.schedule import HopperSchedule as Schedule
from ridgeline.kernels.tile.shared import STAGING_ROWS
from ridgeline.passes.selection import selector
from support.contractions import Contraction
from support.forcing import force_variants
from support.interpreter import tensor_maps
from support.interpreting import Interpreted

RAGGED = {"m": 150, "n": 88, "k": 200}
HEADS = {"b": 2, "s": 40, "h": 3, "d": 16, "k": 72}
THREADS = Schedule(64, 32, tma=False)

CASES = {
    "cooperative": (Contraction("mk,nk->mn", RAGGED, epilogue="bias"), Schedule(128, 64, 2)),
    "two_blocks": (
        Contraction("km,kn->mn", {**RAGGED, "m": 264}, "bf16", "bf16"),
        Schedule(256, 96, 2),
    ),
    "cluster_of_rows": (Contraction("mk,kn->mn", RAGGED), Schedule(64, 64, cluster_m=2)),
    "cluster_of_columns": (
        Contraction("mk,nk->mn", RAGGED, result="f32", epilogue="residual"),
        Schedule(64, 32, cluster_n=2),
    ),
    "square_cluster": (
        Contraction("mk,kn->mn", {**RAGGED, "m": 140}, "bf16", "bf16", dynamic="m"),
        Schedule(64, 32, cluster_m=2, cluster_n=2),
    ),
    "cluster_of_eight": (
        Contraction("mk,nk->mn", {"m": 75, "n": 139, "k": 136}, epilogue="bias"),
        Schedule(64, 32, cluster_m=2, cluster_n=4),
    ),
    "ping_pong_and_laps": (
        Contraction("bmk,bnk->bmn", {"b": 7, "m": 9, "n": 9, "k": 72}),
        Schedule(64, 16, 2, ping_pong=True),
    ),
    "threads": (Contraction("km,nk->mn", {**RAGGED, "k": 100}, epilogue="swiglu"), THREADS),
    "odd_rows": (
        Contraction("mk,kn->mn", {"m": 70, "n": 51, "k": 13}, epilogue="bias"),
        Schedule(64, 64),
    ),
    "swapped_and_split": (
        Contraction("mk,nk->mn", {"m": 3, "n": 72, "k": 264}, epilogue="row_scale"),
        Schedule(64, 8, swap=True, splits=4),
    ),
    "heads": (Contraction("bsk,khd->bhsd", HEADS, epilogue="bias"), Schedule(64, 32)),
    "transposed_result": (
        Contraction("mk,nk->mn", {**RAGGED, "m": 80}, stored="nm"),
        Schedule(64, 32),
    ),
    "shared_right_side": (Contraction("sbk,dk->bsd", HEADS), THREADS),
    "two_k_axes": (Contraction("shk,kdh->sd", HEADS), Schedule(64, 16)),
    "integers": (Contraction("mk,kn->mn", RAGGED, "i8", "i32"), Schedule(64, 48)),
    "occupancy": (
        Contraction("bmk,bnk->bmn", {"b": 11, "m": 9, "n": 9, "k": 64}),
        Schedule(64, 16, tma=False, occupancy=4),
    ),
    "prefetch": (Contraction("mk,nk->mn", {**RAGGED, "m": 300}), Schedule(128, 128, 2, True)),
    # Subtiles of 64, 32 and 16 columns stage the residual, and the last 8 read it directly.
    "staged_residual": (
        Contraction("mk,nk->mn", {**RAGGED, "n": 200}, "bf16", "bf16", epilogue="residual"),
        Schedule(128, 120, 2),
    ),
    "low_bands": (Contraction("mk,nk->mn", {"m": 330, "n": 72, "k": 520}), Schedule(64, 16)),
    "odd_width": (Contraction("mk,nk->mn", {**RAGGED, "n": 200}), Schedule(64, 120)),
    "fp8": (Contraction("mk,nk->mn", {**RAGGED, "k": 272}, "f8E4M3FN", "bf16"), Schedule(64, 32)),
    "tf32": (Contraction("km,nk->mn", RAGGED, "f32", "f32"), THREADS),
    "any_size": (
        Contraction("mk,kn->mn", RAGGED, dynamic="mnk", epilogue="residual"),
        Schedule(64, 64),
    ),
}


def on_a_small_chip(family, problem, schedule, target):
    """Two workgroups or one cluster take many tiles each, which keeps the interpreter quick."""
    return GemmFamily.launches(family, problem, schedule, replace(target, compute_units=2))


def force(monkeypatch, next_schedule):
    monkeypatch.setattr(selector, "FAMILIES", (HOPPER_GEMM,))
    force_variants(monkeypatch, HopperGemm, lambda *_: [Variant(next_schedule())])


@pytest.fixture(scope="module")
def program():
    """Sites are selected in program order, and no two of these are alike."""
    schedules = (schedule for _, schedule in CASES.values())
    with pytest.MonkeyPatch.context() as monkeypatch:
        force(monkeypatch, schedules.__next__)
        monkeypatch.setattr(HopperGemm, "launches", on_a_small_chip)
        source = "".join(contraction.source(name) for name, (contraction, _) in CASES.items())
        return Interpreted(source, "h100", "--ridge-allow-tf32")


@pytest.mark.parametrize("name", CASES)
def test_matches_numpy(program, name):
    contraction, schedule = CASES[name]
    (site,) = (site for site in program.report.dispatches if site.function == name)
    assert schedule_of(Schedule, site.schedule) == schedule
    contraction.check(lambda *inputs: program.run(name, *inputs)[0], is_tf32=name == "tf32")


@pytest.mark.parametrize(
    ("m", "n", "k", "launched"),
    [
        (65, 72, 64, [""]),
        (1, 1, 1, ["pack_a", "pack_b", ""]),
        (30, 64, 67, ["pack_a", ""]),
        (30, 69, 64, ["pack_b", ""]),
        (5, 24, 0, [""]),
        (0, 24, 48, []),
    ],
)
def test_repacks_only_what_is_unaligned_at_run_time(program, m, n, k, launched):
    def call(*inputs):
        results = program.run("any_size", *inputs)
        (site,) = (site for site in program.report.dispatches if site.function == "any_size")
        assert [
            name.removeprefix(site.name).lstrip("_") for name, _ in results.launches
        ] == launched
        return results[0]

    CASES["any_size"][0].check(call, m=m, n=n, k=k)


@pytest.mark.parametrize(
    ("dynamic", "schedule", "heights"),
    [
        ("", Schedule(64, 32, swap=True, splits=2), (64, 32, 11, 8)),
        ("mn", Schedule(64, 32), (64, 32, 11, 8)),
        ("mn", Schedule(64, 32, cluster_m=2, cluster_n=2), (32, 11, 8)),
    ],
    ids=["static", "dynamic", "multicast"],
)
def test_tma_is_asked_for_no_row_beyond_an_operand(monkeypatch, dynamic, schedule, heights):
    boxes, make = [], tensor_maps.Box
    monkeypatch.setattr(tensor_maps, "Box", lambda *at: boxes.append(make(*at)) or boxes[-1])
    monkeypatch.setattr(HopperGemm, "launches", on_a_small_chip)
    force(monkeypatch, lambda: schedule)
    contraction = Contraction("mk,nk->mn", {"m": 75, "n": 72, "k": 128}, dynamic=dynamic)
    program = Interpreted(contraction.source("main"), "h100")
    contraction.check(lambda *inputs: program.run("main", *inputs)[0])
    loads = {(len(box.data), len(box.rows)) for box in boxes if len(box.data) != STAGING_ROWS}
    assert loads == {(rows, rows) for rows in heights}


def test_an_illegal_schedule_leaves_the_gemm_to_iree_and_names_the_rule(monkeypatch):
    force(monkeypatch, lambda: replace(THREADS, cluster_m=2))
    (site,) = Interpreted(CASES["threads"][0].source("main"), "h100").report.dispatches
    assert (site.kernel, site.reason) == ("iree", "its schedule breaks a rule: a cluster needs TMA")
