// Cholesky, a triangular solve, LU and QR of small matrices are loops.
func.func @main(%arg0: tensor<10x18x18xf32>, %arg1: tensor<10x18x2xf32>) -> (tensor<10x18x2xf32>, tensor<10x18x18xf32>, tensor<10x18xi32>, tensor<10x18xi32>, tensor<10x18x7xf32>, tensor<10x7x7xf32>) {
  %0 = stablehlo.iota dim = 0 : tensor<18x18xi32>
  %1 = stablehlo.iota dim = 1 : tensor<18x18xi32>
  %c = stablehlo.constant dense<0> : tensor<i32>
  %2 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<18x18xi32>
  %3 = stablehlo.add %0, %2 : tensor<18x18xi32>
  %4 = stablehlo.compare EQ, %3, %1, SIGNED : (tensor<18x18xi32>, tensor<18x18xi32>) -> tensor<18x18xi1>
  %5 = stablehlo.convert %4 : (tensor<18x18xi1>) -> tensor<18x18xf32>
  %cst = stablehlo.constant dense<4.000000e+01> : tensor<f32>
  %6 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<18x18xf32>
  %7 = stablehlo.multiply %6, %5 : tensor<18x18xf32>
  %8 = stablehlo.broadcast_in_dim %7, dims = [1, 2] : (tensor<18x18xf32>) -> tensor<1x18x18xf32>
  %9 = stablehlo.broadcast_in_dim %8, dims = [0, 1, 2] : (tensor<1x18x18xf32>) -> tensor<10x18x18xf32>
  %10 = stablehlo.add %arg0, %9 : tensor<10x18x18xf32>
  %11 = stablehlo.cholesky %10, lower = true : tensor<10x18x18xf32>
  %12 = stablehlo.iota dim = 0 : tensor<18x18xi32>
  %c_0 = stablehlo.constant dense<0> : tensor<i32>
  %13 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i32>) -> tensor<18x18xi32>
  %14 = stablehlo.add %12, %13 : tensor<18x18xi32>
  %15 = stablehlo.iota dim = 1 : tensor<18x18xi32>
  %16 = stablehlo.compare GE, %14, %15, SIGNED : (tensor<18x18xi32>, tensor<18x18xi32>) -> tensor<18x18xi1>
  %17 = stablehlo.broadcast_in_dim %16, dims = [1, 2] : (tensor<18x18xi1>) -> tensor<10x18x18xi1>
  %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %18 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<10x18x18xf32>
  %19 = stablehlo.select %17, %11, %18 : tensor<10x18x18xi1>, tensor<10x18x18xf32>
  %20 = "stablehlo.triangular_solve"(%19, %arg1) <{left_side = true, lower = true, transpose_a = #stablehlo<transpose NO_TRANSPOSE>, unit_diagonal = false}> : (tensor<10x18x18xf32>, tensor<10x18x2xf32>) -> tensor<10x18x2xf32>
  %21 = stablehlo.reverse %10, dims = [1] : tensor<10x18x18xf32>
  %22:3 = stablehlo.custom_call @LuDecomposition(%21) {backend_config = "", mhlo.backend_config = {}, operand_layouts = [dense<[2, 1, 0]> : tensor<3xindex>], result_layouts = [dense<[2, 1, 0]> : tensor<3xindex>, dense<[1, 0]> : tensor<2xindex>, dense<[1, 0]> : tensor<2xindex>]} : (tensor<10x18x18xf32>) -> (tensor<10x18x18xf32>, tensor<10x18xi32>, tensor<10x18xi32>)
  %23 = stablehlo.slice %10 [0:10, 0:18, 0:7] : (tensor<10x18x18xf32>) -> tensor<10x18x7xf32>
  %24:2 = stablehlo.custom_call @Qr(%23) {backend_config = ""} : (tensor<10x18x7xf32>) -> (tensor<10x18x7xf32>, tensor<10x7xf32>)
  %25 = stablehlo.custom_call @ProductOfElementaryHouseholderReflectors(%24#0, %24#1) {backend_config = ""} : (tensor<10x18x7xf32>, tensor<10x7xf32>) -> tensor<10x18x7xf32>
  %26 = stablehlo.slice %24#0 [0:10, 0:7, 0:7] : (tensor<10x18x7xf32>) -> tensor<10x7x7xf32>
  %27 = stablehlo.iota dim = 0 : tensor<7x7xi32>
  %c_2 = stablehlo.constant dense<-1> : tensor<i32>
  %28 = stablehlo.broadcast_in_dim %c_2, dims = [] : (tensor<i32>) -> tensor<7x7xi32>
  %29 = stablehlo.add %27, %28 : tensor<7x7xi32>
  %30 = stablehlo.iota dim = 1 : tensor<7x7xi32>
  %31 = stablehlo.compare GE, %29, %30, SIGNED : (tensor<7x7xi32>, tensor<7x7xi32>) -> tensor<7x7xi1>
  %32 = stablehlo.broadcast_in_dim %31, dims = [1, 2] : (tensor<7x7xi1>) -> tensor<10x7x7xi1>
  %cst_3 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
  %33 = stablehlo.broadcast_in_dim %cst_3, dims = [] : (tensor<f32>) -> tensor<10x7x7xf32>
  %34 = stablehlo.select %32, %33, %26 : tensor<10x7x7xi1>, tensor<10x7x7xf32>
  return %20, %22#0, %22#1, %22#2, %25, %34 : tensor<10x18x2xf32>, tensor<10x18x18xf32>, tensor<10x18xi32>, tensor<10x18xi32>, tensor<10x18x7xf32>, tensor<10x7x7xf32>
}
