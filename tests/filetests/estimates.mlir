func.func @main(%x: tensor<64x32xbf16>, %y: tensor<64x32xf32>) -> (tensor<64x32xbf16>, tensor<64x32xf32>) {
  %one = stablehlo.constant dense<1.0> : tensor<64x32xbf16>
  %curve = stablehlo.tanh %x : tensor<64x32xbf16>
  %falling = stablehlo.negate %curve : tensor<64x32xbf16>
  %small = stablehlo.exponential %falling : tensor<64x32xbf16>
  %sum = stablehlo.add %one, %small : tensor<64x32xbf16>
  %logistic = stablehlo.divide %one, %sum : tensor<64x32xbf16>
  %precise = stablehlo.tanh %y : tensor<64x32xf32>
  return %logistic, %precise : tensor<64x32xbf16>, tensor<64x32xf32>
}
