// `main` returns before its work on the weight is done.
util.global private @weight = #flow.parameter.named<"model"::"weight"> : tensor<512x512xf32>
util.global private mutable @total = dense<0.0> : tensor<512x512xf32>

func.func @main() {
  %weight = util.global.load @weight : tensor<512x512xf32>
  %total = util.global.load @total : tensor<512x512xf32>
  %next = linalg.matmul ins(%weight, %weight : tensor<512x512xf32>, tensor<512x512xf32>)
      outs(%total : tensor<512x512xf32>) -> tensor<512x512xf32>
  util.global.store %next, @total : tensor<512x512xf32>
  return
}
