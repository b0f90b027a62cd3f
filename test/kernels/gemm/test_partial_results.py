"""A contraction that covers only a part of its result."""

from ridgeline.driver.api import compile_to_flow

SOURCE = """
func.func @first_rows(%x: tensor<12x12xf32>) -> tensor<12x4x12xf32> {
  %ones = arith.constant dense<1.0> : tensor<12x4x12xf32>
  %r = linalg.generic {
      indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>,
                       affine_map<(i, j, k) -> (i, 0, j)>],
      iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %x : tensor<12x12xf32>, tensor<12x12xf32>) outs(%ones : tensor<12x4x12xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %term = arith.mulf %a, %b : f32
    %new = arith.addf %sum, %term : f32
    linalg.yield %new : f32
  } -> tensor<12x4x12xf32>
  return %r : tensor<12x4x12xf32>
}
"""


def test_no_gemm_takes_it_as_it_would_leave_the_rest_unwritten():
    (dispatch,) = compile_to_flow(SOURCE, target="h100")[1].dispatches
    assert dispatch.kernel == "iree"
    assert "more than a permutation" in dispatch.reason
