// RUN: ridge-compile %s --iree-hal-target-device=cuda --iree-cuda-target=sm_80 --ridge-kernels=off \
// RUN:   --compile-to=hal | FileCheck %s

// CUDA rejects the grid (0, 1, 1), which IREE would launch for an empty batch.
// CHECK-LABEL: util.func public @convolve
// The first dispatch copies %y.
// CHECK: workgroups(
// CHECK: %[[HAS_WORK:.+]] = arith.cmpi ne, %[[X:.+]], %c0 : index
// CHECK: %[[ONE:.+]] = arith.select %[[HAS_WORK]], %c1, %c0 : index
// CHECK: workgroups([%[[X]], %[[ONE]], %[[ONE]]])
func.func @convolve(%x: tensor<?x34x8xf32>, %w: tensor<3x8x8xf32>, %y: tensor<?x32x8xf32>)
    -> tensor<?x32x8xf32> {
  %r = linalg.conv_1d_nwc_wcf ins(%x, %w : tensor<?x34x8xf32>, tensor<3x8x8xf32>)
      outs(%y : tensor<?x32x8xf32>) -> tensor<?x32x8xf32>
  return %r : tensor<?x32x8xf32>
}
