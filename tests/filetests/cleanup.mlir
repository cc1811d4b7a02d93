// What `expand` made of this outer product has a sum of one term, which goes.
// options: cpu
func.func @main(%x: tensor<4x1xf32>, %y: tensor<1x3xf32>) -> tensor<4x3xf32> {
  %0 = stablehlo.dot %x, %y : (tensor<4x1xf32>, tensor<1x3xf32>) -> tensor<4x3xf32>
  return %0 : tensor<4x3xf32>
}
