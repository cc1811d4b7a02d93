// The remainder is a loop that a warp's threads leave one by one. It stands before a barrier, in a loop that ends with one thread's store.
!state = tensor<29x80xf32>
!steps = tensor<5x29x80xf32>
func.func @main(
    %start: !state {test.seed = 1, test.range = [-1, 1]},
    %weights: tensor<120x80xf32> {test.seed = 2, test.range = [-1, 1]},
    %input: tensor<29x40xf32> {test.seed = 5, test.range = [-1, 1]},
    %divisor: tensor<f32> {test.seed = 3, test.range = [2, 2]},
    %steps: tensor<i32> {test.seed = 4, test.range = [5, 5]}
) -> !steps attributes {test.tf32, test.without_regions} {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %empty = stablehlo.constant dense<0.0> : !steps
  %final:3 = stablehlo.while(%i = %zero, %state = %start, %log = %empty) : tensor<i32>, !state, !steps
  cond {
    %goes_on = stablehlo.compare LT, %i, %steps : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %goes_on : tensor<i1>
  } do {
    %joined = stablehlo.concatenate %state, %input, dim = 1 : (!state, tensor<29x40xf32>) -> tensor<29x120xf32>
    %product = stablehlo.dot_general %joined, %weights, contracting_dims = [1] x [0] : (tensor<29x120xf32>, tensor<120x80xf32>) -> !state
    %divisors = stablehlo.broadcast_in_dim %divisor, dims = [] : (tensor<f32>) -> !state
    %next = stablehlo.remainder %product, %divisors : !state
    %one = stablehlo.constant dense<1> : tensor<i32>
    %later = stablehlo.add %i, %one : tensor<i32>
    %entry = stablehlo.reshape %product : (!state) -> tensor<1x29x80xf32>
    %longer = stablehlo.dynamic_update_slice %log, %entry, %i, %zero, %zero
        : (!steps, tensor<1x29x80xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> !steps
    stablehlo.return %later, %next, %longer : tensor<i32>, !state, !steps
  }
  return %final#2 : !steps
}
