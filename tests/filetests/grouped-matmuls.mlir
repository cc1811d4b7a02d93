// options: cpu
func.func @main(%x: tensor<32x4xf32>, %w: tensor<2x4x8xf32>, %sizes: tensor<2xi32>) -> tensor<32x8xf32> {
  %y = "chlo.ragged_dot"(%x, %w, %sizes) {ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1],
      rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}
      : (tensor<32x4xf32>, tensor<2x4x8xf32>, tensor<2xi32>) -> tensor<32x8xf32>
  return %y : tensor<32x8xf32>
}
