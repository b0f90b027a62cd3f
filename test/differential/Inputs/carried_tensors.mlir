// With two open sizes, IREE has no bound on the bytes.
!matrix = tensor<?x?xf32>

// Two results share one allocation, so one of them enters the loop at an offset in it.
func.func @loop(%x: !matrix, %turns: index) -> (!matrix, !matrix) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %x, %c0 : !matrix
  %n = tensor.dim %x, %c1 : !matrix
  %twice = arith.addf %x, %x : !matrix
  %square = arith.mulf %x, %x : !matrix
  %r:2 = scf.for %turn = %c0 to %turns step %c1 iter_args(%p = %twice, %q = %square) -> (!matrix, !matrix) {
    %a = flow.tensor.tie_shape %p : !matrix{%m, %n}
    %b = flow.tensor.tie_shape %q : !matrix{%m, %n}
    %sum = arith.addf %a, %b : !matrix
    scf.yield %sum, %sum : !matrix, !matrix
  }
  %first = flow.tensor.tie_shape %r#0 : !matrix{%m, %n}
  %second = flow.tensor.tie_shape %r#1 : !matrix{%m, %n}
  return %first, %second : !matrix, !matrix
}

func.func @branch(%x: !matrix, %is_first: i1) -> (!matrix, !matrix) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %x, %c0 : !matrix
  %n = tensor.dim %x, %c1 : !matrix
  %r:2 = scf.if %is_first -> (!matrix, !matrix) {
    %square = arith.mulf %x, %x : !matrix
    %negated = arith.negf %x : !matrix
    scf.yield %square, %negated : !matrix, !matrix
  } else {
    %twice = arith.addf %x, %x : !matrix
    scf.yield %twice, %twice : !matrix, !matrix
  }
  %first = flow.tensor.tie_shape %r#0 : !matrix{%m, %n}
  %second = flow.tensor.tie_shape %r#1 : !matrix{%m, %n}
  return %first, %second : !matrix, !matrix
}

// An update after the branch must leave alone the tensor that the branch chose.
func.func @chosen(%x: !matrix, %is_first: i1) -> (!matrix, !matrix) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %x, %c0 : !matrix
  %n = tensor.dim %x, %c1 : !matrix
  %seven = arith.constant dense<7.0> : tensor<1x1xf32>
  %twice = arith.addf %x, %x : !matrix
  %r = scf.if %is_first -> !matrix {
    scf.yield %twice : !matrix
  } else {
    %negated = arith.negf %x : !matrix
    scf.yield %negated : !matrix
  }
  %one = flow.tensor.tie_shape %r : !matrix{%m, %n}
  %first = tensor.insert_slice %seven into %one[0, 0] [1, 1] [1, 1] : tensor<1x1xf32> into !matrix
  %second = tensor.insert_slice %seven into %twice[0, 1] [1, 1] [1, 1] : tensor<1x1xf32> into !matrix
  return %first, %second : !matrix, !matrix
}

// The loop updates tensors in place that its caller, or a later op, still needs.
func.func @updates(%x: !matrix, %turns: index) -> (!matrix, !matrix, !matrix) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %x, %c0 : !matrix
  %n = tensor.dim %x, %c1 : !matrix
  %seven = arith.constant dense<7.0> : tensor<1x1xf32>
  %twice = arith.addf %x, %x : !matrix
  %r:2 = scf.for %at = %c0 to %turns step %c1 iter_args(%p = %x, %q = %twice) -> (!matrix, !matrix) {
    %a = flow.tensor.tie_shape %p : !matrix{%m, %n}
    %b = flow.tensor.tie_shape %q : !matrix{%m, %n}
    %new_a = tensor.insert_slice %seven into %a[0, %at] [1, 1] [1, 1] : tensor<1x1xf32> into !matrix
    %new_b = tensor.insert_slice %seven into %b[0, %at] [1, 1] [1, 1] : tensor<1x1xf32> into !matrix
    scf.yield %new_a, %new_b : !matrix, !matrix
  }
  %first = flow.tensor.tie_shape %r#0 : !matrix{%m, %n}
  %second = flow.tensor.tie_shape %r#1 : !matrix{%m, %n}
  return %first, %second, %twice : !matrix, !matrix, !matrix
}
