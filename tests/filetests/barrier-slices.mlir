// The weights are only read. The state is updated, so its slice is still copied before the barrier.
// options: cpu
func.func @main(%weights: tensor<3x65536xf32>, %state: tensor<3x65536xf32>, %layer: tensor<i32>) -> tensor<3x65536xf32> {
  %first = stablehlo.constant dense<0> : tensor<i32>
  %w = stablehlo.dynamic_slice %weights, %layer, %first, sizes = [1, 65536]
      : (tensor<3x65536xf32>, tensor<i32>, tensor<i32>) -> tensor<1x65536xf32>
  %old = stablehlo.dynamic_slice %state, %layer, %first, sizes = [1, 65536]
      : (tensor<3x65536xf32>, tensor<i32>, tensor<i32>) -> tensor<1x65536xf32>
  %kept:2 = stablehlo.optimization_barrier %w, %old : tensor<1x65536xf32>, tensor<1x65536xf32>
  %new = stablehlo.multiply %kept#0, %kept#1 : tensor<1x65536xf32>
  %all = stablehlo.dynamic_update_slice %state, %new, %layer, %first
      : (tensor<3x65536xf32>, tensor<1x65536xf32>, tensor<i32>, tensor<i32>) -> tensor<3x65536xf32>
  return %all : tensor<3x65536xf32>
}
