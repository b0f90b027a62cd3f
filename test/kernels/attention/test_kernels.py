"""The attention kernels, run by the interpreter: every mechanism, under schedules that force it."""

from dataclasses import replace

import numpy as np
import pytest

from ridgeline.formats.picks import schedule_of
from ridgeline.kernels.families.attention import block_lists, family
from ridgeline.kernels.families.attention.schedule import AttentionSchedule as Schedule
from ridgeline.kernels.families.family import Variant
from ridgeline.measure.checking import find_error
from ridgeline.measure.operators.attention import Attention
from ridgeline.measure.tensors import NumpyTensors
from ridgeline.passes.selection import selector
from support.forcing import force_variants
from support.interpreting import Interpreted

SMALL = Attention(batch=2, heads=2, queries=70, keys=100, head_size=32)
DECODE = replace(SMALL, heads=3, kv_heads=1, queries=2, keys=300, mask="cache", span=150)
FAMILIES = {
    "h100": family.HOPPER_ATTENTION,
    "a100": family.MATRIX_CORE_ATTENTION,
    "gfx942": family.MATRIX_CORE_ATTENTION,
}
SPLIT = {"packs_group": True, "scans_mask": True, "split_rounds": 4}

CASES = {
    "h100": {
        "ping_pong": (
            replace(SMALL, batch=1, heads=3, queries=140, mask="causal", layout="blhd"),
            Schedule(128, 48, ping_pong=True),
        ),
        "three_consumers": (
            replace(SMALL, batch=1, head_size=40, value_size=24, data="large", precision="f16"),
            Schedule(192, 64, ping_pong=True),
        ),
        "decode": (replace(DECODE, data="garbage"), Schedule(64, 32, stages=3, **SPLIT)),
        "any_size": (
            replace(SMALL, heads=1, mask="causal_padding", masking="minimum", dynamic="all"),
            Schedule(64, 32, scans_mask=True, split_rounds=1),
        ),
    },
    "a100": {
        "window": (replace(SMALL, batch=1, mask="window", span=20), Schedule(64, 16, wave_rows=32)),
        "decode": (replace(DECODE, masking="minimum"), Schedule(16, 32, **SPLIT)),
        "soft_cap": (
            replace(SMALL, batch=1, head_size=24, form="softcap", mask="random"),
            Schedule(32, 32),
        ),
    },
    "gfx942": {
        "bias": (replace(SMALL, batch=1, mask="bias", value_size=40), Schedule(32, 32)),
        "decode": (DECODE, Schedule(16, 32, **SPLIT)),
    },
}


def force(monkeypatch, target, next_schedule):
    """On a chip so small that its workgroups take several tiles each."""
    launches = family.Attention.launches
    monkeypatch.setattr(selector, "FAMILIES", (FAMILIES[target],))
    force_variants(monkeypatch, family.Attention, lambda _, p, r: [Variant(next_schedule(p))])
    monkeypatch.setattr(
        family.Attention,
        "launches",
        lambda self, p, s, target: launches(self, p, s, replace(target, compute_units=2)),
    )


@pytest.fixture(scope="module")
def programs():
    compiled = {}

    def program(target, name):
        operator, schedule = CASES[target][name]
        if (target, name) not in compiled:
            with pytest.MonkeyPatch.context() as monkeypatch:
                force(monkeypatch, target, lambda _: schedule)
                compiled[target, name] = Interpreted(operator.program("f"), target)
        return compiled[target, name]

    return program


def check(program, operator):
    tensors = NumpyTensors(0)
    inputs = operator.inputs(tensors)
    results = program.run("f", *inputs)
    assert find_error(tensors, results, operator.reference(tensors, *inputs), ours=True) is None
    return results


@pytest.mark.parametrize(("target", "name"), [(t, name) for t in CASES for name in CASES[t]])
def test_matches_float64(programs, target, name):
    program, (operator, schedule) = programs(target, name), CASES[target][name]
    (settings,) = (site.schedule for site in program.report.dispatches if site.schedule)
    assert schedule_of(Schedule, settings) == schedule
    check(program, operator)


@pytest.mark.parametrize(
    ("sizes", "is_split"),
    [((1, 1, 1), False), ((1, 3, 97), True), ((3, 65, 33), False)],
)
def test_splits_the_keys_only_where_tiles_are_few(programs, sizes, is_split):
    sizes = dict(zip(("batch", "queries", "keys"), sizes, strict=True))
    results = check(programs("h100", "any_size"), replace(CASES["h100"]["any_size"][0], **sizes))
    assert results.launches[-1][0].endswith("_merge") == is_split


@pytest.mark.parametrize("target", CASES)
def test_never_reads_the_blocks_that_a_mask_hides(programs, target):
    program, inputs = programs(target, "decode"), CASES[target]["decode"][0].inputs(NumpyTensors(0))
    (clean,) = program.run("f", *inputs)
    for cache in inputs[1:3]:
        cache[:, :, 160:] = np.nan
    assert program.run("f", *inputs)[0].tobytes() == clean.tobytes()


def test_a_cluster_shares_the_scan_of_a_long_mask(monkeypatch):
    monkeypatch.setattr(block_lists, "_CLUSTER_POINTS", 0)
    monkeypatch.setattr(block_lists, "_CLUSTER", 2)
    monkeypatch.setattr(block_lists, "_THREADS", 32)
    monkeypatch.setattr(selector, "FAMILIES", (family.MATRIX_CORE_ATTENTION,))
    schedule = Schedule(16, 32, packs_group=True, scans_mask=True)
    force_variants(monkeypatch, family.Attention, lambda *_: [Variant(schedule)])
    operator = replace(DECODE, batch=1, keys=1100, span=1000, masking="minimum")
    scan, *_ = check(Interpreted(operator.program("f"), "h100"), operator).launches
    assert scan.name.endswith("_scan")
    assert scan.grid[0] == 2


def test_a_key_that_dominates_late_is_copied_exactly(programs):
    """The peak moves lazily, but never leaves such a key with a rounded weight."""
    operator = CASES["h100"]["ping_pong"][0]
    q, k, v = operator.inputs(NumpyTensors(0))
    q[:], k[:], k[:, 60] = 1, 0, 3.3
    (result,) = programs("h100", "ping_pong").run("f", q, k, v)
    assert (result[:, 60:] == v[:, 60:61]).all()


def test_an_illegal_schedule_names_the_rule(monkeypatch):
    force(monkeypatch, "h100", lambda _: Schedule(64, 48, packs_group=True))
    (site,) = Interpreted(SMALL.program("f"), "h100").report.dispatches
    assert "a packed group has several heads" in site.reason
