// The output is one part of a concatenation.
// options: cpu
// after: attention
func.func @main(%q: tensor<32x8xf32>, %k: tensor<32x8xf32>, %v: tensor<32x8xf32>, %rest: tensor<32x2048xf32>) -> tensor<32x2056xf32> {
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (tensor<32x8xf32>, tensor<32x8xf32>) -> tensor<32x32xf32>
  %1 = stablehlo.reduce(%0 init: %lowest) applies stablehlo.maximum across dimensions = [1] : (tensor<32x32xf32>, tensor<f32>) -> tensor<32xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<32xf32>) -> tensor<32x32xf32>
  %3 = stablehlo.subtract %0, %2 : tensor<32x32xf32>
  %4 = stablehlo.exponential %3 : tensor<32x32xf32>
  %5 = stablehlo.reduce(%4 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<32x32xf32>, tensor<f32>) -> tensor<32xf32>
  %6 = stablehlo.broadcast_in_dim %5, dims = [0] : (tensor<32xf32>) -> tensor<32x32xf32>
  %7 = stablehlo.divide %4, %6 : tensor<32x32xf32>
  %8 = stablehlo.dot_general %7, %v, contracting_dims = [1] x [0] : (tensor<32x32xf32>, tensor<32x8xf32>) -> tensor<32x8xf32>
  %9 = stablehlo.concatenate %rest, %8, dim = 1 : (tensor<32x2048xf32>, tensor<32x8xf32>) -> tensor<32x2056xf32>
  return %9 : tensor<32x2056xf32>
}
