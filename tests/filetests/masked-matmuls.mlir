// Only the lower triangle of the product's transpose is used.
func.func @main(%arg0: tensor<2048x512xf32>, %arg1: tensor<512x2048xf32>) -> (tensor<2048x2048xf32>) {
  %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2048x512xf32>, tensor<512x2048xf32>) -> tensor<2048x2048xf32>
  %1 = stablehlo.iota dim = 0 : tensor<2048x2048xi32>
  %2 = stablehlo.iota dim = 1 : tensor<2048x2048xi32>
  %3 = stablehlo.compare GE, %1, %2, SIGNED : (tensor<2048x2048xi32>, tensor<2048x2048xi32>) -> tensor<2048x2048xi1>
  %4 = stablehlo.transpose %0, dims = [1, 0] : (tensor<2048x2048xf32>) -> tensor<2048x2048xf32>
  %5 = stablehlo.negate %4 : tensor<2048x2048xf32>
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %6 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<2048x2048xf32>
  %7 = stablehlo.select %3, %5, %6 : tensor<2048x2048xi1>, tensor<2048x2048xf32>
  return %7 : tensor<2048x2048xf32>
}
