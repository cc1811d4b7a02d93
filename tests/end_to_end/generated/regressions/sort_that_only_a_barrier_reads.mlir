// The register loop drops the barrier's first result, which leaves the hoisted sort without a reader.
!rows = tensor<16xi32>
!keys = tensor<20x2xi32>
func.func @main(
    %start: !rows {test.seed = 1, test.range = [-9, 9]},
    %keys: !keys {test.seed = 2, test.range = [-100, 100]}
) -> !rows attributes {test.without_regions} {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %final:2 = stablehlo.while(%i = %zero, %x = %start) : tensor<i32>, !rows
  cond {
    %steps = stablehlo.constant dense<3> : tensor<i32>
    %goes_on = stablehlo.compare LT, %i, %steps : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %goes_on : tensor<i1>
  } do {
    %sorted = "stablehlo.sort"(%keys) ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %less = stablehlo.compare LT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %less : tensor<i1>
    }) {dimension = 1 : i64, is_stable = true} : (!keys) -> !keys
    %twice = stablehlo.add %x, %x : !rows
    %held:2 = stablehlo.optimization_barrier %sorted, %twice : !keys, !rows
    %one = stablehlo.constant dense<1> : tensor<i32>
    %later = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %later, %held#1 : tensor<i32>, !rows
  }
  return %final#1 : !rows
}
