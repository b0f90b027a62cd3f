// RUN: ridge-opt %s --ridge-sort-transients | FileCheck %s

// CHECK-LABEL: @largest_first(
// CHECK-SAME: %[[BASE:[^:]+]]: index, %[[DYNAMIC:[^:]+]]: index
// CHECK: %[[PACK:.+]]:5 = stream.resource.pack offset(%[[BASE]])
// CHECK-NEXT: [2, 3] = %c4096,
// CHECK-NEXT: [4, 5] = %c1024,
// CHECK-NEXT: [1, 9] = %c64,
// CHECK-NEXT: [0, 1] = %[[DYNAMIC]]
// CHECK: util.return %[[PACK]]#0, %[[PACK]]#4, %[[PACK]]#3, %[[PACK]]#1, %[[PACK]]#2
util.func @largest_first(%base: index, %dynamic: index) -> (index, index, index, index, index) {
  %c64 = arith.constant 64 : index
  %c1024 = arith.constant 1024 : index
  %c4096 = arith.constant 4096 : index
  %pack:5 = stream.resource.pack offset(%base) slices({
    [0, 1] = %dynamic, [1, 9] = %c64, [2, 3] = %c4096, [4, 5] = %c1024
  }) : index
  util.return %pack#0, %pack#1, %pack#2, %pack#3, %pack#4 : index, index, index, index, index
}

// IREE lists the scratch of concurrent launches in an order that changes from run to run.
// CHECK-LABEL: @ties(
// CHECK-SAME: %[[DYNAMIC:[^:]+]]: index
// CHECK: %[[PACK:.+]]:6 = stream.resource.pack
// CHECK-NEXT: [1, 1] = %c64,
// CHECK-NEXT: [4, 4] = %c64,
// CHECK-NEXT: [4, 4] = %c64,
// CHECK-NEXT: [1, 1] = %[[DYNAMIC]],
// CHECK-NEXT: [4, 4] = %[[DYNAMIC]]
// CHECK: util.return %[[PACK]]#1, %[[PACK]]#2, %[[PACK]]#3, %[[PACK]]#4, %[[PACK]]#5
util.func @ties(%dynamic: index) -> (index, index, index, index, index) {
  %c64 = arith.constant 64 : index
  %pack:6 = stream.resource.pack slices({
    [4, 4] = %dynamic, [4, 4] = %c64, [1, 1] = %dynamic, [4, 4] = %c64, [1, 1] = %c64
  }) : index
  util.return %pack#5, %pack#4, %pack#2, %pack#3, %pack#1 : index, index, index, index, index
}
