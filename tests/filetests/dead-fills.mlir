// The loop writes every row of its output, so the zeros are never stored.
func.func @main(%row: tensor<1x8xf32>) -> tensor<20x8xf32> {
  %zeros = stablehlo.constant dense<0.0> : tensor<20x8xf32>
  %start = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%i = %start, %rows = %zeros) : tensor<i32>, tensor<20x8xf32>
  cond {
    %trips = stablehlo.constant dense<20> : tensor<i32>
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %next = stablehlo.dynamic_update_slice %rows, %row, %i, %zero : (tensor<20x8xf32>, tensor<1x8xf32>, tensor<i32>, tensor<i32>) -> tensor<20x8xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %j = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %j, %next : tensor<i32>, tensor<20x8xf32>
  }
  return %0#1 : tensor<20x8xf32>
}
