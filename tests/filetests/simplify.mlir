// Two transposes cancel, the factor 1 goes, and CSE shares the exponential.
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %one = stablehlo.constant dense<1.0> : tensor<2x3xf32>
  %2 = stablehlo.multiply %1, %one : tensor<2x3xf32>
  %3 = stablehlo.exponential %2 : tensor<2x3xf32>
  %4 = stablehlo.exponential %x : tensor<2x3xf32>
  %5 = stablehlo.add %3, %4 : tensor<2x3xf32>
  return %5 : tensor<2x3xf32>
}
