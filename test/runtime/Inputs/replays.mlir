!rows = tensor<?x8xf32>
!square = tensor<8x8xf32>

util.global private @weight = dense_resource<halves> : tensor<8xf32>
util.global private mutable @total = dense<0.0> : !square
util.global private mutable @cache = dense<0.0> : !square

func.func @add(%a: !rows, %b: !rows) -> !rows {
  %sum = arith.addf %a, %b : !rows
  return %sum : !rows
}

// The barriers keep its steps apart, with scratch between them.
func.func @steps(%x: !rows) -> !rows {
  %c0 = arith.constant 0 : index
  %count = tensor.dim %x, %c0 : !rows
  %0 = arith.addf %x, %x : !rows
  %hidden1 = util.optimization_barrier %0 : !rows
  %1 = flow.tensor.tie_shape %hidden1 : !rows{%count}
  %2 = arith.mulf %1, %1 : !rows
  %hidden3 = util.optimization_barrier %2 : !rows
  %3 = flow.tensor.tie_shape %hidden3 : !rows{%count}
  %4 = arith.subf %3, %1 : !rows
  %hidden5 = util.optimization_barrier %4 : !rows
  %5 = flow.tensor.tie_shape %hidden5 : !rows{%count}
  %6 = arith.addf %5, %x : !rows
  return %6 : !rows
}

// Four launches read its argument.
func.func @fifth_power(%x: !square) -> !square {
  %0 = arith.mulf %x, %x : !square
  %1 = util.optimization_barrier %0 : !square
  %2 = arith.mulf %1, %x : !square
  %3 = util.optimization_barrier %2 : !square
  %4 = arith.mulf %3, %x : !square
  %5 = util.optimization_barrier %4 : !square
  %6 = arith.mulf %5, %x : !square
  return %6 : !square
}

// A copy, a fill, a weight, and results that share an allocation or are an argument.
func.func @several(%x: !square) -> (tensor<16x8xf32>, tensor<5xi16>, !square, tensor<8xf32>, index) {
  %weight = util.global.load @weight : tensor<8xf32>
  %twice = arith.addf %x, %x : !square
  %both = tensor.concat dim(0) %x, %twice : (!square, !square) -> tensor<16x8xf32>
  %sevens = arith.constant dense<7> : tensor<5xi16>
  %row = tensor.extract_slice %x[2, 0] [1, 8] [1, 1] : !square to tensor<8xf32>
  %scaled = arith.mulf %row, %weight : tensor<8xf32>
  %count = arith.constant 8 : index
  return %both, %sevens, %x, %scaled, %count : tensor<16x8xf32>, tensor<5xi16>, !square, tensor<8xf32>, index
}

// A copy and a fill that start on odd bytes.
func.func @padded(%x: tensor<?xi8>) -> tensor<?xi8> {
  %nine = arith.constant 9 : i8
  %padded = tensor.pad %x low[3] high[2] {
  ^bb0(%i: index):
    tensor.yield %nine : i8
  } : tensor<?xi8> to tensor<?xi8>
  return %padded : tensor<?xi8>
}

func.func @double_in_place(%x: !square {iree.abi.output = 0 : index}) -> !square {
  %twice = arith.addf %x, %x : !square
  return %twice : !square
}

func.func @filled(%count: index, %value: f32) -> tensor<?xf32> {
  %empty = tensor.empty(%count) : tensor<?xf32>
  %filled = linalg.fill ins(%value : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
  return %filled : tensor<?xf32>
}

func.func @power(%x: !square, %times: index) -> !square {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %power = scf.for %i = %c0 to %times step %c1 iter_args(%so_far = %x) -> !square {
    %next = arith.mulf %so_far, %x : !square
    scf.yield %next : !square
  }
  return %power : !square
}

func.func @arithmetic(%a: i32, %b: i32) -> (i32, i32, i32, i32, i32, i32, i32, i32, i64, i64, i1, i1) {
  %c7 = arith.constant 7 : i32
  %product = arith.muli %a, %b : i32
  %quotient = arith.divsi %a, %b : i32
  %unsigned = arith.divui %a, %b : i32
  %remainder = arith.remsi %a, %b : i32
  %least = arith.minsi %a, %b : i32
  %left = arith.shli %a, %c7 : i32
  %right = arith.shrsi %a, %c7 : i32
  %logical = arith.shrui %a, %c7 : i32
  %wide = arith.extsi %a : i32 to i64
  %padded = arith.extui %a : i32 to i64
  %is_less = arith.cmpi slt, %a, %b : i32
  %is_below = arith.cmpi ult, %a, %b : i32
  return %product, %quotient, %unsigned, %remainder, %least, %left, %right, %logical, %wide, %padded,
      %is_less, %is_below : i32, i32, i32, i32, i32, i32, i32, i32, i64, i64, i1, i1
}

func.func @checked(%x: !square, %count: index) -> !square {
  %c3 = arith.constant 3 : index
  %is_few = arith.cmpi ult, %count, %c3 : index
  cf.assert %is_few, "too many"
  %twice = arith.addf %x, %x : !square
  return %twice : !square
}

func.func @sized_by_data(%count: tensor<i32>) -> tensor<?xf32> {
  %number = tensor.extract %count[] : tensor<i32>
  %size = arith.index_cast %number : i32 to index
  %one = arith.constant 1.0 : f32
  %ones = call @filled(%size, %one) : (index, f32) -> tensor<?xf32>
  return %ones : tensor<?xf32>
}

func.func @accumulate(%x: !square) -> !square {
  %before = util.global.load @total : !square
  %after = arith.addf %before, %x : !square
  util.global.store %after, @total : !square
  return %after : !square
}

func.func @remember(%row: tensor<8xf32>, %position: index) -> !square {
  %before = util.global.load @cache : !square
  %after = tensor.insert_slice %row into %before[%position, 0] [1, 8] [1, 1] : tensor<8xf32> into !square
  util.global.store %after, @cache : !square
  %twice = arith.addf %after, %after : !square
  return %twice : !square
}

// 0.5, 1, ... 4, stored as exporters store weights.
{-# dialect_resources: {builtin: {halves: "0x040000000000003F0000803F0000C03F0000004000002040000040400000604000008040"}} #-}
