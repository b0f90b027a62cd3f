"""Hopper's asynchronous hardware, through the generated gemm and faults planted in its IR."""

import re
from dataclasses import replace

import numpy as np
import pytest

from ridgeline.kernels.families.family import Variant
from ridgeline.kernels.families.gemm.hopper.family import HopperGemm
from ridgeline.kernels.families.gemm.hopper.schedule import HopperSchedule
from support.forcing import force_variants
from support.interpreter import Fault, run
from support.interpreting import Interpreted

# Two ragged tiles for each workgroup of one cluster, on a ring that K goes round more than once.
SCHEDULE = HopperSchedule(64, 64, cluster_m=2)
SMALL_CHIP = {"compute_units": 2, "shared_bytes_per_workgroup": 56 * 1024}
SOURCE = """
func.func @main(%a: tensor<100x200xf16>, %b: tensor<200x120xf16>) -> tensor<100x120xf16> {
  %zero = arith.constant dense<0.0> : tensor<100x120xf16>
  %c = linalg.matmul ins(%a, %b : tensor<100x200xf16>, tensor<200x120xf16>)
      outs(%zero : tensor<100x120xf16>) -> tensor<100x120xf16>
  return %c : tensor<100x120xf16>
}"""
RANDOM = np.random.default_rng(0)
A, B = (RANDOM.integers(-2, 3, shape).astype(np.float16) for shape in ((100, 200), (200, 120)))


@pytest.fixture(scope="module")
def gemm():
    launches = HopperGemm.launches
    with pytest.MonkeyPatch.context() as patch:
        force_variants(patch, HopperGemm, lambda *_: [Variant(SCHEDULE)])
        patch.setattr(
            HopperGemm,
            "launches",
            lambda *arguments: launches(*arguments[:-1], replace(arguments[-1], **SMALL_CHIP)),
        )
        return Interpreted(SOURCE, "h100").flow


def mutated(flow, pattern, replacement):
    text, count = re.subn(pattern, replacement, flow)
    assert count, f"the gemm no longer has {pattern}"
    return text


def test_gemm(gemm):
    (result,) = results = run(gemm, "main", A, B)
    assert [launch.grid for launch in results.launches] == [(2, 1, 1)]
    np.testing.assert_array_equal(result, A @ B)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"nvvm\.mbarrier\.arrive %.*", "", "deadlock:\n.* lacks 2 arrivals"),
        (r"nvvm\.mbarrier\.init %.*", "", "no mbarrier is initialised"),
        (r"nvvm\.cluster\.(arrive|wait).*", "", "no barrier since it was initialised|no mbarrier"),
        (r"nvvm\.barrier .*", "", "a tensor map is used with no barrier"),
        (r"nvvm\.mbarrier\.try_wait %.*", "arith.constant true", "race|unwritten|arrivals"),
        (r"wait_group\.sync\.aligned 1", "wait_group.sync.aligned 2", "what a wgmma of .* read"),
        (r"nvvm\.fence\.proxy.*", "", "no fence.proxy.async between"),
        (r"nvvm\.cp\.async\.bulk\.wait_group.*", "", "without waiting for a bulk copy"),
        (r"<b128>", "<b64>", "as wide as its swizzle"),
    ],
)
def test_fault(gemm, pattern, replacement, message):
    with pytest.raises(Fault, match=message):
        run(mutated(gemm, pattern, replacement), "main", A, B)


def test_sums_are_garbage_until_waited_for(gemm):
    wait = r"(%\w+ = llvm.inline_asm [^%]*wait_group.sync.aligned 0;[^%]*)(%[\w#]+)"
    early = mutated(gemm, wait, r"%early = math.absf \2 : f32\n\1%early")
    assert np.isnan(run(early, "main", A, B)[0][0, 0])
