// RUN: ridge-opt %s --ridge-guard-updates | FileCheck %s

flow.executable private @kernels {
  flow.executable.export public @work
}

// `%other` uses two versions of the argument, and updates only one.
// CHECK-LABEL: @two_versions(
// CHECK: %[[OLD:.+]] = hal.tensor.import
// CHECK: %[[COPY:.+]] = flow.dispatch {{.+}}snapshot{{.+}}(%[[OLD]])
// CHECK: flow.dispatch @kernels::@work(%[[COPY]],
util.func public @two_versions(%view: !hal.buffer_view) -> tensor<4xf32> {
  %old = hal.tensor.import %view : !hal.buffer_view -> tensor<4xf32>
  %first = flow.dispatch @kernels::@work(%old) : (tensor<4xf32>) -> %old
  %other = flow.dispatch @kernels::@work(%old, %first) : (tensor<4xf32>, tensor<4xf32>) -> %old
  %second = flow.dispatch @kernels::@work(%first) : (tensor<4xf32>) -> %first
  %new = hal.tensor.alias %second : tensor<4xf32> to %view : !hal.buffer_view
  util.return %other : tensor<4xf32>
}
