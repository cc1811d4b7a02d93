// The rows are independent, and too long for a thread each.
func.func @main(%arg0: tensor<500x200xf32>) -> (tensor<500x200xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0) : tensor<i32>, tensor<500x200xf32>
  cond {
    %c_1 = stablehlo.constant dense<20> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_1 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg, %c_1 : tensor<i32>
    %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %2 = stablehlo.reduce(%iterArg_0 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<500x200xf32>, tensor<f32>) -> tensor<500xf32>
    %3 = stablehlo.broadcast_in_dim %2, dims = [0] : (tensor<500xf32>) -> tensor<500x1xf32>
    %cst_2 = stablehlo.constant dense<2.000000e+00> : tensor<f32>
    %4 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<f32>) -> tensor<500x1xf32>
    %5 = stablehlo.divide %3, %4 : tensor<500x1xf32>
    %6 = stablehlo.broadcast_in_dim %5, dims = [0, 1] : (tensor<500x1xf32>) -> tensor<500x200xf32>
    %7 = stablehlo.subtract %iterArg_0, %6 : tensor<500x200xf32>
    stablehlo.return %1, %7 : tensor<i32>, tensor<500x200xf32>
  }
  return %0#1 : tensor<500x200xf32>
}
