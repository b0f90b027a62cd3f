// ptxas keeps wgmmas in flight where the epilogue rounds the accumulators and widens them again.

// REQUIRES: ptxas
// RUN: rm -rf %t && mkdir %t
// RUN: ridge-compile %s --iree-cuda-target=h100 --iree-hal-dump-executable-binaries-to=%t -o %t/m.vmfb
// RUN: ptxas -v -arch=sm_90a %t/*.ptx -o %t/m.cubin 2>&1 | FileCheck %s

// CHECK-NOT: serialized
// CHECK: Used {{[0-9]+}} registers
func.func @main(%a: tensor<8192x768xf16>, %b: tensor<768x768xf16>, %residual: tensor<8192x768xf16>)
    -> tensor<8192x768xf16> {
  %zeros = arith.constant dense<0.0> : tensor<8192x768xf32>
  %sums = linalg.matmul ins(%a, %b : tensor<8192x768xf16>, tensor<768x768xf16>)
      outs(%zeros : tensor<8192x768xf32>) -> tensor<8192x768xf32>
  %rounded = arith.truncf %sums : tensor<8192x768xf32> to tensor<8192x768xf16>
  %result = arith.addf %rounded, %residual : tensor<8192x768xf16>
  return %result : tensor<8192x768xf16>
}
