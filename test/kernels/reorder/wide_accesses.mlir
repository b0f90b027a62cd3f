// RUN: rm -rf %t && mkdir %t
// RUN: ridge-compile %s --iree-rocm-target=gfx942 --iree-hal-dump-executable-intermediates-to=%t -o %t/amd.vmfb
// RUN: cat %t/*.rocmasm | FileCheck %s --check-prefix=AMD
// RUN: ridge-compile %s --iree-cuda-target=h100 --iree-hal-dump-executable-binaries-to=%t -o %t/nvidia.vmfb
// RUN: cat %t/*.ptx | FileCheck %s --check-prefix=NVIDIA
// RUN: not grep -E "fence|membar|atom" %t/*.ptx

// Segments of 2-byte elements start anywhere, and are still read and written 16 bytes at a time.
// A memory fence, which an atomic brings with it, would stall every tile.

// AMD:     global_load_dwordx4
// AMD:     global_store_dwordx4
// AMD:     .max_flat_workgroup_size: 128
// AMD:     .vgpr_spill_count: 0

// NVIDIA:  ld.global.nc.v{{4.b32|2.b64}}
// NVIDIA:  st.global.v{{4.b32|2.b64}}
func.func @indices(%offsets: tensor<641xi32>, %indices: tensor<99999xf16>, %reordered: tensor<641xi32>,
                   %batch: tensor<9xi32>) -> tensor<99999xf16> {
  %ads = arith.constant 32 : index
  %0 = "ridge.reorder_batched_ad_indices"(%offsets, %indices, %reordered, %batch, %ads)
      : (tensor<641xi32>, tensor<99999xf16>, tensor<641xi32>, tensor<9xi32>, index) -> tensor<99999xf16>
  return %0 : tensor<99999xf16>
}
