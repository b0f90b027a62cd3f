// RUN: iree-compile %s --iree-hal-target-device=cuda --iree-cuda-target=a100 --compile-to=flow \
// RUN:   | ridge-opt --ridge-estimate-costs --ridge-name-dispatches | FileCheck %s

// A multiply-add counts 2, and an epilogue adds to the name but never changes the kind.

#id = affine_map<(i, j) -> (i, j)>
#column = affine_map<(i, j) -> (j)>

// 2*16*32*64 FLOPs; (16*64 + 64*32 + 16*32) * 4 bytes.
// CHECK-LABEL: func public @gemm(
// CHECK: flow.dispatch @{{.+}}_dispatch_0_matmul_16x32x64_f32{{\[|\(}}
// CHECK-SAME: bytes = 14336 : i64, contraction_flops = 65536 : i64, flops = 65536 :
// CHECK-SAME: kind = "gemm"{{.*}} sizes = "static"
func.func @gemm(%x: tensor<16x64xf32>, %w: tensor<64x32xf32>) -> tensor<16x32xf32> {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<16x32xf32>
  %f = linalg.fill ins(%zero : f32) outs(%e : tensor<16x32xf32>) -> tensor<16x32xf32>
  %p = linalg.matmul ins(%x, %w : tensor<16x64xf32>, tensor<64x32xf32>)
      outs(%f : tensor<16x32xf32>) -> tensor<16x32xf32>
  return %p : tensor<16x32xf32>
}

// With K = 2 and 1024 rows, the product is 2*1024*32*2 FLOPs and the epilogue 6*1024*32.
// (1024*2 + 2*32 + 32 + 1024*32) * 4 bytes.
// CHECK-LABEL: func public @long_epilogue(
// CHECK: flow.dispatch @{{.+}}_dispatch_0_matmul_Dx32x2_f32_bias_gelu{{\[|\(}}
// CHECK-SAME: bytes = 139648 : i64, contraction_flops = 131072 : i64, flops = 327680 :
// CHECK-SAME: kind = "gemm"{{.*}} sizes = "assumed"
func.func @long_epilogue(%x: tensor<?x2xf32>, %w: tensor<2x32xf32>, %b: tensor<32xf32>) -> tensor<?x32xf32> {
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : tensor<?x2xf32>
  %e = tensor.empty(%m) : tensor<?x32xf32>
  %f = linalg.fill ins(%zero : f32) outs(%e : tensor<?x32xf32>) -> tensor<?x32xf32>
  %p = linalg.matmul ins(%x, %w : tensor<?x2xf32>, tensor<2x32xf32>)
      outs(%f : tensor<?x32xf32>) -> tensor<?x32xf32>
  %r = linalg.generic {indexing_maps = [#id, #column, #id], iterator_types = ["parallel", "parallel"]}
      ins(%p, %b : tensor<?x32xf32>, tensor<32xf32>) outs(%e : tensor<?x32xf32>) {
  ^bb0(%acc: f32, %bias: f32, %out: f32):
    %0 = arith.addf %acc, %bias : f32
    %one = arith.constant 1.0 : f32
    %half = arith.constant 0.5 : f32
    %root = arith.constant 0.7071 : f32
    %1 = arith.mulf %0, %root : f32
    %2 = math.erf %1 : f32
    %3 = arith.addf %2, %one : f32
    %4 = arith.mulf %3, %half : f32
    %y = arith.mulf %0, %4 : f32
    linalg.yield %y : f32
  } -> tensor<?x32xf32>
  return %r : tensor<?x32xf32>
}

// 2*16*32*64 + 2*16*32 FLOPs; 32*4 more bytes than the plain gemm.
// CHECK-LABEL: func public @relu(
// CHECK: flow.dispatch @{{.+}}_dispatch_0_matmul_16x32x64_f32_bias_relu{{\[|\(}}
// CHECK-SAME: bytes = 14464 : i64, contraction_flops = 65536 : i64, flops = 66560 :
// CHECK-SAME: kind = "gemm"{{.*}} sizes = "static"
func.func @relu(%x: tensor<16x64xf32>, %w: tensor<64x32xf32>, %b: tensor<32xf32>) -> tensor<16x32xf32> {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<16x32xf32>
  %f = linalg.fill ins(%zero : f32) outs(%e : tensor<16x32xf32>) -> tensor<16x32xf32>
  %p = linalg.matmul ins(%x, %w : tensor<16x64xf32>, tensor<64x32xf32>)
      outs(%f : tensor<16x32xf32>) -> tensor<16x32xf32>
  %r = linalg.generic {indexing_maps = [#id, #column, #id], iterator_types = ["parallel", "parallel"]}
      ins(%p, %b : tensor<16x32xf32>, tensor<32xf32>) outs(%e : tensor<16x32xf32>) {
  ^bb0(%acc: f32, %bias: f32, %out: f32):
    %0 = arith.addf %acc, %bias : f32
    %y = arith.maximumf %0, %zero : f32
    linalg.yield %y : f32
  } -> tensor<16x32xf32>
  return %r : tensor<16x32xf32>
}

// 2*16*32*64 + 5*16*32 FLOPs.
// CHECK-LABEL: func public @silu(
// CHECK: flow.dispatch @{{.+}}_dispatch_0_matmul_16x32x64_f32_bias_silu{{\[|\(}}
// CHECK-SAME: bytes = 14464 : i64, contraction_flops = 65536 : i64, flops = 68096 :
// CHECK-SAME: kind = "gemm"{{.*}} sizes = "static"
func.func @silu(%x: tensor<16x64xf32>, %w: tensor<64x32xf32>, %b: tensor<32xf32>) -> tensor<16x32xf32> {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<16x32xf32>
  %f = linalg.fill ins(%zero : f32) outs(%e : tensor<16x32xf32>) -> tensor<16x32xf32>
  %p = linalg.matmul ins(%x, %w : tensor<16x64xf32>, tensor<64x32xf32>)
      outs(%f : tensor<16x32xf32>) -> tensor<16x32xf32>
  %r = linalg.generic {indexing_maps = [#id, #column, #id], iterator_types = ["parallel", "parallel"]}
      ins(%p, %b : tensor<16x32xf32>, tensor<32xf32>) outs(%e : tensor<16x32xf32>) {
  ^bb0(%acc: f32, %bias: f32, %out: f32):
    %0 = arith.addf %acc, %bias : f32
    %one = arith.constant 1.0 : f32
    %1 = arith.negf %0 : f32
    %2 = math.exp %1 : f32
    %3 = arith.addf %2, %one : f32
    %y = arith.divf %0, %3 : f32
    linalg.yield %y : f32
  } -> tensor<16x32xf32>
  return %r : tensor<16x32xf32>
}

// The accumulator is read and written: (64*32 + 32 + 2*64) * 4 bytes.
// CHECK-LABEL: func public @matvec(
// CHECK: flow.dispatch @{{.+}}_dispatch_0_matvec_64x32_f32{{\[|\(}}
// CHECK-SAME: bytes = 8832 : i64, contraction_flops = 4096 : i64, flops = 4096 :
// CHECK-SAME: kind = "gemm"{{.*}} sizes = "static"
func.func @matvec(%a: tensor<64x32xf32>, %b: tensor<32xf32>, %c: tensor<64xf32>) -> tensor<64xf32> {
  %r = linalg.matvec ins(%a, %b : tensor<64x32xf32>, tensor<32xf32>) outs(%c : tensor<64xf32>) -> tensor<64xf32>
  return %r : tensor<64xf32>
}

// A dot product for each row: 2*8*64 FLOPs; (2*8*64 + 8) * 4 bytes.
// CHECK-LABEL: func public @row_dots(
// CHECK: flow.dispatch @{{.+}}_dispatch_0_reduction_8x64_f32{{\[|\(}}
// CHECK-SAME: bytes = 4128 : i64, contraction_flops = 1024 : i64, flops = 1024 :
// CHECK-SAME: kind = "reduction"{{.*}} sizes = "static"
func.func @row_dots(%x: tensor<8x64xf32>, %y: tensor<8x64xf32>) -> tensor<8xf32> {
  %zeros = arith.constant dense<0.0> : tensor<8xf32>
  %r = linalg.generic {indexing_maps = [#id, #id, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
      ins(%x, %y : tensor<8x64xf32>, tensor<8x64xf32>) outs(%zeros : tensor<8xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<8xf32>
  return %r : tensor<8xf32>
}

// 2 * 8*32*32 * 3*3*3 FLOPs; (3*34*34 + 8*3*3*3 + 8*32*32) * 4 bytes.
// CHECK-LABEL: func public @conv(
// CHECK: flow.dispatch @{{.+}}_dispatch_0_conv_8x32x32x3x3x3_f32{{\[|\(}}
// CHECK-SAME: bytes = 47504 : i64, contraction_flops = 442368 : i64, flops = 442368 :
// CHECK-SAME: kind = "conv"{{.*}} sizes = "static"
func.func @conv(%x: tensor<1x3x34x34xf32>, %w: tensor<8x3x3x3xf32>) -> tensor<1x8x32x32xf32> {
  %z = arith.constant 0.0 : f32
  %e = tensor.empty() : tensor<1x8x32x32xf32>
  %f = linalg.fill ins(%z : f32) outs(%e : tensor<1x8x32x32xf32>) -> tensor<1x8x32x32xf32>
  %r = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x3x34x34xf32>, tensor<8x3x3x3xf32>) outs(%f : tensor<1x8x32x32xf32>) -> tensor<1x8x32x32xf32>
  return %r : tensor<1x8x32x32xf32>
}

// 4*128*256 scores, each with 2*(64 + 32) FLOPs of products, a scale and 5 of softmax.
// 4 * (128*64 + 256*64 + 256*32 + 128*32) * 2 bytes.
// CHECK-LABEL: func public @attention(
// CHECK: flow.dispatch @{{.+}}_dispatch_0_attention_4x128x32x64x256{{\[|\(}}
// CHECK-SAME: bytes = 294912 : i64, contraction_flops = 25165824 : i64, flops = 25952256 :
// CHECK-SAME: kind = "attention"{{.*}} sizes = "static"
func.func @attention(%q: tensor<4x128x64xf16>, %k: tensor<4x256x64xf16>, %v: tensor<4x256x32xf16>) -> tensor<4x128x32xf16> {
  %s = arith.constant 0.125 : f16
  %e = tensor.empty() : tensor<4x128x32xf16>
  %r = iree_linalg_ext.attention <indexing_maps = [affine_map<(b,m,n,k1,k2)->(b,m,k1)>, affine_map<(b,m,n,k1,k2)->(b,k2,k1)>, affine_map<(b,m,n,k1,k2)->(b,k2,n)>, affine_map<(b,m,n,k1,k2)->()>, affine_map<(b,m,n,k1,k2)->(b,m,n)>]> ins(%q, %k, %v, %s : tensor<4x128x64xf16>, tensor<4x256x64xf16>, tensor<4x256x32xf16>, f16) outs(%e : tensor<4x128x32xf16>) {
  ^bb0(%a: f32):
    iree_linalg_ext.yield %a : f32
  } -> tensor<4x128x32xf16>
  return %r : tensor<4x128x32xf16>
}
