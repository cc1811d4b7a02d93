// Two independent recurrences of one length.
func.func @main(%arg0: tensor<64x64xf32>, %arg1: tensor<64x64xf32>, %arg2: tensor<5x64xf32>) -> (tensor<5x64xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %arg0, %iterArg_1 = %c, %iterArg_2 = %arg2) : tensor<64x64xf32>, tensor<i32>, tensor<5x64xf32>
  cond {
    %c_3 = stablehlo.constant dense<6> : tensor<i32>
    %4 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %4 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %4 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %5 = stablehlo.dot_general %iterArg_2, %iterArg, contracting_dims = [1] x [0] : (tensor<5x64xf32>, tensor<64x64xf32>) -> tensor<5x64xf32>
    %cst = stablehlo.constant dense<5.000000e-02> : tensor<f32>
    %6 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<5x64xf32>
    %7 = stablehlo.multiply %6, %5 : tensor<5x64xf32>
    %8 = stablehlo.tanh %7 : tensor<5x64xf32>
    stablehlo.return %iterArg, %4, %8 : tensor<64x64xf32>, tensor<i32>, tensor<5x64xf32>
  }
  %1 = stablehlo.negate %0#2 : tensor<5x64xf32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %2:3 = stablehlo.while(%iterArg = %arg1, %iterArg_1 = %c_0, %iterArg_2 = %arg2) : tensor<64x64xf32>, tensor<i32>, tensor<5x64xf32>
  cond {
    %c_3 = stablehlo.constant dense<6> : tensor<i32>
    %4 = stablehlo.compare LT, %iterArg_1, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %4 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %4 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %5 = stablehlo.dot_general %iterArg_2, %iterArg, contracting_dims = [1] x [0] : (tensor<5x64xf32>, tensor<64x64xf32>) -> tensor<5x64xf32>
    %cst = stablehlo.constant dense<5.000000e-02> : tensor<f32>
    %6 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<5x64xf32>
    %7 = stablehlo.multiply %6, %5 : tensor<5x64xf32>
    %8 = stablehlo.cosine %7 : tensor<5x64xf32>
    stablehlo.return %iterArg, %4, %8 : tensor<64x64xf32>, tensor<i32>, tensor<5x64xf32>
  }
  %3 = stablehlo.add %1, %2#2 : tensor<5x64xf32>
  return %3 : tensor<5x64xf32>
}
