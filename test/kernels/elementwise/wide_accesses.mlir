// Each thread moves 16 bytes at a time, whatever the type, the length and the start.

// DEFINE: %{compile} = ridge-compile %s -o %t.vmfb --iree-hal-dump-executable-files-to=%t
// DEFINE: %{name_lines} = awk '/_dispatch_[a-zA-Z0-9_]*[:(]/ { kernel = $0 } { print kernel, $0 }'

// RUN: rm -rf %t && %{compile} --iree-rocm-target=gfx942
// RUN: %{name_lines} %t/*.rocmasm | FileCheck %s -DLOAD=global_load_dwordx4 -DSTORE=global_store_dwordx4
// RUN: cat %t/*.rocmasm | FileCheck %s --check-prefix=NO-SCRATCH

// RUN: rm -rf %t && %{compile} --iree-rocm-target=gfx1100
// RUN: %{name_lines} %t/*.rocmasm | FileCheck %s -DLOAD=global_load_b128 -DSTORE=global_store_b128
// RUN: cat %t/*.rocmasm | FileCheck %s --check-prefix=NO-SCRATCH

// RUN: rm -rf %t && %{compile} --iree-cuda-target=h100 --ridge-ranker=off
// RUN: %{name_lines} %t/*.ptx | sed 's/v2.b64/v4.b32/' | FileCheck %s -DLOAD=ld.global.nc.v4.b32 -DSTORE=st.global.v4.b32

// NO-SCRATCH-COUNT-5: .amdhsa_private_segment_fixed_size 0

// CHECK-DAG: bytes_dispatch{{.*}}[[LOAD]]
// CHECK-DAG: bytes_dispatch{{.*}}[[STORE]]
func.func @bytes(%a: tensor<100003xi8>, %b: tensor<100003xi8>) -> tensor<100003xi8> {
  %r = arith.addi %a, %b : tensor<100003xi8>
  return %r : tensor<100003xi8>
}

// CHECK-DAG: halves_dispatch{{.*}}[[LOAD]]
// CHECK-DAG: halves_dispatch{{.*}}[[STORE]]
func.func @halves(%a: tensor<?xf16>) -> tensor<?xf16> {
  %r = arith.mulf %a, %a : tensor<?xf16>
  return %r : tensor<?xf16>
}

// CHECK-DAG: floats_dispatch{{.*}}[[LOAD]]
// CHECK-DAG: floats_dispatch{{.*}}[[STORE]]
func.func @floats(%a: tensor<65536xf32>, %b: tensor<65536xf32>) -> tensor<65536xf32> {
  %r = arith.addf %a, %b : tensor<65536xf32>
  return %r : tensor<65536xf32>
}

// CHECK-DAG: misaligned_dispatch{{.*}}[[LOAD]]
// CHECK-DAG: misaligned_dispatch{{.*}}[[STORE]]
func.func @misaligned(%x: tensor<70000xf16>, %at: index) -> tensor<65536xf16> {
  %s = tensor.extract_slice %x[%at] [65536] [1] : tensor<70000xf16> to tensor<65536xf16>
  %r = arith.addf %s, %s : tensor<65536xf16>
  return %r : tensor<65536xf16>
}

// CHECK-DAG: transpose_dispatch{{.*}}[[LOAD]]
// CHECK-DAG: transpose_dispatch{{.*}}[[STORE]]
func.func @transpose(%x: tensor<1001x999xf16>) -> tensor<999x1001xf16> {
  %e = tensor.empty() : tensor<999x1001xf16>
  %r = linalg.transpose ins(%x : tensor<1001x999xf16>) outs(%e : tensor<999x1001xf16>) permutation = [1, 0]
  return %r : tensor<999x1001xf16>
}
