// Each layer of a cache gets one new row.
func.func @main(%cache: tensor<3x16x8xf32>, %row: tensor<1x8xf32>, %position: tensor<i32>) -> tensor<3x16x8xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %layers = stablehlo.constant dense<3> : tensor<i32>
  %fill = stablehlo.constant dense<0.0> : tensor<3x16x8xf32>
  %end:2 = stablehlo.while(%layer = %zero, %stack = %fill) : tensor<i32>, tensor<3x16x8xf32>
  cond {
    %more = stablehlo.compare LT, %layer, %layers : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %slice = stablehlo.dynamic_slice %cache, %layer, %zero, %zero, sizes = [1, 16, 8]
        : (tensor<3x16x8xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x16x8xf32>
    %old = stablehlo.reshape %slice : (tensor<1x16x8xf32>) -> tensor<16x8xf32>
    %new = stablehlo.dynamic_update_slice %old, %row, %position, %zero
        : (tensor<16x8xf32>, tensor<1x8xf32>, tensor<i32>, tensor<i32>) -> tensor<16x8xf32>
    %again = stablehlo.reshape %new : (tensor<16x8xf32>) -> tensor<1x16x8xf32>
    %stacked = stablehlo.dynamic_update_slice %stack, %again, %layer, %zero, %zero
        : (tensor<3x16x8xf32>, tensor<1x16x8xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<3x16x8xf32>
    %next = stablehlo.add %layer, %one : tensor<i32>
    stablehlo.return %next, %stacked : tensor<i32>, tensor<3x16x8xf32>
  }
  return %end#1 : tensor<3x16x8xf32>
}
