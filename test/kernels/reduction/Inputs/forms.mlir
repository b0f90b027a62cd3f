#point = affine_map<(i, j) -> (i, j)>
#swapped = affine_map<(i, j) -> (j, i)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
#scalar = affine_map<(i, j) -> ()>

func.func @softmax(%x: tensor<4x70xf32>) -> tensor<4x70xf32> {
  %empty = tensor.empty() : tensor<4x70xf32>
  %result = linalg.softmax dimension(1) ins(%x : tensor<4x70xf32>) outs(%empty : tensor<4x70xf32>) -> tensor<4x70xf32>
  return %result : tensor<4x70xf32>
}

func.func @narrow_softmax(%x: tensor<4x70xbf16>) -> tensor<4x70xbf16> {
  %empty = tensor.empty() : tensor<4x70xbf16>
  %result = linalg.softmax dimension(1) ins(%x : tensor<4x70xbf16>) outs(%empty : tensor<4x70xbf16>) -> tensor<4x70xbf16>
  return %result : tensor<4x70xbf16>
}

func.func @half_sum(%x: tensor<3x5000xf16>, %start: tensor<3xf16>) -> tensor<3xf16> {
  %result = linalg.reduce { arith.addf } ins(%x : tensor<3x5000xf16>) outs(%start : tensor<3xf16>) dimensions = [1]
  return %result : tensor<3xf16>
}

func.func @extrema(%x: tensor<4x70xf32>, %start: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %result:3 = linalg.generic {indexing_maps = [#point, #row, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x70xf32>) outs(%start, %start, %start : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  ^bb0(%value: f32, %a: f32, %b: f32, %c: f32):
    %maximum = arith.maximumf %value, %a : f32
    %number = arith.maxnumf %b, %value : f32
    %wins = arith.cmpf olt, %c, %value : f32
    %selected = arith.select %wins, %value, %c : f32
    linalg.yield %maximum, %number, %selected : f32, f32, f32
  } -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>)
  return %result#0, %result#1, %result#2 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}

func.func @argmax(%x: !torch.vtensor<[4,300],f32>) -> !torch.vtensor<[4],si64> {
  %axis = torch.constant.int 1
  %keep = torch.constant.bool false
  %result = torch.aten.argmax %x, %axis, %keep : !torch.vtensor<[4,300],f32>, !torch.int, !torch.bool -> !torch.vtensor<[4],si64>
  return %result : !torch.vtensor<[4],si64>
}

func.func @integer_argmin(%x: !torch.vtensor<[300,4],si32>) -> !torch.vtensor<[4],si64> {
  %axis = torch.constant.int 0
  %keep = torch.constant.bool false
  %result = torch.aten.argmin %x, %axis, %keep : !torch.vtensor<[300,4],si32>, !torch.int, !torch.bool -> !torch.vtensor<[4],si64>
  return %result : !torch.vtensor<[4],si64>
}

func.func @min_with_position(%x: !torch.vtensor<[4,300],f32>) -> (!torch.vtensor<[4],f32>, !torch.vtensor<[4],si64>) {
  %axis = torch.constant.int 1
  %keep = torch.constant.bool false
  %value, %position = torch.aten.min.dim %x, %axis, %keep : !torch.vtensor<[4,300],f32>, !torch.int, !torch.bool -> !torch.vtensor<[4],f32>, !torch.vtensor<[4],si64>
  return %value, %position : !torch.vtensor<[4],f32>, !torch.vtensor<[4],si64>
}

func.func @layer_norm(%x: !torch.vtensor<[?,96],f16>, %weight: !torch.vtensor<[96],f16>, %bias: !torch.vtensor<[96],f16>) -> !torch.vtensor<[?,96],f16> {
  %length = torch.constant.int 96
  %shape = torch.prim.ListConstruct %length : (!torch.int) -> !torch.list<int>
  %epsilon = torch.constant.float 1.0e-5
  %cudnn = torch.constant.bool false
  %result = torch.aten.layer_norm %x, %shape, %weight, %bias, %epsilon, %cudnn : !torch.vtensor<[?,96],f16>, !torch.list<int>, !torch.vtensor<[96],f16>, !torch.vtensor<[96],f16>, !torch.float, !torch.bool -> !torch.vtensor<[?,96],f16>
  return %result : !torch.vtensor<[?,96],f16>
}

func.func @log_softmax(%x: !torch.vtensor<[24,24],f32>) -> !torch.vtensor<[24,24],f32> {
  %axis = torch.constant.int 0
  %widen = torch.constant.bool false
  %result = torch.aten._log_softmax %x, %axis, %widen : !torch.vtensor<[24,24],f32>, !torch.int, !torch.bool -> !torch.vtensor<[24,24],f32>
  return %result : !torch.vtensor<[24,24],f32>
}

func.func @variance(%x: !torch.vtensor<[5,200],f32>) -> !torch.vtensor<[],f32> {
  %unbiased = torch.constant.bool true
  %result = torch.aten.var %x, %unbiased : !torch.vtensor<[5,200],f32>, !torch.bool -> !torch.vtensor<[],f32>
  return %result : !torch.vtensor<[],f32>
}

// Rows, and then the columns of their square result: equal extents, but not the same rows.
func.func @crossed(%x: tensor<24x24xf32>) -> tensor<24x24xf32> {
  %empty = tensor.empty() : tensor<24x24xf32>
  %rows = linalg.softmax dimension(1) ins(%x : tensor<24x24xf32>) outs(%empty : tensor<24x24xf32>) -> tensor<24x24xf32>
  %columns = linalg.softmax dimension(0) ins(%rows : tensor<24x24xf32>) outs(%empty : tensor<24x24xf32>) -> tensor<24x24xf32>
  return %columns : tensor<24x24xf32>
}

func.func @masked_sum(%x: tensor<300x500xi32>, %rows: tensor<300xi32>, %columns: tensor<500xi32>, %start: tensor<i32>) -> tensor<i32> {
  %zero = arith.constant 0 : i32
  %result = linalg.generic {indexing_maps = [#point, #row, #column, #scalar], iterator_types = ["reduction", "reduction"]}
      ins(%x, %rows, %columns : tensor<300x500xi32>, tensor<300xi32>, tensor<500xi32>) outs(%start : tensor<i32>) {
  ^bb0(%value: i32, %row: i32, %column: i32, %sum: i32):
    %keep = arith.cmpi slt, %row, %column : i32
    %term = arith.select %keep, %value, %zero : i32
    %next = arith.addi %sum, %term : i32
    linalg.yield %next : i32
  } -> tensor<i32>
  return %result : tensor<i32>
}

func.func @sliced_products(%x: tensor<9x80xi32>, %y: tensor<70x8xi32>, %start: tensor<8xi32>) -> tensor<8xi32> {
  %part = tensor.extract_slice %x[1, 3] [8, 70] [1, 1] : tensor<9x80xi32> to tensor<8x70xi32>
  %result = linalg.generic {indexing_maps = [#point, #swapped, #row], iterator_types = ["parallel", "reduction"]}
      ins(%part, %y : tensor<8x70xi32>, tensor<70x8xi32>) outs(%start : tensor<8xi32>) {
  ^bb0(%left: i32, %right: i32, %sum: i32):
    %term = arith.muli %left, %right : i32
    %next = arith.addi %sum, %term : i32
    linalg.yield %next : i32
  } -> tensor<8xi32>
  return %result : tensor<8xi32>
}

func.func @horner(%x: tensor<4x70xf32>, %start: tensor<4xf32>) -> tensor<4xf32> {
  %result = linalg.generic {indexing_maps = [#point, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x70xf32>) outs(%start : tensor<4xf32>) {
  ^bb0(%value: f32, %sum: f32):
    %scaled = arith.mulf %sum, %value : f32
    %next = arith.addf %sum, %scaled : f32
    linalg.yield %next : f32
  } -> tensor<4xf32>
  return %result : tensor<4xf32>
}

func.func @last_argmax(%x: tensor<4x70xi32>, %best: tensor<4xi32>, %where: tensor<4xi32>) -> (tensor<4xi32>, tensor<4xi32>) {
  %result:2 = linalg.generic {indexing_maps = [#point, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x70xi32>) outs(%best, %where : tensor<4xi32>, tensor<4xi32>) {
  ^bb0(%value: i32, %most: i32, %at: i32):
    %index = linalg.index 1 : index
    %position = arith.index_cast %index : index to i32
    %next = arith.maxsi %value, %most : i32
    %wins = arith.cmpi sge, %value, %most : i32
    %moved = arith.select %wins, %position, %at : i32
    linalg.yield %next, %moved : i32, i32
  } -> (tensor<4xi32>, tensor<4xi32>)
  return %result#0, %result#1 : tensor<4xi32>, tensor<4xi32>
}

func.func @matmul(%a: tensor<8x16xf64>, %b: tensor<16x8xf64>, %c: tensor<8x8xf64>) -> tensor<8x8xf64> {
  %result = linalg.matmul ins(%a, %b : tensor<8x16xf64>, tensor<16x8xf64>) outs(%c : tensor<8x8xf64>) -> tensor<8x8xf64>
  return %result : tensor<8x8xf64>
}

func.func @pooling(%x: tensor<1x9x9x4xf32>, %start: tensor<1x7x7x4xf32>) -> tensor<1x7x7x4xf32> {
  %window = tensor.empty() : tensor<3x3xf32>
  %result = linalg.pooling_nhwc_max ins(%x, %window : tensor<1x9x9x4xf32>, tensor<3x3xf32>) outs(%start : tensor<1x7x7x4xf32>) -> tensor<1x7x7x4xf32>
  return %result : tensor<1x7x7x4xf32>
}

func.func @based_argmax(%x: tensor<?x64xf32>) -> (tensor<?xi32>, tensor<?xi32>) {
  %c0 = arith.constant 0 : index
  %c100 = arith.constant 100 : index
  %low = arith.constant 0xFF800000 : f32
  %none = arith.constant -1 : i32
  %rows = tensor.dim %x, %c0 : tensor<?x64xf32>
  %floats = tensor.empty(%rows) : tensor<?xf32>
  %integers = tensor.empty(%rows) : tensor<?xi32>
  %lows = linalg.fill ins(%low : f32) outs(%floats : tensor<?xf32>) -> tensor<?xf32>
  %nones = linalg.fill ins(%none : i32) outs(%integers : tensor<?xi32>) -> tensor<?xi32>
  %fixed:2 = iree_linalg_ext.arg_compare dimension(1) ins(%x : tensor<?x64xf32>)
      outs(%lows, %nones : tensor<?xf32>, tensor<?xi32>) index_base(%c100 : index) {
  ^bb0(%a: f32, %b: f32):
    %wins = arith.cmpf ogt, %a, %b : f32
    iree_linalg_ext.yield %wins : i1
  } -> tensor<?xf32>, tensor<?xi32>
  %sized:2 = iree_linalg_ext.arg_compare dimension(1) ins(%x : tensor<?x64xf32>)
      outs(%lows, %nones : tensor<?xf32>, tensor<?xi32>) index_base(%rows : index) {
  ^bb0(%a: f32, %b: f32):
    %wins = arith.cmpf ogt, %a, %b : f32
    iree_linalg_ext.yield %wins : i1
  } -> tensor<?xf32>, tensor<?xi32>
  return %fixed#1, %sized#1 : tensor<?xi32>, tensor<?xi32>
}

func.func @unordered_maximum(%x: tensor<4x70xf32>, %start: tensor<4xf32>) -> tensor<4xf32> {
  %result = linalg.reduce ins(%x : tensor<4x70xf32>) outs(%start : tensor<4xf32>) dimensions = [1]
    (%value: f32, %best: f32) {
      %wins = arith.cmpf ugt, %value, %best : f32
      %new = arith.select %wins, %value, %best : f32
      linalg.yield %new : f32
    }
  return %result : tensor<4xf32>
}

func.func @number_argmax(%x: tensor<6x300xf32>, %start: tensor<6xf32>) -> (tensor<6xf32>, tensor<6xi32>) {
  %none = arith.constant dense<-1> : tensor<6xi32>
  %result:2 = linalg.generic {indexing_maps = [#point, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<6x300xf32>) outs(%start, %none : tensor<6xf32>, tensor<6xi32>) {
  ^bb0(%value: f32, %best: f32, %at: i32):
    %index = linalg.index 1 : index
    %here = arith.index_cast %index : index to i32
    %maximum = arith.maxnumf %value, %best : f32
    %wins = arith.cmpf ogt, %value, %best : f32
    %new = arith.select %wins, %here, %at : i32
    linalg.yield %maximum, %new : f32, i32
  } -> (tensor<6xf32>, tensor<6xi32>)
  return %result#0, %result#1 : tensor<6xf32>, tensor<6xi32>
}

func.func @selected_minimum(%x: tensor<20x8x9xf16>) -> tensor<8xf16> {
  %high = arith.constant dense<0x7C00> : tensor<8xf16>
  %result = linalg.generic {iterator_types = ["reduction", "parallel", "reduction"],
      indexing_maps = [affine_map<(i, j, k) -> (i, j, k)>, affine_map<(i, j, k) -> (j)>]}
      ins(%x : tensor<20x8x9xf16>) outs(%high : tensor<8xf16>) {
  ^bb0(%value: f16, %best: f16):
    %wins = arith.cmpf olt, %value, %best : f16
    %new = arith.select %wins, %value, %best : f16
    linalg.yield %new : f16
  } -> tensor<8xf16>
  return %result : tensor<8xf16>
}

func.func @alternate_axes(%x: tensor<2x2x2x2x2x2x2x2x2x2x2x2x2x2xi32>) -> tensor<2x2x2x2x2x2x2xi32> {
  %zero = arith.constant dense<0> : tensor<2x2x2x2x2x2x2xi32>
  %result = linalg.reduce { arith.addi } ins(%x : tensor<2x2x2x2x2x2x2x2x2x2x2x2x2x2xi32>)
      outs(%zero : tensor<2x2x2x2x2x2x2xi32>) dimensions = [1, 3, 5, 7, 9, 11, 13]
  return %result : tensor<2x2x2x2x2x2x2xi32>
}
