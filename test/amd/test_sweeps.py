"""Our kernels' machine code against float64.

For other or more cases, set RIDGELINE_AMD_SEED and RIDGELINE_AMD_COUNT.
"""

import os

import pytest

from support.amd.emulator import CHIPS
from support.amd.sweeps import OPERATOR_NAMES, chosen_case, drawn_cases

SEED = int(os.environ.get("RIDGELINE_AMD_SEED", "0"))
COUNT = int(os.environ.get("RIDGELINE_AMD_COUNT", "40"))
SAMPLES = {
    "gfx942": (COUNT, SEED),
    "gfx90a": (COUNT // 4, SEED + 1),
    "gfx950": (COUNT // 4, SEED + 2),
}


@pytest.mark.sweep
@pytest.mark.parametrize("chip", SAMPLES)
@pytest.mark.parametrize("operator", OPERATOR_NAMES)
def test_the_check_suite(assert_right, operator, chip):
    if (operator, chip) == ("block_scaled_gemm", "gfx950"):
        pytest.skip("IREE keeps gemms in the chip's own fp8, whose conversions are not emulated")
    assert_right(drawn_cases(operator, chip, *SAMPLES[chip]), chip)


def test_a_case_of_each_family(assert_right):
    cases = [
        chosen_case("gelu", "elementwise", n=1001, precision="bf16", dynamic="n"),
        chosen_case("transpose", "elementwise", m=130, n=200, precision="f16"),
        chosen_case("embedding", "elementwise", m=70, n=33),
        chosen_case("sum", "reduction", m=300, n=70, over="m"),
        chosen_case("argmax", "reduction", m=5, n=3001),
        chosen_case("softmax", "reduction", m=7, n=4099),
        chosen_case("layer_norm", "reduction", m=33, n=96, precision="f16"),
        chosen_case("reorder", "reorder", b=7, t=3, a=5, length=13, skew="heavy"),
        chosen_case("cumsum", "cumsum", n=70001),
        chosen_case("pool", "window", batch=2, channels=8, size=9, stride=2),
        chosen_case(
            "attention",
            "matrix_core_attention",
            batch=1,
            heads=2,
            queries=70,
            keys=70,
            head_size=40,
            mask="causal",
        ),
    ]
    assert_right(cases, "gfx942")


def test_phases_that_share_their_scratch_run_in_order(assert_right):
    sizes = {"batch": 1, "channels": 3, "filters": 32, "size": 4, "stride": 2, "dynamic": "batch"}
    assert_right([chosen_case("conv", "phased_gemm", transposed="yes", **sizes)], "gfx942")


@pytest.mark.parametrize(
    "chip",
    [pytest.param(chip, marks=() if chip == "gfx942" else pytest.mark.sweep) for chip in CHIPS],
)
def test_a_gemm_whose_k_takes_one_step(assert_right, chip):
    """Its epilogue reuses the shared memory that slower waves are still reading."""
    assert_right([chosen_case("gemm", m=150, n=64, k=64, layout="tt", dynamic="m")], chip)


@pytest.mark.sweep
@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("precision", ["f16", "bf16", "i8"])
def test_gemms_of_each_layout_and_depth(assert_right, chip, precision):
    shapes = {"tt": (150, 64, 32), "tn": (70, 200, 128), "nt": (257, 48, 300), "nn": (3, 40, 9000)}
    cases = [
        chosen_case("gemm", m=m, n=n, k=k, layout=layout, precision=precision, dynamic="m")
        for layout, (m, n, k) in shapes.items()
    ]
    assert_right(cases, chip)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("chip", "tile"),
    [
        ("gfx90a", (256, 128, 32, 4, 2)),
        ("gfx942", (256, 128, 32, 4, 2)),
        ("gfx942", (128, 128, 32, 2, 4)),
        ("gfx942", (128, 64, 32, 2, 2)),
        ("gfx942", (16, 64, 128, 1, 4)),
        ("gfx950", (256, 128, 64, 4, 2)),
        ("gfx950", (128, 128, 64, 2, 4)),
    ],
    ids=str,
)
def test_the_tiles_of_large_gemms(assert_right, chip, tile):
    """The sweeps' gemms are too small to be given these."""
    names = "tile_m", "tile_n", "tile_k", "waves_m", "waves_n"
    schedule = dict(zip(names, tile, strict=True), waves_k=1, stages=2, splits=1, repack=False)
    cases = [
        chosen_case("gemm", m=300, n=n, k=k, layout=layout, dynamic="all", epilogue="bias")
        for layout in ("tn", "nt")
        for n, k in [(256, 256), (131, 200), (64, 16)]
    ]
    assert_right(cases, chip, pin=("matrix_core_gemm", schedule))
