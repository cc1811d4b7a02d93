// The gradient of a Gram matrix: two matmuls by the same vectors become one.
func.func @main(%g: tensor<24x24xf32>, %z: tensor<24x64xf32>) -> tensor<24x64xf32> {
  %0 = stablehlo.dot_general %g, %z, contracting_dims = [1] x [0] : (tensor<24x24xf32>, tensor<24x64xf32>) -> tensor<24x64xf32>
  %1 = stablehlo.dot_general %g, %z, contracting_dims = [0] x [0] : (tensor<24x24xf32>, tensor<24x64xf32>) -> tensor<24x64xf32>
  %2 = stablehlo.add %0, %1 : tensor<24x64xf32>
  return %2 : tensor<24x64xf32>
}
