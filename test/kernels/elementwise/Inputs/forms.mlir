#id = affine_map<(i) -> (i)>
#rows = affine_map<(i, j) -> (i)>
#all = affine_map<(i, j) -> (i, j)>
#turned = affine_map<(i, j) -> (j, i)>

func.func @runtime_offset(%x: tensor<1003xf16>, %at: index) -> tensor<986xf16> {
  %s = tensor.extract_slice %x[%at] [986] [1] : tensor<1003xf16> to tensor<986xf16>
  %r = arith.addf %s, %s : tensor<986xf16>
  return %r : tensor<986xf16>
}

func.func @concat(%a: tensor<37x13xi8>, %b: tensor<37x640xi8>, %c: tensor<37x350xi8>) -> tensor<37x1003xi8> {
  %r = tensor.concat dim(1) %a, %b, %c : (tensor<37x13xi8>, tensor<37x640xi8>, tensor<37x350xi8>) -> tensor<37x1003xi8>
  return %r : tensor<37x1003xi8>
}

func.func @pad(%x: tensor<?x?xf32>, %value: f32) -> tensor<?x?xf32> {
  %r = tensor.pad %x low[1, 3] high[2, 2] {
  ^bb0(%i: index, %j: index):
    tensor.yield %value : f32
  } : tensor<?x?xf32> to tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}

func.func @every_other(%x: tensor<9x200xf16>, %y: tensor<9x300xf16>) -> tensor<9x300xf16> {
  %s = tensor.extract_slice %x[0, 1] [9, 100] [1, 2] : tensor<9x200xf16> to tensor<9x100xf16>
  %r = tensor.insert_slice %s into %y[0, 2] [9, 100] [1, 3] : tensor<9x100xf16> into tensor<9x300xf16>
  return %r : tensor<9x300xf16>
}

func.func @rank_zero(%x: tensor<f32>) -> tensor<f32> {
  %r = arith.mulf %x, %x : tensor<f32>
  return %r : tensor<f32>
}

func.func @accumulate(%x: tensor<1001xi32>, %sum: tensor<1001xi32>) -> tensor<1001xi32> {
  %r = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%x : tensor<1001xi32>) outs(%sum : tensor<1001xi32>) {
  ^bb0(%a: i32, %b: i32):
    %c = arith.addi %a, %b : i32
    linalg.yield %c : i32
  } -> tensor<1001xi32>
  return %r : tensor<1001xi32>
}

func.func @shifted_lookup(%table: tensor<20x72xf16>, %ids: tensor<7xi64>) -> tensor<7x64xf16> {
  %three = arith.constant 3 : index
  %e = tensor.empty() : tensor<7x64xf16>
  %r = linalg.generic {indexing_maps = [#rows, #all], iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<7xi64>) outs(%e : tensor<7x64xf16>) {
  ^bb0(%id: i64, %out: f16):
    %row = arith.index_cast %id : i64 to index
    %j = linalg.index 1 : index
    %column = arith.addi %three, %j : index
    %v = tensor.extract %table[%row, %column] : tensor<20x72xf16>
    linalg.yield %v : f16
  } -> tensor<7x64xf16>
  return %r : tensor<7x64xf16>
}

func.func @short_rows(%table: tensor<20x6xf32>, %ids: tensor<7xi64>) -> tensor<7x8xf32> {
  %e = tensor.empty() : tensor<7x8xf32>
  %r = linalg.generic {indexing_maps = [#rows, #all], iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<7xi64>) outs(%e : tensor<7x8xf32>) {
  ^bb0(%id: i64, %out: f32):
    %row = arith.index_cast %id : i64 to index
    %column = linalg.index 1 : index
    %v = tensor.extract %table[%row, %column] : tensor<20x6xf32>
    linalg.yield %v : f32
  } -> tensor<7x8xf32>
  return %r : tensor<7x8xf32>
}

func.func @rows_of_any_length(%table: tensor<20x?xf32>, %ids: tensor<7xi64>) -> tensor<7x8xf32> {
  %e = tensor.empty() : tensor<7x8xf32>
  %r = linalg.generic {indexing_maps = [#rows, #all], iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<7xi64>) outs(%e : tensor<7x8xf32>) {
  ^bb0(%id: i64, %out: f32):
    %row = arith.index_cast %id : i64 to index
    %column = linalg.index 1 : index
    %v = tensor.extract %table[%row, %column] : tensor<20x?xf32>
    linalg.yield %v : f32
  } -> tensor<7x8xf32>
  return %r : tensor<7x8xf32>
}

func.func @reverse(%x: tensor<1001xi8>) -> tensor<1001xi8> {
  %last = arith.constant 1000 : index
  %e = tensor.empty() : tensor<1001xi8>
  %r = linalg.generic {indexing_maps = [#id], iterator_types = ["parallel"]} outs(%e : tensor<1001xi8>) {
  ^bb0(%out: i8):
    %i = linalg.index 0 : index
    %from = arith.subi %last, %i : index
    %v = tensor.extract %x[%from] : tensor<1001xi8>
    linalg.yield %v : i8
  } -> tensor<1001xi8>
  return %r : tensor<1001xi8>
}

func.func @symmetrize(%x: tensor<131x131xf32>) -> tensor<131x131xf32> {
  %e = tensor.empty() : tensor<131x131xf32>
  %r = linalg.generic {indexing_maps = [#all, #turned, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %x : tensor<131x131xf32>, tensor<131x131xf32>) outs(%e : tensor<131x131xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %c = arith.addf %a, %b : f32
    linalg.yield %c : f32
  } -> tensor<131x131xf32>
  return %r : tensor<131x131xf32>
}

func.func @complex(%x: tensor<64xcomplex<f32>>) -> tensor<64xf32> {
  %e = tensor.empty() : tensor<64xf32>
  %r = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%x : tensor<64xcomplex<f32>>) outs(%e : tensor<64xf32>) {
  ^bb0(%a: complex<f32>, %out: f32):
    %b = complex.abs %a : complex<f32>
    linalg.yield %b : f32
  } -> tensor<64xf32>
  return %r : tensor<64xf32>
}
