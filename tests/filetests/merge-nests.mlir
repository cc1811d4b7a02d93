// The division joins the nest of the sums, which are then never stored.
func.func @main(%x: tensor<8x100xf32>) -> tensor<8x100xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.abs %x : tensor<8x100xf32>
  %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<8x100xf32>, tensor<f32>) -> tensor<8xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<8xf32>) -> tensor<8x100xf32>
  %3 = stablehlo.divide %x, %2 : tensor<8x100xf32>
  return %3 : tensor<8x100xf32>
}
