// The body is masked by a copy of the condition that the loop carries along.
func.func @main(%arg0: tensor<2x3xf32>, %arg1: tensor<2xi32>) -> (tensor<2xi32>, tensor<2x3xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<2xi32>
  %1 = stablehlo.compare LT, %0, %arg1, SIGNED : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi1>
  %2:5 = stablehlo.while(%iterArg = %arg1, %iterArg_0 = %arg1, %iterArg_1 = %1, %iterArg_2 = %0, %iterArg_3 = %arg0) : tensor<2xi32>, tensor<2xi32>, tensor<2xi1>, tensor<2xi32>, tensor<2x3xf32>
  cond {
    %3 = stablehlo.compare LT, %iterArg_2, %iterArg, SIGNED : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi1>
    %c_4 = stablehlo.constant dense<false> : tensor<i1>
    %4 = stablehlo.reduce(%3 init: %c_4) applies stablehlo.or across dimensions = [0] : (tensor<2xi1>, tensor<i1>) -> tensor<i1>
    stablehlo.return %4 : tensor<i1>
  } do {
    %c_4 = stablehlo.constant dense<1> : tensor<i32>
    %3 = stablehlo.broadcast_in_dim %c_4, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %4 = stablehlo.add %iterArg_2, %3 : tensor<2xi32>
    %5 = stablehlo.select %iterArg_1, %4, %iterArg_2 : tensor<2xi1>, tensor<2xi32>
    %6 = stablehlo.compare LT, %5, %iterArg_0, SIGNED : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi1>
    %7 = stablehlo.and %iterArg_1, %6 : tensor<2xi1>
    %8 = stablehlo.broadcast_in_dim %iterArg_1, dims = [0] : (tensor<2xi1>) -> tensor<2x1xi1>
    %9 = stablehlo.broadcast_in_dim %8, dims = [0, 1] : (tensor<2x1xi1>) -> tensor<2x3xi1>
    %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %10 = stablehlo.reduce(%iterArg_3 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<2x3xf32>, tensor<f32>) -> tensor<2xf32>
    %11 = stablehlo.broadcast_in_dim %10, dims = [0] : (tensor<2xf32>) -> tensor<2x1xf32>
    %cst_5 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
    %12 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<2x1xf32>
    %13 = stablehlo.multiply %12, %11 : tensor<2x1xf32>
    %14 = stablehlo.broadcast_in_dim %13, dims = [0, 1] : (tensor<2x1xf32>) -> tensor<2x3xf32>
    %15 = stablehlo.subtract %iterArg_3, %14 : tensor<2x3xf32>
    %16 = stablehlo.select %9, %15, %iterArg_3 : tensor<2x3xi1>, tensor<2x3xf32>
    stablehlo.return %iterArg, %iterArg_0, %7, %5, %16 : tensor<2xi32>, tensor<2xi32>, tensor<2xi1>, tensor<2xi32>, tensor<2x3xf32>
  }
  return %2#3, %2#4 : tensor<2xi32>, tensor<2x3xf32>
}
