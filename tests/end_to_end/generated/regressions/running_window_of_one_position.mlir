// A cumulative window that leaves one position is no scan.
func.func @main(
    %v54: tensor<2xi32> {test.seed = 54, test.range = [-9, 9]}
) -> (tensor<1xi32>) attributes {} {
  %v57 = "stablehlo.constant"() {value = dense<2147483647> : tensor<i32>} : () -> (tensor<i32>)
  %v58 = "stablehlo.reduce_window"(%v54, %v57) ({
  ^bb0(%a0: tensor<i32>, %b0: tensor<i32>):
    %r = stablehlo.minimum %a0, %b0 : tensor<i32>
    stablehlo.return %r : tensor<i32>
  }) {window_dimensions = array<i64: 2>, window_strides = array<i64: 1>, padding = dense<[[1, -1]]> : tensor<1x2xi64>, base_dilations = array<i64: 1>, window_dilations = array<i64: 1>} : (tensor<2xi32>, tensor<i32>) -> (tensor<1xi32>)
  return %v58 : tensor<1xi32>
}
