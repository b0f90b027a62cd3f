// RUN: iree-compile %s --iree-hal-target-device=cuda --iree-cuda-target=sm_80 --compile-to=flow -o %t
// RUN: ridge-opt %t --ridge-target=h100 --ridge-clone-masks | FileCheck %s
// RUN: ridge-opt %t --ridge-target=h100 --ridge-clone-masks --ridge-kernels=off \
// RUN:   | FileCheck %s --check-prefix=OFF

#q = affine_map<(m, d, k, n) -> (m, d)>
#k = affine_map<(m, d, k, n) -> (k, d)>
#v = affine_map<(m, d, k, n) -> (k, n)>
#scale = affine_map<(m, d, k, n) -> ()>
#mask = affine_map<(m, d, k, n) -> (m, k)>
#out = affine_map<(m, d, k, n) -> (m, n)>
!heads = tensor<64x32xf16>
!mask = tensor<64x64xf16>

func.func private @attend(%x: !heads, %mask: !mask) -> !heads {
  %scale = arith.constant 0.25 : f32
  %empty = tensor.empty() : !heads
  %y = iree_linalg_ext.attention <indexing_maps = [#q, #k, #v, #scale, #mask, #out]>
      ins(%x, %x, %x, %scale, %mask : !heads, !heads, !heads, f32, !mask) outs(%empty : !heads) {
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  } -> !heads
  return %y : !heads
}

// CHECK-LABEL: util.func public @cheap
// CHECK-COUNT-2: flow.dispatch @{{.*}}elementwise
// CHECK-COUNT-2: flow.dispatch @{{.*}}attention
// OFF-LABEL: util.func public @cheap
// OFF: flow.dispatch @{{.*}}elementwise
// OFF-NOT: flow.dispatch @{{.*}}elementwise
// OFF-LABEL: util.func public @costly
func.func @cheap(%x: !heads, %bias: !mask) -> !heads {
  %mask = arith.negf %bias : !mask
  %y = call @attend(%x, %mask) : (!heads, !mask) -> !heads
  %z = call @attend(%y, %mask) : (!heads, !mask) -> !heads
  return %z : !heads
}

// The logarithm would be evaluated again for every head.
// CHECK-LABEL: util.func public @costly
// CHECK: flow.dispatch @{{.*}}elementwise
// CHECK-NOT: flow.dispatch @{{.*}}elementwise
func.func @costly(%x: !heads, %bias: !mask) -> !heads {
  %mask = math.log %bias : !mask
  %y = call @attend(%x, %mask) : (!heads, !mask) -> !heads
  %z = call @attend(%y, %mask) : (!heads, !mask) -> !heads
  return %z : !heads
}
