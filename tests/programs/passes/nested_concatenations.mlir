// JAX joins at most 16 parts at a time.
func.func @main(%a: tensor<64x8xf32>, %b: tensor<64x8xf32>) -> tensor<64x144xf32> {
  %0 = stablehlo.concatenate %a, %b, %a, %b, %a, %b, %a, %b, %a, %b, %a, %b, %a, %b, %a, %b, dim = 1
    : (tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>,
       tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>,
       tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>) -> tensor<64x128xf32>
  %1 = stablehlo.concatenate %b, %a, dim = 1 : (tensor<64x8xf32>, tensor<64x8xf32>) -> tensor<64x16xf32>
  %2 = stablehlo.concatenate %0, %1, dim = 1 : (tensor<64x128xf32>, tensor<64x16xf32>) -> tensor<64x144xf32>
  return %2 : tensor<64x144xf32>
}
