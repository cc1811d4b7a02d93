func.func @main(
    %v31: tensor<1x7x6x8xf32> {test.seed = 31, test.range = [1, 100]},
    %v35: tensor<1x7x6x8xf32> {test.seed = 35, test.range = [1, 100]}
) -> (tensor<1x7x6x8xi32>) attributes {} {
  %v32 = "sdy.sharding_constraint"(%v31) {sharding = #sdy.sharding<@mesh, [{}, {}, {"z"}, {"x"}]>} : (tensor<1x7x6x8xf32>) -> (tensor<1x7x6x8xf32>)
  %v33 = "stablehlo.constant"() {value = dense<1.000000000e-1> : tensor<1x7x6x8xf32>} : () -> (tensor<1x7x6x8xf32>)
  %v34 = "stablehlo.multiply"(%v32, %v33) : (tensor<1x7x6x8xf32>, tensor<1x7x6x8xf32>) -> (tensor<1x7x6x8xf32>)
  %v36 = "sdy.sharding_constraint"(%v35) {sharding = #sdy.sharding<@mesh, [{}, {}, {"y", "z"}, {}]>} : (tensor<1x7x6x8xf32>) -> (tensor<1x7x6x8xf32>)
  %v37 = "stablehlo.constant"() {value = dense<1.000000000e-1> : tensor<f32>} : () -> (tensor<f32>)
  %v38 = "stablehlo.broadcast_in_dim"(%v37) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> (tensor<1x7x6x8xf32>)
  %v39 = "stablehlo.multiply"(%v36, %v38) : (tensor<1x7x6x8xf32>, tensor<1x7x6x8xf32>) -> (tensor<1x7x6x8xf32>)
  %v40 = "stablehlo.subtract"(%v34, %v39) : (tensor<1x7x6x8xf32>, tensor<1x7x6x8xf32>) -> (tensor<1x7x6x8xf32>)
  %v41 = "stablehlo.bitcast_convert"(%v40) : (tensor<1x7x6x8xf32>) -> (tensor<1x7x6x8xi32>)
  return %v41 : tensor<1x7x6x8xi32>
}
