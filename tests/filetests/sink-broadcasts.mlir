// The loop makes its own causal mask.
func.func @main(%x: tensor<8x1024x1024xf32>, %steps: tensor<i32>) -> tensor<8x1024x1024xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %row = stablehlo.iota dim = 0 : tensor<1024x1024xi32>
  %column = stablehlo.iota dim = 1 : tensor<1024x1024xi32>
  %causal = stablehlo.compare GE, %row, %column : (tensor<1024x1024xi32>, tensor<1024x1024xi32>) -> tensor<1024x1024xi1>
  %mask = stablehlo.broadcast_in_dim %causal, dims = [1, 2] : (tensor<1024x1024xi1>) -> tensor<8x1024x1024xi1>
  %end:2 = stablehlo.while(%step = %zero, %y = %x) : tensor<i32>, tensor<8x1024x1024xf32>
  cond {
    %more = stablehlo.compare LT, %step, %steps : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %step, %one : tensor<i32>
    %bent = stablehlo.tanh %y : tensor<8x1024x1024xf32>
    %kept = stablehlo.select %mask, %bent, %y : tensor<8x1024x1024xi1>, tensor<8x1024x1024xf32>
    stablehlo.return %next, %kept : tensor<i32>, tensor<8x1024x1024xf32>
  }
  return %end#1 : tensor<8x1024x1024xf32>
}
