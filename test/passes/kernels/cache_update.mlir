// RUN: ridge-compile %s --iree-cuda-target=h100 --compile-to=stream | FileCheck %s

// Rows of the caller's cache are written and read where they lie, and the weights are not copied.

// CHECK-NOT: transpose_
// CHECK-LABEL: util.func public @main$async
// CHECK-NOT: {{stream.cmd.copy.*external|snapshot}}
// CHECK: stream.cmd.dispatch @ridge_{{.*}}scatter
// CHECK-NOT: {{stream.cmd.copy.*external|transpose_}}
// CHECK: stream.cmd.dispatch {{.*}}batch_matmul
// CHECK-NOT: {{stream.cmd.copy.*external}}
// CHECK: util.return

!cache = !torch.vtensor<[2,512,64],f16>
!row = !torch.vtensor<[2,1,64],f16>
!token = !torch.vtensor<[1,1,128],f16>
!weight = !torch.vtensor<[128,128],f16>

util.global private @weight = #flow.parameter.named<"model"::"weight"> : tensor<128x128xf16>

func.func @main(%cache: !torch.tensor<[2,512,64],f16>, %at: !torch.vtensor<[1],si64>, %x: !token, %query: !row)
    -> !torch.vtensor<[2,1,512],f16> {
  %none = torch.constant.none
  %one = torch.constant.int 1
  %two = torch.constant.int 2
  %width = torch.constant.int 64
  %loaded = util.global.load @weight : tensor<128x128xf16>
  %weight = torch_c.from_builtin_tensor %loaded : tensor<128x128xf16> -> !weight
  %projected = torch.aten.linear %x, %weight, %none : !token, !weight, !torch.none -> !token
  %shape = torch.prim.ListConstruct %two, %one, %width : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %row = torch.aten.view %projected, %shape : !token, !torch.list<int> -> !row
  %old = torch.copy.to_vtensor %cache : !cache
  %false = torch.constant.bool false
  %indices = torch.prim.ListConstruct %none, %at : (!torch.none, !torch.vtensor<[1],si64>) -> !torch.list<optional<vtensor>>
  %new = torch.aten.index_put %old, %indices, %row, %false : !cache, !torch.list<optional<vtensor>>, !row, !torch.bool -> !cache
  torch.overwrite.tensor.contents %new overwrites %cache : !cache, !torch.tensor<[2,512,64],f16>
  %keys = torch.aten.transpose.int %new, %one, %two : !cache, !torch.int, !torch.int -> !torch.vtensor<[2,64,512],f16>
  %scores = torch.aten.bmm %query, %keys : !row, !torch.vtensor<[2,64,512],f16> -> !torch.vtensor<[2,1,512],f16>
  return %scores : !torch.vtensor<[2,1,512],f16>
}
