// A branch whose sides are not worth computing both.
func.func @main(%arg0: tensor<300xf32>) -> (tensor<300xf32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %0:3 = stablehlo.while(%iterArg = %c_0, %iterArg_1 = %c, %iterArg_2 = %arg0) : tensor<i32>, tensor<i32>, tensor<300xf32>
  cond {
    %c_3 = stablehlo.constant dense<7> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_3 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_1, %c_3 : tensor<i32>
    %c_4 = stablehlo.constant dense<0> : tensor<i32>
    %2 = stablehlo.compare LT, %iterArg_1, %c_4, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %3 = stablehlo.convert %iterArg_1 : tensor<i32>
    %c_5 = stablehlo.constant dense<300> : tensor<i32>
    %4 = stablehlo.add %3, %c_5 : tensor<i32>
    %5 = stablehlo.select %2, %4, %iterArg_1 : tensor<i1>, tensor<i32>
    %6 = stablehlo.dynamic_slice %iterArg_2, %5, sizes = [1] : (tensor<300xf32>, tensor<i32>) -> tensor<1xf32>
    %7 = stablehlo.reshape %6 : (tensor<1xf32>) -> tensor<f32>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %8 = stablehlo.compare GT, %7, %cst, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %9 = stablehlo.convert %8 : (tensor<i1>) -> tensor<i32>
    %10 = "stablehlo.case"(%9) ({
      %12 = stablehlo.reverse %iterArg_2, dims = [0] : tensor<300xf32>
      stablehlo.return %12 : tensor<300xf32>
    }, {
      %12 = func.call @cummax(%iterArg_2) : (tensor<300xf32>) -> tensor<300xf32>
      %cst_7 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
      %13 = stablehlo.broadcast_in_dim %cst_7, dims = [] : (tensor<f32>) -> tensor<300xf32>
      %14 = stablehlo.subtract %12, %13 : tensor<300xf32>
      stablehlo.return %14 : tensor<300xf32>
    }) : (tensor<i32>) -> tensor<300xf32>
    %c_6 = stablehlo.constant dense<1> : tensor<i32>
    %11 = stablehlo.add %iterArg, %c_6 : tensor<i32>
    stablehlo.return %11, %1, %10 : tensor<i32>, tensor<i32>, tensor<300xf32>
  }
  return %0#2 : tensor<300xf32>
}
func.func private @cummax(%arg0: tensor<300xf32>) -> tensor<300xf32> {
  %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<f32>
  %1 = "stablehlo.reduce_window"(%arg0, %0) <{base_dilations = array<i64: 1>, padding = dense<[[299, 0]]> : tensor<1x2xi64>, window_dilations = array<i64: 1>, window_dimensions = array<i64: 300>, window_strides = array<i64: 1>}> ({
  ^bb0(%arg1: tensor<f32>, %arg2: tensor<f32>):
    %2 = stablehlo.maximum %arg1, %arg2 : tensor<f32>
    stablehlo.return %2 : tensor<f32>
  }) : (tensor<300xf32>, tensor<f32>) -> tensor<300xf32>
  return %1 : tensor<300xf32>
}
