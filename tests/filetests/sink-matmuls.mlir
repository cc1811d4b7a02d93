// A step adds one product to a sum and stacks another. Only the third is needed by the next.
func.func @main(%arg0: tensor<64x64xf32>, %arg1: tensor<5x64xf32>, %arg2: tensor<6x5x64xf32>) -> (tensor<5x64xf32>, tensor<64x64xf32>, tensor<6x5x64xf32>) {
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<6x5x64xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %1:6 = stablehlo.while(%iterArg = %arg2, %iterArg_0 = %arg0, %iterArg_1 = %c, %iterArg_2 = %arg1, %iterArg_3 = %arg0, %iterArg_4 = %0) : tensor<6x5x64xf32>, tensor<64x64xf32>, tensor<i32>, tensor<5x64xf32>, tensor<64x64xf32>, tensor<6x5x64xf32>
  cond {
    %c_5 = stablehlo.constant dense<6> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg_1, %c_5, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %c_5 = stablehlo.constant dense<5> : tensor<i32>
    %2 = stablehlo.subtract %c_5, %iterArg_1 : tensor<i32>
    %3 = func.call @dynamic_index_in_dim(%iterArg, %2) : (tensor<6x5x64xf32>, tensor<i32>) -> tensor<5x64xf32>
    %4 = stablehlo.dot_general %iterArg_2, %iterArg_0, contracting_dims = [1] x [0] : (tensor<5x64xf32>, tensor<64x64xf32>) -> tensor<5x64xf32>
    %cst_6 = stablehlo.constant dense<5.000000e-02> : tensor<f32>
    %5 = stablehlo.broadcast_in_dim %cst_6, dims = [] : (tensor<f32>) -> tensor<5x64xf32>
    %6 = stablehlo.multiply %5, %4 : tensor<5x64xf32>
    %7 = stablehlo.add %6, %3 : tensor<5x64xf32>
    %8 = stablehlo.tanh %7 : tensor<5x64xf32>
    %c_7 = stablehlo.constant dense<1> : tensor<i32>
    %9 = stablehlo.add %iterArg_1, %c_7 : tensor<i32>
    %10 = stablehlo.transpose %8, dims = [1, 0] : (tensor<5x64xf32>) -> tensor<64x5xf32>
    %11 = stablehlo.dot_general %10, %3, contracting_dims = [1] x [0] : (tensor<64x5xf32>, tensor<5x64xf32>) -> tensor<64x64xf32>
    %12 = stablehlo.add %iterArg_3, %11 : tensor<64x64xf32>
    %13 = stablehlo.transpose %iterArg_0, dims = [1, 0] : (tensor<64x64xf32>) -> tensor<64x64xf32>
    %14 = stablehlo.dot_general %8, %13, contracting_dims = [1] x [0] : (tensor<5x64xf32>, tensor<64x64xf32>) -> tensor<5x64xf32>
    %c_8 = stablehlo.constant dense<5> : tensor<i32>
    %15 = stablehlo.subtract %c_8, %iterArg_1 : tensor<i32>
    %16 = func.call @dynamic_update_index_in_dim(%iterArg_4, %14, %15) : (tensor<6x5x64xf32>, tensor<5x64xf32>, tensor<i32>) -> tensor<6x5x64xf32>
    stablehlo.return %iterArg, %iterArg_0, %9, %8, %12, %16 : tensor<6x5x64xf32>, tensor<64x64xf32>, tensor<i32>, tensor<5x64xf32>, tensor<64x64xf32>, tensor<6x5x64xf32>
  }
  return %1#3, %1#4, %1#5 : tensor<5x64xf32>, tensor<64x64xf32>, tensor<6x5x64xf32>
}
func.func private @dynamic_index_in_dim(%arg0: tensor<6x5x64xf32>, %arg1: tensor<i32>) -> tensor<5x64xf32> {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, %c_0, sizes = [1, 5, 64] : (tensor<6x5x64xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x5x64xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x5x64xf32>) -> tensor<5x64xf32>
  return %1 : tensor<5x64xf32>
}
func.func private @dynamic_update_index_in_dim(%arg0: tensor<6x5x64xf32>, %arg1: tensor<5x64xf32>, %arg2: tensor<i32>) -> tensor<6x5x64xf32> {
  %0 = stablehlo.broadcast_in_dim %arg1, dims = [1, 2] : (tensor<5x64xf32>) -> tensor<1x5x64xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c, %c_0 : (tensor<6x5x64xf32>, tensor<1x5x64xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<6x5x64xf32>
  return %1 : tensor<6x5x64xf32>
}
