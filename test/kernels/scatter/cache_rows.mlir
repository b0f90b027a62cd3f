// RUN: rm -rf %t && ridge-compile %s --iree-cuda-target=h100 -o %t.vmfb --iree-hal-dump-executable-binaries-to=%t --ridge-report=- | FileCheck %s
// RUN: cat %t/*.ptx | FileCheck %s --check-prefix=PTX

// The indices and the cast are evaluated in the one kernel, which stores 16 bytes at a time.

// CHECK: scatter {{.*}} scatter {{.*}} merged in)
// CHECK-NEXT: total
// CHECK-NOT: Copies and fills

// PTX-NOT: {{st.global.[bu](8|16|32) }}
// PTX: {{st.global.(v4.b32|v2.b64)}}
// PTX-NOT: {{st.global.[bu](8|16|32) }}

!cache = !torch.vtensor<[2,8,512,64],bf16>
!rows = !torch.vtensor<[2,8,5,64],bf16>
!wide = !torch.vtensor<[2,8,5,64],f32>
!at = !torch.vtensor<[5],si64>

func.func @main(%cache: !torch.tensor<[2,8,512,64],bf16>, %at: !at, %wide: !wide) {
  %none = torch.constant.none
  %false = torch.constant.bool false
  %bf16 = torch.constant.int 15
  %rows = torch.aten.to.dtype %wide, %bf16, %false, %false, %none : !wide, !torch.int, !torch.bool, !torch.bool, !torch.none -> !rows
  %old = torch.copy.to_vtensor %cache : !cache
  %indices = torch.prim.ListConstruct %none, %none, %at : (!torch.none, !torch.none, !at) -> !torch.list<optional<vtensor>>
  %new = torch.aten.index_put %old, %indices, %rows, %false : !cache, !torch.list<optional<vtensor>>, !rows, !torch.bool -> !cache
  torch.overwrite.tensor.contents %new overwrites %cache : !cache, !torch.tensor<[2,8,512,64],bf16>
  return
}
