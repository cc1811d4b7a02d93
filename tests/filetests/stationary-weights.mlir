// A recurrence whose weights are too large for one block.
func.func @main(%arg0: tensor<512x512xf32>, %arg1: tensor<16x512xf32>) -> (tensor<16x512xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %c, %iterArg_1 = %arg1) : tensor<512x512xf32>, tensor<i32>, tensor<16x512xf32>
  cond {
    %c_2 = stablehlo.constant dense<50> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_0, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_2 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_0, %c_2 : tensor<i32>
    %2 = stablehlo.dot_general %iterArg_1, %iterArg, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<16x512xf32>, tensor<512x512xf32>) -> tensor<16x512xf32>
    %3 = stablehlo.tanh %2 : tensor<16x512xf32>
    stablehlo.return %iterArg, %1, %3 : tensor<512x512xf32>, tensor<i32>, tensor<16x512xf32>
  }
  return %0#2 : tensor<16x512xf32>
}
