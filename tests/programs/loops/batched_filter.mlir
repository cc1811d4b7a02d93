// Each of 13 rows multiplies its own matrix by a shared one, and stacks a result in every step.
func.func @main(%arg0: tensor<13x11x11xf32>, %arg1: tensor<11x11xf32>, %arg2: tensor<13x5x11xf32>) -> (tensor<13x11x11xf32>, tensor<13x5x11xf32>) {
  %0 = stablehlo.transpose %arg2, dims = [1, 0, 2] : (tensor<13x5x11xf32>) -> tensor<5x13x11xf32>
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<5x13x11xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %2:5 = stablehlo.while(%iterArg = %0, %iterArg_0 = %arg1, %iterArg_1 = %c, %iterArg_2 = %arg0, %iterArg_3 = %1) : tensor<5x13x11xf32>, tensor<11x11xf32>, tensor<i32>, tensor<13x11x11xf32>, tensor<5x13x11xf32>
  cond {
    %c_4 = stablehlo.constant dense<5> : tensor<i32>
    %4 = stablehlo.compare LT, %iterArg_1, %c_4, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %4 : tensor<i1>
  } do {
    %4 = func.call @dynamic_index_in_dim(%iterArg, %iterArg_1) : (tensor<5x13x11xf32>, tensor<i32>) -> tensor<13x11xf32>
    %5 = stablehlo.dot_general %iterArg_0, %iterArg_2, contracting_dims = [1] x [1] : (tensor<11x11xf32>, tensor<13x11x11xf32>) -> tensor<11x13x11xf32>
    %6 = stablehlo.transpose %iterArg_0, dims = [1, 0] : (tensor<11x11xf32>) -> tensor<11x11xf32>
    %7 = stablehlo.dot_general %5, %6, contracting_dims = [2] x [0] : (tensor<11x13x11xf32>, tensor<11x11xf32>) -> tensor<11x13x11xf32>
    %cst_4 = stablehlo.constant dense<5.000000e-02> : tensor<f32>
    %8 = stablehlo.broadcast_in_dim %cst_4, dims = [] : (tensor<f32>) -> tensor<11x13x11xf32>
    %9 = stablehlo.multiply %8, %7 : tensor<11x13x11xf32>
    %10 = stablehlo.broadcast_in_dim %4, dims = [0, 1] : (tensor<13x11xf32>) -> tensor<13x11x1xf32>
    %11 = stablehlo.broadcast_in_dim %4, dims = [0, 2] : (tensor<13x11xf32>) -> tensor<13x1x11xf32>
    %12 = stablehlo.broadcast_in_dim %10, dims = [0, 1, 2] : (tensor<13x11x1xf32>) -> tensor<13x11x11xf32>
    %13 = stablehlo.broadcast_in_dim %11, dims = [0, 1, 2] : (tensor<13x1x11xf32>) -> tensor<13x11x11xf32>
    %14 = stablehlo.multiply %12, %13 : tensor<13x11x11xf32>
    %15 = stablehlo.transpose %9, dims = [1, 0, 2] : (tensor<11x13x11xf32>) -> tensor<13x11x11xf32>
    %16 = stablehlo.add %15, %14 : tensor<13x11x11xf32>
    %cst_5 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %17 = stablehlo.reduce(%16 init: %cst_5) applies stablehlo.add across dimensions = [1] : (tensor<13x11x11xf32>, tensor<f32>) -> tensor<13x11xf32>
    %18 = func.call @dynamic_update_index_in_dim(%iterArg_3, %17, %iterArg_1) : (tensor<5x13x11xf32>, tensor<13x11xf32>, tensor<i32>) -> tensor<5x13x11xf32>
    %c_6 = stablehlo.constant dense<1> : tensor<i32>
    %19 = stablehlo.add %iterArg_1, %c_6 : tensor<i32>
    stablehlo.return %iterArg, %iterArg_0, %19, %16, %18 : tensor<5x13x11xf32>, tensor<11x11xf32>, tensor<i32>, tensor<13x11x11xf32>, tensor<5x13x11xf32>
  }
  %3 = stablehlo.transpose %2#4, dims = [1, 0, 2] : (tensor<5x13x11xf32>) -> tensor<13x5x11xf32>
  return %2#3, %3 : tensor<13x11x11xf32>, tensor<13x5x11xf32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<5x13x11xf32>, %arg1: tensor<i32>) -> tensor<13x11xf32> {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, %c_0, sizes = [1, 13, 11] : (tensor<5x13x11xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x13x11xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x13x11xf32>) -> tensor<13x11xf32>
  return %1 : tensor<13x11xf32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<5x13x11xf32>, %arg1: tensor<13x11xf32>, %arg2: tensor<i32>) -> tensor<5x13x11xf32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [1, 2] : (tensor<13x11xf32>) -> tensor<1x13x11xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c, %c_0 : (tensor<5x13x11xf32>, tensor<1x13x11xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<5x13x11xf32>
  return %1 : tensor<5x13x11xf32>
}
