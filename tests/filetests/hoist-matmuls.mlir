// Each step's input meets the weights before the loop, in one tall matmul.
func.func @main(%x: tensor<2x64xf32>, %inputs: tensor<12x2x64xf32>, %w: tensor<64x64xf32>) -> tensor<2x64xf32> {
  %start = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%i = %start, %state = %x) : tensor<i32>, tensor<2x64xf32>
  cond {
    %trips = stablehlo.constant dense<12> : tensor<i32>
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %slice = stablehlo.dynamic_slice %inputs, %i, %zero, %zero, sizes = [1, 2, 64] : (tensor<12x2x64xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x2x64xf32>
    %input = stablehlo.reshape %slice : (tensor<1x2x64xf32>) -> tensor<2x64xf32>
    %drive = stablehlo.dot %input, %w : (tensor<2x64xf32>, tensor<64x64xf32>) -> tensor<2x64xf32>
    %next = stablehlo.maximum %state, %drive : tensor<2x64xf32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %j = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %j, %next : tensor<i32>, tensor<2x64xf32>
  }
  return %0#1 : tensor<2x64xf32>
}
