// Independent rows go on, unmasked, until all have converged.
func.func @main(%arg0: tensor<301xf32>) -> (tensor<i32>, tensor<301xf32>, tensor<i1>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<301xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<true> : tensor<i1>
  %1:4 = stablehlo.while(%iterArg = %arg0, %iterArg_1 = %c, %iterArg_2 = %0, %iterArg_3 = %c_0) : tensor<301xf32>, tensor<i32>, tensor<301xf32>, tensor<i1>
  cond {
    %c_4 = stablehlo.constant dense<50> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg_1, %c_4, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %c_5 = stablehlo.constant dense<false> : tensor<i1>
    %3 = stablehlo.broadcast_in_dim %c_5, dims = [] : (tensor<i1>) -> tensor<i1>
    %4 = stablehlo.compare NE, %2, %3, UNSIGNED : (tensor<i1>, tensor<i1>) -> tensor<i1>
    %5 = stablehlo.convert %4 : tensor<i1>
    %6 = stablehlo.and %iterArg_3, %5 : tensor<i1>
    stablehlo.return %6 : tensor<i1>
  } do {
    %cst_4 = stablehlo.constant dense<7.500000e-01> : tensor<f32>
    %2 = stablehlo.broadcast_in_dim %cst_4, dims = [] : (tensor<f32>) -> tensor<301xf32>
    %3 = stablehlo.multiply %2, %iterArg_2 : tensor<301xf32>
    %cst_5 = stablehlo.constant dense<2.500000e-01> : tensor<f32>
    %4 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<301xf32>
    %5 = stablehlo.multiply %4, %iterArg : tensor<301xf32>
    %6 = stablehlo.add %3, %5 : tensor<301xf32>
    %c_6 = stablehlo.constant dense<1> : tensor<i32>
    %7 = stablehlo.add %iterArg_1, %c_6 : tensor<i32>
    %8 = stablehlo.subtract %6, %iterArg_2 : tensor<301xf32>
    %9 = stablehlo.abs %8 : tensor<301xf32>
    %cst_7 = stablehlo.constant dense<0.00999999977> : tensor<f32>
    %10 = stablehlo.broadcast_in_dim %cst_7, dims = [] : (tensor<f32>) -> tensor<301xf32>
    %11 = stablehlo.compare GT, %9, %10, FLOAT : (tensor<301xf32>, tensor<301xf32>) -> tensor<301xi1>
    %c_8 = stablehlo.constant dense<false> : tensor<i1>
    %12 = stablehlo.reduce(%11 init: %c_8) applies stablehlo.or across dimensions = [0] : (tensor<301xi1>, tensor<i1>) -> tensor<i1>
    stablehlo.return %iterArg, %7, %6, %12 : tensor<301xf32>, tensor<i32>, tensor<301xf32>, tensor<i1>
  }
  return %1#1, %1#2, %1#3 : tensor<i32>, tensor<301xf32>, tensor<i1>
}
