// Two small, independent nests share a launch.
func.func @main(%x: tensor<8xf32>, %y: tensor<12xf32>) -> (tensor<8xf32>, tensor<12xf32>) {
  %0 = stablehlo.negate %x : tensor<8xf32>
  %1 = stablehlo.abs %y : tensor<12xf32>
  return %0, %1 : tensor<8xf32>, tensor<12xf32>
}
