// One layer of a cache gets a new row, is read, and is put back.
func.func @main(%cache: tensor<3x16x8xf32>, %row: tensor<1x1x8xf32>, %layer: tensor<i32>, %position: tensor<i32>)
    -> (tensor<3x16x8xf32>, tensor<1x16x8xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %old = stablehlo.dynamic_slice %cache, %layer, %zero, %zero, sizes = [1, 16, 8]
      : (tensor<3x16x8xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x16x8xf32>
  %new = stablehlo.dynamic_update_slice %old, %row, %zero, %position, %zero
      : (tensor<1x16x8xf32>, tensor<1x1x8xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x16x8xf32>
  %read = stablehlo.tanh %new : tensor<1x16x8xf32>
  %all = stablehlo.dynamic_update_slice %cache, %new, %layer, %zero, %zero
      : (tensor<3x16x8xf32>, tensor<1x16x8xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<3x16x8xf32>
  return %all, %read : tensor<3x16x8xf32>, tensor<1x16x8xf32>
}
