// Independent rows go on, unmasked, until all have converged.
func.func @main(%arg0: tensor<100000xf32>) -> (tensor<100000xf32>) {
  %0 = stablehlo.while(%iterArg = %arg0) : tensor<100000xf32>
  cond {
    %cst = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<100000xf32>
    %2 = stablehlo.compare GT, %iterArg, %1, FLOAT : (tensor<100000xf32>, tensor<100000xf32>) -> tensor<100000xi1>
    %c = stablehlo.constant dense<false> : tensor<i1>
    %3 = stablehlo.reduce(%2 init: %c) applies stablehlo.or across dimensions = [0] : (tensor<100000xi1>, tensor<i1>) -> tensor<i1>
    stablehlo.return %3 : tensor<i1>
  } do {
    %cst = stablehlo.constant dense<3.000000e+00> : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<100000xf32>
    %2 = stablehlo.divide %iterArg, %1 : tensor<100000xf32>
    stablehlo.return %2 : tensor<100000xf32>
  }
  return %0 : tensor<100000xf32>
}
