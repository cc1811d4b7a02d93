// Gradient descent on a model with groups: one pass over the data gathers, sums and scatters.
func.func @main(%arg0: tensor<12xf32>, %arg1: tensor<12xf32>, %arg2: tensor<4100xi32>, %arg3: tensor<4100xf32>, %arg4: tensor<4100xf32>) -> (tensor<12xf32>, tensor<12xf32>, tensor<f32>) {
  %c = stablehlo.constant dense<0> : tensor<i32>
  %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %0:7 = stablehlo.while(%iterArg = %arg2, %iterArg_0 = %arg4, %iterArg_1 = %arg3, %iterArg_2 = %c, %iterArg_3 = %arg0, %iterArg_4 = %arg1, %iterArg_5 = %cst) : tensor<4100xi32>, tensor<4100xf32>, tensor<4100xf32>, tensor<i32>, tensor<12xf32>, tensor<12xf32>, tensor<f32>
  cond {
    %c_6 = stablehlo.constant dense<3> : tensor<i32>
    %1 = stablehlo.compare LT, %iterArg_2, %c_6, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %c_6 = stablehlo.constant dense<1> : tensor<i32>
    %1 = stablehlo.add %iterArg_2, %c_6 : tensor<i32>
    %c_7 = stablehlo.constant dense<0> : tensor<i32>
    %2 = stablehlo.broadcast_in_dim %c_7, dims = [] : (tensor<i32>) -> tensor<4100xi32>
    %3 = stablehlo.compare LT, %iterArg, %2, SIGNED : (tensor<4100xi32>, tensor<4100xi32>) -> tensor<4100xi1>
    %c_8 = stablehlo.constant dense<12> : tensor<i32>
    %4 = stablehlo.broadcast_in_dim %c_8, dims = [] : (tensor<i32>) -> tensor<4100xi32>
    %5 = stablehlo.add %iterArg, %4 : tensor<4100xi32>
    %6 = stablehlo.select %3, %5, %iterArg : tensor<4100xi1>, tensor<4100xi32>
    %7 = stablehlo.broadcast_in_dim %6, dims = [0] : (tensor<4100xi32>) -> tensor<4100x1xi32>
    %8 = "stablehlo.gather"(%iterArg_3, %7) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, indices_are_sorted = false, slice_sizes = array<i64: 1>}> : (tensor<12xf32>, tensor<4100x1xi32>) -> tensor<4100xf32>
    %9 = stablehlo.subtract %iterArg_0, %8 : tensor<4100xf32>
    %c_9 = stablehlo.constant dense<0> : tensor<i32>
    %10 = stablehlo.broadcast_in_dim %c_9, dims = [] : (tensor<i32>) -> tensor<4100xi32>
    %11 = stablehlo.compare LT, %iterArg, %10, SIGNED : (tensor<4100xi32>, tensor<4100xi32>) -> tensor<4100xi1>
    %c_10 = stablehlo.constant dense<12> : tensor<i32>
    %12 = stablehlo.broadcast_in_dim %c_10, dims = [] : (tensor<i32>) -> tensor<4100xi32>
    %13 = stablehlo.add %iterArg, %12 : tensor<4100xi32>
    %14 = stablehlo.select %11, %13, %iterArg : tensor<4100xi1>, tensor<4100xi32>
    %15 = stablehlo.broadcast_in_dim %14, dims = [0] : (tensor<4100xi32>) -> tensor<4100x1xi32>
    %16 = "stablehlo.gather"(%iterArg_4, %15) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, indices_are_sorted = false, slice_sizes = array<i64: 1>}> : (tensor<12xf32>, tensor<4100x1xi32>) -> tensor<4100xf32>
    %17 = stablehlo.multiply %16, %iterArg_1 : tensor<4100xf32>
    %18 = stablehlo.subtract %9, %17 : tensor<4100xf32>
    %19 = stablehlo.multiply %18, %18 : tensor<4100xf32>
    %cst_11 = stablehlo.constant dense<2.000000e+00> : tensor<f32>
    %20 = stablehlo.broadcast_in_dim %cst_11, dims = [] : (tensor<f32>) -> tensor<4100xf32>
    %21 = stablehlo.multiply %20, %18 : tensor<4100xf32>
    %cst_12 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %22 = stablehlo.reduce(%19 init: %cst_12) applies stablehlo.add across dimensions = [0] : (tensor<4100xf32>, tensor<f32>) -> tensor<f32>
    %cst_13 = stablehlo.constant dense<4.100000e+03> : tensor<f32>
    %23 = stablehlo.divide %22, %cst_13 : tensor<f32>
    %cst_14 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %cst_15 = stablehlo.constant dense<4.100000e+03> : tensor<f32>
    %24 = stablehlo.divide %cst_14, %cst_15 : tensor<f32>
    %25 = stablehlo.broadcast_in_dim %24, dims = [] : (tensor<f32>) -> tensor<4100xf32>
    %26 = stablehlo.multiply %25, %21 : tensor<4100xf32>
    %27 = stablehlo.negate %26 : tensor<4100xf32>
    %28 = stablehlo.multiply %27, %iterArg_1 : tensor<4100xf32>
    %cst_16 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %29 = stablehlo.broadcast_in_dim %cst_16, dims = [] : (tensor<f32>) -> tensor<12xf32>
    %30 = "stablehlo.scatter"(%29, %15, %28) <{indices_are_sorted = false, scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>, unique_indices = false}> ({
    ^bb0(%arg5: tensor<f32>, %arg6: tensor<f32>):
      %41 = stablehlo.add %arg5, %arg6 : tensor<f32>
      stablehlo.return %41 : tensor<f32>
    }) : (tensor<12xf32>, tensor<4100x1xi32>, tensor<4100xf32>) -> tensor<12xf32>
    %31 = stablehlo.negate %26 : tensor<4100xf32>
    %cst_17 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %32 = stablehlo.broadcast_in_dim %cst_17, dims = [] : (tensor<f32>) -> tensor<12xf32>
    %33 = "stablehlo.scatter"(%32, %7, %31) <{indices_are_sorted = false, scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>, unique_indices = false}> ({
    ^bb0(%arg5: tensor<f32>, %arg6: tensor<f32>):
      %41 = stablehlo.add %arg5, %arg6 : tensor<f32>
      stablehlo.return %41 : tensor<f32>
    }) : (tensor<12xf32>, tensor<4100x1xi32>, tensor<4100xf32>) -> tensor<12xf32>
    %cst_18 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
    %34 = stablehlo.broadcast_in_dim %cst_18, dims = [] : (tensor<f32>) -> tensor<12xf32>
    %35 = stablehlo.multiply %34, %33 : tensor<12xf32>
    %36 = stablehlo.subtract %iterArg_3, %35 : tensor<12xf32>
    %cst_19 = stablehlo.constant dense<5.000000e-01> : tensor<f32>
    %37 = stablehlo.broadcast_in_dim %cst_19, dims = [] : (tensor<f32>) -> tensor<12xf32>
    %38 = stablehlo.multiply %37, %30 : tensor<12xf32>
    %39 = stablehlo.subtract %iterArg_4, %38 : tensor<12xf32>
    %40 = stablehlo.add %iterArg_5, %23 : tensor<f32>
    stablehlo.return %iterArg, %iterArg_0, %iterArg_1, %1, %36, %39, %40 : tensor<4100xi32>, tensor<4100xf32>, tensor<4100xf32>, tensor<i32>, tensor<12xf32>, tensor<12xf32>, tensor<f32>
  }
  return %0#4, %0#5, %0#6 : tensor<12xf32>, tensor<12xf32>, tensor<f32>
}
