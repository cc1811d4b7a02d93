// options: block
func.func @main(%totals: tensor<8xf32>, %places: tensor<400x1xi32>, %x: tensor<400xf32>) -> tensor<8xf32> {
  %new = "stablehlo.scatter"(%totals, %places, %x) <{scatter_dimension_numbers = #stablehlo.scatter<
      inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) : (tensor<8xf32>, tensor<400x1xi32>, tensor<400xf32>) -> tensor<8xf32>
  return %new : tensor<8xf32>
}
