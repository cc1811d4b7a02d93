// The keys are one layer of a stack.
// options: cpu
// after: attention
func.func @main(%q: tensor<32x8xf32>, %stack: tensor<3x32x8xf32>, %v: tensor<32x8xf32>, %layer: tensor<i32>) -> tensor<32x8xf32> {
  %first = stablehlo.constant dense<0> : tensor<i32>
  %slice = stablehlo.dynamic_slice %stack, %layer, %first, %first, sizes = [1, 32, 8]
      : (tensor<3x32x8xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x32x8xf32>
  %k = stablehlo.reshape %slice : (tensor<1x32x8xf32>) -> tensor<32x8xf32>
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
  return %8 : tensor<32x8xf32>
}
