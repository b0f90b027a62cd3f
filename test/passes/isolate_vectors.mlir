// RUN: ridge-opt %s --ridge-isolate-vectors | FileCheck %s

// CHECK-LABEL: @three
// CHECK-COUNT-3: flow.dispatch.region
// CHECK-LABEL: @one
// CHECK-NOT: flow.dispatch.region

!vector = tensor<64xf32>
#each = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
    iterator_types = ["parallel"]}

util.func @three(%a: !hal.buffer_view) -> (!vector, !vector, !vector) {
  %x = hal.tensor.import %a : !hal.buffer_view -> !vector
  %empty = tensor.empty() : !vector
  %0 = linalg.generic #each ins(%x : !vector) outs(%empty : !vector) {
  ^bb0(%in: f32, %_: f32):
    %y = math.rsqrt %in : f32
    linalg.yield %y : f32
  } -> !vector
  %1 = linalg.generic #each ins(%x : !vector) outs(%empty : !vector) {
  ^bb0(%in: f32, %_: f32):
    %y = math.sqrt %in : f32
    linalg.yield %y : f32
  } -> !vector
  %2 = linalg.generic #each ins(%x : !vector) outs(%empty : !vector) {
  ^bb0(%in: f32, %_: f32):
    %y = math.exp %in : f32
    linalg.yield %y : f32
  } -> !vector
  util.return %0, %1, %2 : !vector, !vector, !vector
}

// Another function's vectors cannot share its launch.
util.func @one(%a: !hal.buffer_view) -> !vector {
  %x = hal.tensor.import %a : !hal.buffer_view -> !vector
  %empty = tensor.empty() : !vector
  %0 = linalg.generic #each ins(%x : !vector) outs(%empty : !vector) {
  ^bb0(%in: f32, %_: f32):
    %y = math.rsqrt %in : f32
    linalg.yield %y : f32
  } -> !vector
  util.return %0 : !vector
}
