// A scatter gets its own zeros, so that it can work in place.
func.func @main(%places: tensor<4x1xi32>, %updates: tensor<4xf32>) -> tensor<64xf32> {
  %totals = stablehlo.constant dense<0.0> : tensor<64xf32>
  %0 = "stablehlo.scatter"(%totals, %places, %updates) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
  }) {
    scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>
  } : (tensor<64xf32>, tensor<4x1xi32>, tensor<4xf32>) -> tensor<64xf32>
  return %0 : tensor<64xf32>
}
