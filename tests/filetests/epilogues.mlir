// The library adds the bias and applies the ReLU.
func.func @main(%x: tensor<16x32xf32>, %w: tensor<32x32xf32>, %bias: tensor<32xf32>) -> tensor<16x32xf32> {
  %0 = stablehlo.dot %x, %w : (tensor<16x32xf32>, tensor<32x32xf32>) -> tensor<16x32xf32>
  %1 = stablehlo.broadcast_in_dim %bias, dims = [1] : (tensor<32xf32>) -> tensor<16x32xf32>
  %2 = stablehlo.add %0, %1 : tensor<16x32xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<16x32xf32>
  %3 = stablehlo.maximum %2, %zero : tensor<16x32xf32>
  return %3 : tensor<16x32xf32>
}
