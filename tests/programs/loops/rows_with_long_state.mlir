// Rows stop apart. Each step has a gather, a scatter-add, a reduction and a scan.
func.func @main(%arg0: tensor<6x150xf32>, %arg1: tensor<6xi32>, %arg2: tensor<40xi32>) -> (tensor<6xi32>, tensor<6x150xf32>) {
  %c = stablehlo.constant dense<127> : tensor<i32>
  %0 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<40xi32>
  %1 = stablehlo.and %arg2, %0 : tensor<40xi32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %2 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i32>) -> tensor<6xi32>
  %3:4 = stablehlo.while(%iterArg = %arg1, %iterArg_1 = %1, %iterArg_2 = %2, %iterArg_3 = %arg0) : tensor<6xi32>, tensor<40xi32>, tensor<6xi32>, tensor<6x150xf32>
  cond {
    %4 = stablehlo.convert %iterArg_2 : tensor<6xi32>
    %5 = stablehlo.compare LT, %4, %iterArg, SIGNED : (tensor<6xi32>, tensor<6xi32>) -> tensor<6xi1>
    %c_4 = stablehlo.constant dense<false> : tensor<i1>
    %6 = stablehlo.reduce(%5 init: %c_4) applies stablehlo.or across dimensions = [0] : (tensor<6xi1>, tensor<i1>) -> tensor<i1>
    stablehlo.return %6 : tensor<i1>
  } do {
    %c_4 = stablehlo.constant dense<1> : tensor<i32>
    %4 = stablehlo.broadcast_in_dim %c_4, dims = [] : (tensor<i32>) -> tensor<6xi32>
    %5 = stablehlo.add %iterArg_2, %4 : tensor<6xi32>
    %6 = stablehlo.slice %iterArg_3 [0:6, 0:40] : (tensor<6x150xf32>) -> tensor<6x40xf32>
    %7 = func.call @round(%6) : (tensor<6x40xf32>) -> tensor<6x40xf32>
    %c_5 = stablehlo.constant dense<0> : tensor<i32>
    %8 = stablehlo.broadcast_in_dim %c_5, dims = [] : (tensor<i32>) -> tensor<40xi32>
    %9 = stablehlo.compare LT, %iterArg_1, %8, SIGNED : (tensor<40xi32>, tensor<40xi32>) -> tensor<40xi1>
    %c_6 = stablehlo.constant dense<150> : tensor<i32>
    %10 = stablehlo.broadcast_in_dim %c_6, dims = [] : (tensor<i32>) -> tensor<40xi32>
    %11 = stablehlo.add %iterArg_1, %10 : tensor<40xi32>
    %12 = stablehlo.select %9, %11, %iterArg_1 : tensor<40xi1>, tensor<40xi32>
    %13 = stablehlo.broadcast_in_dim %12, dims = [0] : (tensor<40xi32>) -> tensor<40x1xi32>
    %14 = "stablehlo.scatter"(%iterArg_3, %13, %7) <{indices_are_sorted = false, scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0], inserted_window_dims = [1], scatter_dims_to_operand_dims = [1], index_vector_dim = 1>, unique_indices = false}> ({
    ^bb0(%arg3: tensor<f32>, %arg4: tensor<f32>):
      %30 = stablehlo.add %arg3, %arg4 : tensor<f32>
      stablehlo.return %30 : tensor<f32>
    }) : (tensor<6x150xf32>, tensor<40x1xi32>, tensor<6x40xf32>) -> tensor<6x150xf32>
    %cst = stablehlo.constant dense<2.500000e-01> : tensor<f32>
    %15 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<6x150xf32>
    %16 = stablehlo.multiply %15, %14 : tensor<6x150xf32>
    %17 = stablehlo.abs %iterArg_3 : tensor<6x150xf32>
    %cst_7 = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %18 = stablehlo.reduce(%17 init: %cst_7) applies stablehlo.maximum across dimensions = [1] : (tensor<6x150xf32>, tensor<f32>) -> tensor<6xf32>
    %19 = stablehlo.broadcast_in_dim %18, dims = [0] : (tensor<6xf32>) -> tensor<6x1xf32>
    %20 = stablehlo.broadcast_in_dim %19, dims = [0, 1] : (tensor<6x1xf32>) -> tensor<6x150xf32>
    %21 = stablehlo.divide %16, %20 : tensor<6x150xf32>
    %22 = func.call @cummax(%iterArg_3) : (tensor<6x150xf32>) -> tensor<6x150xf32>
    %23 = stablehlo.add %21, %22 : tensor<6x150xf32>
    %24 = stablehlo.convert %iterArg_2 : tensor<6xi32>
    %25 = stablehlo.compare LT, %24, %iterArg, SIGNED : (tensor<6xi32>, tensor<6xi32>) -> tensor<6xi1>
    %26 = stablehlo.broadcast_in_dim %25, dims = [0] : (tensor<6xi1>) -> tensor<6xi1>
    %27 = stablehlo.select %26, %5, %iterArg_2 : tensor<6xi1>, tensor<6xi32>
    %28 = stablehlo.broadcast_in_dim %25, dims = [0] : (tensor<6xi1>) -> tensor<6x150xi1>
    %29 = stablehlo.select %28, %23, %iterArg_3 : tensor<6x150xi1>, tensor<6x150xf32>
    stablehlo.return %iterArg, %iterArg_1, %27, %29 : tensor<6xi32>, tensor<40xi32>, tensor<6xi32>, tensor<6x150xf32>
  }
  return %3#2, %3#3 : tensor<6xi32>, tensor<6x150xf32>
}
func.func private @round(%arg0: tensor<6x40xf32>) -> tensor<6x40xf32> {
  %0 = stablehlo.round_nearest_even %arg0 : tensor<6x40xf32>
  return %0 : tensor<6x40xf32>
}
func.func private @cummax(%arg0: tensor<6x150xf32>) -> tensor<6x150xf32> {
  %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<f32>
  %1 = "stablehlo.reduce_window"(%arg0, %0) <{base_dilations = array<i64: 1, 1>, padding = dense<[[0, 0], [149, 0]]> : tensor<2x2xi64>, window_dilations = array<i64: 1, 1>, window_dimensions = array<i64: 1, 150>, window_strides = array<i64: 1, 1>}> ({
  ^bb0(%arg1: tensor<f32>, %arg2: tensor<f32>):
    %2 = stablehlo.maximum %arg1, %arg2 : tensor<f32>
    stablehlo.return %2 : tensor<f32>
  }) : (tensor<6x150xf32>, tensor<f32>) -> tensor<6x150xf32>
  return %1 : tensor<6x150xf32>
}
