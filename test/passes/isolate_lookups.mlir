// RUN: ridge-opt %s --ridge-isolate-lookups | FileCheck %s

#each = affine_map<(b, h, q) -> (b, h, q)>
#shared = affine_map<(b, h, q) -> (h, q)>

// CHECK-LABEL: @repeated
// CHECK: %[[BIAS:.+]] = linalg.transpose
// CHECK: %[[APART:.+]] = iree_tensor_ext.compute_barrier.start %[[BIAS]]
// CHECK: ins(%[[APART]] :
util.func @repeated(%table: tensor<32x8xf16>, %buckets: tensor<64xi64>) -> tensor<4x8x64xf16> {
  %rows = tensor.empty() : tensor<64x8xf16>
  %found = linalg.generic {
      indexing_maps = [affine_map<(q, h) -> (q)>, affine_map<(q, h) -> (q, h)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%buckets : tensor<64xi64>) outs(%rows : tensor<64x8xf16>) {
  ^bb0(%bucket: i64, %unused: f16):
    %row = arith.index_cast %bucket : i64 to index
    %head = linalg.index 1 : index
    %x = tensor.extract %table[%row, %head] : tensor<32x8xf16>
    linalg.yield %x : f16
  } -> tensor<64x8xf16>
  %heads = tensor.empty() : tensor<8x64xf16>
  %bias = linalg.transpose ins(%found : tensor<64x8xf16>) outs(%heads : tensor<8x64xf16>)
      permutation = [1, 0]
  %batch = tensor.empty() : tensor<4x8x64xf16>
  %mask = linalg.generic {indexing_maps = [#shared, #each],
      iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%bias : tensor<8x64xf16>) outs(%batch : tensor<4x8x64xf16>) {
  ^bb0(%x: f16, %unused: f16):
    linalg.yield %x : f16
  } -> tensor<4x8x64xf16>
  util.return %mask : tensor<4x8x64xf16>
}

// CHECK-LABEL: @used_once
// CHECK-NOT: compute_barrier
util.func @used_once(%table: tensor<32x8xf16>, %buckets: tensor<64xi64>) -> tensor<8x64xf16> {
  %rows = tensor.empty() : tensor<64x8xf16>
  %found = linalg.generic {
      indexing_maps = [affine_map<(q, h) -> (q)>, affine_map<(q, h) -> (q, h)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%buckets : tensor<64xi64>) outs(%rows : tensor<64x8xf16>) {
  ^bb0(%bucket: i64, %unused: f16):
    %row = arith.index_cast %bucket : i64 to index
    %head = linalg.index 1 : index
    %x = tensor.extract %table[%row, %head] : tensor<32x8xf16>
    linalg.yield %x : f16
  } -> tensor<64x8xf16>
  %heads = tensor.empty() : tensor<8x64xf16>
  %bias = linalg.transpose ins(%found : tensor<64x8xf16>) outs(%heads : tensor<8x64xf16>)
      permutation = [1, 0]
  util.return %bias : tensor<8x64xf16>
}
