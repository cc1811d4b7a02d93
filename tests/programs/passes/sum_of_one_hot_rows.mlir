// Some of the labels are out of range.
func.func @main(%labels: tensor<40x1xi32>, %weights: tensor<40xf32>) -> tensor<40xf32> {
  %zeros = stablehlo.constant dense<0.0> : tensor<40x100xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %rows = "stablehlo.scatter"(%zeros, %labels, %weights) ({
    ^bb0(%old: tensor<f32>, %new: tensor<f32>):
      %sum = stablehlo.add %old, %new : tensor<f32>
      stablehlo.return %sum : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [1], input_batching_dims = [0],
      scatter_indices_batching_dims = [0], scatter_dims_to_operand_dims = [1], index_vector_dim = 1>}
    : (tensor<40x100xf32>, tensor<40x1xi32>, tensor<40xf32>) -> tensor<40x100xf32>
  %negated = stablehlo.negate %rows : tensor<40x100xf32>
  %sums = stablehlo.reduce(%negated init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<40x100xf32>, tensor<f32>) -> tensor<40xf32>
  return %sums : tensor<40xf32>
}
