// Colliding updates are sorted by place, and summed by a segmented scan.
// options: deterministic
func.func @main(%totals: tensor<8xf32>, %places: tensor<20x1xi32>, %updates: tensor<20xf32>) -> tensor<8xf32> {
  %0 = "stablehlo.scatter"(%totals, %places, %updates) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
  }) {
    scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>
  } : (tensor<8xf32>, tensor<20x1xi32>, tensor<20xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
