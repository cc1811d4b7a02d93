// Rows that share a thread with a wholly masked row must not get its NaNs.
func.func @main(
    %v50: tensor<17xi1> {test.seed = 50, test.range = [-5, 5]},
    %v68: tensor<2x17x2x16xf32> {test.seed = 68, test.range = [-1, 1]},
    %v57: tensor<2x2x17x17xf32> {test.seed = 57, test.range = [-1, 1]},
    %v34: tensor<2x17x2x16xf32> {test.seed = 34, test.range = [-2, 2]},
    %v46: tensor<2x17x2x16xf32> {test.seed = 46, test.range = [-2, 2]},
    %v40: tensor<2x17x2x16xf32> {test.seed = 40, test.range = [-2, 2]}
) -> (tensor<2x2x17x16xf32> {test.approximate}) attributes {test.deterministic, test.tf32, test.verified, test.miniature} {
  %v47 = "stablehlo.constant"() {value = dense<6.250000000e-2> : tensor<2x17x2x16xf32>} : () -> (tensor<2x17x2x16xf32>)
  %v48 = "stablehlo.multiply"(%v34, %v47) : (tensor<2x17x2x16xf32>, tensor<2x17x2x16xf32>) -> (tensor<2x17x2x16xf32>)
  %v49 = "stablehlo.dot_general"(%v48, %v40) {dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [0, 2], rhs_batching_dimensions = [0, 2], lhs_contracting_dimensions = [3], rhs_contracting_dimensions = [3]>} : (tensor<2x17x2x16xf32>, tensor<2x17x2x16xf32>) -> (tensor<2x2x17x17xf32>)
  %v51 = "stablehlo.broadcast_in_dim"(%v50) {broadcast_dimensions = array<i64: 2>} : (tensor<17xi1>) -> (tensor<2x2x17x17xi1>)
  %v52 = "stablehlo.constant"() {value = dense<0xFF800000> : tensor<f32>} : () -> (tensor<f32>)
  %v53 = "stablehlo.broadcast_in_dim"(%v52) {broadcast_dimensions = array<i64>} : (tensor<f32>) -> (tensor<2x2x17x17xf32>)
  %v54 = "stablehlo.select"(%v51, %v49, %v53) : (tensor<2x2x17x17xi1>, tensor<2x2x17x17xf32>, tensor<2x2x17x17xf32>) -> (tensor<2x2x17x17xf32>)
  %v58 = "stablehlo.add"(%v54, %v57) : (tensor<2x2x17x17xf32>, tensor<2x2x17x17xf32>) -> (tensor<2x2x17x17xf32>)
  %v59 = "stablehlo.constant"() {value = dense<0xFF800000> : tensor<f32>} : () -> (tensor<f32>)
  %v60 = "stablehlo.reduce"(%v58, %v59) ({
  ^bb0(%a0: tensor<f32>, %b0: tensor<f32>):
    %r = stablehlo.maximum %a0, %b0 : tensor<f32>
    stablehlo.return %r : tensor<f32>
  }) {dimensions = array<i64: 3>} : (tensor<2x2x17x17xf32>, tensor<f32>) -> (tensor<2x2x17xf32>)
  %v61 = "stablehlo.broadcast_in_dim"(%v60) {broadcast_dimensions = array<i64: 0, 1, 2>} : (tensor<2x2x17xf32>) -> (tensor<2x2x17x17xf32>)
  %v62 = "stablehlo.subtract"(%v58, %v61) : (tensor<2x2x17x17xf32>, tensor<2x2x17x17xf32>) -> (tensor<2x2x17x17xf32>)
  %v63 = "stablehlo.exponential"(%v62) : (tensor<2x2x17x17xf32>) -> (tensor<2x2x17x17xf32>)
  %v64 = "stablehlo.constant"() {value = dense<0.000000000e0> : tensor<f32>} : () -> (tensor<f32>)
  %v65 = "stablehlo.reduce"(%v63, %v64) ({
  ^bb0(%a0: tensor<f32>, %b0: tensor<f32>):
    %r = stablehlo.add %a0, %b0 : tensor<f32>
    stablehlo.return %r : tensor<f32>
  }) {dimensions = array<i64: 3>} : (tensor<2x2x17x17xf32>, tensor<f32>) -> (tensor<2x2x17xf32>)
  %v66 = "stablehlo.broadcast_in_dim"(%v65) {broadcast_dimensions = array<i64: 0, 1, 2>} : (tensor<2x2x17xf32>) -> (tensor<2x2x17x17xf32>)
  %v67 = "stablehlo.divide"(%v63, %v66) : (tensor<2x2x17x17xf32>, tensor<2x2x17x17xf32>) -> (tensor<2x2x17x17xf32>)
  %v69 = "stablehlo.dot_general"(%v68, %v46) {dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [0, 2], rhs_batching_dimensions = [0, 2], lhs_contracting_dimensions = [3], rhs_contracting_dimensions = [3]>} : (tensor<2x17x2x16xf32>, tensor<2x17x2x16xf32>) -> (tensor<2x2x17x17xf32>)
  %v70 = "stablehlo.constant"() {value = dense<6.250000000e-2> : tensor<2x2x17x17xf32>} : () -> (tensor<2x2x17x17xf32>)
  %v71 = "stablehlo.multiply"(%v69, %v70) : (tensor<2x2x17x17xf32>, tensor<2x2x17x17xf32>) -> (tensor<2x2x17x17xf32>)
  %v72 = "stablehlo.multiply"(%v71, %v67) : (tensor<2x2x17x17xf32>, tensor<2x2x17x17xf32>) -> (tensor<2x2x17x17xf32>)
  %v73 = "stablehlo.constant"() {value = dense<0.000000000e0> : tensor<f32>} : () -> (tensor<f32>)
  %v74 = "stablehlo.reduce"(%v72, %v73) ({
  ^bb0(%a0: tensor<f32>, %b0: tensor<f32>):
    %r = stablehlo.add %a0, %b0 : tensor<f32>
    stablehlo.return %r : tensor<f32>
  }) {dimensions = array<i64: 3>} : (tensor<2x2x17x17xf32>, tensor<f32>) -> (tensor<2x2x17xf32>)
  %v75 = "stablehlo.broadcast_in_dim"(%v74) {broadcast_dimensions = array<i64: 0, 1, 2>} : (tensor<2x2x17xf32>) -> (tensor<2x2x17x17xf32>)
  %v76 = "stablehlo.subtract"(%v71, %v75) : (tensor<2x2x17x17xf32>, tensor<2x2x17x17xf32>) -> (tensor<2x2x17x17xf32>)
  %v77 = "stablehlo.multiply"(%v76, %v67) : (tensor<2x2x17x17xf32>, tensor<2x2x17x17xf32>) -> (tensor<2x2x17x17xf32>)
  %v78 = "stablehlo.dot_general"(%v77, %v40) {dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [0, 1], rhs_batching_dimensions = [0, 2], lhs_contracting_dimensions = [3], rhs_contracting_dimensions = [1]>} : (tensor<2x2x17x17xf32>, tensor<2x17x2x16xf32>) -> (tensor<2x2x17x16xf32>)
  return %v78 : tensor<2x2x17x16xf32>
}
