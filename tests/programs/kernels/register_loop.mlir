// A loop whose rows are independent.
module {
  func.func public @main(%arg0: tensor<50x2xf32>) -> (tensor<50x2xf32>) {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %c_0 = stablehlo.constant dense<0> : tensor<i32>
    %0:3 = stablehlo.while(%iterArg = %c_0, %iterArg_1 = %c, %iterArg_2 = %arg0) : tensor<i32>, tensor<i32>, tensor<50x2xf32>
    cond {
      %c_3 = stablehlo.constant dense<9> : tensor<i32>
      %1 = stablehlo.compare LT, %iterArg, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %1 : tensor<i1>
    } do {
      %c_3 = stablehlo.constant dense<1> : tensor<i32>
      %1 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
      %2 = stablehlo.slice %iterArg_2 [0:50, 0:1] : (tensor<50x2xf32>) -> tensor<50x1xf32>
      %3 = stablehlo.reshape %2 : (tensor<50x1xf32>) -> tensor<50xf32>
      %4 = stablehlo.slice %iterArg_2 [0:50, 1:2] : (tensor<50x2xf32>) -> tensor<50x1xf32>
      %5 = stablehlo.reshape %4 : (tensor<50x1xf32>) -> tensor<50xf32>
      %cst = stablehlo.constant dense<1.000000e-01> : tensor<f32>
      %6 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<50xf32>
      %7 = stablehlo.multiply %6, %5 : tensor<50xf32>
      %8 = stablehlo.add %3, %7 : tensor<50xf32>
      %9 = stablehlo.slice %iterArg_2 [0:50, 1:2] : (tensor<50x2xf32>) -> tensor<50x1xf32>
      %10 = stablehlo.reshape %9 : (tensor<50x1xf32>) -> tensor<50xf32>
      %11 = stablehlo.slice %iterArg_2 [0:50, 0:1] : (tensor<50x2xf32>) -> tensor<50x1xf32>
      %12 = stablehlo.reshape %11 : (tensor<50x1xf32>) -> tensor<50xf32>
      %cst_4 = stablehlo.constant dense<1.000000e-01> : tensor<f32>
      %13 = stablehlo.broadcast_in_dim %cst_4, dims = [] : (tensor<f32>) -> tensor<50xf32>
      %14 = stablehlo.multiply %13, %12 : tensor<50xf32>
      %15 = stablehlo.subtract %10, %14 : tensor<50xf32>
      %16 = stablehlo.broadcast_in_dim %8, dims = [1] : (tensor<50xf32>) -> tensor<1x50xf32>
      %17 = stablehlo.broadcast_in_dim %15, dims = [1] : (tensor<50xf32>) -> tensor<1x50xf32>
      %18 = stablehlo.concatenate %16, %17, dim = 0 : (tensor<1x50xf32>, tensor<1x50xf32>) -> tensor<2x50xf32>
      %19 = stablehlo.transpose %18, dims = [1, 0] : (tensor<2x50xf32>) -> tensor<50x2xf32>
      %c_5 = stablehlo.constant dense<1> : tensor<i32>
      %20 = stablehlo.add %iterArg, %c_5 : tensor<i32>
      stablehlo.return %20, %1, %19 : tensor<i32>, tensor<i32>, tensor<50x2xf32>
    }
    return %0#2 : tensor<50x2xf32>
  }
}
