"""Sites merge across a reshape wherever their loops can be split to meet."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ridgeline.report.rows import estimated_rows
from ridgeline.report.sizing import for_inputs
from ridgeline.tuning.planning import compile_tunables, plan_tuning
from support.interpreting import Interpreted

LAUNCHES = {(6, 4, 8): 1, (2, 3, 32): 1, (3, 2, 32): 1, (1, 6, 32): 1, (3, 4, 16): 1, (4, 8, 6): 2}

# Attention's scores, for heads that lie side by side, with flat elementwise work after them.
HEADS = """
func.func @heads(%qk: tensor<?x24x64xf16>, %residual: tensor<?xf16>) -> tensor<?xf16> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c1152 = arith.constant 1152 : index
  %zero = arith.constant 0.0 : f16
  %b = tensor.dim %qk, %c0 : tensor<?x24x64xf16>
  %bh = arith.muli %b, %c2 : index
  %all = arith.muli %b, %c1152 : index
  %q = flow.dispatch.region -> (tensor<?x24x32xf16>{%b}) {
    %s = tensor.extract_slice %qk[0, 0, 0] [%b, 24, 32] [1, 1, 1]
        : tensor<?x24x64xf16> to tensor<?x24x32xf16>
    flow.return %s : tensor<?x24x32xf16>
  }
  %k = flow.dispatch.region -> (tensor<?x24x32xf16>{%b}) {
    %s = tensor.extract_slice %qk[0, 0, 32] [%b, 24, 32] [1, 1, 1]
        : tensor<?x24x64xf16> to tensor<?x24x32xf16>
    flow.return %s : tensor<?x24x32xf16>
  }
  %q4 = flow.tensor.reshape %q : tensor<?x24x32xf16>{%b} -> tensor<?x24x2x16xf16>{%b}
  %qe = tensor.empty(%b) : tensor<?x2x24x16xf16>
  %qt = linalg.transpose ins(%q4 : tensor<?x24x2x16xf16>) outs(%qe : tensor<?x2x24x16xf16>)
      permutation = [0, 2, 1, 3]
  %ke = tensor.empty(%b) : tensor<?x32x24xf16>
  %kt = linalg.transpose ins(%k : tensor<?x24x32xf16>) outs(%ke : tensor<?x32x24xf16>)
      permutation = [0, 2, 1]
  %left = flow.tensor.reshape %qt : tensor<?x2x24x16xf16>{%b} -> tensor<?x24x16xf16>{%bh}
  %right = flow.tensor.reshape %kt : tensor<?x32x24xf16>{%b} -> tensor<?x16x24xf16>{%bh}
  %se = tensor.empty(%bh) : tensor<?x24x24xf16>
  %zeros = linalg.fill ins(%zero : f16) outs(%se : tensor<?x24x24xf16>) -> tensor<?x24x24xf16>
  %scores = linalg.batch_matmul ins(%left, %right : tensor<?x24x16xf16>, tensor<?x16x24xf16>)
      outs(%zeros : tensor<?x24x24xf16>) -> tensor<?x24x24xf16>
  %flat = flow.tensor.reshape %scores : tensor<?x24x24xf16>{%bh} -> tensor<?xf16>{%all}
  %sum = arith.subf %flat, %residual : tensor<?xf16>
  return %sum : tensor<?xf16>
}
"""

# The position that it adds is that of the flat tensor, so its loop must stay whole.
NUMBERED = """
#same = affine_map<(i) -> (i)>
func.func @numbered(%x: tensor<6x96xi32>) -> tensor<192xi32> {
  %s = flow.dispatch.region -> (tensor<6x32xi32>) {
    %s = tensor.extract_slice %x[0, 33] [6, 32] [1, 1] : tensor<6x96xi32> to tensor<6x32xi32>
    flow.return %s : tensor<6x32xi32>
  }
  %flat = flow.tensor.reshape %s : tensor<6x32xi32> -> tensor<192xi32>
  %e = tensor.empty() : tensor<192xi32>
  %r = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%flat : tensor<192xi32>) outs(%e : tensor<192xi32>) {
  ^bb0(%value: i32, %unused: i32):
    %index = linalg.index 0 : index
    %position = arith.index_cast %index : index to i32
    %sum = arith.addi %value, %position : i32
    linalg.yield %sum : i32
  } -> tensor<192xi32>
  return %r : tensor<192xi32>
}
"""


def function(name, a, b, c):
    reshaped, turned = f"tensor<{a}x{b}x{c}xf32>", f"tensor<{c}x{b}x{a}xf32>"
    return f"""
func.func @{name}(%x: tensor<6x96xf32>) -> {turned} {{
  %s = flow.dispatch.region -> (tensor<6x32xf32>) {{
    %s = tensor.extract_slice %x[0, 33] [6, 32] [1, 1] : tensor<6x96xf32> to tensor<6x32xf32>
    flow.return %s : tensor<6x32xf32>
  }}
  %t = flow.tensor.reshape %s : tensor<6x32xf32> -> {reshaped}
  %e = tensor.empty() : {turned}
  %r = linalg.transpose ins(%t : {reshaped}) outs(%e : {turned}) permutation = [2, 1, 0]
  return %r : {turned}
}}"""


def test_a_reshaped_slice():
    source = "".join(function(f"f{number}", *shape) for number, shape in enumerate(LAUNCHES))
    program, x = Interpreted(source, "h100"), np.arange(576, dtype=np.float32).reshape(6, 96)
    for number, (shape, launches) in enumerate(LAUNCHES.items()):
        results = program.run(f"f{number}", x)
        assert_array_equal(results[0], x[:, 33:65].reshape(shape).T)
        assert len(results.launches) == launches, shape


@pytest.mark.parametrize("target", ["h100", "gfx942"])
def test_a_product_absorbs_the_moves_before_it_and_the_work_after_it(target):
    program, random = Interpreted(HEADS, target), np.random.default_rng(0)
    (kernel,) = (d for d in program.report.dispatches if d.merged_into is None)
    assert (kernel.kind, len(program.report.dispatches)) == ("gemm", 6)
    (row,) = estimated_rows(for_inputs(program.report, "heads", {"input0.dim0": 5}).dispatches)
    assert row.bytes == 5 * (24 * 64 + 2 * 1152) * 2
    for batch in (0, 3):
        qk = random.integers(-3, 4, (batch, 24, 64)).astype(np.float16)
        residual = random.integers(-9, 9, batch * 1152).astype(np.float16)
        q, k = (half.reshape(batch, 24, 2, 16) for half in np.split(qk, 2, axis=2))
        expected = np.einsum("bihd,bjhd->bhij", q, k).ravel() - residual
        assert_array_equal(program.run("heads", qk, residual)[0], expected)


@pytest.mark.sweep
def test_the_tuner_can_compile_such_a_group():
    plan = plan_tuning(HEADS, ["--iree-cuda-target=h100"], top_k=1)
    candidates = compile_tunables(plan, plan.tunables).manifest.candidates
    assert [(c.pick.kernel, c.failure) for c in candidates[:1]] == [("hopper_gemm", None)]


def test_a_loop_whose_index_is_a_number_is_not_split():
    x = np.arange(576, dtype=np.int32).reshape(6, 96)
    (result,) = Interpreted(NUMBERED, "h100").run("numbered", x)
    assert_array_equal(result, x[:, 33:65].ravel() + np.arange(192))
