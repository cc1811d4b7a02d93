func.func @main(%x: tensor<64xf32>, %skip: tensor<64xf32>, %dy: tensor<64xf32>) -> (tensor<64xf32>, tensor<64xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<64xf32>
  %sum = stablehlo.add %x, %skip : tensor<64xf32>
  %y = stablehlo.maximum %sum, %zero : tensor<64xf32>
  %mask = stablehlo.compare GT, %sum, %zero : (tensor<64xf32>, tensor<64xf32>) -> tensor<64xi1>
  %dx = stablehlo.select %mask, %dy, %zero : tensor<64xi1>, tensor<64xf32>
  return %y, %dx : tensor<64xf32>, tensor<64xf32>
}
