// RUN: ridge-compile %s --iree-cuda-target=h100 --compile-to=flow | FileCheck %s

// Each exponential reads only an argument and is needed by a later step. They share the first launch.
// CHECK-LABEL: util.func public @chain
// CHECK: flow.dispatch @{{[^(]*}}_map_{{[^(]*}}(%{{[^,)]+}}, %{{[^,)]+}}, %{{[^,)]+}}, %{{[^,)]+}})
// CHECK-NOT: flow.dispatch @{{[^(]*}}_map_
// CHECK: util.return
!t = tensor<64x64xf32>
func.func private @step(%x: !t, %w: !t) -> !t {
  %e = tensor.empty() : !t
  %weights = flow.dispatch.region -> (!t) {
    %t = linalg.map { math.exp } ins(%w : !t) outs(%e : !t)
    flow.return %t : !t
  }
  %y = linalg.matmul ins(%x, %weights : !t, !t) outs(%x : !t) -> !t
  return %y : !t
}

func.func @chain(%x: !t, %a: !t, %b: !t, %c: !t, %d: !t) -> !t {
  %0 = call @step(%x, %a) : (!t, !t) -> !t
  %1 = call @step(%0, %b) : (!t, !t) -> !t
  %2 = call @step(%1, %c) : (!t, !t) -> !t
  %3 = call @step(%2, %d) : (!t, !t) -> !t
  return %3 : !t
}
