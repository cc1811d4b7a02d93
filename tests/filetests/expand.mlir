// A matrix times a vector becomes a reduction, and a running window a scan.
func.func @main(%w: tensor<8x16xf32>, %x: tensor<16xf32>) -> tensor<8xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.dot %w, %x : (tensor<8x16xf32>, tensor<16xf32>) -> tensor<8xf32>
  %1 = "stablehlo.reduce_window"(%0, %zero) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
  }) {window_dimensions = array<i64: 8>, padding = dense<[[7, 0]]> : tensor<1x2xi64>} : (tensor<8xf32>, tensor<f32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}
