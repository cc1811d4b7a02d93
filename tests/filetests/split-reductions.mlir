// A row that is many short runs in memory is first reduced across the runs.
func.func @main(%x: tensor<2048x32x4xf32>) -> tensor<32xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0, 2] : (tensor<2048x32x4xf32>, tensor<f32>) -> tensor<32xf32>
  return %0 : tensor<32xf32>
}
