// Many updates of a few totals in each step.
func.func @main(%arg0: tensor<600xf32>, %arg1: tensor<600xi32>) -> (tensor<16xf32>) {
  %0 = call @round(%arg0) : (tensor<600xf32>) -> tensor<600xf32>
  %cst = stablehlo.constant dense<1.000000e+00> : tensor<f32>
  %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<16xf32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %2:5 = stablehlo.while(%iterArg = %arg1, %iterArg_1 = %0, %iterArg_2 = %c_0, %iterArg_3 = %c, %iterArg_4 = %1) : tensor<600xi32>, tensor<600xf32>, tensor<i32>, tensor<i32>, tensor<16xf32>
  cond {
    %c_5 = stablehlo.constant dense<5> : tensor<i32>
    %3 = stablehlo.compare LT, %iterArg_2, %c_5, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %3 : tensor<i1>
  } do {
    %c_5 = stablehlo.constant dense<1> : tensor<i32>
    %3 = stablehlo.add %iterArg_3, %c_5 : tensor<i32>
    %c_6 = stablehlo.constant dense<15> : tensor<i32>
    %4 = stablehlo.broadcast_in_dim %c_6, dims = [] : (tensor<i32>) -> tensor<600xi32>
    %5 = stablehlo.and %iterArg, %4 : tensor<600xi32>
    %6 = stablehlo.slice %iterArg_4 [3:4] : (tensor<16xf32>) -> tensor<1xf32>
    %7 = stablehlo.reshape %6 : (tensor<1xf32>) -> tensor<f32>
    %8 = stablehlo.convert %iterArg_3 : (tensor<i32>) -> tensor<f32>
    %9 = stablehlo.compare GT, %7, %8, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %10 = stablehlo.convert %9 : (tensor<i1>) -> tensor<f32>
    %11 = stablehlo.broadcast_in_dim %10, dims = [] : (tensor<f32>) -> tensor<600xf32>
    %12 = stablehlo.multiply %iterArg_1, %11 : tensor<600xf32>
    %c_7 = stablehlo.constant dense<0> : tensor<i32>
    %13 = stablehlo.broadcast_in_dim %c_7, dims = [] : (tensor<i32>) -> tensor<600xi32>
    %14 = stablehlo.compare LT, %5, %13, SIGNED : (tensor<600xi32>, tensor<600xi32>) -> tensor<600xi1>
    %c_8 = stablehlo.constant dense<16> : tensor<i32>
    %15 = stablehlo.broadcast_in_dim %c_8, dims = [] : (tensor<i32>) -> tensor<600xi32>
    %16 = stablehlo.add %5, %15 : tensor<600xi32>
    %17 = stablehlo.select %14, %16, %5 : tensor<600xi1>, tensor<600xi32>
    %18 = stablehlo.broadcast_in_dim %17, dims = [0] : (tensor<600xi32>) -> tensor<600x1xi32>
    %19 = "stablehlo.scatter"(%iterArg_4, %18, %12) <{indices_are_sorted = false, scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>, unique_indices = false}> ({
    ^bb0(%arg2: tensor<f32>, %arg3: tensor<f32>):
      %21 = stablehlo.add %arg2, %arg3 : tensor<f32>
      stablehlo.return %21 : tensor<f32>
    }) : (tensor<16xf32>, tensor<600x1xi32>, tensor<600xf32>) -> tensor<16xf32>
    %c_9 = stablehlo.constant dense<1> : tensor<i32>
    %20 = stablehlo.add %iterArg_2, %c_9 : tensor<i32>
    stablehlo.return %iterArg, %iterArg_1, %20, %3, %19 : tensor<600xi32>, tensor<600xf32>, tensor<i32>, tensor<i32>, tensor<16xf32>
  }
  return %2#4 : tensor<16xf32>
}
func.func private @round(%arg0: tensor<600xf32>) -> tensor<600xf32> {
  %0 = stablehlo.round_nearest_even %arg0 : tensor<600xf32>
  return %0 : tensor<600xf32>
}
