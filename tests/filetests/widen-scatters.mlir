// Colliding bf16 updates accumulate in f32.
func.func @main(%totals: tensor<8xbf16>, %places: tensor<20x1xi32>, %updates: tensor<20xbf16>) -> tensor<8xbf16> {
  %0 = "stablehlo.scatter"(%totals, %places, %updates) ({
    ^bb0(%a: tensor<bf16>, %b: tensor<bf16>):
      %sum = stablehlo.add %a, %b : tensor<bf16>
      stablehlo.return %sum : tensor<bf16>
  }) {
    scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>
  } : (tensor<8xbf16>, tensor<20x1xi32>, tensor<20xbf16>) -> tensor<8xbf16>
  return %0 : tensor<8xbf16>
}
